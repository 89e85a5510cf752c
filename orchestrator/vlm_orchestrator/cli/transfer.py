"""Commands that bring results in from the authors' file formats, and write them out again."""

from pathlib import Path
from typing import Annotated

import typer

from vlm_orchestrator.cli.flags import DEFAULT_DB, TRIHE, Db, RunName, option
from vlm_orchestrator.cli.results import PANEL, open_store
from vlm_orchestrator.terminal import safe

app = typer.Typer()


@app.command("import", rich_help_panel=PANEL)
def import_(
    bench: Annotated[str, option(None, "NAME", "trihe, kiva, kiva-adults or kiva-compositional.")],
    path: Annotated[
        Path | None,
        typer.Argument(metavar="PATH", help="A file or a folder. Default for KiVA: the authors' results."),
    ] = None,
    db: Db = DEFAULT_DB,
    label: Annotated[str | None, option(None, "TEXT", "A name for the run.")] = None,
    model: Annotated[
        str | None, option(None, "NAME", "The model that answered. Default: as the files name it.")
    ] = None,
    answer_key: Annotated[
        str | None,
        option(TRIHE, "KEY", "The key of the answers. Default: the only one.", "--answer-key", "--answer_key"),
    ] = None,
    claims_key: Annotated[
        str | None, option(TRIHE, "KEY", "The key of the claims. Default: <answer key>_triplets.")
    ] = None,
    replies: Annotated[
        Path | None, option(TRIHE, "FILE", "The judge's replies. Default: in responses/.", "--replies", "--responses")
    ] = None,
) -> None:
    """Read results that the authors' scripts wrote. Importing twice adds nothing.

    Example: orchestrator import --bench trihe judgements/xxx_triplets_results.json --label llava

    Example: orchestrator import --bench kiva KiVA/model_data
    """
    from vlm_orchestrator.transfer.commands import import_results

    import_results(open_store(db), bench, path, label, model, answer_key, claims_key, replies)


@app.command(rich_help_panel=PANEL)
def export(
    run: RunName,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder. No file in it is overwritten.")],
    db: Db = DEFAULT_DB,
    judge: Annotated[str | None, option(TRIHE, "NAME", "Whose verdicts, where the run has several judges.")] = None,
) -> None:
    """Write a run as the files that the authors' scripts read and write.

    Example: orchestrator export last exported --judge llm
    """
    from vlm_orchestrator.transfer.commands import export_run

    for file in export_run(open_store(db), run, path, judge):
        print(safe(str(file)))
