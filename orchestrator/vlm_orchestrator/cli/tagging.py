"""The command that marks and renames a run."""

from dataclasses import replace
from typing import Annotated

import typer

from vlm_orchestrator.cli.flags import Db, RunName, option
from vlm_orchestrator.cli.results import PANEL
from vlm_orchestrator.core.options import DEFAULT_DB, read_tags
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.terminal import safe

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def tag(
    run: RunName,
    tags: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=VALUE", help="Tags to set. `NAME=` takes one away.")
    ] = None,
    label: Annotated[str | None, option(None, "TEXT", "A new name for the run. Empty for none.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Mark a run, such as with its training step, or rename it. Shows its label and tags.

    Example: orchestrator tag last step=500 --label warm-start
    """
    from vlm_store.runs import find_run

    store, given = open_store(db), read_tags(tags or ())
    found = find_run(store, run)
    if given or label is not None:
        with store.journal() as journal:
            for name, value in given.items():
                journal.append("run_tags", run_id=found.id, name=name, value=value or None)
            if label is not None:
                found = replace(found, label=label or None, options=found.options | {"label": label or None})
                journal.append("runs", **found.row())
    rows = store.query("SELECT name, value FROM run_tags WHERE run_id = ? ORDER BY name", [found.id]).rows
    marks = ", ".join(f"{name}={value}" for name, value in rows) or "no tags"
    print(safe(f"Run {found.id} ({found.label or 'no label'}): {marks}"))
