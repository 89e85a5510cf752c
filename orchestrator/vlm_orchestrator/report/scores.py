"""The score tables that the terminal shows. Each is a query: nothing is computed here."""

from collections.abc import Sequence

from vlm_orchestrator.report.tables import Format, write
from vlm_orchestrator.terminal import safe
from vlm_store.store import Store, Table, fetch

_OF_RUNS = "run_id IN (SELECT unnest($1))"
_PERCENT = """CREATE TEMP MACRO percent(rate, se := NULL) AS
    format('{:.1f}', 100 * rate) || coalesce(format(' ± {:.1f}', 100 * se), '')"""

# A title and a query for each table. `scores` holds one run's rows of its score view.
_TRIHE = (
    (
        "Hallucinated claims, % ± standard error (lower is better)",
        """SELECT judge,
            percent(hallu_i, se := hallu_i_se) AS "Hallu-I", percent(hallu_q, se := hallu_q_se) AS "Hallu-Q",
            percent(object_hallu_i) || ' / ' || percent(object_hallu_q) AS "object I / Q",
            percent(relation_hallu_i) || ' / ' || percent(relation_hallu_q) AS "relation I / Q"
        FROM scores ORDER BY judge""",
    ),
    (
        "Coverage",
        """SELECT judge, n_questions AS questions, n_scored AS scored, n_no_claims AS "no claims", n_failed AS failed,
            n_pending AS pending, n_claims AS claims, n_unparsed + n_unjudged AS "no verdict"
        FROM scores ORDER BY judge""",
    ),
)
_KIVA = (
    (
        "Accuracy, % ± standard error over trials",
        """SELECT domain, stage, percent(accuracy, se := se) AS accuracy, percent(chance) AS chance,
            n_correct AS correct, n_wrong AS wrong, n_unparsed AS unparsed, n_skipped AS skipped, n_failed AS failed
        FROM scores ORDER BY domain, list_position(['cross', 'within', 'extrapolation'], stage)""",
    ),
)
_CUSTOM = (("Scores", "SELECT metric, mean, se, n_items, n_scored, n_failed FROM scores ORDER BY metric"),)
_TABLES = {"trihe": _TRIHE, "kiva": _KIVA, "custom": _CUSTOM}


def family_of(bench: str) -> str:
    return "custom" if bench.lower().endswith(".py") else "trihe" if bench == "trihe" else "kiva"


def score_view(bench: str, *, paper: bool = False) -> str:
    family = family_of(bench)
    return f"{family}_scores" + ("_paper" if paper and family != "custom" else "")


def print_scores(store: Store, run_ids: Sequence[str], *, paper: bool = False) -> None:
    shown: list[tuple[str, list[tuple[str, Table]]]] = []
    with store.connection() as db:
        db.execute(_PERCENT)
        sql = f"SELECT run_id, label, bench, model, status, n_done, n_items FROM runs WHERE {_OF_RUNS}"
        for run in fetch(db, f"{sql} ORDER BY list_position($1, run_id)", [list(run_ids)]).dicts():
            view = score_view(run["bench"], paper=paper)
            db.execute(f"CREATE OR REPLACE TEMP TABLE scores AS FROM {view} WHERE run_id = ?", [run["run_id"]])
            tables = [(title, fetch(db, query)) for title, query in _TABLES[family_of(run["bench"])]]
            label = f" ({run['label']})" if run["label"] else ""
            state = f"{run['status']}, {run['n_done']:,} of {run['n_items']:,} items done"
            rules = ", under the authors' rules" if paper else ""
            shown.append((f"{run['model']} on {run['bench']}{rules}: run {run['run_id']}{label}, {state}", tables))
    for heading, tables in shown:
        print(f"\n{safe(heading)}")
        for title, table in tables:
            if table.rows:
                print()
                write(table, Format.TABLE, title)
