"""One command's work from start to end: prepare, send, keep, and stop without losing a reply."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Protocol

from vlm_orchestrator.core.errors import IncompleteError, OrchestratorError, UsageError, as_cause_of_stop
from vlm_orchestrator.core.options import Options
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.terminal import counted, notice
from vlm_orchestrator.endpoints.budget import Budget
from vlm_orchestrator.endpoints.connector import Connector
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.engine.batch_rounds import BatchRounds, open_jobs
from vlm_orchestrator.engine.benchmark import Loader
from vlm_orchestrator.engine.history import History, no_history, read_history
from vlm_orchestrator.engine.ledger import Ledger, Totals
from vlm_orchestrator.engine.preparing import Prepared, Preparer
from vlm_orchestrator.engine.run import Referee, Run
from vlm_orchestrator.engine.senders import DrySender, Estimates, LiveSender, Sender
from vlm_orchestrator.engine.sightings import check_for_swaps, record_probes, record_weights
from vlm_orchestrator.engine.spending import require_prices, spent_before
from vlm_orchestrator.engine.upkeep import alone_with_runs, keep_folding, keep_syncing
from vlm_store.errors import StoreError
from vlm_store.journal import Journal, NoJournal
from vlm_store.runs import StoredRun
from vlm_store.store import Store


class Observer(Protocol):
    """Is told how the work goes."""

    def beginning(self, runs: Sequence[Run], store: Store) -> None: ...

    def working(self, runs: Sequence[Run], totals: Totals) -> AbstractAsyncContextManager[None]:
        """Entered for each pass over the items."""


RefereeMaker = Callable[[Store, Prepared], Referee]
"""It blocks. The run is on record by then, so the store can pair it with another."""


class Session:
    """`execute` may be cancelled: it then stops sending, keeps what arrives, and leaves `runs` to be continued."""

    def __init__(
        self,
        options: Options,
        loader: Loader,
        observer: Observer,
        *,
        continued: StoredRun | None = None,
        judge_only: bool = False,
        connector: Callable[[Options, Budget], Connector] = Connector,
        referee_for: RefereeMaker | None = None,
    ) -> None:
        self.options, self.judge_only = options, judge_only
        self.store, self.budget = open_store(options.db), Budget(options.max_cost)
        self.totals, self.estimates = Totals(), Estimates()
        self.runs: list[Run] = []
        self.started = False
        self.stopped_by: OrchestratorError | None = None
        self._loader, self._observer, self._continued = loader, observer, continued
        self._referee_for = referee_for
        self._connector = connector(options, self.budget)

    async def execute(self) -> None:
        try:
            async with self._connector:
                prepared = await self._prepare()
                self._check_endpoints(prepared)
                await (self._estimate(prepared) if self.options.dry_run else self._work(prepared))
        except asyncio.CancelledError:
            self.store.waiting_cancelled.set()
            raise

    async def _prepare(self) -> list[Prepared]:
        preparer = Preparer(self.options, self._loader, self._connector, self.store)
        if not self._continued:
            return await preparer.new_runs()
        return [await (preparer.for_judging if self.judge_only else preparer.resumed)(self._continued)]

    def _check_endpoints(self, prepared: list[Prepared]) -> None:
        endpoints = _endpoints_of(prepared)
        if self.options.batch and not any(endpoint.takes_batch_jobs for endpoint in endpoints):
            raise UsageError("--batch is for calls to OpenAI, and this run makes none. Drop the flag.")
        if self.options.batch and self._referee_for:
            raise UsageError("--against looks at each reply as it comes, so it cannot use --batch. Drop one.")
        if self.budget.cap is not None:
            require_prices(endpoints)

    async def _estimate(self, prepared: list[Prepared]) -> None:
        ledger = Ledger(self.store, NoJournal(), self.budget, self.totals)
        histories, sender = await asyncio.to_thread(self._catch_up, prepared, ledger), DrySender(ledger, self.estimates)
        self.runs = [Run(*pair, ledger, sender, None) for pair in zip(prepared, histories, strict=True)]
        self._observer.beginning(self.runs, self.store)
        try:
            for run in self.runs:
                await run.evaluate_due()
        except ExceptionGroup as errors:
            raise _first_of(errors) from None

    async def _work(self, prepared: list[Prepared]) -> None:
        identities = [each.run for each in prepared]
        with self._journal() as journal:
            jobs = await asyncio.to_thread(open_jobs, self.store, identities)
            run_ids = {run.id for run in identities}.union(*(job["run_ids"] for job in jobs))
            async with alone_with_runs(self.store, run_ids):
                ledger = Ledger(self.store, journal, self.budget, self.totals)
                live = LiveSender(ledger)
                batches = BatchRounds(ledger, live, identities)
                await self._begin(prepared, ledger, batches if self.options.batch else live)
                try:
                    await self._evaluate(journal, live, batches)
                finally:
                    record_probes(identities, ledger)
                self._record_stops(ledger)
                self.stopped_by = self.stopped_by or await check_for_swaps(identities, ledger)

    async def _begin(self, prepared: list[Prepared], ledger: Ledger, sender: Sender) -> None:
        histories = await asyncio.to_thread(self._catch_up, prepared, ledger)
        for each, history in zip(prepared, histories, strict=True):
            ledger.journal.queue("runs", **each.record(history.run).row())
            for table, row in each.benchmark.run_rows(is_new=history.run is None):
                ledger.journal.queue(table, run_id=each.run.id, **row)
            for name, value in each.run.options.tags.items():
                ledger.journal.queue("run_tags", run_id=each.run.id, name=name, value=value)
        record_weights([each.run for each in prepared], ledger)
        ledger.journal.flush()
        for each, history in zip(prepared, histories, strict=True):
            referee = None
            if self._referee_for:
                referee = await asyncio.to_thread(self._referee_for, self.store, each)
            self.runs.append(Run(each, history, ledger, sender, referee))
        self._observer.beginning(self.runs, self.store)
        self.started = True

    def _record_stops(self, ledger: Ledger) -> None:
        for run in self.runs:
            if run.referee and run.is_decided and not run.has_all_items:
                ledger.journal.append(
                    "stops", run_id=run.id, against=run.referee.against, deciding_items=run.referee.deciding_items()
                )

    def _catch_up(self, prepared: list[Prepared], ledger: Ledger) -> list[History]:
        if not self.store.has_rows():
            return [no_history(each) for each in prepared]
        with self.store.connection() as db:
            histories = [read_history(db, each, judge_only=self.judge_only) for each in prepared]
        if any(history.due or history.checks for history in histories):
            ledger.replies.load([key for each in prepared for key in each.run.endpoint_keys.values()])
        if self.budget.cap is not None:
            self.budget.spent += spent_before(self.store, [each.run.id for each in prepared], _endpoints_of(prepared))
        return histories

    async def _evaluate(self, journal: Journal, live: LiveSender, batches: BatchRounds) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                upkeep = [
                    group.create_task(keep_syncing(journal)),
                    group.create_task(keep_folding(self.store, journal)),
                ]
                await batches.pick_up_jobs()
                while any(run.has_work for run in self.runs):
                    async with self._observer.working(self.runs, self.totals), asyncio.TaskGroup() as side_by_side:
                        for run in self.runs:
                            side_by_side.create_task(run.evaluate_due())
                    await batches.finish_round()
                for task in upkeep:
                    task.cancel()
        except ExceptionGroup as errors:
            self.store.waiting_cancelled.set()
            self.stopped_by = _first_of(errors)
        finally:
            n_in_flight = live.stop()
            if n_in_flight and not any(run.is_decided for run in self.runs):
                notice(f"Stopping. Waiting for {counted(n_in_flight, 'reply', 'replies')}; Ctrl-C gives up.")
            await live.drain()

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        journal = self.store.journal()
        try:
            yield journal
        finally:
            try:
                journal.close()
            except StoreError as error:
                n_lost = journal.n_unwritten
                lost = f" The last {n_lost} records are lost; the rest are kept." if n_lost else ""
                self.stopped_by = IncompleteError(f"{error}{lost}")


def _endpoints_of(prepared: list[Prepared]) -> set[Endpoint]:
    return {endpoint for each in prepared for endpoint in each.run.endpoints.values()}


def _first_of(errors: ExceptionGroup[Exception]) -> OrchestratorError:
    error: Exception = errors
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return as_cause_of_stop(error)
