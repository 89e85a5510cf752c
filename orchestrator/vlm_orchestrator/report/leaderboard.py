"""Runs side by side. The store's `leaderboard` macro decides what may be ranked together."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.report.markup import latex, markdown
from vlm_orchestrator.report.released import on_partial_release
from vlm_orchestrator.report.scores import STAGES, family_of, percent, score_view
from vlm_orchestrator.report.tables import Format, table_of, write
from vlm_orchestrator.terminal import safe
from vlm_store.store import Row, Store, Table, fetch

_SCORES = {
    "kiva": "FROM kiva_scores_under({paper}, 'level')",
    "trihe": "FROM trihe_scores_under({paper})",
    "custom": "FROM custom_scores",
}
_CAPTIONS = {
    "kiva": "accuracy, % ± standard error over trials{rules}",
    "trihe": "hallucinated claims, % ± standard error (lower is better){rules}",
    "custom": "mean ± standard error",
}
_RANKED_BY = {"kiva": "; ranked by the last stage", "trihe": "; ranked by Hallu-I"}
_REMARKS = {"differs in": "differs", "not ranked": "unranked"}


class Cohort(NamedTuple):
    """Runs of one benchmark under like conditions."""

    bench: str
    conditions: str
    caption: str
    runs: list[Row]
    """Rows of the macro, each with its `scores`."""

    def table(self) -> Table:
        rows = [
            {"rank": run["rank"], "model": run["model"], "run": run["label"] or run["run_id"]}
            | _cells(family_of(self.bench), run["scores"])
            for run in self.runs
        ]
        blank = dict.fromkeys(name for row in rows for name in row)
        ends = {"items": "n_items"} | _REMARKS
        pairs = zip(rows, self.runs, strict=True)
        return table_of([blank | row | {name: run[key] for name, key in ends.items()} for row, run in pairs])


def named_runs(store: Store, names: Sequence[str]) -> list[str]:
    """With no names, all. A label that several models shared names all of their runs."""
    labels = {row["run_id"]: row["label"] or "" for row in store.rows("SELECT run_id, label FROM record.latest_runs")}
    run_ids = []
    for name in names:
        shared = [run_id for run_id, label in labels.items() if label.startswith(f"{name}/")]
        run_ids += shared if shared and name not in labels.values() else [store.find_run(name)["run_id"]]
    if not labels:
        raise UsageError(f"{store.path} holds no runs. Start with `orchestrator run`.")
    return list(dict.fromkeys(run_ids or labels))


def cohorts(store: Store, run_ids: Sequence[str], *, paper: bool) -> Iterator[Cohort]:
    board = _board(store, run_ids, paper, lambda bench: _SCORES[family_of(bench)].format(paper=paper))
    rules = ", under the authors' rules" if paper else ""
    for (bench, conditions), group in groupby(board, lambda run: (run["bench"], run["cohort"])):
        runs, family = list(group), family_of(bench)
        caption = _CAPTIONS[family].format(rules=rules) + (_RANKED_BY[family] if runs[0]["rank"] else "")
        yield Cohort(bench, conditions, caption, runs)


def print_leaderboard(store: Store, run_ids: Sequence[str], form: str, *, paper: bool) -> None:
    if form in (Format.CSV, Format.JSON):
        write(_score_rows(store, run_ids, paper), Format(form))
        return
    for cohort in cohorts(store, run_ids, paper=paper):
        title = f"{cohort.bench}, {cohort.conditions}: {cohort.caption}"
        if form == Format.TABLE:
            _print_table(cohort.table(), title)
        else:
            print((latex if form == "latex" else markdown)(cohort.table(), title))
        print()


def _print_table(table: Table, title: str) -> None:
    """The remarks go below, since a terminal has no room for them beside the scores."""
    rows = table.dicts()
    remarks = [[f"{name}: {text}" for name in reversed(_REMARKS) if (text := row.pop(name, None))] for row in rows]
    write(table_of(rows), Format.TABLE, title)
    for row, own in zip(rows, remarks, strict=True):
        if own:
            print(safe(f"  {row['run']} ({'; '.join(own)})"))


def _cells(family: str, scores: list[Row]) -> Row:
    if family == "kiva":
        return dict.fromkeys(STAGES) | {row["stage"]: percent(row["accuracy"], row["se"]) for row in scores}
    if family == "custom":
        return {
            f"mean {row['metric']}": f"{row['mean']:.4g}" + ("" if row["se"] is None else f" ± {row['se']:.2g}")
            for row in sorted(scores, key=lambda row: row["metric"])
            if row["mean"] is not None
        }
    row = next(iter(scores), {})
    return {
        "Hallu-I": percent(row.get("hallu_i"), row.get("hallu_i_se")),
        "Hallu-Q": percent(row.get("hallu_q"), row.get("hallu_q_se")),
        "object I": percent(row.get("object_hallu_i")),
        "relation I": percent(row.get("relation_hallu_i")),
        "scored": row.get("n_scored"),
    }


def _score_rows(store: Store, run_ids: Sequence[str], paper: bool) -> Table:
    """The rows of the score views, unrounded, each with its run's standing."""
    board = _board(store, run_ids, paper, lambda bench: f"FROM {score_view(bench, paper=paper)} ORDER BY ALL")
    rows = [run | score for run in board for score in run.pop("scores") or [{}]]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return Table(names, [tuple(row.get(name) for name in names) for row in rows])


def _board(store: Store, run_ids: Sequence[str], paper: bool, query_for: Callable[[str], str]) -> list[Row]:
    """Each row of the macro, with its `scores` from its benchmark's query."""
    released = on_partial_release(store, run_ids)
    with store.connection() as db:
        board = fetch(db, "FROM leaderboard($1, paper := $2, released := $3)", [list(run_ids), paper, released]).dicts()
        scores = [row for query in {query_for(run["bench"]) for run in board} for row in fetch(db, query).dicts()]
    return [
        run | {"scores": [row for row in scores if (row["run_id"], row.get("judge")) == (run["run_id"], run["judge"])]}
        for run in board
    ]
