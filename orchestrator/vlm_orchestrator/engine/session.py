"""One command's work from start to end: plan, send, keep, and stop without losing a reply."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic

from filelock import Timeout

from vlm_judges.errors import JudgeError
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.prices import GUARD_CAP, Budget, CapReachedError
from vlm_orchestrator.endpoints.responses import Usage
from vlm_orchestrator.endpoints.transport import new_session
from vlm_orchestrator.engine.batch_rounds import BatchRounds, open_jobs
from vlm_orchestrator.engine.ledger import Ledger
from vlm_orchestrator.engine.planning import Planner, run_record
from vlm_orchestrator.engine.run import Run
from vlm_orchestrator.engine.senders import DrySender, LiveSender
from vlm_orchestrator.errors import IncompleteError, UsageError
from vlm_orchestrator.messages import NOT_ANSWERED
from vlm_orchestrator.options import Options
from vlm_orchestrator.report import narration
from vlm_orchestrator.report.progress import showing_progress
from vlm_orchestrator.terminal import notice
from vlm_store.errors import StoreError
from vlm_store.journal import Journal
from vlm_store.store import Row, Store
from vlm_transforms.errors import TransformError

_FOLD_EVERY_S = 2
_FOLDING_THREAD = ThreadPoolExecutor(1)  # Always the same one, which reuses the memory of its last fold.
_EXPECTED = (UsageError, IncompleteError, StoreError, TransformError, JudgeError)
# A reply that came without its usage counts at its limits, or each command would get the whole cap again.
_SPENT = f"""
    SELECT model, coalesce(sum(cost_usd), 0),
        sum(coalesce(prompt_tokens, length(request::VARCHAR))) FILTER (cost_usd IS NULL),
        sum(coalesce(
            completion_tokens,
            (request->>'max_tokens')::BIGINT, (request->>'max_completion_tokens')::BIGINT, {GUARD_CAP}
        )) FILTER (cost_usd IS NULL)
    FROM calls WHERE run_id IN (SELECT unnest(?)) GROUP BY model"""


@dataclass
class Session:
    """`execute` may be cancelled: it then stops sending, keeps what arrives, and leaves `runs` to be continued."""

    options: Options
    continued: Row | None = None
    judge_only: bool = False
    runs: list[Run] = field(default_factory=list)
    started: bool = False
    stopped_by: Exception | None = None

    def __post_init__(self) -> None:
        self.store, self.budget = Store(self.options.db, notice), Budget(self.options.max_cost)

    async def execute(self) -> None:
        try:
            async with new_session() as http, AsyncExitStack() as stack:
                planner = Planner(http, self.store, self.options, self.budget)
                if self.continued:
                    self.runs = [await planner.continued_run(self.continued, judge_only=self.judge_only)]
                else:
                    self.runs = await planner.new_runs()
                self._check_endpoints()
                journal = None if self.options.dry_run else await stack.enter_async_context(self._journal())
                self.ledger = Ledger(self.store, journal, self.budget)
                if journal:
                    await stack.enter_async_context(self._exclusive())
                await asyncio.to_thread(self._catch_up)
                narration.plan(self.runs, self.store)
                await (self._work(journal) if journal else self._estimate())
        except asyncio.CancelledError:
            self.store.waiting_cancelled.set()
            raise

    def commands_to_finish(self) -> list[str]:
        return [self._command_to_finish(run) for run in self.runs if not run.is_complete]

    def _command_to_finish(self, run: Run) -> str:
        """Judging goes on with `judge`: `resume` needs the model's server, and would give it the judge's key."""
        options, cap = self.options, self.budget.cap
        judging = self.judge_only and NOT_ANSWERED not in run.problems
        words = ["orchestrator", "judge" if judging else "resume", run.id]
        words += ["--db", str(options.db)] * (options.db != Options("").db)
        words += ["--api-key", "KEY"] * bool(options.api_key and judging == self.judge_only)
        if isinstance(self.stopped_by, CapReachedError):
            words += ["--max-cost", f"{max(1, 2 * (cap or 0), 2 * self.budget.spent):g}"]
        elif judging and cap is not None:
            words += ["--max-cost", f"{cap:g}"]
        return shlex.join(words + options.given("batch", "ignore_imported") * judging)

    async def _work(self, journal: Journal) -> None:
        live = LiveSender(self.ledger)
        batches = BatchRounds(self.ledger, live, self.runs)
        for run in self.runs:
            run.ledger, run.sender = self.ledger, batches if self.options.batch else live
            journal.append("runs", **run_record(run))
            for table, row in run.benchmark.run_rows(is_new=run.earlier_row is None):
                journal.append(table, run_id=run.id, **row)
        self.started = True
        try:
            async with asyncio.TaskGroup() as group:
                upkeep = [group.create_task(self._keep_syncing(journal)), group.create_task(self._keep_folding())]
                await batches.pick_up_jobs()
                while any(run.pending for run in self.runs):
                    async with showing_progress(self.runs, self.ledger), asyncio.TaskGroup() as side_by_side:
                        for run in self.runs:
                            side_by_side.create_task(run.evaluate_pending())
                    await batches.finish_round()
                for task in upkeep:
                    task.cancel()
        except ExceptionGroup as errors:
            self.store.waiting_cancelled.set()
            self.stopped_by = _first_of(errors)
        finally:
            if n_in_flight := live.stop():
                notice(f"Stopping. Waiting for {n_in_flight} replies on their way; Ctrl-C gives them up.")
            await live.drain()

    async def _estimate(self) -> None:
        self.dry = DrySender(self.ledger)
        for run in self.runs:
            run.ledger, run.sender = self.ledger, self.dry
            try:
                await run.evaluate_pending()
            except ExceptionGroup as errors:
                raise _first_of(errors) from None

    def _catch_up(self) -> None:
        if not self.store.has_rows():
            return
        with self.store.connection() as db:
            for run in self.runs:
                run.catch_up(db)
        if any(run.pending for run in self.runs):
            self.ledger.replies.load([scope for run in self.runs for scope in run.scopes.values()])
        if self.budget.cap is not None:
            prices = {endpoint.model: endpoint.prices for run in self.runs for endpoint in run.endpoints.values()}
            for model, known, *unpriced in self.store.query(_SPENT, [[run.id for run in self.runs]]).rows:
                price = prices.get(model)
                self.budget.spent += known + ((price and price.cost(Usage(*unpriced))) or 0)

    def _check_endpoints(self) -> None:
        endpoints: set[Endpoint] = {endpoint for run in self.runs for endpoint in run.endpoints.values()}
        if self.options.batch and not any(endpoint.config.is_openai for endpoint in endpoints):
            raise UsageError("--batch is for calls to OpenAI, and this run makes none. Drop the flag.")
        if self.options.max_cost is None:
            return
        # A model on this machine sends no bill, so it may run beside one that is capped.
        any_priced = any(endpoint.prices for endpoint in endpoints)
        for endpoint in endpoints:
            if not endpoint.prices and not (any_priced and endpoint.served.self_hosted and endpoint.config.is_loopback):
                raise UsageError(
                    f"--max-cost cannot be kept, because the price of {endpoint} is unknown. "
                    "Give its prices in orchestrator.toml, or drop the cap."
                )

    @asynccontextmanager
    async def _journal(self) -> AsyncIterator[Journal]:
        journal = self.store.journal()
        try:
            yield journal
        finally:
            try:
                journal.close()
            except StoreError as error:
                lost = f" The last {journal.n_unwritten} records are lost; the rest are kept."
                self.stopped_by = StoreError(f"{error}{lost * bool(journal.n_unwritten)}")

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        """The same run started twice would pay twice, so the second waits, as do runs that share a batch job."""
        jobs = await asyncio.to_thread(open_jobs, self.store, self.runs)
        with ExitStack() as locks:
            for run_id in sorted({run.id for run in self.runs}.union(*(job["run_ids"] for job in jobs))):
                lock, told = self.store.lock(run_id), False
                while not lock.is_locked:
                    try:
                        locks.enter_context(lock.acquire(blocking=False))
                    except Timeout:
                        if not told:
                            notice(f"Run {run_id} is under way in another process. Waiting for it to end.")
                        told = True
                        await asyncio.sleep(0.2)
            yield

    async def _keep_syncing(self, journal: Journal) -> None:
        while True:
            await asyncio.sleep(1)
            journal.flush()
            await asyncio.to_thread(journal.sync)

    async def _keep_folding(self) -> None:
        pause = 0.1  # The first fold creates the file while requests are under way, and not after them.
        while True:
            await asyncio.sleep(pause)
            began = monotonic()
            with suppress(StoreError):  # The journal keeps everything, and says so itself if the disk is full.
                await asyncio.wrap_future(_FOLDING_THREAD.submit(self.store.fold))
            pause = max(_FOLD_EVERY_S, 4 * (monotonic() - began))


def _first_of(errors: ExceptionGroup[Exception]) -> Exception:
    """The error that stopped the work. Anything unexpected is a fault of ours, and keeps its traceback."""
    error: Exception = errors
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, _EXPECTED):
        raise error
    return error
