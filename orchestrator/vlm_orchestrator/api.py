"""Running benchmarks and reading results from Python."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from vlm_orchestrator.benchmarks.registry import RunOptions, family_for, family_of
from vlm_orchestrator.core.calling_thread import CallingThread
from vlm_orchestrator.core.errors import as_usage_errors
from vlm_orchestrator.core.flags import flags_of
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.function_connector import FunctionConnector, named_functions
from vlm_orchestrator.engine.run import Run
from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.report import narration
from vlm_orchestrator.report.closing import verdicts
from vlm_orchestrator.report.estimate import print_estimate
from vlm_orchestrator.report.names import run_names
from vlm_orchestrator.report.referee import referees_for
from vlm_store.store import Row, Store

P = ParamSpec("P")
R = TypeVar("R")

_ONE_THREAD = ThreadPoolExecutor(1)  # for plain model functions under `run_async`


class Results:
    """A results file. It is locked only while a query runs, so runs can go on beside an open notebook."""

    def __init__(self, db: Path | str) -> None:
        self._store = open_store(db)

    def sql(self, query: str, *parameters: Any) -> list[Row]:
        """One dict a row. Each `?` in the query takes a parameter."""
        with as_usage_errors():
            return self._store.query(query, parameters).dicts()

    def image(self, name: str) -> Path:
        """The file of an image that a stored request names."""
        with as_usage_errors():
            return self._store.image_path(name)


@dataclass(frozen=True)
class Outcome:
    run_ids: list[str]
    """One for each model, and each combination of repeated options."""
    complete: bool
    """False if some items failed. The same call again asks only for those."""
    results: Results
    scores: dict[str, float]
    """The headline scores as fractions. With several runs, each name begins with its run's."""
    verdict: str | None
    """With `against`, the sentence that says which run is better."""


def connect(db: Path | str = DEFAULT_DB) -> Results:
    return Results(db)


def _taking(options: Callable[P, RunOptions]) -> Callable[[Callable[[RunOptions], R]], Callable[P, R]]:
    """Gives a function the fields of `RunOptions` as its own typed arguments."""

    def decorate(function: Callable[[RunOptions], R]) -> Callable[P, R]:
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(options(*args, **kwargs))

        call.__name__ = call.__qualname__ = function.__name__.removeprefix("_")
        call.__doc__ = function.__doc__
        parameters = [
            parameter.replace(annotation=flags_of(RunOptions)[name].type)
            for name, parameter in inspect.signature(options).parameters.items()
        ]
        call.__signature__ = inspect.signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return decorate


async def _run_async(options: RunOptions) -> Outcome:
    """Like `run`, on the caller's event loop. Cancelling it keeps the replies that are on their way."""
    return await _execute(options, _ONE_THREAD)


def _run(options: RunOptions) -> Outcome:
    """`orchestrator run`, with each flag as a keyword. `model` may be a function from chat messages to text."""
    # A loop on a thread of its own, because a notebook's is running already.
    loop, caller = asyncio.new_event_loop(), CallingThread()
    task = loop.create_task(_execute(options, caller))

    def finish() -> Outcome:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(finish)
        try:
            caller.work_until(outcome)
        except BaseException:
            with suppress(RuntimeError):  # The loop has closed already.
                loop.call_soon_threadsafe(task.cancel)
            caller.refuse_until(outcome)
            raise
        return outcome.result()


async def _execute(options: RunOptions, function_thread: Executor) -> Outcome:
    names, functions = named_functions(options.model_names)
    options = replace(options, model=names)
    with as_usage_errors():
        session = Session(
            options,
            family_for(options),
            narration.Narrator(),
            connector=partial(FunctionConnector, functions=functions, thread=function_thread),
            referee_for=await asyncio.to_thread(referees_for, options),
        )
        await session.execute()
        run_ids = [run.id for run in session.runs]
        if not session.started:
            print_estimate(session.estimates, batch=options.batch)
            return Outcome(run_ids, False, Results(options.db), {}, None)
        narration.summary(session.runs, session.totals)
        await asyncio.to_thread(session.store.fold)
        if session.stopped_by:
            raise session.stopped_by
        scores = await asyncio.to_thread(_scores, session.store, options.bench, session.runs)
        verdict = "\n".join(await asyncio.to_thread(verdicts, session)) or None
    if verdict:
        notice(verdict)
    return Outcome(run_ids, all(run.is_complete for run in session.runs), Results(options.db), scores, verdict)


def _scores(store: Store, bench: str, runs: Sequence[Run]) -> dict[str, float]:
    presentation, run_ids = family_of(bench).presentation(), [run.id for run in runs]
    with store.held() as held:
        rows = held.rows(
            f"FROM ({presentation.headlines_query(paper=False)}) WHERE list_contains(?, run_id)", [run_ids]
        )
        names = run_names(held, run_ids) if len(runs) > 1 else {}
        return {
            f"{names[run.id]}/{score.key}" if names else score.key: score.value
            for run in runs
            for score in presentation.headline_scores(_of_this_command(held, run, rows))
            if score.value is not None
        }


def _of_this_command(store: Store, run: Run, rows: list[Row]) -> list[Row]:
    """Without the scores of the run's earlier judges."""
    own = [row for row in rows if row["run_id"] == run.id]
    if not any("judge" in row for row in own):
        return own
    ids = dict(store.query("SELECT judge, judge_id FROM record.judge_identities WHERE run_id = ?", [run.id]).rows)
    return [row for judge_id in run.benchmark.judge_ids for row in own if ids[row["judge"]] == judge_id]


run = _taking(RunOptions)(_run)
run_async = _taking(RunOptions)(_run_async)
