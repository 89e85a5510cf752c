"""Paired differences for a whole report. Each run is set against a few others, so that the work grows with the runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vlm_orchestrator.benchmarks.presentation import Headline, percent
from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.report.leaderboard import Cohort
from vlm_orchestrator.report.verdict import has_interval, headline_row, sentence
from vlm_store.store import Row, Store

_COMPARE = "FROM record.paired_scores(?::STRUCT(id_a VARCHAR, id_b VARCHAR, judge_a VARCHAR, judge_b VARCHAR)[])"
# All that two runs must share to be one model with and without a variant, a mitigation or its sight.
_MAKES = """SELECT run_id, model, list(said ORDER BY said) AS traits FROM record.latest_runs LEFT JOIN (
        SELECT run_id, said FROM record.spelt_conditions WHERE name NOT IN ('variant', 'mitigation', 'blind', 'prompts')
        UNION ALL SELECT run_id, name || '=' || value FROM run_tags
    ) USING (run_id) GROUP BY run_id, model"""


class Gap(NamedTuple):
    """B minus A in the headline score."""

    a: Row
    b: Row
    words: str
    headline: Headline | None = None
    """None where there can be no verdict, whatever the numbers."""
    numbers: Row = {}
    """The row of `compare`."""


class _Pair(NamedTuple):
    """As the store takes it. It checks nothing, so both runs must have had the same data and judge."""

    id_a: str
    id_b: str
    judge_a: str
    judge_b: str

    @classmethod
    def of(cls, a: Row, b: Row) -> "_Pair":
        return cls(a["run_id"], b["run_id"], a["judge"] or "", b["judge"] or "")


def leader_of(cohort: Cohort) -> Row:
    """The first in the table that can be ranked, or else the first whose score counts at all."""
    return min(cohort.runs, key=lambda run: (bool(run["unranked"]), _is_doubted(run)))


def gaps_of(store: Store, cohorts: Sequence[Cohort]) -> list[list[Gap]]:
    """For each cohort. Those of a curve are between the ends of its lines."""
    stops = dict(store.query("SELECT run_id, against FROM record.latest_stops").rows)
    makes = {run_id: (model, *traits) for run_id, model, traits in store.query(_MAKES).rows}
    pairs = [
        (n, a, b)
        for n, cohort in enumerate(cohorts)
        for a, b in (_ends_of_lines(cohort) if cohort.x else _pairs(cohort, cohorts, stops, makes))
        if a is not b and a["scores"] and b["scores"] and a["data"] != "unknown"
    ]
    compared: dict[_Pair, list[Row]] = {_Pair.of(a, b): [] for _, a, b in pairs}
    for row in store.rows(_COMPARE, [[pair._asdict() for pair in compared]]) if pairs else ():
        compared[_Pair(**row["pair"])].append(row)
    gaps: list[list[Gap]] = [[] for _ in cohorts]
    for n, a, b in pairs:
        gaps[n].append(_gap(a, b, compared[_Pair.of(a, b)]))
    return gaps


def _pairs(
    cohort: Cohort, cohorts: Sequence[Cohort], stops: Mapping[str, str], makes: Mapping[str, object]
) -> Iterator[tuple[Row, Row]]:
    """Each run with the leader, with the run that it stopped against, and with its model under plainer conditions."""
    leader, plain = leader_of(cohort), _runs_under_plainest_conditions(cohort, cohorts)
    for run in cohort.runs:
        opponents = [other for other in (*cohort.runs, *plain) if other["run_id"] == stops.get(run["run_id"])]
        twins = [other for other in plain if makes[other["run_id"]] == makes[run["run_id"]]]
        # Several may be other checkpoints under one name, and we cannot tell which is meant.
        baselines = {other["run_id"]: other for other in (leader, *opponents, *(twins if len(twins) == 1 else ()))}
        yield from ((other, run) for other in baselines.values())


def _ends_of_lines(curve: Cohort) -> Iterator[tuple[Row, Row]]:
    lines = defaultdict(list)
    for run in curve.runs:
        lines[run["series"]].append(run)
    for first, *_, last in (line for line in lines.values() if len(line) > 1):
        yield first, last


def _runs_under_plainest_conditions(cohort: Cohort, cohorts: Sequence[Cohort]) -> list[Row]:
    """Those with the same data and judge, but no variant, mitigation or blindness."""
    alike = [other for other in cohorts if (other.bench, other.judging) == (cohort.bench, cohort.judging)]
    plainer = [other for other in alike if not other.x and set(other.shared) < set(cohort.shared)]
    return min(plainer, key=lambda other: len(other.shared)).runs if plainer else []


def _gap(a: Row, b: Row, rows: Sequence[Row]) -> Gap:
    presentation = family_of(a["bench"]).presentation()
    no_verdict = f"No verdict on {b['name']} against {a['name']}"
    if doubted := next((run for run in (b, a) if _is_doubted(run)), None):
        return Gap(a, b, f"{no_verdict}, since {doubted['name']} cannot be ranked ({doubted['parts']['objection']}).")
    if not (found := headline_row(presentation, rows)):
        return Gap(a, b, f"{no_verdict}: they share no item with a headline score.")
    headline, row = found
    if not has_interval(row):
        return Gap(a, b, f"{no_verdict}: too few items to give an interval for {headline.title}.")
    extent = f"on {row['n_items']:,} items"
    if row["stopped_early"]:
        extent = f"on the {row['n_items']:,} items before an early stop, for which the interval allows"
    words = sentence(presentation, headline, row, (a["name"], b["name"]), extent, margin=None)
    if row["answered_a"] is not None:
        words += f" Answered: {a['name']} {percent(row['answered_a'])}%, {b['name']} {percent(row['answered_b'])}%."
    return Gap(a, b, words, headline, row)


def _is_doubted(run: Row) -> bool:
    return bool(run["parts"]["objection"])
