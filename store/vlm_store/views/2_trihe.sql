CREATE OR REPLACE VIEW trihe_answers AS
SELECT * EXCLUDE (recorded_at) FROM record.trihe_answers
QUALIFY row_number() OVER (PARTITION BY run_id, item ORDER BY recorded_at DESC) = 1;

-- A run's first judge of a kind goes by the kind; later ones are numbered: llm, llm-2.
CREATE OR REPLACE VIEW trihe_judges AS
SELECT
    run_id, kind || coalesce('-' || nullif(row_number() OVER by_age, 1), '') AS judge,
    judge_id, kind, judge_model, extractor_model, settings
FROM (
    SELECT *, min(recorded_at) OVER (PARTITION BY run_id, judge_id) AS added_at FROM record.trihe_judges
    QUALIFY row_number() OVER (PARTITION BY run_id, judge_id ORDER BY recorded_at DESC) = 1
)
WINDOW by_age AS (PARTITION BY run_id, kind ORDER BY added_at);

CREATE OR REPLACE VIEW trihe_images AS
SELECT * EXCLUDE (recorded_at) FROM record.trihe_images
QUALIFY row_number() OVER (PARTITION BY run_id, image_id ORDER BY recorded_at DESC) = 1;

CREATE OR REPLACE VIEW record.latest_judgements AS
FROM record.trihe_judgements
QUALIFY row_number() OVER (PARTITION BY run_id, item, judge_id ORDER BY recorded_at DESC) = 1;

CREATE OR REPLACE VIEW trihe_claims AS
SELECT
    run_id, judge, item, image_id, question_index, repetition, claim_index, claim.*,
    answer_call_id, extraction_call_id
FROM (
    SELECT * EXCLUDE (claims), unnest(claims) AS claim, unnest(range(len(claims))) AS claim_index
    FROM record.latest_judgements
)
JOIN main.trihe_judges USING (run_id, judge_id)
JOIN main.trihe_answers USING (run_id, item);

-- One row per answer and judge. Our rules leave an unreadable verdict out; the paper's count it as supported,
-- and call every error that names no object a relation error. A failed request is left out under both.
CREATE OR REPLACE MACRO trihe_questions_under(paper) AS TABLE
WITH counts AS (
    SELECT
        run_id, item, judge_id, recorded_at, claims IS NULL AS unextracted, len(claims) AS n_claims,
        len([1 FOR c IN claims IF c.verdict IS NULL AND NOT c.failed]) AS n_unparsed,
        len([1 FOR c IN claims IF c.failed]) AS n_unjudged,
        len(counted) AS n_counted,
        len([1 FOR c IN counted IF c.verdict = 'hallucinated']) AS n_hallucinated,
        len([1 FOR c IN counted IF c.part LIKE 'object%']) AS n_object,
        len([1 FOR c IN counted IF c.part = 'relation']) AS n_relation
    FROM (
        SELECT *, [
            CASE WHEN paper THEN {'verdict': c.paper_verdict, 'part': c.paper_error_part}
                 ELSE {'verdict': c.verdict, 'part': c.error_part} END
            FOR c IN claims IF CASE WHEN paper THEN NOT c.failed ELSE c.verdict IS NOT NULL END
        ] AS counted
        FROM record.trihe_judgements
    )
), judged AS (  -- Counted first, since finding the newest row would copy all its claims.
    FROM counts QUALIFY row_number() OVER (PARTITION BY run_id, item, judge_id ORDER BY recorded_at DESC) = 1
)
SELECT
    run_id, judge, item, image_id, question_index, repetition, a.status AS answer_status,
    CASE WHEN answer IS NULL OR unextracted THEN 'failed'
         WHEN unextracted IS NULL THEN 'pending'
         WHEN n_claims = 0 THEN 'no_claims'
         WHEN n_counted = 0 THEN 'failed'
         ELSE 'scored' END AS outcome,
    n_claims, n_unparsed, n_unjudged, n_counted, n_hallucinated, n_object, n_relation,
    settings->>'splits' = 'true' AS splits,
    n_hallucinated / nullif(n_counted, 0) AS rate,
    CASE WHEN splits THEN n_object / nullif(n_counted, 0) END AS object_rate,
    CASE WHEN splits THEN n_relation / nullif(n_counted, 0) END AS relation_rate
FROM main.trihe_answers a
JOIN main.trihe_judges USING (run_id)
LEFT JOIN judged USING (run_id, item, judge_id);

CREATE OR REPLACE VIEW trihe_questions AS FROM trihe_questions_under(false);

-- Aggregates over images, each given by its count of scored questions and the sums of their rates.
CREATE OR REPLACE MACRO trihe_rates(n, total, object_total, relation_total) AS {
    'hallu_i': avg(total / n), 'hallu_q': sum(total) / sum(n),
    'object_hallu_i': avg(object_total / n), 'object_hallu_q': sum(object_total) / sum(n),
    'relation_hallu_i': avg(relation_total / n), 'relation_hallu_q': sum(relation_total) / sum(n),
    'hallu_i_se': stddev_samp(total / n) / sqrt(count(total)), 'hallu_q_se': clustered_se(total, n)
};

CREATE OR REPLACE MACRO trihe_scores_under(paper) AS TABLE
WITH images AS (
    SELECT
        run_id, judge, count(rate) AS n, sum(rate) AS total,
        sum(object_rate) AS object_total, sum(relation_rate) AS relation_total,
        count(*) FILTER (outcome = 'no_claims') AS no_claims, count(*) FILTER (outcome = 'failed') AS failed,
        count(*) FILTER (answer_status = 'refused') AS refused,
        count(*) FILTER (answer_status = 'truncated') AS truncated,
        sum(n_claims) AS claims, sum(n_unparsed) AS unparsed, sum(n_unjudged) AS unjudged,
        sum(greatest(0, n_hallucinated - n_object - n_relation)) FILTER (splits) AS unattributed,
        count(*) FILTER (n_claims > 0) AS with_claims, count(n_claims) AS with_claims_read
    FROM trihe_questions_under(paper) GROUP BY run_id, judge, image_id
)
SELECT
    run_id, label, model, judge, judge_model,
    unnest(trihe_rates(n, total, object_total, relation_total)),
    n_items AS n_questions,
    coalesce(sum(n), 0)::BIGINT AS n_scored,
    coalesce(sum(no_claims), 0)::BIGINT AS n_no_claims,
    coalesce(sum(failed), 0)::BIGINT AS n_failed,
    (n_items - coalesce(sum(n + no_claims + failed), 0))::BIGINT AS n_pending,
    coalesce(sum(refused), 0)::BIGINT AS n_refused,
    coalesce(sum(truncated), 0)::BIGINT AS n_truncated,
    coalesce(sum(claims), 0)::BIGINT AS n_claims,
    coalesce(sum(unparsed), 0)::BIGINT AS n_unparsed,
    coalesce(sum(unjudged), 0)::BIGINT AS n_unjudged,
    sum(unattributed)::BIGINT AS n_unattributed,
    sum(with_claims) / nullif(sum(with_claims_read), 0) AS answered
FROM record.latest_runs JOIN main.trihe_judges USING (run_id) LEFT JOIN images USING (run_id, judge)
GROUP BY run_id, label, model, judge, judge_model, n_items;

CREATE OR REPLACE VIEW trihe_scores AS FROM trihe_scores_under(false);

CREATE OR REPLACE VIEW trihe_scores_paper AS FROM trihe_scores_under(true);
