-- Whether a judge can be believed, and when two runs had the same one.

CREATE OR REPLACE VIEW record.latest_controls AS
FROM record.trihe_controls QUALIFY row_number() OVER (PARTITION BY run_id, judge_id, item ORDER BY recorded_at DESC) = 1;

CREATE OR REPLACE VIEW trihe_controls AS
SELECT run_id, judge, image_id, claim, is_true, verdict, call_id
FROM record.latest_controls JOIN main.trihe_judges USING (run_id, judge_id);

-- `passed` is NULL until a true and a planted claim each have a verdict.
CREATE OR REPLACE VIEW trihe_judge_checks AS
SELECT
    run_id, judge,
    avg((verdict = 'hallucinated')::INTEGER) FILTER (is_true) AS false_alarm_rate,
    avg((verdict = 'hallucinated')::INTEGER) FILTER (NOT is_true) AS catch_rate,
    count(verdict) AS n_controls,
    CASE WHEN false_alarm_rate + catch_rate IS NOT NULL THEN false_alarm_rate <= 0.3 AND catch_rate >= 0.5 END AS passed
FROM main.trihe_controls GROUP BY run_id, judge;

-- Verdicts compare only under an equal `described`. An alias can move, so it holds the names that the replies gave.
-- An imported judge is described as it was in the store that exported it, if ours did.
CREATE OR REPLACE VIEW record.judge_identities AS
WITH sample_calls AS (
    SELECT run_id, judge_id, unnest([min(extraction_call_id), min(list_min([c.call_id FOR c IN claims]))]) AS call_id
    FROM record.trihe_judgements GROUP BY run_id, judge_id
    UNION ALL SELECT run_id, judge_id, min(call_id) FROM record.trihe_controls GROUP BY run_id, judge_id
), snapshots AS (
    SELECT run_id, judge_id, array_to_string(list_sort(list_distinct(list(served_model))), ' and ') AS snapshot
    FROM sample_calls JOIN (SELECT call_id, served_model FROM record.calls WHERE served_model <> model) USING (call_id)
    GROUP BY run_id, judge_id
)
SELECT
    run_id, judge, judge_id, kind, judge_model,
    CASE WHEN (settings->>'described') IS NOT NULL
        THEN concat(settings->>'described', substr(judge_model, length('imported') + 1), ' as ' || snapshot)
        ELSE concat(
            kind, ' (', judge_model, ' ' || left(nullif(judge_id, 'imported-' || kind), 6), ', as ' || snapshot, ')'
        ) END AS described,
    [
        ['kind', kind],
        ['model', judge_model],
        ['snapshot', snapshot],
        ['server', settings->>'$.model.url'],
        ['weights or rules', coalesce(settings->>'$.model.weights', settings->>'model')],
        ['request fields', settings->>'$.model.body'],
        ['judge prompts', settings->>'prompts'],
        ['extractor', settings->>'extractor'],
        ['extraction prompt', settings->>'extract_prompt']
    ] AS facets
FROM main.trihe_judges LEFT JOIN snapshots USING (run_id, judge_id);

CREATE OR REPLACE MACRO record.is_too_silent(answered) AS answered < 0.75;

-- Why a judge's score may be neither ranked nor compared, if so.
CREATE OR REPLACE VIEW record.trihe_objections AS
WITH swapped AS (
    SELECT DISTINCT run_id, judge_id, true AS is_mixed FROM record.trihe_judgements JOIN record.swaps USING (run_id)
    WHERE starts_with(extraction_call_id, call_prefix)
        OR list_bool_or([starts_with(c.call_id, call_prefix) FOR c IN claims])
)
SELECT
    run_id, judge,
    CASE WHEN is_mixed THEN 'mixed: the judge''s weights changed during the run'
         WHEN bool_or(NOT passed) OVER (PARTITION BY described, settings->>'data')
             THEN 'failed judge: it got too many control claims wrong'
         WHEN record.is_too_silent(answered)
             THEN format('too silent: claims on {:.0f}% of questions', floor(100 * answered))
    END AS objection
FROM record.judge_identities
JOIN (SELECT run_id, settings FROM record.latest_runs) USING (run_id)
JOIN (SELECT run_id, judge, answered FROM main.trihe_scores) USING (run_id, judge)
LEFT JOIN swapped USING (run_id, judge_id)
LEFT JOIN main.trihe_judge_checks USING (run_id, judge);

-- How far each judge has got. An imported verdict that is unreadable stays so.
CREATE OR REPLACE VIEW record.trihe_standings AS
WITH finished AS (
    SELECT run_id, judge, count(*) AS n_finished FROM main.trihe_questions JOIN main.trihe_judges USING (run_id, judge)
    WHERE outcome IN ('scored', 'no_claims') AND n_unjudged = 0 AND (n_unparsed = 0 OR judge_id LIKE 'imported%')
    GROUP BY run_id, judge
)
SELECT run_id, judge, described, coalesce(n_finished, 0) AS n_finished
FROM record.judge_identities LEFT JOIN finished USING (run_id, judge);
