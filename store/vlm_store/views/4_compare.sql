-- CASE stands where if() would be shorter, as in the other views, for the sake of DuckDB 1.x clients.

-- `data` is 'released' for the authors' data: known by its hash, by results under the names that their scripts give,
-- or by being among `released`, the ids of runs that the caller has checked. Other imported KiVA results name no data.
CREATE OR REPLACE MACRO record.run_data(released) AS TABLE
SELECT
    run_id, label, bench, model, prompt_source, settings, recorded_at, started_at,
    json_exists(settings, 'imported') AS imported,
    CASE WHEN list_contains(released::VARCHAR[], run_id)
           OR regexp_matches(settings->>'$.imported[0]', '^(gpt4o?|llava|mantis)_(single|multi)_image')
           OR (settings->>'data') IN (
               '66b09230e2abc8d7b15facaffb1d0432', 'c93640e7cd0e4f95e28dd1a8312eea9d',
               'b2e65985c3e80de4ca4fa4cd87f8540d'
           ) THEN 'released'
         ELSE coalesce(left(settings->>'data', 8), 'unknown') END AS data,
    left(settings->>'images', 8) AS images
FROM record.latest_runs;

-- What a run's score depends on, besides the model and the data. A setting that is off or unknown has no row.
CREATE OR REPLACE VIEW run_conditions AS
WITH settings AS (
    SELECT *, unnest(json_keys(settings)) AS name FROM record.run_data(NULL)
), conditions AS (
    SELECT run_id, name,
        CASE WHEN name = 'prompts' THEN prompt_source || ' ' || left(md5(settings->>name), 6)
             ELSE settings->>name END AS value
    FROM settings
    WHERE name NOT IN ('bench', 'model', 'data', 'images', 'salt', 'imported', 'answers', 'concepts')
        AND (settings->>name) NOT IN ('null', 'false', '{}')
    UNION ALL SELECT run_id, 'extra_body', nullif(settings->>'$.model.body', '{}') FROM record.latest_runs
    UNION ALL SELECT run_id, 'imported', 'true' FROM record.run_data(NULL) WHERE imported
    UNION SELECT run_id, name, value FROM record.run_notes
)
FROM conditions WHERE value IS NOT NULL;

CREATE OR REPLACE MACRO record.run_named(name, released) AS TABLE
SELECT CASE WHEN count(*) = 1 THEN first(found)
            ELSE error(count(*) || ' runs have the label or id ' || name || '. The view `runs` lists them.') END AS run
FROM (
    SELECT {'id': run_id, 'bench': bench, 'data': data, 'images': images} AS found
    FROM (SELECT *, name = 'last' AND recorded_at = max(recorded_at) OVER () AS is_last FROM record.run_data(released))
    WHERE label = name OR is_last OR (name <> '' AND starts_with(run_id, name))
    -- A label goes before an id, and names the newest run that has it.
    QUALIFY rank() OVER (ORDER BY CASE WHEN label = name THEN started_at END DESC NULLS LAST) = 1
);

-- One row for each pair of judges, or one with empty judges for the other benchmarks. It refuses what cannot be paired.
CREATE OR REPLACE MACRO record.pairing(run_a, run_b, judge_a, judge_b, released) AS TABLE
WITH two AS (
    SELECT a.run AS x, b.run AS y FROM record.run_named(run_a, released) a, record.run_named(run_b, released) b
), identities AS (
    FROM record.judge_identities
), both_judges AS (
    SELECT ja, jb,
        [f[1] FOR f IN ja.facets IF NOT list_contains([concat(g[1], g[2]) FOR g IN jb.facets], concat(f[1], f[2]))] AS gaps
    FROM two JOIN identities ja ON ja.run_id = x.id JOIN identities jb ON jb.run_id = y.id
), judges AS (
    SELECT
        list({'a': ja.judge, 'b': jb.judge}) FILTER (
            CASE WHEN coalesce(judge_a, judge_b) IS NULL THEN ja.described = jb.described
                ELSE ja.judge = coalesce(judge_a, judge_b) AND jb.judge = coalesce(judge_b, judge_a) END
        ) AS pairs,
        nullif(arg_min(array_to_string(gaps, ', '), len(gaps)), '') AS least_gap
    FROM both_judges
), offered AS (
    SELECT
        coalesce(string_agg(judge || ': ' || described, ', ') FILTER (run_id = x.id), 'none') AS of_a,
        coalesce(string_agg(judge || ': ' || described, ', ') FILTER (run_id = y.id), 'none') AS of_b
    FROM two, identities
)
SELECT x.id AS id_a, y.id AS id_b, unnest(CASE
    WHEN x.bench <> y.bench THEN error(
        'A is a run of ' || x.bench || ' and B of ' || y.bench || ', so no item pairs. Name two runs of one benchmark.')
    WHEN 'unknown' IN (x.data, y.data) THEN error(
        'Imported results do not say which pictures were shown. If both runs saw the same, add --same-data.')
    WHEN x.data <> y.data OR x.images <> y.images THEN error(
        'The runs used different data (' || concat_ws('/', x.data, x.images) || ' and '
        || concat_ws('/', y.data, y.images) || '), so their items do not pair. Run both on one --data.')
    WHEN x.bench <> 'trihe' AND coalesce(judge_a, judge_b) IS NOT NULL THEN error(
        'Only Tri-HE runs have judges to pair. Drop --judge.')
    WHEN x.bench <> 'trihe' THEN [{'a': '', 'b': ''}]
    WHEN pairs IS NULL THEN error(
        CASE WHEN coalesce(judge_a, judge_b) IS NULL
            THEN concat('The runs share no judge', '; the nearest two differ in ' || least_gap, '.')
            ELSE 'There is no such judge.' END
        || ' A has ' || of_a || '; B has ' || of_b || '. Give both the same one with `orchestrator judge`, '
        || 'or name a pair with --judge A_JUDGE --judge B_JUDGE (in SQL, judge_a and judge_b).')
    ELSE pairs END) AS judges
