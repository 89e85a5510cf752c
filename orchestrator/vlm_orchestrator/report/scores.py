"""One run's score tables in the terminal."""

from collections.abc import Sequence

from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.core.tables import Format, table_of, write
from vlm_orchestrator.core.terminal import safe
from vlm_store.store import Row, Store, fetch

UNDER_PAPER_RULES = ", under the authors' rules"
PROGRESS = """SELECT run_id, label, bench, model, status, n_done, n_items FROM runs
    WHERE run_id IN (SELECT unnest($1)) ORDER BY list_position($1, run_id)"""


def print_scores(store: Store, run_ids: Sequence[str], *, paper: bool = False) -> None:
    with store.glance() as db:
        runs = fetch(db, PROGRESS, [list(run_ids)]).dicts()
        for run in runs:
            presentation = family_of(run["bench"]).presentation()
            queries = presentation.scores_query(paper=paper), presentation.headlines_query(paper=paper)
            rows = {q: fetch(db, f"FROM ({q}) WHERE run_id = ?", [run["run_id"]]).dicts() for q in set(queries)}
            run["scores"], run["headlines"] = (rows[query] for query in queries)
    for run in runs:
        presentation = family_of(run["bench"]).presentation()
        print(safe(f"\n{heading(run)}{UNDER_PAPER_RULES if paper else ''}"))
        _print_table(presentation.scores_title, presentation.score_table(run["scores"], run["headlines"]))
        for remark in presentation.remarks(run["headlines"]):
            print(safe(remark))
        _print_table("Coverage", presentation.coverage_table(run["scores"]))


def _print_table(title: str, rows: list[Row]) -> None:
    if rows:
        print()
        write(table_of(rows), Format.TABLE, title)


def heading(run: Row) -> str:
    """For a row of `PROGRESS`."""
    label = f" ({run['label']})" if run["label"] else ""
    state = f"{run['status']}, {run['n_done']:,} of {run['n_items']:,} items done"
    return f"{run['model']} on {run['bench']}: run {run['run_id']}{label}, {state}"
