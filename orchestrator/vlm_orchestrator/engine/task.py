"""One item's handle on the engine: all that a benchmark sees of endpoints and the store."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from vlm_orchestrator.core.errors import CallFailed
from vlm_orchestrator.core.messages import Image, Message, Reply, Role
from vlm_orchestrator.engine.caller import Ask, Caller
from vlm_orchestrator.engine.identity import RunIdentity
from vlm_orchestrator.engine.ledger import Ledger
from vlm_orchestrator.engine.pictures import Pictures
from vlm_store.store import Row

T = TypeVar("T")

_NO_ANSWER = {
    "truncated": "the reply was cut off before any answer",
    "filtered": "the reply was withheld by a content filter",
}


class Workbench(NamedTuple):
    """What all of a run's tasks share."""

    run: RunIdentity
    caller: Caller
    ledger: Ledger
    pictures: Pictures
    n_passed: Counter[str]
    """How many items have got through each stage."""


class Task:
    def __init__(self, item: str, workbench: Workbench, earlier: Mapping[str, list[Row]]) -> None:
        self.item, self._earlier = item, earlier
        self._run, self._caller, self._ledger, self._pictures, self._n_passed = workbench
        self.repetition = 0  # of calls to the model that name none
        self.call_ids: list[str] = []
        self.problems: list[str] = []
        self.values: dict[str, float | None] = {}
        """The item's scores by metric, or by judge. They only tell `--against` when to stop; views give the rest."""
        self._stages_passed: set[str] = set()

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
        """A stored reply to this very request, or else a new one. Raises `CallFailed` if none comes.

        If the model under test runs out of room before any answer, that is its miss, and the reply's `text` is empty.
        A reply that `accept` turns down is never replayed; it is returned once `tries` new ones have been.
        `usual_cap` is the room that the model gets at first, and `typical` stands in for it in a dry run.
        """
        if repetition is None:
            repetition = self.repetition if role == "model" else 0
        reply = await self._caller.reply_to(
            Ask(
                item=self.item,
                role=role,
                messages=messages,
                stage=stage or role,
                repetition=repetition,
                usual_cap=usual_cap,
                accept=accept,
                tries=tries,
                typical=typical,
            )
        )
        self.call_ids.append(reply.call_id)
        if reply.is_withheld or (role != "model" and not reply.text):
            raise CallFailed(f"{stage or role}: {_NO_ANSWER.get(reply.status, 'the reply was empty')}")
        return reply

    async def image(self, path: Path | str) -> Image:
        """The picture in a file, as a person sees it."""
        return await self._pictures.at(path)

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
        return self._earlier.get(view, [])

    def record(self, table: str, **row: Any) -> None:
        self._ledger.journal.queue(table, run_id=self._run.id, item=self.item, **row)

    def fail(self, reason: object) -> None:
        """Go on, but leave the item unfinished, so that the next run returns to it."""
        self.problems.append(str(reason))

    def passed(self, stage: str) -> None:
        if stage not in self._stages_passed:
            self._stages_passed.add(stage)
            self._n_passed[stage] += 1
