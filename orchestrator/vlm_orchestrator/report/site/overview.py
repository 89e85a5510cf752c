"""What the page of scores shows. Each benchmark says what to draw for its cohorts, and this has it drawn."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import count
from typing import NamedTuple
from urllib.parse import quote, urlencode

from vlm_orchestrator.benchmarks.presentation import Bar, CohortRows, Figure, Headline, percent
from vlm_orchestrator.benchmarks.registry import family_of, title_of
from vlm_orchestrator.core.tables import table_of
from vlm_orchestrator.report.gaps import Gap, gaps_of, leader_of
from vlm_orchestrator.report.leaderboard import Cohort
from vlm_orchestrator.report.scores import UNDER_PAPER_RULES
from vlm_orchestrator.report.site.bar_chart import BarChart
from vlm_orchestrator.report.site.canvas import Heading
from vlm_orchestrator.report.site.line_chart import LineChart, Point
from vlm_store.store import Row, Store, Table

_WIDE, _NARROW = 1040, 350
_MOST_ROWS = 20
_LONGEST_NAME = 80
_FAILED_JUDGE = "failed judge"
_DISTRUST = "The judge FAILED its check, so do not trust or rank these scores."


class Drawn(NamedTuple):
    path: str
    version: str
    """Changes with the picture, so that a browser never shows the one that it kept from an earlier report."""
    wide: str
    narrow: str
    is_detail: bool


class Section(NamedTuple):
    cohort: Cohort
    warnings: list[str]
    remarks: list[str]
    figures: list[Drawn]
    gaps: Sequence[Gap] = ()
    gap_figures: Sequence[Drawn] = ()
    coverage: Table | None = None


def items_address(selection: Mapping[str, str | None]) -> str:
    return "items.html#" + urlencode({name: value for name, value in selection.items() if value}, quote_via=quote)


class Overview:
    def __init__(
        self, store: Store, cohorts: Sequence[Cohort], curves: Sequence[Cohort], *, paper: bool, caveat: str
    ) -> None:
        self._rows, self.paper, self._caveats = cache(store.rows), paper, [caveat] if caveat else []
        self.files: dict[str, str] = {}
        """Each figure as it is saved, without links, by its path."""
        gaps = gaps_of(store, [*curves, *cohorts])
        self.curves = [
            Section(curve, _warnings(curve), curve.remarks(), list(self._curve(curve)), own)
            for curve, own in zip(curves, gaps[: len(curves)], strict=True)
        ]
        self.sections = [self._section(*pair) for pair in zip(cohorts, gaps[len(curves) :], strict=True)]
        self.across: list[tuple[str, Drawn]] = []
        for bench in dict.fromkeys(cohort.bench for cohort in cohorts):
            own = [self._rows_of(cohort) for cohort in cohorts if cohort.bench == bench]
            for figure in family_of(bench).presentation().figures_across(own):
                whole = Cohort(bench, shared=[], judging=None, caption="", runs=[])
                self.across += [(bench, drawn) for drawn in self._bars(whole, figure, is_paper=paper)]

    def _section(self, cohort: Cohort, gaps: Sequence[Gap]) -> Section:
        presentation = cohort.presentation
        figures = presentation.figures(self._rows_of(cohort))
        counts = [
            {"run": run["name"]} | row for run in cohort.runs for row in presentation.coverage_table(run["scores"])
        ]
        return Section(
            cohort,
            _warnings(cohort),
            cohort.remarks(),
            [drawn for figure in figures for drawn in self._bars(cohort, figure, is_paper=self.paper)],
            gaps,
            [drawn for figure in _gap_figures(cohort, gaps) for drawn in self._bars(cohort, figure, is_paper=False)],
            table_of(counts) if counts else None,
        )

    def _rows_of(self, cohort: Cohort) -> CohortRows:
        def select(query: str) -> list[Row]:
            by_run = defaultdict(list)
            for row in self._rows(query):
                by_run[row["run_id"], row.get("judge")].append(row)
            return [{"run": _label(run)} | row for run in cohort.runs for row in by_run[run["run_id"], run["judge"]]]

        return CohortRows(
            cohort.bench,
            ", ".join(cohort.shared),
            cohort.judging,
            is_on_released_data=cohort.runs[0]["data"] == "released",
            paper=self.paper,
            headlines=[{"run": _label(run)} | row for run in cohort.runs for row in run["scores"]],
            select=select,
            has_failed_judge=_has_failed_judge(cohort),
        )

    def _bars(self, cohort: Cohort, wanted: Figure, *, is_paper: bool) -> Iterator[Drawn]:
        if figure := _drawable(wanted):
            chart = partial(BarChart, figure, self._heading(cohort, figure.title, is_paper), cohort.presentation)
            yield self._saved(cohort, figure.name, chart, is_detail=figure.is_detail)

    def _curve(self, curve: Cohort) -> Iterator[Drawn]:
        presentation, tag = curve.presentation, str(curve.x)
        points = [
            Point(run["series"] or "", score.title, run["x"], score.value, score.se, _items(run), _doubt(run))
            for run in curve.runs
            for score in presentation.headline_scores(run["scores"])
            if score.value is not None and math.isfinite(score.value)
        ]
        if points:
            title = f"{presentation.measured} by {tag}"
            chart = partial(LineChart, points, tag, self._heading(curve, title, self.paper), presentation)
            yield self._saved(curve, f"by {tag}", chart, is_detail=False)

    def _heading(self, cohort: Cohort, title: str, is_paper: bool) -> Heading:
        parts = (title_of(cohort.bench), cohort.conditions)
        rules = UNDER_PAPER_RULES if is_paper and cohort.presentation.has_paper_rules else ""
        return Heading(title, ", ".join(filter(None, parts)) + rules, [*self._caveats, *_warnings(cohort)])

    def _saved(
        self, cohort: Cohort, name: str, chart: Callable[..., BarChart | LineChart], *, is_detail: bool
    ) -> Drawn:
        pieces = (_slug(words)[:_LONGEST_NAME] for words in (f"{cohort.bench} {cohort.conditions}", name))
        stem = "figures/" + "-".join(pieces)
        paths = (f"{stem}-{n}.svg" if n > 1 else f"{stem}.svg" for n in count(1))
        path = next(path for path in paths if path not in self.files)
        self.files[path] = svg = chart(_WIDE).svg()
        wide, narrow = (chart(width, items_address).svg() for width in (_WIDE, _NARROW))
        return Drawn(path, hashlib.sha256(svg.encode()).hexdigest()[:8], wide, narrow, is_detail)


def _drawable(figure: Figure) -> Figure | None:
    """With the bars that can be drawn as the legend says, of as many runs as can be read. None if no run is left."""
    bars = [
        bar for bar in figure.bars if bar.value is not None and all(map(math.isfinite, (bar.value, *(bar.error or ()))))
    ]
    notes = list(figure.notes)
    if figure.error_bars and any(bar.kind == "run" and not bar.error for bar in bars):
        bars = [bar for bar in bars if bar.kind != "run" or bar.error]
        notes.append("A score that rests on too few items to have an error bar is not drawn.")
    runs = list(dict.fromkeys(bar.row for bar in bars if bar.kind == "run"))
    if len(runs) > _MOST_ROWS:
        bars = [bar for bar in bars if bar.kind != "run" or bar.row in runs[:_MOST_ROWS]]
        notes.append(f"The first {_MOST_ROWS} of {len(runs):,} runs.")
    return figure._replace(bars=bars, notes=notes) if runs else None


def _gap_figures(cohort: Cohort, gaps: Sequence[Gap]) -> Iterator[Figure]:
    leader = leader_of(cohort)
    titled = [(_with_direction(gap.headline), gap) for gap in gaps if gap.headline and gap.a is leader]
    if not titled:
        return
    bars = [
        Bar(
            _label(gap.b),
            title,
            gap.numbers["difference"],
            (gap.numbers["ci_low"], gap.numbers["ci_high"]),
            items=_items(gap.b),
            aside=percent(gap.numbers["answered_b"]),
        )
        for title, gap in titled
    ]
    notes = ["On the items that both runs scored. An interval that crosses the dashed line gives no verdict."]
    if (answered := titled[0][1].numbers["answered_a"]) is not None:
        notes.append(f"In brackets: answered, % of questions. For {leader['name']} it is {percent(answered)}.")
    unit = "percentage points" if cohort.presentation.is_percent else "the metric's own unit"
    yield Figure(
        "paired differences",
        f"Paired differences from {leader['name']}",
        f"The run minus {leader['name']}, in {unit}",
        bars,
        error_bars="95% interval",
        notes=notes,
        marks={bar.panel: 0 for bar in bars},
        mark_name="no difference",
        is_signed=True,
    )


def _with_direction(headline: Headline) -> str:
    return f"{headline.title} (lower is better)" if headline.is_lower_better else headline.title


def _warnings(cohort: Cohort) -> list[str]:
    return [_DISTRUST] if _has_failed_judge(cohort) else []


def _has_failed_judge(cohort: Cohort) -> bool:
    return any((run["parts"]["objection"] or "").startswith(_FAILED_JUDGE) for run in cohort.runs)


def _label(run: Row) -> str:
    """A figure may be shown without its table, so it says itself which runs are not like the rest."""
    doubt = _doubt(run)
    return str(run["name"]) if doubt in (None, _FAILED_JUDGE) else f"{run['name']} ({doubt})"


def _doubt(run: Row) -> str | None:
    return run["unranked"].partition(":")[0] if run["unranked"] else None


def _items(run: Row) -> dict[str, str]:
    return {"run": run["run_id"]} | ({"judge": run["judge"]} if run["judge"] else {})


def _slug(words: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")
