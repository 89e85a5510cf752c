"""Runs side by side. The store's macro `record.standings` decides what may be ranked together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from vlm_orchestrator.benchmarks.presentation import Presentation
from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.tables import Format, table_of, write
from vlm_orchestrator.core.terminal import safe
from vlm_orchestrator.report.curves import in_order_of
from vlm_orchestrator.report.markup import latex, markdown
from vlm_orchestrator.report.methods import CohortMethods
from vlm_orchestrator.report.names import run_names
from vlm_orchestrator.report.released import on_released_data
from vlm_orchestrator.report.scores import UNDER_PAPER_RULES
from vlm_store.runs import find_run
from vlm_store.store import Row, Store, Table

_REMARKS = {"differs in": "differs", "not ranked": "unranked"}


class Cohort(NamedTuple):
    """Runs of one benchmark under like conditions, or those of one curve."""

    bench: str
    shared: Sequence[str]
    """The data, and whatever else divides runs, apart from the judge."""
    judging: str | None
    caption: str
    runs: list[Row]
    """Rows of the macro, each with its `name` and `scores`, and on a curve with its `x` and `series`."""
    x: str | None = None
    """The tag that a curve runs along."""

    @property
    def presentation(self) -> Presentation:
        return family_of(self.bench).presentation()

    @property
    def conditions(self) -> str:
        return ", ".join(filter(None, (*self.shared, self.judging)))

    def remarks(self) -> list[str]:
        """Such as how its judge fared. One that holds for only some of the runs names them."""
        holders = defaultdict(list)
        for run in self.runs:
            for remark in self.presentation.remarks(run["scores"]):
                holders[remark].append(run["name"])
        return [
            remark if len(names) == len(self.runs) else f"{', '.join(names)}: {remark}"
            for remark, names in holders.items()
        ]

    def table(self) -> Table:
        do_names_say_models = all(run["model"] in run["name"] for run in self.runs)
        rows = [
            (_place(run, self.x) if self.x else {"rank": run["rank"]})
            | {"run": run["name"], "model": None if do_names_say_models else run["model"]}
            | self.presentation.leaderboard_cells(run["scores"])
            for run in self.runs
        ]
        blank = dict.fromkeys(name for row in rows for name in row)
        ends = {"items": "n_items"} | _REMARKS
        pairs = zip(rows, self.runs, strict=True)
        return table_of([blank | row | {name: run[key] for name, key in ends.items()} for row, run in pairs])


def named_runs(store: Store, names: Sequence[str]) -> list[str]:
    """With no names, all. A label that several models shared names all of their runs."""
    labels = {row["run_id"]: row["label"] or "" for row in store.rows("SELECT run_id, label FROM record.latest_runs")}
    run_ids: list[str] = []
    for name in names:
        shared = [run_id for run_id, label in labels.items() if label.startswith(f"{name}/")]
        run_ids += shared if shared and name not in labels.values() else [find_run(store, name).id]
    if not labels:
        raise UsageError(f"{store.path} holds no runs. Start with `orchestrator run`.")
    return list(dict.fromkeys(run_ids or labels))


def named_board(store: Store, run_ids: Sequence[str], *, paper: bool) -> list[Row]:
    board = _board(store, run_ids, paper, lambda presentation: presentation.headlines_query(paper=paper))
    names = run_names(store, run_ids)
    return [run | {"name": names[run["run_id"]]} for run in board]


def cohorts(store: Store, board: Sequence[Row], *, paper: bool, x: str | None = None) -> Iterator[Cohort]:
    def setting(run: Row) -> tuple[str, list[str], str | None]:
        return run["bench"], run["curve"] if x else run["parts"]["shared"], run["parts"]["judging"]

    for (bench, shared, judging), group in groupby(in_order_of(store, board, x) if x else board, setting):
        runs, presentation = list(group), family_of(bench).presentation()
        caption = presentation.leaderboard_caption
        if paper and presentation.has_paper_rules:
            caption += UNDER_PAPER_RULES
        if x:
            caption += f"; by {x}"
        elif runs[0]["rank"]:
            caption += f"; ranked by {presentation.ranked_by}"
        yield Cohort(bench, shared, judging, caption, runs, x)


def print_leaderboard(store: Store, run_ids: Sequence[str], form: str, *, paper: bool, x: str | None = None) -> None:
    if form in (Format.CSV, Format.JSON):
        write(_score_rows(store, run_ids, paper, x), Format(form))
        return
    for cohort in cohorts(store, named_board(store, run_ids, paper=paper), paper=paper, x=x):
        title = f"{cohort.bench}, {cohort.conditions}: {cohort.caption}"
        if form == Format.TABLE:
            _print_table(cohort.table(), title)
            for remark in cohort.remarks():
                print(safe(f"  {remark}"))
        else:
            in_brief = CohortMethods(store, cohort.bench, cohort.runs, paper=paper).in_brief()
            caption = f"{cohort.caption[0].upper()}{cohort.caption[1:]}. {in_brief}."
            print((latex if form == "latex" else markdown)(cohort.table(), caption))
        print()


def print_methods(store: Store, run_ids: Sequence[str], *, paper: bool) -> None:
    groups = cohorts(store, named_board(store, run_ids, paper=paper), paper=paper)
    each = [CohortMethods(store, cohort.bench, cohort.runs, paper=paper) for cohort in groups]
    for methods in each:
        print(safe(methods.paragraph()), end="\n\n")
        if commands := methods.commands():
            print(*(safe(f"    {command}") for command in commands), sep="\n", end="\n\n")
    for citation in dict.fromkeys(methods.citation for methods in each if methods.citation):
        print(citation.full)


def _print_table(table: Table, title: str) -> None:
    """The remarks go below, since a terminal has no room for them beside the scores."""
    rows = table.dicts()
    remarks = [[f"{name}: {text}" for name in reversed(_REMARKS) if (text := row.pop(name, None))] for row in rows]
    write(table_of(rows), Format.TABLE, title)
    for row, own in zip(rows, remarks, strict=True):
        if own:
            print(safe(f"  {row['run']} ({'; '.join(own)})"))


def _score_rows(store: Store, run_ids: Sequence[str], paper: bool, x: str | None) -> Table:
    """The rows of the score views, unrounded, each with its run's standing."""
    board = _board(store, run_ids, paper, lambda presentation: presentation.scores_query(paper=paper))
    if x:
        board = [_place(run, x) | _without(run, "x", "series", "curve") for run in in_order_of(store, board, x)]
    rows = [_without(run, "parts", "scores") | score for run in board for score in run["scores"] or [{}]]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return Table(names, [tuple(row.get(name) for name in names) for row in rows])


def _place(run: Row, x: str) -> Row:
    """A tag may have the name of a column, such as `model` or `rank`."""
    taken = {"run", "items", *run, *(name for score in run["scores"] for name in score)}
    return {f"tag {x}" if x in taken else x: run["x"], "series": run["series"]}


def _without(row: Row, *names: str) -> Row:
    return {name: value for name, value in row.items() if name not in names}


def _board(store: Store, run_ids: Sequence[str], paper: bool, query_for: Callable[[Presentation], str]) -> list[Row]:
    """Each row of the macro, with its `scores` from its benchmark's query."""
    arguments = [list(run_ids), paper, on_released_data(store, run_ids)]
    benches = store.query("SELECT bench FROM record.latest_runs WHERE list_contains(?, run_id)", [list(run_ids)]).rows
    scores = defaultdict(list)
    with store.held() as held, ThreadPoolExecutor() as pool:
        board = pool.submit(held.rows, "FROM record.standings($1, $2, $3)", arguments)
        for query in {query_for(family_of(bench).presentation()) for (bench,) in benches}:
            for row in held.rows(query):
                scores[row["run_id"], row.get("judge")].append(row)
        return [run | {"scores": scores[run["run_id"], run["judge"]]} for run in board.result()]
