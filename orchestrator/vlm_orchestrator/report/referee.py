"""`run --against`: taking items in a random order, and stopping once the difference from another run is decided.

We bet against each value that the mean difference could have, one cluster at a time, and rule a value out when the
wealth has grown twentyfold (Waudby-Smith and Ramdas, arXiv 2010.09686). That errs at most one time in twenty, however
often it is looked at. Clusters count strictly in their order, so it does not matter which replies come back first.
"""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING

from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.options import Options
from vlm_orchestrator.core.stores import open_store
from vlm_orchestrator.engine.benchmark import Item
from vlm_orchestrator.engine.preparing import Prepared
from vlm_orchestrator.engine.session import RefereeMaker
from vlm_orchestrator.report.released import on_released_data
from vlm_store.errors import StoreError
from vlm_store.runs import find_run
from vlm_store.store import Store, fetch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_WEALTH_TO_RULE_OUT = 20
_WAVES_AHEAD = 1.5  # Fewer leave the server idle behind a slow reply, and more are wasted at the stop.
# Only a judge's replies name its snapshot, and a new run has none yet.
_JUDGES_ALIKE = """SELECT theirs.judge, ours.judge FROM record.judge_identities theirs, record.judge_identities ours
    WHERE theirs.run_id = $1 AND ours.run_id = $2
        AND ours.described IN (theirs.described, regexp_replace(theirs.described, ', as .*[)]$', ')'))
    ORDER BY ours.judge, theirs.judge DESC"""
_JUDGES = "SELECT string_agg(described, ' and ' ORDER BY judge) FROM record.judge_identities WHERE run_id = ?"
_PAIRING = """SELECT judges.a, judges.b, judge_id FROM record.pairing($1, $2, $3, $4, $5)
    LEFT JOIN record.judge_identities ON run_id = $2 AND judge = judges.b ORDER BY judges.b"""
_VALUES = "SELECT metric, item, value FROM record.item_values WHERE run_id = $1 AND judge = $2 AND value IS NOT NULL"
# As in `compare`: what a stopped run finished beyond its deciding items are the quicker ones.
_BASELINE = f"""{_VALUES}
    AND NOT EXISTS (FROM record.latest_stops WHERE run_id = $1 AND NOT list_contains(deciding_items, item))"""
_DONE = "SELECT item FROM items WHERE run_id = ? AND status = 'done'"


class Bets:
    """Against one value of the mean. The macro `record.anytime_interval` makes the same for every value."""

    def __init__(self, mean: float, stakes: Sequence[float]) -> None:
        self._mean = mean
        self._bets = [side * stake / (1 + side * mean) for stake in stakes for side in (1, -1)]
        self._log_wealths = [0.0] * len(self._bets)

    def settle(self, difference: float) -> None:
        for place, bet in enumerate(self._bets):
            self._log_wealths[place] += math.log1p(bet * (difference - self._mean))

    @property
    def rules_it_out(self) -> bool:
        return fmean(math.exp(min(wealth, 50)) for wealth in self._log_wealths) >= _WEALTH_TO_RULE_OUT


class SequentialTest:
    def __init__(self, stakes: Sequence[float], margin: float | None) -> None:
        self._margin = margin
        self._zero = Bets(0, stakes)
        self._edges = [Bets(-margin, stakes), Bets(margin, stakes)] if margin else []
        self._total, self._n = 0.0, 0

    def add(self, difference: float) -> None:
        self._total, self._n = self._total + difference, self._n + 1
        for bets in (self._zero, *self._edges):
            bets.settle(difference)

    @property
    def is_decided(self) -> bool:
        is_inside = self._margin and self._n and abs(self._total / self._n) < self._margin
        return self._zero.rules_it_out or bool(is_inside and all(edge.rules_it_out for edge in self._edges))


class SequentialReferee:
    def __init__(
        self,
        against: str,
        clusters: Sequence[Sequence[str]],
        baseline: Mapping[str, float],
        value_key: str,
        test: SequentialTest,
        n_ahead: int,
    ) -> None:
        self.against, self.is_decided = against, False
        self._clusters, self._baseline, self._value_key, self._test = clusters, baseline, value_key, test
        self._order = [item for cluster in clusters for item in cluster]
        self._places = {item: place for place, item in enumerate(self._order)}
        self._values: dict[str, float | None] = {}
        self._n_ahead, self._n_counted, self._first_open = n_ahead, 0, 0
        self._moved = asyncio.Event()

    def in_order(self, items: Sequence[Item]) -> list[Item]:
        return sorted(items, key=lambda item: self._places[item.id])

    async def turn_of(self, item: Item) -> None:
        while not self.is_decided and self._places[item.id] >= self._first_open + self._n_ahead:
            self._moved.clear()
            await self._moved.wait()

    def finished(self, item: Item, values: Mapping[str, float | None]) -> None:
        self.take({item.id: values.get(self._value_key)})
        self._moved.set()

    def take(self, values: Mapping[str, float | None]) -> None:
        _require_fractions(values.values())
        self._values.update(values)
        while self._first_open < len(self._order) and self._order[self._first_open] in self._values:
            self._first_open += 1
        for cluster in self._clusters[self._n_counted :]:
            if self.is_decided or self._places[cluster[-1]] >= self._first_open:
                break
            self._n_counted += 1
            pairs = ((self._baseline.get(item), self._values[item]) for item in cluster)
            if differences := [b - a for a, b in pairs if a is not None and b is not None]:
                self._test.add(fmean(differences))
                self.is_decided = self._test.is_decided

    def deciding_items(self) -> list[str]:
        return [item for cluster in self._clusters[: self._n_counted] for item in cluster]