FROM two, judges, offered;

-- The same as a list, which is how a report gives many pairs at once, so that the items are read only once.
CREATE OR REPLACE MACRO record.pairs_of(run_a, run_b, judge_a, judge_b, released) AS (
    SELECT list({'id_a': id_a, 'id_b': id_b, 'judge_a': judges.a, 'judge_b': judges.b})
    FROM record.pairing(run_a, run_b, judge_a, judge_b, released)
);

-- The items that both runs scored. A KiVA trial's value is the mean of its repetitions. Of a run that stopped early, only
-- the items that decided count: those that it finished beyond them are the quicker ones.
CREATE OR REPLACE MACRO record.paired_items(pairs) AS TABLE
WITH chosen AS (
    SELECT unnest(pairs) AS pair
), scored AS (
    FROM record.item_values v WHERE value IS NOT NULL AND NOT EXISTS (
        FROM record.latest_stops s WHERE s.run_id = v.run_id AND NOT list_contains(s.deciding_items, v.item)
    )
)
SELECT
    pair,
    nullif(CASE WHEN x.judge = y.judge THEN x.judge ELSE x.judge || ' vs ' || y.judge END, '') AS judge,
    x.domain, x.metric, x.item, x.cluster, x.value AS a, y.value AS b, y.value - x.value AS difference
FROM chosen
JOIN scored x ON x.run_id = pair.id_a AND x.judge = pair.judge_a
JOIN scored y ON y.run_id = pair.id_b AND y.judge = pair.judge_b AND y.metric = x.metric AND y.item = x.item;

CREATE OR REPLACE MACRO compare_items(run_a, run_b, judge_a := NULL, judge_b := NULL, released := NULL) AS TABLE
SELECT * EXCLUDE (pair) FROM record.paired_items(record.pairs_of(run_a, run_b, judge_a, judge_b, released));

CREATE OR REPLACE MACRO compare_changes(run_a, run_b, judge_a := NULL, judge_b := NULL, released := NULL) AS TABLE
SELECT * EXCLUDE (cluster)
FROM compare_items(run_a, run_b, judge_a := judge_a, judge_b := judge_b, released := released)
WHERE difference <> 0 ORDER BY abs(difference) DESC, item, judge, metric;

-- The stakes of the betting test (Waudby-Smith and Ramdas, arXiv 2010.09686), each as a share of the wealth that would be
-- lost in the worst case. Wealth is split evenly among them, and among bets up and bets down.
CREATE OR REPLACE MACRO record.stakes() AS TABLE SELECT unnest([0.2, 0.4, 0.55, 0.7, 0.85]::DOUBLE[]) AS stake;

-- A 95% interval for the mean of differences from -1 to 1 that holds whenever the sampling was stopped: the means
-- against which betting has not multiplied the wealth by 20.
CREATE OR REPLACE MACRO record.anytime_interval(differences) AS (
    SELECT [CASE WHEN min(mean) = -0.999 THEN -1 ELSE min(mean) END, CASE WHEN max(mean) = 0.999 THEN 1 ELSE max(mean) END]
    FROM (
        SELECT mean FROM (
            SELECT mean, sum(n * ln(1 + side * stake * (value - mean) / (1 + side * mean))) AS log_wealth
            FROM (SELECT value, count(*) AS n FROM (SELECT unnest(differences) AS value) GROUP BY value),
                (SELECT range / 1000 AS mean FROM range(-999, 1000)), record.stakes(), (VALUES (1), (-1)) sides(side)
            GROUP BY mean, stake, side
        ) GROUP BY mean HAVING avg(exp(least(log_wealth, 50))) < 20
    )
);

