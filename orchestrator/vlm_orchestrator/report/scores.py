"""The score tables that the terminal shows. Each rate is read from a view."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from vlm_orchestrator.report.tables import Format, table_of, write
from vlm_orchestrator.terminal import safe
from vlm_store.store import Row, Store, fetch

STAGES = ("cross", "within", "extrapolation")
_TITLES = {
    "trihe": "Hallucinated claims, % ± standard error (lower is better)",
    "kiva": "Accuracy, % ± standard error over trials",
    "custom": "Scores",
}
# What a row of coverage is for, and its counts: the columns `n_...` of the score view.
_COVERAGE = {
    "trihe": ("judge", ("questions", "scored", "no_claims", "failed", "pending", "claims")),
    "kiva": ("stage", ("trials", "correct", "wrong", "unparsed", "skipped", "failed")),
    "custom": ("metric", ("items", "scored", "failed")),
}


def family_of(bench: str) -> str:
    return "custom" if bench.lower().endswith(".py") else "trihe" if bench == "trihe" else "kiva"


def score_view(bench: str, *, paper: bool = False) -> str:
    family = family_of(bench)
    return f"{family}_scores" + ("_paper" if paper and family != "custom" else "")


def percent(rate: float | None, se: float | None = None) -> str | None:
    return None if rate is None else f"{100 * rate:.1f}" + ("" if se is None else f" ± {100 * se:.1f}")


def coverage(family: str, scores: list[Row]) -> list[Row]:
    """What was and was not scored, from one run's rows of a score view."""
    key, names = _COVERAGE[family]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in scores:
        counts[row[key]].update({name.replace("_", " "): row[f"n_{name}"] or 0 for name in names})
        if family == "trihe":
            counts[row[key]]["no verdict"] += (row["n_unparsed"] or 0) + (row["n_unjudged"] or 0)
    return [{key: name, **counts[name]} for name in sorted(counts, key=STAGES.index if family == "kiva" else str)]


def print_scores(store: Store, run_ids: Sequence[str], *, paper: bool = False) -> None:
    query = """SELECT run_id, label, bench, model, status, n_done, n_items FROM runs
        WHERE run_id IN (SELECT unnest($1)) ORDER BY list_position($1, run_id)"""
    with store.connection() as db:
        runs = fetch(db, query, [list(run_ids)]).dicts()
        for run in runs:
            view = score_view(run["bench"], paper=paper)
            run["scores"] = fetch(db, f"FROM {view} WHERE run_id = ? ORDER BY ALL", [run["run_id"]]).dicts()
    for run in runs:
        print(safe(f"\n{heading(run)}" + ", under the authors' rules" * paper))
        family, scores = family_of(run["bench"]), run["scores"]
        for title, rows in (_TITLES[family], _rates(family, scores)), ("Coverage", coverage(family, scores)):
            if rows:
                print()
                write(table_of(rows), Format.TABLE, title)


def heading(run: Row) -> str:
    """For a row of the view `runs`."""
    label = f" ({run['label']})" if run["label"] else ""
    state = f"{run['status']}, {run['n_done']:,} of {run['n_items']:,} items done"
    return f"{run['model']} on {run['bench']}: run {run['run_id']}{label}, {state}"


def _rates(family: str, scores: list[Row]) -> list[Row]:
    if family == "custom":
        return [{name: row[name] for name in ("metric", "mean", "se")} for row in scores]
    if family == "trihe":
        return [
            {"judge": row["judge"]}
            | {f"Hallu-{u.upper()}": percent(row[f"hallu_{u}"], row[f"hallu_{u}_se"]) or "-" for u in "iq"}
            | {
                f"{part} I / Q": f"{percent(row[f'{part}_hallu_i'])} / {percent(row[f'{part}_hallu_q'])}"
                for part in ("object", "relation")
                if row[f"{part}_hallu_i"] is not None
            }
            for row in sorted(scores, key=lambda row: str(row["judge"]))
        ]
    by_domain: dict[str, Row] = defaultdict(lambda: dict.fromkeys(STAGES))
    for row in scores:
        by_domain[row["domain"]][row["stage"]] = percent(row["accuracy"], row["se"]) or "-"
    for row in scores:
        by_domain["(chance)"][row["stage"]] = percent(row["chance"])
    return [{"domain": domain} | cells for domain, cells in by_domain.items()]
