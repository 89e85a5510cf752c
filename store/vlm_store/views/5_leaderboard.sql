-- Each condition in a few words, with the extra request fields one by one. Text that may be private shows as a hash.
CREATE OR REPLACE VIEW record.spelt_conditions AS
SELECT run_id, name,
    CASE WHEN value = 'true' THEN name
         WHEN name = 'system' AND length(value) > 30 THEN 'system ' || left(value, 24) || '… ' || left(md5(value), 4)
         ELSE name || ' ' || value END AS said
FROM main.run_conditions WHERE name NOT IN ('style', 'reply_cap', 'extra_body')
UNION ALL
SELECT run_id, name,
    name || '=' || CASE WHEN regexp_matches(value, '^(low|medium|high|minimal|none|auto|flex|priority|default)$')
        OR (json_type(body->name) <> 'VARCHAR' AND NOT regexp_matches(value, '[:\[,]"[^"]*"[,}\]]')) THEN value
        ELSE left(md5(value), 6) END
FROM (
    SELECT *, coalesce(body->>name, 'null') AS value
    FROM (SELECT run_id, settings->'$.model.body' AS body, unnest(json_keys(body)) AS name FROM record.latest_runs)
);

-- One row per run, and for Tri-HE per judge. Only runs of one cohort are ranked together, and among them only the
-- complete ones on the largest set of items, if there are two. `parts` has what the words are made of.
CREATE OR REPLACE MACRO record.standings(run_ids, paper, released) AS TABLE
WITH chosen AS (
    SELECT *, min(images) OVER same_data <> max(images) OVER same_data AS images_differ
    FROM record.run_data(released) WHERE list_contains(run_ids, run_id) WINDOW same_data AS (PARTITION BY bench, data)
), conditions AS (
    SELECT
        run_id, name, name = 'prompts' AND prompt_source NOT IN ('paper', 'builtin') AS is_own_wording,
        CASE WHEN name = 'prompts' AND NOT is_own_wording THEN 'prompts ' || prompt_source ELSE said END AS said,
        name IN ('variant', 'mitigation', 'blind', 'judge_model') OR is_own_wording AS divides
    FROM record.spelt_conditions JOIN chosen USING (run_id)
    WHERE said NOT IN ('variant standard', 'seed 0')
), entries AS (
    SELECT
        run_id, label, model, bench, data, losses.judge, loss, n_items, item_set, status, objection,
        coalesce(n_judged, n_done) AS n_finished, n_finished >= n_items AND status <> 'mixed' AS whole,
        CASE WHEN images_differ THEN images END AS own_images,
        list_concat(
            [CASE WHEN data IN ('released', 'unknown') THEN data || ' data' ELSE 'data ' || data END],
            CASE WHEN own_images IS NOT NULL THEN ['images ' || own_images] END, dividing
        ) AS shared,
        CASE WHEN bench = 'trihe' THEN coalesce('judge ' || judged_by, 'no judge') END AS judging,
        concat_ws(', ', array_to_string(shared, ', '), judging) AS cohort
    FROM chosen
    JOIN (SELECT run_id, status, n_items, n_done FROM main.runs) USING (run_id)
    LEFT JOIN record.losses(paper) losses USING (run_id)
    LEFT JOIN (SELECT run_id AS of_run, judge AS of_judge, objection FROM record.objections)
        ON of_run = run_id AND (of_judge IS NULL OR of_judge = losses.judge)
    LEFT JOIN (SELECT run_id, bit_xor(hash(item)) AS item_set FROM main.items GROUP BY run_id) USING (run_id)
    LEFT JOIN (
        SELECT run_id, list(said ORDER BY name) FILTER (divides) AS dividing FROM conditions GROUP BY run_id
    ) USING (run_id)
), standings AS (
    SELECT *, CASE
        WHEN status = 'mixed' THEN objection
        WHEN NOT whole THEN CASE WHEN status = 'stopped' THEN 'stopped early: ' ELSE 'incomplete: ' END
            || n_finished || ' of ' || n_items || ' items'
        WHEN objection IS NOT NULL THEN objection
        WHEN item_set <> first(item_set) OVER (
            PARTITION BY bench, cohort ORDER BY whole DESC, n_items DESC, n_alike DESC, item_set
        ) THEN 'other items' END AS unranked
    FROM (SELECT *, count(*) OVER (PARTITION BY bench, cohort, item_set) AS n_alike FROM entries)
), varying AS (
    -- Conditions that some run of the cohort does not share.
    SELECT run_id, cohort, list(said ORDER BY name) AS differences
    FROM (
        FROM (SELECT run_id, bench, cohort, count(*) OVER (PARTITION BY bench, cohort) AS n_runs FROM entries)
        JOIN conditions USING (run_id) QUALIFY count(*) OVER (PARTITION BY bench, cohort, said) < n_runs
    ) GROUP BY run_id, cohort
)
SELECT
    bench, cohort,
    CASE WHEN unranked IS NULL AND loss IS NOT NULL
        AND count(loss) OVER (PARTITION BY bench, cohort, unranked) > 1 THEN
        rank() OVER (PARTITION BY bench, cohort, unranked ORDER BY round(loss, 12) NULLS LAST) END AS rank,
    run_id, label, model, judge, data, n_items, unranked, array_to_string(differences, ', ') AS differs,
    {
        'shared': shared, 'images': own_images, 'judging': judging,
        'differences': coalesce(differences, []), 'objection': objection
    } AS parts
FROM standings LEFT JOIN varying USING (run_id, cohort)
ORDER BY bench ILIKE '%.py', bench, data <> 'released', cohort, rank NULLS LAST, round(loss, 12), label, model, run_id;

CREATE OR REPLACE MACRO leaderboard(run_ids, paper := false, released := NULL) AS TABLE
SELECT * EXCLUDE (parts) FROM record.standings(run_ids, paper, released);