-- B minus A with its 95% interval. Hallu-Q weighs questions alike and Hallu-I images. KiVA's domain 'all' pools them.
-- Where a run stopped early, only an interval that allows for that is given, and only where clusters weigh alike.
CREATE OR REPLACE MACRO record.paired_scores(pairs) AS TABLE
WITH given AS (  -- `pairs` may be a query, and is then planned only once.
    SELECT pairs AS listed
), clusters AS (
    SELECT
        pair, judge, domain, metric, count(*) AS n, sum(a) AS total_a, sum(b) AS total_b,
        count(*) FILTER (difference > 0) AS higher, count(*) FILTER (difference < 0) AS lower
    FROM record.paired_items((SELECT listed FROM given))
    GROUP BY pair, judge, domain, metric, cluster
), parts AS (
    SELECT *, CASE WHEN suffix = '_i' THEN 1 / n ELSE 1 END AS weight
    FROM (
        SELECT *, unnest(CASE WHEN judge IS NULL THEN [''] ELSE ['_i', '_q'] END) AS suffix
        FROM (SELECT *, unnest(CASE WHEN domain IS NULL THEN [domain] ELSE [domain, 'all'] END) AS part FROM clusters)
    )
), means AS (
    SELECT
        pair, judge, part AS domain, metric || suffix AS metric,
        sum(weight * total_a) / sum(weight * n) AS a, sum(weight * total_b) / sum(weight * n) AS b,
        clustered_se(weight * (total_b - total_a), weight * n) AS se,
        sum(n)::BIGINT AS n_items, count(*) AS n_clusters,
        sum(higher)::BIGINT AS n_higher, sum(lower)::BIGINT AS n_lower,
        CASE WHEN max(weight * n) - min(weight * n) < 1e-9 AND max(abs(total_b - total_a) / n) <= 1
            THEN list((total_b - total_a) / n) END AS differences
    FROM parts GROUP BY 1, 2, 3, 4
), answering AS (
    SELECT run_id, judge, answered FROM main.trihe_scores
), circumstances AS (
    SELECT
        pair, x.answered AS answered_a, y.answered AS answered_b,
        EXISTS (FROM record.latest_stops s WHERE s.run_id IN (pair.id_a, pair.id_b)) AS stopped_early
    FROM (SELECT unnest(listed) AS pair FROM given)
    LEFT JOIN answering x ON x.run_id = pair.id_a AND x.judge = pair.judge_a
    LEFT JOIN answering y ON y.run_id = pair.id_b AND y.judge = pair.judge_b
), intervals AS (
    SELECT *, record.anytime_interval(CASE WHEN stopped_early THEN differences END) AS anytime,
        t_975(n_clusters - 1) * se AS reach
    FROM means JOIN circumstances USING (pair)
)
SELECT
    pair, judge, domain, metric, a, b, b - a AS difference,
    CASE WHEN stopped_early THEN anytime[1] ELSE b - a - reach END AS ci_low,
    CASE WHEN stopped_early THEN anytime[2] ELSE b - a + reach END AS ci_high,
    se, n_items, n_clusters, n_higher, n_lower, answered_a, answered_b, stopped_early
FROM intervals;

CREATE OR REPLACE MACRO compare(run_a, run_b, judge_a := NULL, judge_b := NULL, released := NULL) AS TABLE
SELECT * EXCLUDE (pair) FROM record.paired_scores(record.pairs_of(run_a, run_b, judge_a, judge_b, released))
ORDER BY judge, domain <> 'all', domain, list_position(['cross', 'within', 'extrapolation'], metric), metric;

-- What else differs between the runs, and so may explain a difference.
CREATE OR REPLACE MACRO compare_conditions(run_a, run_b, judge_a := NULL, judge_b := NULL, released := NULL) AS TABLE
WITH pairs AS (
    FROM record.pairing(run_a, run_b, judge_a, judge_b, released)
), identities AS (
    -- Imported files do not name their judge, so two of them may have had different ones.
    SELECT run_id, judge, described || CASE WHEN described LIKE '%(imported%' THEN ' with ' || run_id ELSE '' END AS identity
    FROM record.judge_identities
), conditions AS (
    SELECT name AS condition, max(value) FILTER (run_id = id_a) AS a, max(value) FILTER (run_id = id_b) AS b
    FROM main.run_conditions, pairs GROUP BY name
    UNION ALL
    SELECT 'judge', x.identity, y.identity
    FROM pairs
    JOIN identities x ON x.run_id = id_a AND x.judge = judges.a
    JOIN identities y ON y.run_id = id_b AND y.judge = judges.b
)
FROM conditions WHERE a IS DISTINCT FROM b
    -- Only a mitigated Tri-HE run has prompts for its model, and `mitigation` says so already.
    AND NOT (condition = 'prompts' AND EXISTS (FROM conditions WHERE condition = 'mitigation' AND a IS DISTINCT FROM b))
ORDER BY condition;
