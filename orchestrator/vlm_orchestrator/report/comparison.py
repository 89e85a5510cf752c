"""Two runs, item by item. The store's `compare` macros pair them, and refuse what cannot be paired."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from vlm_orchestrator.benchmarks.presentation import Presentation, percent
from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.tables import Format, table_of, write
from vlm_orchestrator.core.terminal import notice, safe
from vlm_orchestrator.report.released import on_released_data
from vlm_orchestrator.report.scores import PROGRESS, heading
from vlm_orchestrator.report.verdict import Contest, has_interval, verdict
from vlm_store.errors import StoreError
from vlm_store.runs import StoredRun, find_run
from vlm_store.store import Row, Store, Table

_ARGUMENTS = "($1, $2, judge_a := $3::VARCHAR, judge_b := $4::VARCHAR, released := $5)"
_N_CHANGES_SHOWN = 10


class _Comparison(NamedTuple):
    runs: list[StoredRun]
    progress: list[Row]
    conditions: Table
    summary: Table
    changed: Table
    sentence: str


def print_comparison(
    store: Store, names: Sequence[str], judges: Sequence[str], form: Format, *, changes: bool, same_data: bool
) -> None:
    if len(judges) > 2:
        raise UsageError("--judge names one judge of both runs, or A's and then B's. Give it once or twice.")
    with store.held() as held:
        runs, progress, conditions, summary, changed, sentence = _compared(held, names, judges, same_data=same_data)
    # A table is read by a person, who must see the caveats with it. CSV and JSON must hold nothing else.
    say = (lambda line: print(safe(line))) if form is Format.TABLE else notice
    for letter, run in zip("AB", (progress[0], progress[-1]), strict=True):
        say(f"{letter}: {heading(run)}")
    if conditions.rows:
        say("These differ too, and may explain a difference:")
    blanks = ["unknown" if run.is_imported else "unset" for run in runs]
    for name, a, b in conditions.rows:
        say(f"  {name}: A {a or blanks[0]}, B {b or blanks[1]}")
    if form is not Format.TABLE:
        write(changed if changes else summary, form)
        notice(sentence)
        return
    presentation = family_of(runs[0].bench).presentation()
    print()
    write(_readable(summary.dicts(), presentation), form, presentation.comparison_title)
    for judge, a, b in dict.fromkeys((row["judge"], row["answered_a"], row["answered_b"]) for row in summary.dicts()):
        if judge:
            say(f"answered, % of questions with a claim for {judge}: A {percent(a)}, B {percent(b)}")
    if shown := changed._replace(rows=changed.rows[: None if changes else _N_CHANGES_SHOWN]).dicts():
        more = f"; the {len(shown)} largest (--changes lists all)" if len(shown) < len(changed.rows) else ""
        print()
        write(_readable(shown, presentation), form, f"{len(changed.rows):,} item scores changed{more}")
    say(f"\n{sentence}")


def _compared(store: Store, names: Sequence[str], judges: Sequence[str], *, same_data: bool) -> _Comparison:
    runs = [find_run(store, name) for name in names]
    ids = [run.id for run in runs]
    if ids[0] == ids[1] and len(set(judges)) < 2:
        raise UsageError(f"A and B are both run {ids[0]}. Name another run, or two of its judges with --judge.")
    judge_a, judge_b, *_ = *judges, None, None
    arguments = [*ids, judge_a, judge_b, ids if same_data else on_released_data(store, ids)]
    with ThreadPoolExecutor() as pool:  # DuckDB plans a query on one core, and here that is half of its time.
        macros = ("compare_conditions", "compare", "compare_changes")
        results = [pool.submit(store.query, f"FROM {macro}{_ARGUMENTS}", arguments) for macro in macros]
        contest, progress = Contest.of(store, ids), store.rows(PROGRESS, [ids])
    try:
        conditions, summary, changed = (result.result() for result in results)
    except StoreError as refusal:
        raise UsageError(str(refusal).removeprefix("Invalid Input Error: ")) from None
    if not summary.rows:
        raise UsageError("No item was scored in both runs. `orchestrator runs` shows how far each has come.")
    return _Comparison(runs, progress, conditions, summary, changed, verdict(contest, runs[0].bench, summary.dicts()))


def _readable(rows: list[Row], presentation: Presentation) -> Table:
    number = presentation.number

    def cells(row: Row) -> Row:
        shown = {name: row[name] for name in ("item", "judge", "domain", "metric") if row.get(name) is not None}
        shown |= {"A": number(row["a"]), "B": number(row["b"]), "B - A": number(row["difference"], "+")}
        if "item" in row:
            return shown
        if not has_interval(row):
            interval = "stopped early" if row["stopped_early"] else "too few"
        else:
            interval = f"{number(row['ci_low'], '+')} to {number(row['ci_high'], '+')}"
        return shown | {"95% interval": interval} | {name: row[f"n_{name}"] for name in ("items", "higher", "lower")}

    return table_of([cells(row) for row in rows])
