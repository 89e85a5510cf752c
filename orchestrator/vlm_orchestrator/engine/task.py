"""One item's handle on the engine: all that a benchmark sees of endpoints and the store."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.engine.ledger import Order
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.messages import NOT_ANSWERED, CallFailed, Image, Message, Reply, Role
from vlm_store.store import Row

if TYPE_CHECKING:
    from vlm_orchestrator.engine.run import Run

T = TypeVar("T")

_NO_ANSWER = {
    "truncated": "the reply was cut off before any answer",
    "capped": "the reply ran into the length that --max-cost allows",
    "filtered": "the reply was withheld by a content filter",
}


class Task:
    def __init__(self, run: "Run", item: str) -> None:
        self._run, self.item = run, item
        self.repetition = 0  # of calls to the model that name none
        self.call_ids: list[str] = []
        self.problems: list[str] = []
        self.stages_passed: set[str] = set()

    @property
    def is_dry_run(self) -> bool:
        return self._run.options.dry_run

    async def ask(
        self,
        role: Role,
        messages: Sequence[Message],
        *,
        stage: str | None = None,
        repetition: int | None = None,
        usual_cap: int | None = None,
        accept: Callable[[Reply], bool] = lambda _: True,
        tries: int = 1,
        typical: str = "A reply of a few sentences. " * 14,
    ) -> Reply:
        """A stored reply to this very request, or else a new one. Raises `CallFailed` if there is no answer.

        A reply that `accept` turns down is never replayed; it is returned once `tries` new ones have been.
        `usual_cap` limits the reply of a model that does not reason, and `typical` stands in for it in a dry run.
        """
        run, options, ledger = self._run, self._run.options, self._run.ledger
        if role not in run.endpoints:
            raise CallFailed(NOT_ANSWERED) if role == "model" else UsageError("Name a --judge-model.")
        endpoint, scope = run.endpoints[role], run.scopes[role]
        if repetition is None:
            repetition = self.repetition if role == "model" else 0
        if options.blind:
            messages = [Message(who, tuple(p for p in parts if not isinstance(p, Image))) for who, parts in messages]
        chosen = (options.temperature, options.max_tokens) if role == "model" else (None, None)
        request = Request(endpoint.model, endpoint.parameters(*chosen, usual_cap), tuple(messages), endpoint.dialect)
        key = request.key(scope, f"{options.seed}/{repetition}" if role == "model" else f"{repetition}")
        while True:
            known = [k for k in await ledger.replies.get(key) if run.may_use(scope, k)]
            good = next((k for k in known if _answers(k.reply) and accept(k.reply)), None)
            new = [k for k in known if ledger.is_new(k.reply)]
            if good or len(new) >= tries:
                break
            guarded, most = endpoint.guard_cap(request) is not None, endpoint.most_cost(request)
            whose = (run.id, self.item, role, stage or role, repetition, endpoint.model)
            order = Order(key, scope, *whose, *request.opening_and_rest(), guarded, most)
            await run.sender.obtain(order, endpoint, request, typical)
        reply = run.use(role, good or new[-1])
        self.call_ids.append(reply.call_id)
        if not _answers(reply):
            raise CallFailed(f"{stage or role}: {_NO_ANSWER.get(reply.status, 'the reply was empty')}")
        return reply

    async def image(self, path: Path | str) -> Image:
        """The picture in a file, as a person sees it."""
        return await asyncio.shield(self._run.load_image(Path(path)))

    async def gather(self, *steps: Awaitable[T]) -> list[T]:
        """Like `asyncio.gather`, but lets every step finish before raising, so that none is paid for and dropped."""
        if len(steps) == 1:
            return [await steps[0]]
        results = await asyncio.gather(*steps, return_exceptions=True)
        errors = [result for result in results if isinstance(result, BaseException)]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CallFailed))
        return [result for result in results if not isinstance(result, BaseException)]

    def random(self, repetition: int = 0) -> random.Random:
        """The same draws for every model, given the seed, the item and the repetition."""
        return random.Random(f"{self._run.options.seed}/{self.item}/{repetition}")

    def earlier(self, view: str) -> list[Row]:
        """This item's rows from earlier commands, in a view that the benchmark `remembers`."""
        return self._run.earlier.get((view, self.item), [])

    def record(self, table: str, **row: Any) -> None:
        if journal := self._run.ledger.journal:
            journal.queue(table, run_id=self._run.id, item=self.item, **row)

    def fail(self, reason: object) -> None:
        """Go on, but leave the item unfinished, so that the next run returns to it."""
        self.problems.append(str(reason))

    def passed(self, stage: str) -> None:
        if stage not in self.stages_passed:
            self.stages_passed.add(stage)
            self._run.n_passed[stage] += 1


def _answers(reply: Reply) -> bool:
    return reply.status in ("ok", "truncated", "refused") and bool(reply.text)
