"""Tri-HE in the item browser: an entry for each answer, which trihe.js draws.

A judge's tag has every value that applies, so an answer can be both hallucinated and short of a verdict. It is
`supported` only if each of its claims is.
"""

ENTRIES = """
    WITH progress AS (
        SELECT item, status AS item_status FROM items WHERE run_id = $run
    ), images AS (
        SELECT image_id, position, entry, entry->>'$.triplets[*]' AS triplets, entry->>'$.all_object[*]' AS objects
        FROM trihe_images WHERE run_id = $run
    ), stored AS (
        FROM trihe_answers WHERE run_id = $run
    ), answers AS (
        FROM stored
        -- Judging a run fails on each question that the model has not been asked.
        UNION ALL BY NAME SELECT item, image_id, 'failed' AS status,
            split_part(item[length(image_id) + 2:], '/', 1)::INTEGER AS question_index,
            entry->'instance'->question_index->>'question' AS question
        FROM (FROM progress ANTI JOIN stored USING (item) WHERE item_status = 'failed')
        JOIN images ON image_id = regexp_replace(item, '/[0-9]+(/r[0-9]+)?$', '')
    ), claims AS (
        SELECT item, judge, list({
            'text': coalesce(sentence, concat_ws(' · ', subject, relation, object)), 'score': score, 'reason': reason,
            'verdict': if($paper, paper_verdict, verdict), 'part': if($paper, paper_error_part, error_part),
            'failed': failed
        } ORDER BY claim_index) AS claims FROM trihe_claims WHERE run_id = $run GROUP BY item, judge
    ), questions AS (
        SELECT item, judge, coalesce(outcome, 'pending') AS outcome, n_unparsed + n_unjudged > 0 AS has_gaps, [
            CASE WHEN outcome IS NULL THEN 'pending' WHEN outcome <> 'scored' THEN replace(outcome, '_', ' ') END,
            CASE WHEN n_hallucinated > 0 THEN 'hallucinated' END,
            CASE WHEN outcome = 'scored' AND n_hallucinated = 0 AND n_counted = n_claims THEN 'supported' END,
            CASE WHEN splits AND n_object > 0 THEN 'object error' END,
            CASE WHEN splits AND n_relation > 0 THEN 'relation error' END,
            CASE WHEN has_gaps THEN 'no verdict' END
        ] AS findings
        FROM answers CROSS JOIN (SELECT judge FROM trihe_judges WHERE run_id = $run)
        LEFT JOIN (FROM trihe_questions_under($paper) WHERE run_id = $run) USING (item, judge)
    ), judged AS (
        SELECT item, bool_or(outcome = 'failed') AS has_failed,
            min(judge) FILTER (has_gaps) AS judge_with_gaps,
            list({'judge': judge, 'outcome': outcome, 'claims': coalesce(claims, [])} ORDER BY judge) AS judges,
            flatten(list(
                [['judge', judge]] || [[judge, finding] FOR finding IN findings IF finding IS NOT NULL] ORDER BY judge
            )) AS tags
        FROM questions LEFT JOIN claims USING (item, judge) GROUP BY item
    )
    SELECT item AS id, item, NULL AS repetition,
        [['status', CASE WHEN has_failed OR answer IS NULL THEN 'failed' ELSE coalesce(item_status, 'pending') END]]
            || coalesce(tags, []) || [['reply', status]] AS tags,
        CASE WHEN answer IS NULL THEN 'answer' ELSE coalesce('judge ' || judge_with_gaps, 'extract') END AS failed_step,
        CASE WHEN answer IS NULL THEN 'the model has not answered it'
             WHEN judge_with_gaps IS NOT NULL THEN 'a claim has no verdict'
             ELSE 'the answer could not be split into claims' END AS failed_how,
        question AS title, answer, status AS answer_status, coalesce(judges, []) AS judges,
        triplets AS references, objects
    FROM answers JOIN images USING (image_id) LEFT JOIN judged USING (item) LEFT JOIN progress USING (item)
    ORDER BY position, question_index, answers.repetition, item"""
