-- What `compare` and `leaderboard` take from each benchmark.

-- Every scored value that can be paired, with the cluster whose values are not independent.
CREATE OR REPLACE VIEW record.item_values AS
SELECT run_id, '' AS judge, domain, stage AS metric, item, item AS cluster, accuracy AS value FROM main.kiva_trials
UNION ALL
SELECT run_id, judge, NULL, unnest(['hallu', 'object_hallu', 'relation_hallu']), item, image_id,
    unnest([rate, object_rate, relation_rate])
FROM main.trihe_questions
UNION ALL
SELECT run_id, '', NULL, metric, item, cluster, value FROM main.custom_values;

-- What voids a score, however far its run has got. Where `judge` is NULL, it voids all of the run's.
CREATE OR REPLACE VIEW record.objections AS
SELECT run_id, NULL AS judge, 'mixed: the weights changed during the run' AS objection FROM record.mixed_runs
UNION ALL
SELECT run_id, judge, objection FROM record.trihe_objections ANTI JOIN record.mixed_runs USING (run_id)
WHERE objection IS NOT NULL;

-- What runs are ranked by, lowest first: KiVA's last stage and Tri-HE's Hallu-I. A judge has a count of finished items
-- of its own. Which way a user's own metric points is unknown, so it has no row.
CREATE OR REPLACE MACRO record.losses(paper) AS TABLE
SELECT run_id, -arg_max(accuracy, list_position(['cross', 'within', 'extrapolation'], stage)) AS loss,
    NULL AS judge, NULL AS judged_by, NULL::BIGINT AS n_judged
FROM kiva_scores_under(paper, 'level') GROUP BY run_id
UNION ALL
SELECT run_id, hallu_i, judge, described, n_finished
FROM trihe_scores_under(paper) JOIN record.trihe_standings USING (run_id, judge);
