"""The session that a command starts, and the command that finishes what a session left."""

import shlex
from typing import Any

from vlm_orchestrator.benchmarks.continuing import options_to_judge, options_to_resume
from vlm_orchestrator.benchmarks.registry import RunOptions, family_for, family_of
from vlm_orchestrator.core.messages import NOT_ANSWERED
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.endpoints.budget import CapReachedError
from vlm_orchestrator.engine.run import Run
from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.report.narration import Narrator
from vlm_orchestrator.report.referee import referees_for
from vlm_store.runs import find_run


def new_session(options: RunOptions) -> Session:
    return Session(options, family_for(options), Narrator(), referee_for=referees_for(options))


def continued_session(name: str, given: dict[str, Any], *, judge_only: bool) -> Session:
    store = open_store(given.get("db", DEFAULT_DB))
    run = find_run(store, name)
    if judge_only:
        options = options_to_judge(run, given)
    else:
        has_stopped_early = bool(store.rows("FROM runs WHERE run_id = ? AND status = 'stopped'", [run.id]))
        options = options_to_resume(run, given, has_stopped_early=has_stopped_early)
    family, referee_for = family_of(run.bench), referees_for(options)
    return Session(options, family, Narrator(), continued=run, judge_only=judge_only, referee_for=referee_for)


def commands_to_finish(session: Session) -> list[str]:
    return [_command_to_finish(session, run) for run in session.runs if not run.is_complete]


def _command_to_finish(session: Session, run: Run) -> str:
    """Judging goes on with `judge`: `resume` needs the model's server, and would give it the judge's key."""
    options, budget = session.options, session.budget
    is_judging = session.judge_only and NOT_ANSWERED not in run.problems
    words = ["orchestrator", "judge" if is_judging else "resume", run.id]
    if options.db != DEFAULT_DB.resolve():
        words += ["--db", str(options.db)]
    if options.api_key and is_judging == session.judge_only:
        words += ["--api-key", "KEY"]
    if isinstance(session.stopped_by, CapReachedError):
        words += ["--max-cost", f"{max(1, 2 * (budget.cap or 0), 2 * budget.spent):g}"]
    elif is_judging and budget.cap is not None:
        words += ["--max-cost", f"{budget.cap:g}"]
    if is_judging:
        words += options.given("batch", "ignore_imported")
    return shlex.join(words)
