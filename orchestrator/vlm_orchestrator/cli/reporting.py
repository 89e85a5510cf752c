"""Commands that present scores."""

from typing import Annotated

import typer

from vlm_orchestrator.cli.flags import DEFAULT_DB, Db
from vlm_orchestrator.cli.results import PANEL, open_store

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def report(runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None, db: Db = DEFAULT_DB) -> None:
    """Show runs' scores."""
    from vlm_orchestrator.report.scores import print_scores

    store = open_store(db)
    print_scores(store, [store.find_run(name)["run_id"] for name in runs or ["last"]])
