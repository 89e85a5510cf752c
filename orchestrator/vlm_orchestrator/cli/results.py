"""Commands that read the store."""

from typing import Annotated

import typer

from vlm_orchestrator.cli.flags import Db, RunName, option
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.tables import Format, write

app = typer.Typer()
PANEL = "Results"
FormatFlag = Annotated[Format, typer.Option("--format", case_sensitive=False, help="json is one array of objects.")]


@app.command(rich_help_panel=PANEL)
def runs(db: Db = DEFAULT_DB, form: FormatFlag = Format.TABLE) -> None:
    """List the runs, oldest first.

    Example: orchestrator runs --format json
    """
    brief = "format('{}/{}', n_done, n_items) AS done, cost_usd AS dollars"
    full = "n_done, n_items, cost_usd, n_failed, n_calls, prompt_source, started_at"
    columns = f"run_id, label, bench, model, status, {brief if form is Format.TABLE else full}"
    write(open_store(db).query(f"SELECT {columns} FROM runs ORDER BY started_at"), form)


@app.command(rich_help_panel=PANEL)
def show(
    run: RunName,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An id from the view `items`, or a position from 0.")],
    all_calls: Annotated[bool, option(None, None, "The extractor's and the judge's calls too.", "--all-calls")] = False,
    db: Db = DEFAULT_DB,
    form: FormatFlag = Format.TABLE,
) -> None:
    """Show one item: what was sent, what came back, and how it was scored.

    Example: orchestrator show last 2374892/0
    """
    from vlm_orchestrator.report.transcript import print_item

    print_item(open_store(db), run, item, form, all_calls=all_calls)


@app.command(rich_help_panel=PANEL)
def sql(
    query: Annotated[str | None, typer.Argument(metavar="QUERY", help="Leave it out for a shell.")] = None,
    db: Db = DEFAULT_DB,
    form: FormatFlag = Format.TABLE,
) -> None:
    """Query the results, also while a run is going.

    Example: orchestrator sql "SELECT model, judge, hallu_i FROM trihe_scores"
    """
    from vlm_orchestrator.report.sql_shell import shell

    if query is None:
        shell(open_store(db), form)
    else:
        write(open_store(db).query(query), form)
