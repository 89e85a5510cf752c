"""What the item browser shows of a run: an entry for each conversation."""

from collections import defaultdict
from collections.abc import Iterator

from vlm_orchestrator.report.scores import family_of
from vlm_orchestrator.report.turns import added_turns
from vlm_store.store import Row, Store

# Each query gives an entry's id, its `item`, the `repetition` whose calls it shows (NULL for all), the `tags` that
# the list shows and filters by, and what `static/items.js` draws for that benchmark.
_ENTRIES = {
    "kiva": """SELECT item || ', repetition ' || repetition AS id, item, repetition,
        [['domain', domain], ['subdomain', subdomain]] || list([stage, result] ORDER BY place) AS tags,
        list({'stage': stage, 'labels': map_keys(options), 'options': map_values(options), 'expected': expected,
            'chosen': if($paper, paper_chosen, chosen), 'chosen_name': chosen_name, 'outcome': result,
            'reply': if(call_id IS NULL, reply, NULL)} ORDER BY place) AS stages
    FROM (SELECT *, if($paper, paper_outcome, outcome) AS result,
        list_position(['cross', 'within', 'extrapolation'], stage) AS place FROM kiva_answers WHERE run_id = $run)
    GROUP BY item, domain, subdomain, trial, repetition ORDER BY domain, subdomain, trial, repetition""",
    "trihe": """WITH claims AS (
        SELECT item, judge, list({
            'text': coalesce(sentence, concat_ws(' · ', subject, relation, object)), 'score': score, 'reason': reason,
            'verdict': if($paper, paper_verdict, verdict), 'part': if($paper, paper_error_part, error_part)
        } ORDER BY claim_index) AS claims FROM trihe_claims WHERE run_id = $run GROUP BY item, judge
    ), judged AS (
        SELECT item, list({'judge': judge, 'claims': coalesce(claims, [])} ORDER BY judge) AS judges,
            list([judge, CASE WHEN n_hallucinated > 0 THEN 'hallucinated' WHEN outcome = 'scored' THEN 'supported'
                ELSE replace(outcome, '_', ' ') END] ORDER BY judge) AS tags
        FROM trihe_questions_under($paper) LEFT JOIN claims USING (item, judge) WHERE run_id = $run GROUP BY item
    )
    SELECT item AS id, item, NULL AS repetition, coalesce(tags, []) || [['reply', status]] AS tags, question, answer,
        coalesce(judges, []) AS judges, entry->>'$.triplets[*]' AS references, entry->>'$.all_object[*]' AS objects
    FROM trihe_answers JOIN trihe_images USING (run_id, image_id) LEFT JOIN judged USING (item)
    WHERE run_id = $run ORDER BY position, question_index, trihe_answers.repetition""",
    "custom": """SELECT item AS id, item, NULL AS repetition, [['status', status]]
        || coalesce(list([metric, format('{:.4g}', value)] ORDER BY metric) FILTER (value IS NOT NULL), []) AS tags
    FROM items LEFT JOIN custom_values USING (run_id, item) WHERE run_id = $run AND $paper IS NOT NULL
    GROUP BY item, status ORDER BY item""",
}
# Tri-HE's extractor and judge show as claims and reasons instead.
_CALLS = """SELECT used.item, role, stage, repetition, status, request, text
    FROM (SELECT item, unnest(call_ids) AS call_id FROM items WHERE run_id = $1) used JOIN calls USING (call_id)
    WHERE role = 'model' OR $2 ORDER BY recorded_at"""


def entries_of(store: Store, run: Row, *, paper: bool) -> Iterator[Row]:
    family, calls = family_of(run["bench"]), defaultdict(list)
    for call in store.rows(_CALLS, [run["run_id"], family == "custom"]):
        calls[call["item"]].append(call)
    for entry in store.rows(_ENTRIES[family], {"run": run["run_id"], "paper": paper}):
        # A lesson is asked once, and every conversation that begins with it has it in its own request.
        own = [c for c in calls[entry.pop("item")] if entry["repetition"] in (None, c["repetition"])]
        yield entry | {"turns": list(_turns([call for call in own if family != "kiva" or call["stage"] != "lesson"]))}


def _turns(calls: list[Row]) -> Iterator[Row]:
    for call, begins_anew, turns in added_turns(calls):
        if begins_anew:
            yield {"role": "new conversation", "parts": []}
        yield from turns
        status = "" if call["status"] == "ok" else f", {call['status']}"
        yield {
            "role": call["role"],
            "note": call["stage"] * (call["stage"] != call["role"]) + status,
            "parts": [call["text"] or ""],
        }
