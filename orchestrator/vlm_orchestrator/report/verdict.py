"""The sentence that says which of two runs is better."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from vlm_orchestrator.benchmarks.presentation import Headline, Presentation
from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.report.names import run_names
from vlm_orchestrator.report.released import on_released_data
from vlm_store.store import Row, Store

_OBJECTIONS = "SELECT run_id, judge, objection FROM record.objections WHERE list_contains(?, run_id)"
_ANYTIME = """SELECT record.anytime_interval(list(difference)) FROM (
    SELECT avg(difference) AS difference FROM compare_items($1, $2, released := $3)
    WHERE metric = $4 AND judge IS NOT DISTINCT FROM $5 GROUP BY cluster)"""
_STOPS = """SELECT len(deciding_items), n_items FROM record.latest_stops JOIN record.latest_runs USING (run_id)
    WHERE list_contains(?, run_id)"""
# Equal differences give an interval of no width. By a sign test, it takes this many of them to rule out chance.
_FEWEST_ALIKE = 6
_NO_WIDTH = 1e-6  # Rounding errors leave a little.


class Contest(NamedTuple):
    """What a verdict on the runs A and B rests on, besides their scores."""

    ids: Sequence[str]
    names: dict[str, str]
    objections: list[tuple[Any, ...]]
    stops: list[tuple[Any, ...]]

    @classmethod
    def of(cls, store: Store, ids: Sequence[str]) -> "Contest":
        objections, stops = (store.query(query, [list(ids)]).rows for query in (_OBJECTIONS, _STOPS))
        return cls(ids, run_names(store, ids), objections, stops)


def has_interval(row: Row) -> bool:
    """For a row of `compare`."""
    if row["ci_low"] is None:
        return False
    return bool(row["ci_high"] - row["ci_low"] > _NO_WIDTH or row["n_clusters"] >= _FEWEST_ALIKE)


def headline_row(presentation: Presentation, rows: Sequence[Row]) -> tuple[Headline, Row] | None:
    """Among the rows of `compare`."""
    whole = [row for row in rows if row["domain"] in (None, "all")]
    headline = presentation.headline_metric({row["metric"] for row in whole})
    return next(((headline, row) for row in whole if headline and row["metric"] == headline.metric), None)


def verdict(contest: Contest, bench: str, rows: Sequence[Row], margin: float | None = None) -> str:
    """`rows` are those of `compare` for the runs A and B."""
    presentation = family_of(bench).presentation()
    if not (found := headline_row(presentation, rows)):
        return "No verdict: the runs share no headline score."
    headline, row = found
    ids, names, objections, stops = contest
    a, b = (names[run_id] for run_id in ids) if ids[0] != ids[1] else ("A", "B")
    judges = (row["judge"] or "").split(" vs ")
    for run_id, judge, objection in objections:
        if judge in (None, judges[0] if run_id == ids[0] else judges[-1]):
            return f"No verdict, since {names[run_id]} cannot be ranked ({objection})."
    extent = f"on {row['n_items']:,} items"
    if stops:
        n_used, n_items = min(stops)
        extent = f"after {n_used:,} of {n_items:,} items ({n_used / n_items:.0%})"
    return sentence(presentation, headline, row, (a, b), extent, margin)


def verdict_against(store: Store, bench: str, against: str, run_id: str, margin: float | None) -> str:
    """For a run that was watched as it went, whether or not it stopped early."""
    arguments = [against, run_id, on_released_data(store, [against, run_id])]
    rows = store.rows("FROM compare($1, $2, released := $3)", arguments)
    found = headline_row(family_of(bench).presentation(), rows)
    if found and not found[1]["stopped_early"]:
        headline, row = found
        ((interval,),) = store.query(_ANYTIME, [*arguments, headline.item_metric, row["judge"]]).rows
        row["ci_low"], row["ci_high"] = interval
    return verdict(Contest.of(store, (against, run_id)), bench, rows, margin and margin / 100)


def sentence(
    presentation: Presentation, headline: Headline, row: Row, names: tuple[str, str], extent: str, margin: float | None
) -> str:
    (a, b), number, difference = names, presentation.number, row["difference"]
    low, high, unit = row["ci_low"], row["ci_high"], f" {presentation.unit}".rstrip()
    if not has_interval(row):
        return f"No verdict: too few items to give an interval for {headline.title}."
    if low > 0 or high < 0:
        is_b_ahead = (difference < 0) if headline.is_lower_better else (difference > 0)
        ahead, behind = (b, a) if is_b_ahead else (a, b)
        word = "higher" if headline.is_lower_better is None else "better"
        least, most = sorted((abs(low), abs(high)))
        return (
            f"{ahead} is {word} than {behind} in {headline.title} "
            f"by {number(abs(difference))}{unit} (95% interval {number(least)} to {number(most)}), {extent}."
        )
    gap = f"{number(difference, '+')}{unit} (95% interval {number(low, '+')} to {number(high, '+')}), {extent}"
    if margin and -margin < low and high < margin:
        return f"{b} is within {number(margin)}{unit} of {a} in {headline.title}: {gap}."
    return f"No verdict: {b} minus {a} in {headline.title} is {gap}.{_items_needed(row)}"


def _items_needed(row: Row) -> str:
    """An interval narrows with the root of the number of items."""
    if abs(row["difference"]) < 1e-9:
        return ""
    reach = (row["ci_high"] - row["ci_low"]) / 2
    needed = max(row["n_items"] * (reach / row["difference"]) ** 2, row["n_items"] + 1)
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    return f" About {math.ceil(needed / step) * step:,} items would settle a gap of this size."
