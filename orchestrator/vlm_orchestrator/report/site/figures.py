"""What the overview page draws for each cohort of runs. Every number is read from a view."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from vlm_orchestrator.report.leaderboard import Cohort
from vlm_orchestrator.report.scores import STAGES, coverage, family_of, score_view
from vlm_orchestrator.report.site.charts import Bar, bar_panels
from vlm_orchestrator.report.tables import table_of
from vlm_store.store import Row, Store, Table

_PAPER = tomllib.loads(Path(__file__).with_name("kiva_paper.toml").read_text("utf-8"))
_DOMAINS = {
    "2DRotation": "Rotation",
    "Reflect": "Reflection",
    "Counting": "Number",
    "Colour": "Colour",
    "Resize": "Size",
}
_QUESTIONS = {
    "cross": "What changed? (cross-domain)",
    "within": "How did it change? (within-domain)",
    "extrapolation": "Which picture shows the same change? (extrapolation)",
}
_ERRORS = {
    "target": "The usual change",
    "distractor": "Another change",
    "unchanged": "No change",
    "none": "None of them",
    None: "Not recorded",
}


class Figure(NamedTuple):
    title: str
    caption: str
    svg: str
    is_detail: bool = False


class Figures:
    def __init__(self, store: Store, names: Mapping[str, str], *, paper: bool) -> None:
        self._store, self._names, self._paper = store, names, paper
        self._results: dict[str, list[Row]] = {}

    def of(self, cohort: Cohort) -> Iterator[Figure]:
        return {"kiva": self._kiva, "trihe": self._trihe, "custom": self._custom}[family_of(cohort.bench)](cohort)

    def coverage(self, cohort: Cohort) -> Table:
        family = family_of(cohort.bench)
        return table_of(
            [{"run": self._name(run)} | row for run in cohort.runs for row in coverage(family, run["scores"])]
        )

    def judges_side_by_side(self, cohorts: list[Cohort]) -> Iterator[Figure]:
        """For cohorts that differ only in their judge."""
        alike: dict[str, list[Bar]] = defaultdict(list)
        for cohort in (cohort for cohort in cohorts if cohort.bench == "trihe"):
            conditions, _, judge = cohort.conditions.partition(", judge ")
            alike[conditions] += [
                Bar(self._name(run), judge, row["hallu_i"], row["hallu_i_se"])
                for run in cohort.runs
                for row in run["scores"]
            ]
        for conditions, bars in alike.items():
            if len({bar.panel for bar in bars}) > 1:
                caption = f"Hallu-I in % on {conditions}, ± one standard error over images."
                yield Figure("Judges side by side", caption, bar_panels(bars, {}))

    def _kiva(self, cohort: Cohort) -> Iterator[Figure]:
        scores = self._rows(cohort, f"FROM {score_view(cohort.bench, paper=self._paper)} ORDER BY domain")
        is_papers = cohort.runs[0]["data"] == "released" and all(row["variant"] == "standard" for row in scores)
        for stage in reversed(STAGES):
            if not (rows := [row for row in scores if row["stage"] == stage]):
                continue
            bars = [Bar(r["run"], _DOMAINS.get(r["domain"]) or r["domain"], r["accuracy"], r["se"]) for r in rows]
            caption = "Accuracy in %, ± one standard error over trials."
            caption += f" The dashed line is chance ({rows[0]['chance']:.0%})."
            caption += " Asked unless the first answer was wrong." * (stage == "within" and len(rows) < len(scores))
            if is_papers:
                bars += _published(cohort.bench, stage, {row["domain"] for row in rows})
                caption += (
                    f" People (orange) and models (grey) marked “paper” are from {_PAPER['tables'][cohort.bench]} of"
                    f" {_PAPER['source']}, under its own prompts and scoring rules."
                )
            marks = {bar.panel: rows[0]["chance"] for bar in bars}
            yield Figure(_QUESTIONS[stage], caption, bar_panels(bars, marks, _DOMAINS.values()))
        for stage in reversed(STAGES):
            rows = self._rows(cohort, "FROM kiva_positions ORDER BY position", stage)
            if bars := [Bar(row["run"], f"({row['position']})", row["share"]) for row in rows]:
                even = "ABC" if stage == "extrapolation" else "123" if stage == "cross" else "12"
                is_even = stage == "extrapolation" or scores[0]["variant"] != "no-change"
                marks = {f"({label})": 1 / len(even) for label in even if is_even}
                caption = "% of readable answers that chose each label."
                caption += " Options are shuffled, so a model with no bias stays near the dashed line." * is_even
                yield Figure(f"Position bias: {stage}", caption, bar_panels(bars, marks), True)
            rows = self._rows(cohort, "FROM kiva_level_errors", stage)
            if any(row["chosen_kind"] for row in rows):
                bars = [Bar(r["run"], _ERRORS[r["chosen_kind"]], r["share"]) for r in rows]
                caption = "What the wrong answers chose, in % of them."
                yield Figure(f"Error kinds: {stage}", caption, bar_panels(bars, {}, _ERRORS.values()), True)

    def _trihe(self, cohort: Cohort) -> Iterator[Figure]:
        for letter, unit in ("i", "image"), ("q", "question"):
            bars = [
                Bar(self._name(run), panel, row[column], row.get(f"{column}_se"))
                for run in cohort.runs
                for row in run["scores"]
                for panel, part in (("All errors", ""), ("Object", "object_"), ("Relation", "relation_"))
                if row[column := f"{part}hallu_{letter}"] is not None
            ]
            caption = f"Hallucinated claims in %, each {unit} weighing alike, ± one standard error clustered by image."
            if bars:
                yield Figure(f"Hallu-{letter.upper()}", caption, bar_panels(bars, {}))

    def _custom(self, cohort: Cohort) -> Iterator[Figure]:
        rows = self._rows(cohort, "FROM custom_scores ORDER BY metric")
        if bars := [Bar(row["run"], row["metric"], row["mean"], row["se"]) for row in rows]:
            yield Figure("Metrics", "Mean ± one standard error.", bar_panels(bars, {}, percent=False))

    def _name(self, run: Row) -> str:
        """A figure may be shown without its table, so it says itself which runs are not like the rest."""
        return self._names[run["run_id"]] + (f" ({run['unranked'].partition(':')[0]})" if run["unranked"] else "")

    def _rows(self, cohort: Cohort, sql: str, stage: str | None = None) -> list[Row]:
        """A query's rows for the cohort's runs, in their order, each with its `run`'s name."""
        if sql not in self._results:
            self._results[sql] = self._store.rows(sql)
        return [
            {"run": self._name(run)} | row
            for run in cohort.runs
            for row in self._results[sql]
            if row["run_id"] == run["run_id"] and row.get("judge") == run["judge"] and stage in (None, row.get("stage"))
        ]


def _published(bench: str, stage: str, domains: set[str]) -> Iterator[Bar]:
    for group in _PAPER[bench]:
        for n, domain in enumerate(_PAPER["domains"]):
            se = group["se"][n] / 100 if "se" in group and stage == "extrapolation" else None
            if domain in domains:
                yield Bar(f"{group['name']} (paper)", _DOMAINS[domain], group[stage][n] / 100, se, group["kind"])
