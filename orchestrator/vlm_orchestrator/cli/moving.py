"""Commands that move runs between stores, and remove them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vlm_orchestrator.cli.flags import Db, option
from vlm_orchestrator.cli.results import PANEL
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.terminal import counted, notice

if TYPE_CHECKING:
    from vlm_store.removing import Loss

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def merge(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Other stores. They are left as they are.")],
    names: Annotated[
        list[str] | None,
        option(None, "RUN", "Only this run: a label, the start of an id, or `last`. Repeats.", "--run"),
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Bring runs, with their replies and images, from other stores into --db.

    Example: orchestrator merge node1.duckdb node2.duckdb

    Example: orchestrator merge results.duckdb --run baseline --db for-ada.duckdb
    """
    from vlm_store import merging
    from vlm_store.runs import runs_named

    store = open_store(db)
    offered = {source: merging.runs_in(source) for source in map(open_store, files)}
    # A run that is in several files counts once, under its newest label.
    by_age = sorted((run for runs in offered.values() for run in runs), key=lambda run: run["recorded_at"])
    all_runs = {run["run_id"]: run for run in by_age}
    where = " or ".join(map(str, files))
    wanted = {runs_named(list(all_runs.values()), name, where)[-1]["run_id"] for name in names or ()} or set(all_runs)
    for source, runs in offered.items():
        merged = merging.merge(store, source, [run["run_id"] for run in runs if run["run_id"] in wanted])
        notice(
            f"{source.path}: {counted(merged.n_runs, 'run')}, of which {merged.n_new_runs:,} new. "
            f"Added {counted(merged.n_new_calls, 'call')} and {counted(merged.n_new_images, 'image')} to {store.path}."
        )
        if merged.n_missing_images:
            notice(
                f"Missing from {source.images}: {counted(merged.n_missing_images, 'image')}. "
                "Bring that folder and merge again to add them."
            )


@app.command(rich_help_panel=PANEL)
def rm(
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help="Labels, starts of ids, or `last`.")],
    yes: Annotated[bool, option(None, None, "Do not ask.", "--yes")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Remove runs for good, with the replies and images that no other run uses. It says what they cost, and asks.

    Example: orchestrator rm first-try
    """
    from vlm_store import removing
    from vlm_store.runs import ambiguous, runs_named

    store = open_store(db)
    stored, runs = store.rows("FROM record.latest_runs"), {}
    for name in names:
        found = runs_named(stored, name, store.path)
        if len(found) > 1:
            raise ambiguous(name, found)
        runs[found[0]["run_id"]] = found[0]
    for run_id, run in runs.items():
        about = ", ".join(filter(None, (run["label"], run["bench"], run["model"])))
        notice(f"Run {run_id} ({about}), begun {run['started_at']:%Y-%m-%d %H:%M} UTC")
    loss = removing.loss_of(store, list(runs))
    notice(_describe(loss))
    if not (yes or _agrees()):
        notice("Nothing was removed.")
        raise typer.Exit(1)
    removing.remove(store, list(runs), loss)
    notice(f"Removed {counted(len(runs), 'run')}.")


def _describe(loss: "Loss") -> str:
    cost = f"which cost ${loss.cost_usd:,.4f}"
    if loss.n_unpriced:
        is_unknown = loss.n_unpriced == loss.n_calls
        cost = "of unknown cost" if is_unknown else f"{cost} ({loss.n_unpriced:,} have no price)"
    text = f"This deletes {counted(loss.n_calls, 'call')}, {cost}, and {counted(loss.n_images, 'image')}."
    if loss.n_shared_calls:
        text += f" It keeps {counted(loss.n_shared_calls, 'call')} that other runs use."
    return text


def _agrees() -> bool:
    notice("Remove for good? [y/N]")
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        raise UsageError("Nobody answered, so nothing was removed. In a script, give --yes.") from None
