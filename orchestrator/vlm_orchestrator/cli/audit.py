"""The command that checks a Tri-HE judge against the researcher's own labels."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vlm_orchestrator.cli.flags import Db, RunName, db_flag, option
from vlm_orchestrator.cli.results import PANEL
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.tables import Format, table_of, write
from vlm_orchestrator.core.terminal import counted, notice

if TYPE_CHECKING:
    from vlm_orchestrator.benchmarks.trihe.audit import Audit, Drawn, Received
    from vlm_store.store import Row

app = typer.Typer()
_DRAWING = "Drawing a sample"
_METRICS = {"hallu_i": "Hallu-I", "hallu_q": "Hallu-Q"}
_FEWEST_TESTED = 30  # the smallest sample on which the interval's coverage has been measured


@app.command(rich_help_panel=PANEL)
def audit(
    run: RunName,
    sample: Annotated[int | None, option(_DRAWING, "N", "How many questions. 100 is a good start.")] = None,
    out: Annotated[Path | None, option(_DRAWING, "FILE.csv", "The sheet to write. It must not exist.")] = None,
    seed: Annotated[int | None, option(_DRAWING, "N", "Default 0. Under one seed, a sample holds all smaller.")] = None,
    data: Annotated[
        Path | None, option(_DRAWING, "PATH", "The photographs of an imported run. Default: the release.")
    ] = None,
    labels: Annotated[Path | None, option(None, "FILE.csv", "Read a sheet that has been filled in.")] = None,
    judge: Annotated[str | None, option(None, "NAME", "Which judge, where the run has several.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Label a sample of a Tri-HE run's claims yourself, and get its scores corrected for the judge's bias.

    Example: orchestrator audit last --sample 100 --out sheet.csv

    Example: orchestrator audit last --labels sheet.csv
    """
    from vlm_orchestrator.benchmarks.trihe.audit import Audit
    from vlm_store.runs import find_run

    is_drawing = any(flag is not None for flag in (sample, out, seed, data))
    if is_drawing and labels:
        raise UsageError("--labels reads a sheet, and --sample, --out, --seed and --data draw one. Do one at a time.")
    if is_drawing and (sample is None or sample < 1 or out is None):
        raise UsageError("Drawing a sheet takes both --sample N, from 1 up, and --out FILE.csv.")
    store = open_store(db)
    found = find_run(store, run)
    checking = Audit(store, found, judge)
    command = shlex.join(["orchestrator", "audit", found.id, *db_flag(db)])
    if sample and out:
        _tell_of_sheet(checking.draw(sample, seed or 0, out, data), sample, out, command)
        return
    if labels:
        _tell_of_labels(checking.receive(labels), command)
    _print_scores(checking, command)


def _tell_of_sheet(drawn: "Drawn", n_asked: int, out: Path, command: str) -> None:
    short = ", which are all that have claims" if drawn.n_questions < n_asked else ""
    filled = f" Your earlier labels of {drawn.n_labelled:,} are filled in." if drawn.n_labelled else ""
    notice(
        f"Wrote {out}: {counted(drawn.n_claims, 'claim')} of {counted(drawn.n_questions, 'question')}{short}.{filled}\n"
        "Look at each photograph, and type supported or hallucinated (s or h) beside each claim. Work from the top: "
        "a question counts once all its claims are labelled. Save the sheet as UTF-8 CSV, then:\n"
        f"  {command} --labels {shlex.quote(str(out))}"
    )


def _tell_of_labels(received: "Received", command: str) -> None:
    notice(
        f"Labels: {received.n_new:,} new, {received.n_changed:,} changed, {received.n_known:,} known already; "
        f"{counted(received.n_blank, 'row')} without one."
    )
    if received.n_waiting:
        notice(f"{received.n_waiting:,} that were filled in for you will count once every row above them has a label.")
    if received.n_gone:
        notice(f"Left out: {counted(received.n_gone, 'label')} of claims that the run does not have.")
    if received.is_outdated:
        raise UsageError(
            "The run's claims have changed since this sheet was drawn, so it is no random sample of them. "
            f"Your labels are kept. Draw again with the same seed, and they are filled in:\n  {command} "
            "--sample N --out NEW.csv"
        )


def _print_scores(checking: "Audit", command: str) -> None:
    if scores := checking.scores():
        write(table_of([_shown(row) for row in scores]), Format.TABLE, "Hallucinated claims in % (lower is better)")
    if n_partly := checking.n_partly_labelled():
        notice(f"Partly labelled: {counted(n_partly, 'question')}. One counts only when all its claims are labelled.")
    if any(row["n_audited"] < _FEWEST_TESTED for row in scores):
        notice(f"Label at least {_FEWEST_TESTED} questions before you quote an interval.")
    for judge in checking.judges_without(scores):
        notice(
            f"No question of a sample of {judge}'s present claims is labelled in full. To draw one, with any labels "
            f"that apply filled in:\n  {command} --judge {judge} --sample 100 --out NEW.csv"
        )


def _shown(row: "Row") -> "Row":
    from vlm_orchestrator.benchmarks.presentation import percent

    return {
        "judge": row["judge"],
        "metric": _METRICS[row["metric"]],
        "by the judge": percent(row["uncorrected"]),
        "corrected": percent(row["estimate"]),
        "95% interval": None if row["ci_low"] is None else f"{percent(row['ci_low'])} to {percent(row['ci_high'])}",
        "questions": row["n_audited"],
        "agreement": percent(row["agreement"]),
        "kappa": None if row["kappa"] is None else f"{row['kappa']:.2f}",
    }
