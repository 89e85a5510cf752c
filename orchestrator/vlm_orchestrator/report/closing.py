"""What a command shows of its runs once they have ended."""

from vlm_orchestrator.core.tables import Format
from vlm_orchestrator.core.terminal import safe
from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.report.leaderboard import print_leaderboard
from vlm_orchestrator.report.scores import print_scores
from vlm_orchestrator.report.verdict import verdict_against


def print_results(session: Session) -> None:
    run_ids = [run.id for run in session.runs]
    if len(run_ids) == 1:
        print_scores(session.store, run_ids)
    else:
        print()
        print_leaderboard(session.store, run_ids, Format.TABLE, paper=False)
    for sentence in verdicts(session):
        print(safe(f"\n{sentence}"))


def verdicts(session: Session) -> list[str]:
    """One for each run that was set against another."""
    if not any(run.referee for run in session.runs):
        return []
    with session.store.held() as store:
        return [
            verdict_against(store, run.benchmark.name, run.referee.against, run.id, run.options.margin)
            for run in session.runs
            if run.referee
        ]
