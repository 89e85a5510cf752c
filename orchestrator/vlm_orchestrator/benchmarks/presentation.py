"""How a benchmark shows itself. It says what to show, from the store's views, and `report` lays that out."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from vlm_store.runs import StoredRun
from vlm_store.store import Row

OF_ITEM = "WHERE run_id = $1 AND item = $2"


class Bar(NamedTuple):
    row: str
    panel: str
    value: float | None
    error: tuple[float, float] | None = None
    """The ends of its error bar."""
    kind: Literal["run", "people", "published"] = "run"
    items: Mapping[str, str] = {}
    """What selects the items behind it in the item browser: `run`, and tags of `Presentation.item_entries`."""
    aside: str | None = None
    """Shown in brackets after the value."""


class Figure(NamedTuple):
    name: str
    """For its file."""
    title: str
    measure: str
    """What the bars measure, and in which unit."""
    bars: Sequence[Bar]
    error_bars: str = ""
    """What they span, if the figure has them. A run's bar that lacks one is then not drawn."""
    notes: Sequence[str] = ()
    marks: Mapping[str, float] = {}
    """Where a panel has a dashed line."""
    mark_name: str = ""
    leading_panels: Iterable[str] = ()
    is_signed: bool = False
    is_detail: bool = False


class Score(NamedTuple):
    key: str
    """Its name in `Outcome.scores`."""
    title: str
    value: float | None
    se: float | None = None


class Headline(NamedTuple):
    item_metric: str
    """Its name in `compare_items`."""
    metric: str
    """Its name in `compare`."""
    title: str
    is_lower_better: bool | None
    """None where we do not know."""


class CohortRows(NamedTuple):
    """Runs under like conditions. Each row has its run's name under `run`."""

    bench: str
    conditions: str
    """Apart from the judge."""
    judging: str | None
    is_on_released_data: bool
    paper: bool
    headlines: list[Row]
    select: Callable[[str], list[Row]]
    """Their rows of a query, in the order of the leaderboard."""
    has_failed_judge: bool


class Presentation(ABC):
    scores_title: str
    leaderboard_caption: str
    ranked_by = ""
    comparison_title: str
    unit = "points"
    measured = "Scores"
    is_percent = True
    has_paper_rules = False
    details_title = "Details"
    leads_with_coverage = False
    item_tables: Mapping[str, str]
    """What `show` prints, by title: queries that end in `OF_ITEM`."""
    item_entries = """SELECT item AS id, item, NULL AS repetition, [['status', status]] AS tags
        FROM items WHERE run_id = $run AND $paper IS NOT NULL ORDER BY item"""
    """The item browser's entries: an id, the `item`, the `repetition` whose calls it shows (NULL for all), the `tags`
    that the list shows and filters by, and whatever `item_script` draws. One with the tag `status` at `failed` may give
    a `failed_step` and `failed_how`, in fixed words, for when no failed request explains it."""
    item_script: Path | None = None
    shown_roles: Sequence[str] = ("model",)
    hidden_stages: Sequence[str] = ()

    @abstractmethod
    def scores_query(self, *, paper: bool) -> str:
        """A run's scores in full."""

    def headlines_query(self, *, paper: bool) -> str:
        """The few rows of a run that a leaderboard needs."""
        return self.scores_query(paper=paper)

    @abstractmethod
    def score_table(self, scores: list[Row], headlines: list[Row]) -> list[Row]: ...

    @abstractmethod
    def coverage_table(self, scores: list[Row]) -> list[Row]:
        """What was and was not scored."""

    @abstractmethod
    def leaderboard_cells(self, headlines: list[Row]) -> Row: ...

    @abstractmethod
    def headline_scores(self, headlines: list[Row]) -> list[Score]:
        """One run's, with the one that it is ranked by first."""

    @abstractmethod
    def headline_metric(self, metrics: Collection[str]) -> Headline | None:
        """Among those of `compare_items`, the one that decides which of two runs is better."""

    def remarks(self, scores: list[Row]) -> list[str]:
        """What a reader of one run's scores must know."""
        return []

    def number(self, value: float, sign: str = "") -> str:
        return f"{100 * value:{sign}.1f}"

    def figures(self, cohort: CohortRows) -> Iterator[Figure]:
        return iter(())

    def figures_across(self, cohorts: Sequence[CohortRows]) -> Iterator[Figure]:
        return iter(())

    def on_released_data(self, runs: Sequence[StoredRun]) -> list[str]:
        """The ids of those runs that saw the authors' data, where the store cannot tell by itself."""
        return []


def percent(rate: float | None, se: float | None = None) -> str | None:
    if rate is None:
        return None
    return f"{100 * rate:.1f}" if se is None else f"{100 * rate:.1f} ± {100 * se:.1f}"


def within_one_se(value: float | None, se: float | None) -> tuple[float, float] | None:
    return None if value is None or se is None else (value - se, value + se)


def counts_by(key: str, names: Sequence[str], scores: Iterable[Row]) -> list[Row]:
    """The sums of the columns `n_<name>` for each value of `key`, in the order in which those come."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in scores:
        counts[row[key]].update({name.replace("_", " "): row[f"n_{name}"] or 0 for name in names})
    return [{key: value, **sums} for value, sums in counts.items()]
