"""Commands that present scores."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from vlm_orchestrator.cli.flags import RUN_NAMES, Db, db_flag, option
from vlm_orchestrator.cli.results import PANEL, FormatFlag
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.tables import Format
from vlm_orchestrator.core.terminal import notice, safe

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def report(
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN", help=f"{RUN_NAMES} With none, all runs.")] = None,
    db: Db = DEFAULT_DB,
    form: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"],
        typer.Option(
            "--format", case_sensitive=False, metavar="KIND", help="table, markdown, latex, or unrounded csv or json."
        ),
    ] = "table",
    paper: Annotated[bool, option(None, None, "Score by the authors' rules.", "--paper")] = False,
    html: Annotated[
        Path | None, option(None, "DIR", "Write pages with charts and every item, to open from disk.")
    ] = None,
    methods: Annotated[
        bool, option(None, None, "Print a methods paragraph, and the commands that repeat the runs.", "--methods")
    ] = False,
    x: Annotated[
        str | None, option(None, "TAG", "Order the runs by a tag, such as step. With --html, also draw it.", "--x")
    ] = None,
) -> None:
    """Show one run's scores, or a leaderboard of several.

    Example: orchestrator report llava mantis --format latex

    Example: orchestrator report --html report

    Example: orchestrator report --x step --html report
    """
    from vlm_orchestrator.report.curves import runs_with_tag
    from vlm_orchestrator.report.leaderboard import named_runs, print_leaderboard, print_methods
    from vlm_orchestrator.report.scores import print_scores

    if html and form != "table":
        raise UsageError("--html writes pages, and has no --format. Drop one.")
    if methods and (html or form != "table"):
        raise UsageError("--methods prints plain text, and has no --html or --format. Drop one.")
    with open_store(db).held() as store:
        run_ids = named_runs(store, runs or ())
        if x is not None:
            run_ids = runs_with_tag(store, run_ids, x, must_all_have_it=bool(runs))
        if methods:
            print_methods(store, run_ids, paper=paper)
        elif html:
            from vlm_orchestrator.report.site import write_site

            print(safe(str(write_site(store, run_ids, html, paper=paper, x=x))))
        elif x:
            print_leaderboard(store, run_ids, form, paper=paper, x=x)
            flags = ["--x", x, *(["--paper"] if paper else []), *db_flag(db)]
            notice(
                f"For the chart: {shlex.join(['orchestrator', 'report', *(runs or ()), *flags, '--html', 'report'])}"
            )
        elif len(run_ids) == 1 and form == "table":
            print_scores(store, run_ids, paper=paper)
        else:
            print_leaderboard(store, run_ids, form, paper=paper)


@app.command(rich_help_panel=PANEL)
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {RUN_NAMES}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to set against it.")],
    db: Db = DEFAULT_DB,
    judge: Annotated[
        list[str] | None,
        option(None, "NAME", "Tri-HE: one judge of both, or given twice A's and B's. Default: all shared."),
    ] = None,
    changes: Annotated[bool, option(None, None, "List every item whose score changed.", "--changes")] = False,
    same_data: Annotated[
        bool, option(None, None, "Vouch that both saw the same items, where the store cannot tell.", "--same-data")
    ] = False,
    form: FormatFlag = Format.TABLE,
) -> None:
    """Show B minus A on the items that both runs scored, with 95% intervals.

    Example: orchestrator compare llava llava-blind
    """
    from vlm_orchestrator.report.comparison import print_comparison

    print_comparison(open_store(db), (a, b), judge or (), form, changes=changes, same_data=same_data)
