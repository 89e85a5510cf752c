"""Commands that bring results in from the authors' file formats, and write them out again."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vlm_orchestrator.benchmarks.registry import AllImportOptions, family_of
from vlm_orchestrator.cli.flags import Db, RunName, given, option, with_flags_of
from vlm_orchestrator.cli.results import PANEL
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.options import DEFAULT_DB
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.core.tables import Format, write
from vlm_orchestrator.core.terminal import notice, safe

app = typer.Typer()
_IMPORTED_RUNS = """SELECT run_id, label, bench, n_items AS n_trials FROM runs
    WHERE run_id IN (SELECT unnest(?)) ORDER BY bench, label"""


@app.command("import", rich_help_panel=PANEL)
@with_flags_of(AllImportOptions, "import")
def import_(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="PATH", help="A file or a folder. Default for KiVA: the authors' results."),
    ] = None,
    db: Db = DEFAULT_DB,
    **flags: Any,
) -> None:
    """Read results that the authors' scripts wrote. Importing twice adds nothing.

    Example: orchestrator import --bench trihe judgements/xxx_triplets_results.json --label llava

    Example: orchestrator import --bench kiva KiVA/model_data
    """
    from vlm_orchestrator.report.scores import print_scores

    options, store = AllImportOptions(**given(flags)), open_store(db)
    family = family_of(options.bench)
    options.require_only(family.import_options, f"--bench {options.bench}")
    run_ids, n_new, unit, next_step = family.import_results(store, path, options)
    notice(f"Imported {n_new:,} {unit} into {store.path}." if n_new else f"{store.path} holds all of this already.")
    if len(run_ids) == 1:
        print_scores(store, run_ids)
    else:
        write(store.query(_IMPORTED_RUNS, [run_ids]), Format.TABLE)
    if next_step:
        notice(next_step)


@app.command(rich_help_panel=PANEL)
def export(
    run: RunName,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder. No file in it is overwritten.")],
    db: Db = DEFAULT_DB,
    judge: Annotated[str | None, option(None, "NAME", "Whose verdicts, where the run has several judges.")] = None,
) -> None:
    """Write a run as the files that the authors' scripts read and write.

    Example: orchestrator export last exported --judge llm
    """
    from vlm_orchestrator.core.files import write_new
    from vlm_store.runs import find_run

    store = open_store(db)
    found = find_run(store, run)
    files = family_of(found.bench).exported_files(store, found, judge)
    if not files:
        raise UsageError(f"Run {found.id} has no answers yet. `orchestrator resume` gets them.")
    for file in write_new(path, files):
        print(safe(str(file)))
