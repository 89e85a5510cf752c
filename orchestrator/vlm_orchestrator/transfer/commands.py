"""`import` and `export`: choosing the benchmark's format, and saying what was done."""

from pathlib import Path

from vlm_orchestrator.benchmarks import NAMES
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.options import choose
from vlm_orchestrator.releases import data_folder
from vlm_orchestrator.report.scores import family_of, print_scores
from vlm_orchestrator.report.tables import Format, write
from vlm_orchestrator.terminal import notice
from vlm_orchestrator.transfer.kiva_export import kiva_files
from vlm_orchestrator.transfer.kiva_files import read_conditions
from vlm_orchestrator.transfer.kiva_import import import_kiva
from vlm_orchestrator.transfer.trihe_export import trihe_files
from vlm_orchestrator.transfer.trihe_files import read_results
from vlm_orchestrator.transfer.trihe_import import import_trihe
from vlm_orchestrator.transfer.writing import write_new
from vlm_store.store import Store


def import_results(
    store: Store,
    bench: str,
    path: Path | None,
    label: str | None,
    model: str | None,
    answer_key: str | None,
    claims_key: str | None,
    replies: Path | None,
) -> None:
    bench = choose("bench", bench.lower().replace("tri-he", "trihe"), NAMES)
    if bench == "trihe":
        if path is None:
            raise UsageError("Give the PATH of a Tri-HE file that holds answers, or of the folder that it is in.")
        results = read_results(path, answer_key, claims_key, replies)
        runs, unit = [import_trihe(store, results, path, label, model)], "questions"
    else:
        if answer_key or claims_key or replies:
            raise UsageError(f"--answer-key, --claims-key and --replies do not apply to --bench {bench}. Drop them.")
        path = path or data_folder("kiva-results") / "model_data"
        runs, unit = import_kiva(store, read_conditions(path, bench), label, model), "answers"
    n_new, ids = sum(run.n_new for run in runs), [run.run_id for run in runs]
    notice(f"Imported {n_new:,} {unit} into {store.path}." if n_new else f"{store.path} holds all of this already.")
    if len(ids) == 1:
        print_scores(store, ids)
    else:
        sql = "SELECT run_id, label, bench, n_items AS n_trials FROM runs WHERE run_id IN (SELECT unnest(?))"
        write(store.query(f"{sql} ORDER BY bench, label", [ids]), Format.TABLE)
    if bench == "trihe" and store.rows("FROM runs ANTI JOIN trihe_judges USING (run_id) WHERE run_id = ?", ids):
        notice(f"There are no verdicts yet. `orchestrator judge {ids[0]}` gets them.")


def export_run(store: Store, name: str, folder: Path, judge: str | None) -> list[Path]:
    run = store.find_run(name)
    if (family := family_of(run["bench"])) == "custom":
        raise UsageError(f"{run['bench']} has no authors' format. `orchestrator sql --format csv` writes any view.")
    if judge and family != "trihe":
        raise UsageError(f"--judge does not apply to a {run['bench']} run. Drop it.")
    if not (files := trihe_files(store, run, judge) if family == "trihe" else kiva_files(store, run)):
        raise UsageError(f"Run {run['run_id']} has no answers yet. `orchestrator resume` gets them.")
    return write_new(folder, files)