def referees_for(options: Options) -> RefereeMaker | None:
    if options.against is None:
        if options.margin is not None:
            raise UsageError("--margin says when a difference from another run is too small to matter. Add --against.")
        return None
    baseline = find_run(open_store(options.db), options.against)
    if family_of(baseline.bench) is not family_of(options.bench):
        raise UsageError(f"--against names a run of {baseline.bench}. Name one of {options.bench}.")
    return lambda store, prepared: _referee(store, baseline.id, prepared)


def _referee(store: Store, against: str, prepared: Prepared) -> SequentialReferee:
    run, benchmark = prepared
    if run.id == against:
        raise UsageError(f"This is run {against} itself. Give --against another, or this one a --label of its own.")
    released = on_released_data(store, [against, run.id])
    try:
        with store.connection() as db:
            alike = _judges_alike(db, against, run.id)
            their_judge, our_judge, judge_id = fetch(db, _PAIRING, [against, run.id, *alike, released]).rows[0]
            theirs = fetch(db, _BASELINE, [against, their_judge]).rows
            ours = fetch(db, _VALUES, [run.id, our_judge]).rows
            done = {item for (item,) in fetch(db, _DONE, [run.id]).rows}
            stakes = [stake for (stake,) in fetch(db, "FROM record.stakes()").rows]
    except StoreError as refusal:
        raise UsageError(str(refusal).removeprefix("Invalid Input Error: ")) from None
    headline = family_of(benchmark.name).presentation().headline_metric({metric for metric, _, _ in theirs})
    if not (theirs and headline):
        raise UsageError(f"Run {against} has no headline score: one metric, or one called score, correct or accuracy.")
    baseline = {item: value for metric, item, value in theirs if metric == headline.item_metric}
    _require_fractions(baseline.values())
    margin = run.options.margin and run.options.margin / 100
    referee = SequentialReferee(
        against,
        _shuffled_clusters(prepared, baseline),
        baseline,
        judge_id or headline.item_metric,
        SequentialTest(stakes, margin),
        n_ahead=math.ceil(_WAVES_AHEAD * run.concurrency / benchmark.calls_at_once),
    )
    scored = {item: value for metric, item, value in ours if metric == headline.item_metric}
    referee.take({item.id: scored.get(item.id) for item in benchmark.items if item.id in done})
    return referee


def _judges_alike(db: "DuckDBPyConnection", against: str, run_id: str) -> tuple[str | None, ...]:
    """What each run calls the judge that they share. None where neither has one."""
    if alike := fetch(db, _JUDGES_ALIKE, [against, run_id]).rows:
        return tuple(alike[0])
    theirs, ours = (fetch(db, _JUDGES, [each]).rows[0][0] for each in (against, run_id))
    if theirs or ours:
        raise UsageError(
            f"--against needs a judge that both runs have. Run {against} has {theirs or 'none'}, and this one has "
            f"{ours or 'none'}. Name its judge here, or first give it this one with `orchestrator judge {against}`."
        )
    return None, None


def _shuffled_clusters(prepared: Prepared, baseline: Mapping[str, float]) -> list[list[str]]:
    """Those that the other run has not scored can decide nothing, and go last."""
    clusters: dict[str, list[str]] = {}
    for item in prepared.benchmark.items:
        clusters.setdefault(prepared.benchmark.cluster_of(item), []).append(item.id)
    shuffled = [clusters[name] for name in sorted(clusters)]
    Random(f"{prepared.run.options.seed}/order").shuffle(shuffled)
    return sorted(shuffled, key=lambda cluster: not any(item in baseline for item in cluster))


def _require_fractions(values: Iterable[float | None]) -> None:
    if any(value is not None and not 0 <= value <= 1 for value in values):
        raise UsageError("--against needs scores from 0 to 1. Scale the metric, or finish the run and use `compare`.")
