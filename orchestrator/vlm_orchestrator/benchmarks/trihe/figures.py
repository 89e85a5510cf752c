"""Tri-HE's charts. Each rate has `answered` beside it, since silence lowers a rate too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from vlm_orchestrator.benchmarks.presentation import Bar, CohortRows, Figure, percent, within_one_se
from vlm_store.store import Row

# `trihe_scores` has standard errors only for the whole rate, so its macro is given each part in turn as the whole.
_RATES = """
    SELECT run_id, judge, part, unnest(trihe_rates(n, total, NULL::DOUBLE, NULL::DOUBLE)) FROM (
        SELECT run_id, judge, part, count(value) AS n, sum(value) AS total FROM (
            SELECT run_id, judge, image_id, unnest(['All errors', 'Object', 'Relation']) AS part,
                unnest([rate, object_rate, relation_rate]) AS value
            FROM trihe_questions_under({paper})
        ) WHERE value IS NOT NULL GROUP BY run_id, judge, part, image_id
    ) GROUP BY run_id, judge, part ORDER BY part"""
_FINDINGS = {"Object": "object error", "Relation": "relation error"}
_MEASURE = "Hallucinated claims, % (lower is better)"
_ERROR_BARS = "± one standard error, clustered by image"
_ANSWERED = "In brackets: answered, the % of questions whose answer makes a claim."


def rate_figures(cohort: CohortRows) -> Iterator[Figure]:
    answered = {row["run_id"]: row["answered"] for row in cohort.headlines}
    rows = [row | {"answered": answered[row["run_id"]]} for row in cohort.select(_RATES.format(paper=cohort.paper))]
    for rate, name, unit in ("hallu_i", "Hallu-I", "image"), ("hallu_q", "Hallu-Q", "question"):
        bars = [_bar(row, row["part"], rate) for row in rows]
        yield Figure(name, f"{name}: each {unit} weighs alike", _MEASURE, bars, _ERROR_BARS, [_ANSWERED])


def judge_figures(cohorts: Sequence[CohortRows]) -> Iterator[Figure]:
    """For cohorts that differ only in their judge."""
    alike: dict[str, list[Bar]] = defaultdict(list)
    for cohort in cohorts:
        judge = str(cohort.judging).removeprefix("judge ")
        panel = f"{judge}: FAILED its check" if cohort.has_failed_judge else judge
        alike[cohort.conditions] += [_bar(row, panel, "hallu_i") for row in cohort.headlines]
    for conditions, bars in alike.items():
        if len({bar.panel for bar in bars}) > 1:
            title = f"Judges side by side: Hallu-I on {conditions}"
            yield Figure(f"{conditions} judges", title, _MEASURE, bars, _ERROR_BARS, [_ANSWERED])


def _bar(row: Row, panel: str, rate: str) -> Bar:
    items = {"run": row["run_id"], "judge": row["judge"]}
    if finding := _FINDINGS.get(row.get("part", "")):
        items[row["judge"]] = finding
    error = within_one_se(row[rate], row[f"{rate}_se"])
    return Bar(row["run"], panel, row[rate], error, items=items, aside=percent(row["answered"]))
