"""One model on one benchmark: what is left to do, and doing it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aiofiles

from vlm_orchestrator.benchmarks.base import Benchmark, Item
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.engine.ledger import Ledger
from vlm_orchestrator.engine.replay import Known
from vlm_orchestrator.engine.senders import Sender
from vlm_orchestrator.engine.task import Task
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.messages import CallFailed, Image, Reply, Role
from vlm_store.store import Row, fetch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Deferred(BaseException):
    """The item waits for a batch job, and is evaluated again after it. No `except Exception` may score it."""


class Run:
    ledger: Ledger
    sender: Sender

    def __init__(
        self,
        benchmark: Benchmark[Any],
        endpoints: dict[Role, Endpoint],
        identities: dict[Role, dict[str, Any]],
        settings: dict[str, Any],
        earlier_row: Row | None,
    ) -> None:
        """`settings` is the recipe with the `salt` that sets a fresh run apart."""
        self.options, self.benchmark, self.endpoints, self.settings = benchmark.options, benchmark, endpoints, settings
        self.identities, self.earlier_row = identities, earlier_row
        self.id: str = earlier_row["run_id"] if earlier_row else digest(settings, 12)
        self.model: str = earlier_row["model"] if earlier_row else endpoints["model"].model
        self.scopes = {role: digest([identity, settings["salt"]], 16) for role, identity in identities.items()}
        self.plan = digest(benchmark.plan(identities), 16)
        self.pending: list[Item] = list(benchmark.items)
        self.earlier: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self.n_done_before, self.done_at = 0, None
        self.n_passed: Counter[str] = Counter()
        self.problems: Counter[str] = Counter()
        self.n_done = self.n_reused = 0
        self.oldest_reused: datetime | None = None
        self._served: dict[str, str | None] = {}
        concurrency = max((endpoint.config.concurrency for endpoint in endpoints.values()), default=32)
        # Items reach their next request at different times, so more are live than requests are in flight.
        self.n_live = 32 + 3 * concurrency // (2 * benchmark.calls_at_once)
        self.load_image = lru_cache(maxsize=32)(lambda path: asyncio.ensure_future(_read_image(path)))

    def catch_up(self, db: "DuckDBPyConnection") -> None:
        """Leave out what earlier commands finished, and put what they failed on last."""
        # Read again, because the same run may have gone on in another process while we waited for it.
        self.earlier_row = next(iter(fetch(db, "FROM record.latest_runs WHERE run_id = ?", [self.id]).dicts()), None)
        if not self.earlier_row:
            return
        states = fetch(
            db,
            "SELECT item, bool_or(error IS NULL) AS done, max(recorded_at) AS recorded_at"
            " FROM record.items WHERE run_id = ? AND plan = ? GROUP BY item",
            [self.id, self.plan],
        ).dicts()
        done = {row["item"]: row["done"] and self.benchmark.skips_done_items for row in states}
        self.pending = sorted(
            (item for item in self.pending if not done.get(item.id)), key=lambda item: item.id in done
        )
        self.n_done_before = len(self.benchmark.items) - len(self.pending)
        self.done_at = max((row["recorded_at"] for row in states), default=None)
        if not self.pending:
            return
        self._served = dict(
            fetch(db, "SELECT scope, served_model FROM record.snapshots WHERE run_id = ?", [self.id]).rows
        )
        for role, endpoint in self.endpoints.items():  # What is left may be only the items that it always refuses.
            endpoint.has_replied |= self.scopes[role] in self._served
        wanted = {item.id for item in self.pending}
        for view in self.benchmark.remembers:
            for row in fetch(db, f"FROM {view} WHERE run_id = ?", [self.id]).dicts():
                if row["item"] in wanted:
                    self.earlier[view, row["item"]].append(row)

    @property
    def is_complete(self) -> bool:
        return self.n_done_before + self.n_done == len(self.benchmark.items)

    async def evaluate_pending(self) -> None:
        queue, self.pending = iter(self.pending), []
        self.n_passed = Counter(dict.fromkeys(self.benchmark.stages, self.n_done + self.problems.total()))
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(self.n_live, len(self.benchmark.items))):
                workers.create_task(self._work(queue))
                await asyncio.sleep(0)  # The first request leaves before the last item is prepared.

    def may_use(self, scope: str, known: Known) -> bool:
        """An alias can move to other weights. Only the name in its replies shows it, so old names are not replayed."""
        expected = self._served.get(scope, self.ledger.replies.latest_served.get(scope))
        return known.served_model in (expected, None) or expected is None or self.ledger.is_new(known.reply)

    def use(self, role: Role, known: Known) -> Reply:
        scope, served = self.scopes[role], known.served_model
        if served and scope not in self._served:
            self._served[scope] = served
            self.ledger.append("snapshots", run_id=self.id, scope=scope, served_model=served)
        if served and served != self._served[scope]:
            raise UsageError(
                f"{self.endpoints[role]} now answers as {served}, but answered this run as {self._served[scope]}. "
                f"Their replies are not mixed: start again with --fresh."
            )
        if known.received_at and not self.ledger.is_new(known.reply):
            self.n_reused += 1
            self.oldest_reused = min(self.oldest_reused or known.received_at, known.received_at)
        return known.reply

    async def _work(self, queue: Iterator[Item]) -> None:
        for item in queue:
            task = Task(self, item.id)
            try:
                await self.benchmark.evaluate(item, task)
            except CallFailed as failure:
                task.fail(failure)
            except Deferred:
                self.pending.append(item)
                continue
            error = next(iter(task.problems), None)
            task.record("items", plan=self.plan, error=error, call_ids=task.call_ids)
            for stage in self.benchmark.stages:
                task.passed(stage)
            if error:
                self.problems[error] += 1
            else:
                self.n_done += 1
            if not self.n_done % 64:
                await asyncio.sleep(0)  # Replayed items never wait, and Ctrl-C and the progress bars need a turn.


async def _read_image(path: Path) -> Image:
    from vlm_transforms.images import check_size

    try:
        check_size(path)
        async with aiofiles.open(path, "rb") as file:
            data = await file.read()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return await asyncio.to_thread(Image.from_bytes, data, path)
