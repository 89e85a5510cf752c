"""How Tri-HE's scores and items are shown."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from vlm_orchestrator.benchmarks.presentation import (
    OF_ITEM,
    CohortRows,
    Figure,
    Headline,
    Presentation,
    Score,
    counts_by,
    percent,
)
from vlm_orchestrator.benchmarks.trihe.entries import ENTRIES
from vlm_orchestrator.benchmarks.trihe.figures import judge_figures, rate_figures
from vlm_store.store import Row

_ITEM_TABLES = {
    "Answer": f"SELECT question, answer, status FROM trihe_answers {OF_ITEM}",
    "Claims": f"""SELECT judge, coalesce(sentence, concat_ws(' | ', subject, relation, object)) AS claim, verdict,
        error_part, score, reason FROM trihe_claims {OF_ITEM} ORDER BY judge, claim_index""",
}


class TriHEPresentation(Presentation):
    scores_title = "Hallucinated claims, % ± standard error (lower is better)"
    leaderboard_caption = "hallucinated claims, % ± standard error (lower is better)"
    ranked_by = "Hallu-I"
    measured = "Hallucinated claims (lower is better)"
    comparison_title = (
        "Hallucinated claims in % (lower is better) on questions that both runs scored; clustered by image"
    )
    has_paper_rules = True
    leads_with_coverage = True
    item_tables = _ITEM_TABLES
    item_entries = ENTRIES
    item_script = Path(__file__).with_name("trihe.js")

    def scores_query(self, *, paper: bool) -> str:
        return f"""SELECT *, record.is_too_silent(answered) AS too_silent
            FROM {"trihe_scores_paper" if paper else "trihe_scores"}
            LEFT JOIN trihe_judge_checks USING (run_id, judge) ORDER BY run_id, judge"""

    def score_table(self, scores: list[Row], headlines: list[Row]) -> list[Row]:
        return [{"judge": row["judge"]} | _headline(row, "-") | _by_part(row) for row in scores]

    def remarks(self, scores: list[Row]) -> list[str]:
        return [remark for row in scores for remark in _remarks_on(row)]

    def coverage_table(self, scores: list[Row]) -> list[Row]:
        rows = [row | {"n_no_verdict": row["n_unparsed"] + row["n_unjudged"]} for row in scores]
        names = ("questions", "scored", "no_claims", "failed", "pending", "claims", "no_verdict")
        return counts_by("judge", names, rows)

    def leaderboard_cells(self, headlines: list[Row]) -> Row:
        row = next(iter(headlines), {})
        return _headline(row, None) | {
            "object I": percent(row.get("object_hallu_i")),
            "relation I": percent(row.get("relation_hallu_i")),
            "scored": row.get("n_scored"),
        }

    def headline_scores(self, headlines: list[Row]) -> list[Score]:
        scores = []
        for place, row in enumerate(headlines):
            key, title = (f"{row['judge']}/", f" ({row['judge']})") if place else ("", "")
            scores += [
                Score(f"{key}hallu_i", f"Hallu-I{title}", row["hallu_i"], row["hallu_i_se"]),
                Score(f"{key}hallu_q", f"Hallu-Q{title}", row["hallu_q"], row["hallu_q_se"]),
                Score(f"{key}answered", f"answered{title}", row["answered"]),
            ]
        return scores

    def headline_metric(self, metrics: Collection[str]) -> Headline | None:
        return Headline("hallu", "hallu_i", "Hallu-I", is_lower_better=True)

    def figures(self, cohort: CohortRows) -> Iterator[Figure]:
        return rate_figures(cohort)

    def figures_across(self, cohorts: Sequence[CohortRows]) -> Iterator[Figure]:
        return judge_figures(cohorts)


def _headline(row: Row, blank: str | None) -> Row:
    return {
        "Hallu-I": percent(row.get("hallu_i"), row.get("hallu_i_se")) or blank,
        "Hallu-Q": percent(row.get("hallu_q"), row.get("hallu_q_se")) or blank,
        "answered": percent(row.get("answered")) or blank,
    }


def _remarks_on(row: Row) -> Iterator[str]:
    judge = f"Judge {row['judge']}"
    if row["passed"] is not None:
        result = "passed its check" if row["passed"] else "FAILED its check, so do not trust or rank its scores"
        yield (
            f"{judge} {result}: {row['false_alarm_rate']:.0%} false alarms and {row['catch_rate']:.0%} of planted "
            f"errors caught, on {row['n_controls']} control claims."
        )
    if n_missing := row["n_failed"] + row["n_pending"]:
        yield f"{judge} lacks {n_missing:,} of the {row['n_questions']:,} questions."
    if row["too_silent"]:
        yield f"{judge} found claims in too few of the answers for the run to be ranked."


def _by_part(row: Row) -> Row:
    return {
        f"{part} I / Q": f"{percent(row[f'{part}_hallu_i'])} / {percent(row[f'{part}_hallu_q'])}"
        for part in ("object", "relation")
        if row[f"{part}_hallu_i"] is not None
    }
