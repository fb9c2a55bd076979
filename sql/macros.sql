-- apportion's macros for DuckDB 1.4 or later. Load them with: .read macros.sql
-- Generated from the metric catalogue by `make generated`; change that, not this file.
-- Names that start with apportion_ are internal.
CREATE OR REPLACE MACRO apportion_number(x) AS CASE WHEN isfinite(CAST(x AS DOUBLE)) THEN CAST(x AS DOUBLE) WHEN isinf(CAST(x AS DOUBLE)) THEN CAST(x AS DOUBLE) END;

CREATE OR REPLACE MACRO apportion_finite(x) AS CASE WHEN isfinite(x) THEN x END;

CREATE OR REPLACE MACRO apportion_weight(w) AS CASE
    WHEN isfinite(CAST(w AS DOUBLE)) AND CAST(w AS DOUBLE) >= 0 THEN CAST(w AS DOUBLE)
    ELSE error('apportion: A sample_weight is negative, infinite or missing. Correct those rows; a weight of 0 leaves a row out.') END;

CREATE OR REPLACE MACRO apportion_probability(x) AS
    CASE WHEN apportion_number(x) NOT BETWEEN 0 AND 1 THEN error('apportion: A score is outside [0, 1]. Turn logits into probabilities first.') ELSE apportion_number(x) END;

CREATE OR REPLACE MACRO apportion_label(x) AS CASE
    WHEN typeof(x) = 'BOOLEAN' THEN CAST(TRY_CAST(x AS TINYINT) AS VARCHAR)
    WHEN typeof(x) SIMILAR TO 'FLOAT|DOUBLE|DECIMAL.*'
        THEN regexp_replace(CAST(apportion_number(TRY_CAST(x AS DOUBLE)) + 0 AS VARCHAR), '\.0$', '')
    ELSE CAST(x AS VARCHAR) END;

CREATE OR REPLACE MACRO apportion_meaning(x) AS coalesce(regexp_replace(
    regexp_replace(regexp_replace(lower(trim(apportion_label(x), ' ' || chr(9) || chr(10) || chr(13) || chr(160))),
        '^true$', '1'), '^false$', '0'),
    '^(?:\+|(-))?(0|[1-9]\d*)(?:[.,]0{1,2})?$', '\1\2'), '');

CREATE OR REPLACE MACRO apportion_gaps() AS ['', '#n/a', '-', '<na>', '\n', 'n/a', 'na', 'nan', 'nat', 'none', 'null'];

CREATE OR REPLACE MACRO apportion_is_word(meaning) AS
    TRY_CAST(meaning AS DOUBLE) IS NULL AND NOT list_contains(apportion_gaps(), meaning);

CREATE OR REPLACE MACRO apportion_positive(label) AS coalesce(nullif(apportion_meaning(label), ''), '1');

CREATE OR REPLACE MACRO apportion_binary(x, positive, gaps) AS CAST(CASE
    WHEN positive IS NULL AND typeof(x) SIMILAR TO 'BOOLEAN|U?(TINY|SMALL|BIG)?INT(EGER)?'
        THEN CAST(TRY_CAST(x AS BIGINT) = 1 AS SMALLINT)
    WHEN positive IS NULL AND typeof(x) IN ('FLOAT', 'DOUBLE') AND isfinite(TRY_CAST(x AS DOUBLE))
        THEN CAST(TRY_CAST(x AS DOUBLE) = 1 AS SMALLINT)
    ELSE [0, 1, NULL, CASE WHEN NOT gaps THEN 0 END][1 + least(3, coalesce(list_position(
        [apportion_positive(positive), ''] || apportion_gaps(), apportion_meaning(x)), 0))]
    END AS SMALLINT);

CREATE OR REPLACE MACRO apportion_others(x, positive) AS list_filter(
    list_distinct(list_transform(list(DISTINCT x), lambda label: apportion_meaning(label))),
    lambda meaning: meaning NOT IN ('', apportion_positive(positive)));

CREATE OR REPLACE MACRO apportion_stated(meanings) AS
    list_sort(list_filter(meanings, lambda meaning: NOT list_contains(apportion_gaps(), meaning)), 'ASC');

CREATE OR REPLACE MACRO apportion_at_most_one(others) AS CASE WHEN len(others) > 1
    THEN error('apportion: A binary problem has one label besides the positive one, but there are '
        || array_to_string(others, ' and ') || '. Check pos_label, or use multiclass_metrics.') ELSE true END;

CREATE OR REPLACE MACRO apportion_has_gaps(columns, positive) AS list_transform([columns], lambda found: CASE
    WHEN positive IS NULL THEN list_bool_and(list_transform(found, lambda others: CASE
        WHEN NOT list_has_all(['0', '-1'], apportion_stated(others))
        THEN error('apportion: Cannot tell whether the label ' || apportion_stated(others)[-1]
            || ' is positive. Name the positive label with pos_label, or use multiclass_metrics.')
        ELSE apportion_at_most_one(apportion_stated(others)) END))
    WHEN typeof(positive) = 'VARCHAR' AND len(apportion_stated(flatten(found))) = 0
        THEN NOT apportion_at_most_one(list_distinct(flatten(found)))
    ELSE apportion_at_most_one(apportion_stated(list_distinct(flatten(found)))) END)[1];

CREATE OR REPLACE MACRO apportion_predicts_gaps(x) AS list_transform([apportion_others(x, '')], lambda meanings:
    list_has_any(meanings, apportion_gaps()) AND len(list_filter(meanings, lambda one: apportion_is_word(one))) > 0)[1];

CREATE OR REPLACE MACRO apportion_class(x, gaps) AS
    CASE WHEN NOT list_contains(CASE WHEN gaps THEN apportion_gaps() ELSE [''] END, apportion_meaning(x))
    THEN apportion_meaning(x) END;

CREATE OR REPLACE MACRO apportion_same_class(a, b, gaps) AS CAST(CASE
    WHEN typeof(b) <> 'VARCHAR' AND apportion_number(TRY_CAST(b AS DOUBLE)) % 1 <> 0 THEN error('apportion: y_pred holds scores, and accuracy needs predicted labels. Compare the score with a threshold.')
    WHEN typeof(a) = typeof(b) AND typeof(a) SIMILAR TO 'BOOLEAN|U?(TINY|SMALL|BIG)?INT(EGER)?'
        THEN apportion_label(a) = apportion_label(b)
    WHEN typeof(a) <> typeof(b) AND apportion_is_word(apportion_meaning(a)) <> apportion_is_word(apportion_meaning(b))
        AND a IS NOT NULL AND b IS NOT NULL
        THEN error('apportion: One of y_true and y_pred holds words and the other numbers. Spell the labels alike.')
    ELSE apportion_class(a, gaps) = apportion_class(b, gaps) END AS SMALLINT);

CREATE OR REPLACE MACRO apportion_squared_deviations(x, w) AS list_transform(
    [{'points': list({'at': x, 'weight': w}) FILTER (x IS NOT NULL),
      'centre': least(greatest(fsum(w * x) / fsum(w + 0 * x), min(x) FILTER (w > 0)), max(x) FILTER (w > 0))}],
    lambda sample: list_aggregate(
        list_transform(sample.points, lambda point: point.weight * pow(point.at - sample.centre, 2)), 'fsum'))[1];

CREATE OR REPLACE MACRO apportion_accuracy(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * ((y * p) + ((1 - y) * (1 - p)))) AS DOUBLE) / nullif(fsum(CASE WHEN (y + p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_precision(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * ((y * p))) AS DOUBLE) / nullif(CAST(sum(w * ((y * p) + ((1 - y) * p))) AS DOUBLE), 0)));

CREATE OR REPLACE MACRO apportion_recall(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * ((y * p))) AS DOUBLE) / nullif(CAST(sum(w * ((y * p) + (y * (1 - p)))) AS DOUBLE), 0)));

CREATE OR REPLACE MACRO apportion_specificity(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * (((1 - y) * (1 - p)))) AS DOUBLE) / nullif(CAST(sum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS DOUBLE), 0)));

CREATE OR REPLACE MACRO apportion_f1(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * (2 * (y * p))) AS DOUBLE) / nullif(CAST(sum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS DOUBLE), 0)));

CREATE OR REPLACE MACRO apportion_log_loss(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * (-ln(CASE WHEN abs(1 - y - p) < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE abs(1 - y - p) END))) AS DOUBLE) / nullif(fsum(CASE WHEN (y + p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_brier_score(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) / nullif(fsum(CASE WHEN (y + p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_mae(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * (abs(y - p))) AS DOUBLE) / nullif(fsum(CASE WHEN (y - p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_mape(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * (abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) / nullif(fsum(CASE WHEN (y - p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_mse(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) / nullif(fsum(CASE WHEN (y - p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_msle(y, p, w) AS apportion_finite((1e0 * CAST(sum(w * ((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) / nullif(fsum(CASE WHEN (y - p) IS NOT NULL THEN w END), 0)));

CREATE OR REPLACE MACRO apportion_rmse(y, p, w) AS apportion_finite(sqrt((1e0 * CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) / nullif(fsum(CASE WHEN (y - p) IS NOT NULL THEN w END), 0))));

CREATE OR REPLACE MACRO apportion_rmsle(y, p, w) AS apportion_finite(sqrt((1e0 * CAST(sum(w * ((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) / nullif(fsum(CASE WHEN (y - p) IS NOT NULL THEN w END), 0))));

CREATE OR REPLACE MACRO apportion_r2(y, p, w) AS apportion_finite((CASE WHEN count((y - p)) < 2 THEN NULL WHEN fsum(CASE WHEN (y - p) IS NOT NULL THEN w END) = 0 OR NOT isfinite(CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) + apportion_squared_deviations(((y) + 0 * (y - p)), w)) THEN NULL WHEN apportion_squared_deviations(((y) + 0 * (y - p)), w) > 0 THEN 1 - CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) / apportion_squared_deviations(((y) + 0 * (y - p)), w) WHEN CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) > 0 THEN 0 ELSE 1 END));

CREATE OR REPLACE MACRO apportion_explained_variance(y, p, w) AS apportion_finite((CASE WHEN count((y - p)) < 2 THEN NULL WHEN fsum(CASE WHEN (y - p) IS NOT NULL THEN w END) = 0 OR NOT isfinite(apportion_squared_deviations((y - p), w) + apportion_squared_deviations(((y) + 0 * (y - p)), w)) THEN NULL WHEN apportion_squared_deviations(((y) + 0 * (y - p)), w) > 0 THEN 1 - apportion_squared_deviations((y - p), w) / apportion_squared_deviations(((y) + 0 * (y - p)), w) WHEN apportion_squared_deviations((y - p), w) > 0 THEN 0 ELSE 1 END));

CREATE OR REPLACE MACRO apportion_roc_auc(y, p, w) AS
    CASE WHEN isfinite(sum(y + 0 * p)) THEN list_transform([list_reduce(
        [{'s': CAST('inf' AS DOUBLE), 'tied': 0e0, 'tied_positive': 0e0, 'positive': sum(w * y + 0 * p),
                'negative': sum(w * (1 - y) + 0 * p), 'above': 0e0, 'positive_above': 0e0, 'ranks': 0e0}]
            || list_sort(list({'s': p, 'tied': w, 'tied_positive': w * y, 'positive': 0e0,
                'negative': 0e0, 'above': 0e0, 'positive_above': 0e0, 'ranks': 0e0}) FILTER (y + p IS NOT NULL), 'DESC')
            || [{'s': CAST('-inf' AS DOUBLE), 'tied': 0e0, 'tied_positive': 0e0, 'positive': 0e0,
                'negative': 0e0, 'above': 0e0, 'positive_above': 0e0, 'ranks': 0e0}],
        lambda run, point: {
            's': point.s,
            'tied': point.tied + CASE WHEN point.s = run.s THEN run.tied ELSE 0 END,
            'tied_positive': point.tied_positive + CASE WHEN point.s = run.s THEN run.tied_positive ELSE 0 END,
            'positive': run.positive, 'negative': run.negative,
            'above': run.above + CASE WHEN point.s = run.s THEN 0 ELSE run.tied END,
            'positive_above': run.positive_above + CASE WHEN point.s = run.s THEN 0 ELSE run.tied_positive END,
            'ranks': run.ranks + CASE WHEN point.s = run.s OR run.tied = 0 THEN 0
                ELSE coalesce(run.tied * ((run.tied_positive / run.tied) * ((run.above + run.tied) + run.above) / 2), 0) END,
        })],
    lambda run: ((1 - (run.ranks - (run.positive * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END)) * (run.positive * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END)) / 2) / ((run.positive * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END)) * (run.negative * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END))))) * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END))[1] END;

CREATE OR REPLACE MACRO apportion_average_precision(y, p, w) AS
    CASE WHEN isfinite(sum(y + 0 * p)) THEN list_transform([list_reduce(
        [{'s': CAST('inf' AS DOUBLE), 'tied': 0e0, 'tied_positive': 0e0, 'positive': sum(w * y + 0 * p),
                'negative': sum(w * (1 - y) + 0 * p), 'above': 0e0, 'positive_above': 0e0, 'precisions': 0e0}]
            || list_sort(list({'s': p, 'tied': w, 'tied_positive': w * y, 'positive': 0e0,
                'negative': 0e0, 'above': 0e0, 'positive_above': 0e0, 'precisions': 0e0}) FILTER (y + p IS NOT NULL), 'DESC')
            || [{'s': CAST('-inf' AS DOUBLE), 'tied': 0e0, 'tied_positive': 0e0, 'positive': 0e0,
                'negative': 0e0, 'above': 0e0, 'positive_above': 0e0, 'precisions': 0e0}],
        lambda run, point: {
            's': point.s,
            'tied': point.tied + CASE WHEN point.s = run.s THEN run.tied ELSE 0 END,
            'tied_positive': point.tied_positive + CASE WHEN point.s = run.s THEN run.tied_positive ELSE 0 END,
            'positive': run.positive, 'negative': run.negative,
            'above': run.above + CASE WHEN point.s = run.s THEN 0 ELSE run.tied END,
            'positive_above': run.positive_above + CASE WHEN point.s = run.s THEN 0 ELSE run.tied_positive END,
            'precisions': run.precisions + CASE WHEN point.s = run.s OR run.tied = 0 THEN 0
                ELSE coalesce(run.tied * ((run.tied_positive / run.tied) * coalesce((run.positive_above + run.tied_positive) / nullif((run.above + run.tied), 0), 0)), 0) END,
        })],
    lambda run: ((run.precisions / (run.positive * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END)))) * (CASE WHEN least(run.positive, run.negative) > 0 THEN 1e0 END))[1] END;

-- Mean absolute error.
CREATE OR REPLACE MACRO mean_absolute_error(y_true, y_pred, sample_weight := 1) AS
    apportion_mae(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- Mean absolute error as a share of the truth.
CREATE OR REPLACE MACRO mean_absolute_percentage_error(y_true, y_pred, sample_weight := 1) AS
    apportion_mape(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- Mean squared error.
CREATE OR REPLACE MACRO mean_squared_error(y_true, y_pred, sample_weight := 1) AS
    apportion_mse(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- Mean squared error of log(1 + value).
CREATE OR REPLACE MACRO mean_squared_log_error(y_true, y_pred, sample_weight := 1) AS
    apportion_msle(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- The square root of `mse`.
CREATE OR REPLACE MACRO root_mean_squared_error(y_true, y_pred, sample_weight := 1) AS
    apportion_rmse(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- The square root of `msle`.
CREATE OR REPLACE MACRO root_mean_squared_log_error(y_true, y_pred, sample_weight := 1) AS
    apportion_rmsle(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- One less the mean squared error over the truth's variance.
CREATE OR REPLACE MACRO r2_score(y_true, y_pred, sample_weight := 1) AS
    apportion_r2(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- One less the errors' variance over the truth's.
CREATE OR REPLACE MACRO explained_variance_score(y_true, y_pred, sample_weight := 1) AS
    apportion_explained_variance(apportion_number(y_true), apportion_number(y_pred), apportion_weight(sample_weight));

-- The chance that a positive is scored above a negative, ties at half.
CREATE OR REPLACE MACRO roc_auc_score(y_true, y_score, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label)], pos_label)
    THEN apportion_roc_auc(apportion_binary(y_true, pos_label, true), apportion_number(y_score), apportion_weight(sample_weight))
    ELSE apportion_roc_auc(apportion_binary(y_true, pos_label, false), apportion_number(y_score), apportion_weight(sample_weight)) END;

-- The mean, over the positives, of the precision at their score.
CREATE OR REPLACE MACRO average_precision_score(y_true, y_score, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label)], pos_label)
    THEN apportion_average_precision(apportion_binary(y_true, pos_label, true), apportion_number(y_score), apportion_weight(sample_weight))
    ELSE apportion_average_precision(apportion_binary(y_true, pos_label, false), apportion_number(y_score), apportion_weight(sample_weight)) END;

-- The share of predictions that are right.
CREATE OR REPLACE MACRO accuracy_score(y_true, y_pred, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN NOT apportion_predicts_gaps(y_pred)
    THEN apportion_accuracy(1, apportion_same_class(y_true, y_pred, true), apportion_weight(sample_weight))
    ELSE apportion_accuracy(1, apportion_same_class(y_true, y_pred, false), apportion_weight(sample_weight)) END;

-- The share of predicted positives that are positive.
CREATE OR REPLACE MACRO precision_score(y_true, y_pred, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label), apportion_others(y_pred, pos_label)], pos_label)
    THEN apportion_precision(apportion_binary(y_true, pos_label, true), apportion_binary(y_pred, pos_label, true), apportion_weight(sample_weight))
    ELSE apportion_precision(apportion_binary(y_true, pos_label, false), apportion_binary(y_pred, pos_label, false), apportion_weight(sample_weight)) END;

-- The share of positives that are predicted positive.
CREATE OR REPLACE MACRO recall_score(y_true, y_pred, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label), apportion_others(y_pred, pos_label)], pos_label)
    THEN apportion_recall(apportion_binary(y_true, pos_label, true), apportion_binary(y_pred, pos_label, true), apportion_weight(sample_weight))
    ELSE apportion_recall(apportion_binary(y_true, pos_label, false), apportion_binary(y_pred, pos_label, false), apportion_weight(sample_weight)) END;

-- The share of negatives that are predicted negative.
CREATE OR REPLACE MACRO specificity_score(y_true, y_pred, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label), apportion_others(y_pred, pos_label)], pos_label)
    THEN apportion_specificity(apportion_binary(y_true, pos_label, true), apportion_binary(y_pred, pos_label, true), apportion_weight(sample_weight))
    ELSE apportion_specificity(apportion_binary(y_true, pos_label, false), apportion_binary(y_pred, pos_label, false), apportion_weight(sample_weight)) END;

-- The harmonic mean of precision and recall.
CREATE OR REPLACE MACRO f1_score(y_true, y_pred, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label), apportion_others(y_pred, pos_label)], pos_label)
    THEN apportion_f1(apportion_binary(y_true, pos_label, true), apportion_binary(y_pred, pos_label, true), apportion_weight(sample_weight))
    ELSE apportion_f1(apportion_binary(y_true, pos_label, false), apportion_binary(y_pred, pos_label, false), apportion_weight(sample_weight)) END;

-- The mean negative logarithm of the probability given to the true class.
CREATE OR REPLACE MACRO log_loss(y_true, y_score, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label)], pos_label)
    THEN apportion_log_loss(apportion_binary(y_true, pos_label, true), apportion_probability(y_score), apportion_weight(sample_weight))
    ELSE apportion_log_loss(apportion_binary(y_true, pos_label, false), apportion_probability(y_score), apportion_weight(sample_weight)) END;

-- The mean squared error of the probabilities.
CREATE OR REPLACE MACRO brier_score_loss(y_true, y_score, sample_weight := 1, pos_label := NULL) AS
    CASE WHEN apportion_has_gaps([apportion_others(y_true, pos_label)], pos_label)
    THEN apportion_brier_score(apportion_binary(y_true, pos_label, true), apportion_probability(y_score), apportion_weight(sample_weight))
    ELSE apportion_brier_score(apportion_binary(y_true, pos_label, false), apportion_probability(y_score), apportion_weight(sample_weight)) END;

CREATE OR REPLACE MACRO apportion_classification_metrics(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (-ln(CASE WHEN abs(1 - y - score_1) < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE abs(1 - y - score_1) END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        avg(log_loss_term) AS log_loss_term, avg(brier_score_term) AS brier_score_term, count(*) AS w2, CAST(count(*) AS DOUBLE) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_1,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_2,
        fsum(w * ((y * p) + ((1 - y) * (1 - p)))) AS sum_3,
        fsum(w * ((y * p))) AS sum_4,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_5,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_6,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_7,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_8,
        fsum(w * (2 * (y * p))) AS sum_9,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_10,
        fsum(w * (y * p)) AS sum_11,
        fsum(w * ((1 - y) * (1 - p))) AS sum_12,
        fsum(w * ((1 - y) * p)) AS sum_13,
        fsum(w * (y * (1 - p))) AS sum_14,
        fsum(w * (log_loss_term)) AS sum_15,
        fsum(w * (brier_score_term)) AS sum_16,
        fsum(w * (y * nullif(scored, 0))) AS sum_17,
        fsum(w * ((1 - y) * nullif(scored, 0))) AS sum_18
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM sums AS one))
),
parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(sum_0 AS UINTEGER) AS size,
        sum_17 AS positive_0, sum_18 AS negative_0
    FROM parts WHERE true
),
placed_0 AS NOT MATERIALIZED (
    SELECT *, cume_dist() OVER (PARTITION BY part ORDER BY weight_over_0 ASC) AS share_of_positives
    FROM (    SELECT * EXCLUDE (size),
        CAST(sum(ranked_t_0) OVER by_score AS UINTEGER) AS ranked_positive_above_0,
        CAST(sum(ranked_t_0) OVER tied AS UINTEGER) AS ranked_positive_tied_0,
        CAST(cume_dist() OVER by_score * size AS UINTEGER)
            AS weight_above_0,
        CAST(rank() OVER by_score - 1 AS UINTEGER) AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM observations AS own
        LEFT JOIN parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE (y + scored) IS NOT NULL
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)) WHERE ranked_t_0 = 1
),
class_0 AS MATERIALIZED (SELECT part, sum((CAST(ranked_t_0 AS DOUBLE) * (CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE)) / 2)) AS roc_auc_ranks_0, sum((CAST(ranked_t_0 AS DOUBLE) * coalesce((share_of_positives * positive_0) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0))) AS average_precision_precisions_0
    FROM placed_0 LEFT JOIN parts_0 USING (part) GROUP BY part),
ranks AS (
    SELECT chunk, segment_0, segment_1, CASE WHEN count(roc_auc_0) = 1 THEN avg(roc_auc_0) END AS roc_auc_0, CASE WHEN count(average_precision_0) = 1 THEN avg(average_precision_0) END AS average_precision_0
    FROM (
        SELECT chunk, segment_0, segment_1, ((1 - (coalesce(roc_auc_ranks_0, 0) - (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) / 2) / ((positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_0, ((coalesce(average_precision_precisions_0, 0) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_0
        FROM (SELECT *, 0 AS class FROM parts_0)
        LEFT JOIN (SELECT *, 0 AS class FROM class_0) USING (class, part)
    )
    GROUP BY chunk, segment_0, segment_1
),
chunks AS (
    SELECT sums.*, ranks.* EXCLUDE (chunk, segment_0, segment_1),
        CAST((CASE WHEN sum_1 = 0 THEN roc_auc_0 END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_1 = 0 THEN average_precision_0 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_2, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_4 / nullif(sum_5, 0)) AS DOUBLE) AS value_3,
        CAST((1e0 * sum_4 / nullif(sum_6, 0)) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_7 / nullif(sum_8, 0)) AS DOUBLE) AS value_5,
        CAST((1e0 * sum_9 / nullif(sum_10, 0)) AS DOUBLE) AS value_6,
        CAST(sum_11 AS DOUBLE) AS value_7,
        CAST(sum_12 AS DOUBLE) AS value_8,
        CAST(sum_13 AS DOUBLE) AS value_9,
        CAST(sum_14 AS DOUBLE) AS value_10,
        CAST((1e0 * sum_15 / nullif(sum_0, 0)) AS DOUBLE) AS value_11,
        CAST((1e0 * sum_16 / nullif(sum_0, 0)) AS DOUBLE) AS value_12
    FROM sums
    LEFT JOIN ranks ON sums.chunk = ranks.chunk AND sums.segment_0 IS NOT DISTINCT FROM ranks.segment_0 AND sums.segment_1 IS NOT DISTINCT FROM ranks.segment_1 AND true
)
SELECT segment_0, segment_1, unnest(range(13)) AS place,
    unnest(['roc_auc', 'average_precision', 'accuracy', 'precision', 'recall', 'specificity', 'f1', 'true_positive', 'true_negative', 'false_positive', 'false_negative', 'log_loss', 'brier_score']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7), apportion_finite(value_8), apportion_finite(value_9), apportion_finite(value_10), apportion_finite(value_11), apportion_finite(value_12)]) AS value,
    unnest([sum_0, sum_0, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_0, sum_0]) AS rows_used,
    false AS imprecise
FROM chunks;

CREATE OR REPLACE MACRO apportion_classification_contributions(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (-ln(CASE WHEN abs(1 - y - score_1) < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE abs(1 - y - score_1) END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
unranked AS NOT MATERIALIZED (SELECT * FROM apportion_source),
class_sums AS (
    SELECT unranked.chunk, unranked.segment_0, unranked.segment_1, count(*) AS n_rows,
        CAST(sum((y * nullif(scored, 0))) AS DOUBLE) AS sum_0,
        CAST(sum(((1 - y) * nullif(scored, 0))) AS DOUBLE) AS sum_1
    FROM unranked
    GROUP BY unranked.chunk, unranked.segment_0, unranked.segment_1
),
row_parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM class_sums AS one))
),
row_parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(n_rows AS UINTEGER) AS size,
        sum_0 AS positive_0, sum_1 AS negative_0
    FROM row_parts WHERE true
),
ranked AS NOT MATERIALIZED (
    FROM (
    WITH placed AS NOT MATERIALIZED (
    SELECT * EXCLUDE (size),
        CAST(sum(ranked_t_0) OVER by_score AS UINTEGER) AS ranked_positive_above_0,
        CAST(sum(ranked_t_0) OVER tied AS UINTEGER) AS ranked_positive_tied_0,
        CAST(cume_dist() OVER by_score * size AS UINTEGER)
            AS weight_above_0,
        CAST(rank() OVER by_score - 1 AS UINTEGER) AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM unranked AS own
        LEFT JOIN row_parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE true
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)
    )
    SELECT id, position, y, p, score_1, scored, log_loss_term, brier_score_term, chunk, segment_0, segment_1, (0 * CAST(ranked_t_0 AS DOUBLE) + CAST(ranked_t_0 AS DOUBLE) * (1 - ((CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE) + CAST(ranked_positive_tied_0 AS DOUBLE)) / 2 - CAST(ranked_positive_above_0 AS DOUBLE)) / (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))) + (1 - CAST(ranked_t_0 AS DOUBLE)) * ((CAST(ranked_positive_above_0 AS DOUBLE) - CAST(ranked_positive_tied_0 AS DOUBLE) / 2) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_row,
        (0 * CAST(ranked_t_0 AS DOUBLE) + (CAST(ranked_t_0 AS DOUBLE) * (1 + coalesce(CAST(ranked_positive_above_0 AS DOUBLE) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0)) - (1 - CAST(ranked_t_0 AS DOUBLE)) * CAST(ranked_penalty_0 AS DOUBLE)) / (2 * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_row
    FROM (
        SELECT *, CAST(sum(CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) * 4611686018427387904e0 AS BIGINT)) OVER from_below AS DOUBLE) / 4611686018427387904e0 AS ranked_penalty_0,
            CAST(sum(CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) * ranked_positive_above_0 / nullif(weight_above_0, 0) * 4611686018427387904e0 AS BIGINT)) OVER from_below AS DOUBLE) / 4611686018427387904e0
                AS ranked_precision_penalty_0
        FROM placed WINDOW from_below AS (
            PARTITION BY part ORDER BY weight_above_0 DESC)
    )
    LEFT JOIN row_parts_0 USING (part)
)
),
shared_rows AS MATERIALIZED (SELECT * FROM ranked),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM shared_rows AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        avg(roc_auc_row) AS roc_auc_row, avg(average_precision_row) AS average_precision_row, avg(log_loss_term) AS log_loss_term, avg(brier_score_term) AS brier_score_term, count(*) AS w2, CAST(count(*) AS DOUBLE) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        fsum(w * roc_auc_row) AS sum_1,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_2,
        fsum(w * average_precision_row) AS sum_3,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_4,
        fsum(w * ((y * p) + ((1 - y) * (1 - p)))) AS sum_5,
        fsum(w * ((y * p))) AS sum_6,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_7,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_8,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_9,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_10,
        fsum(w * (2 * (y * p))) AS sum_11,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_12,
        fsum(w * (y * p)) AS sum_13,
        fsum(w * ((1 - y) * (1 - p))) AS sum_14,
        fsum(w * ((1 - y) * p)) AS sum_15,
        fsum(w * (y * (1 - p))) AS sum_16,
        fsum(w * (log_loss_term)) AS sum_17,
        fsum(w * (brier_score_term)) AS sum_18
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((CASE WHEN sum_2 = 0 THEN (sum_1 / sum_0) END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_2 = 0 THEN sum_3 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_5 / nullif(sum_4, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_6 / nullif(sum_7, 0)) AS DOUBLE) AS value_3,
        CAST((1e0 * sum_6 / nullif(sum_8, 0)) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_9 / nullif(sum_10, 0)) AS DOUBLE) AS value_5,
        CAST((1e0 * sum_11 / nullif(sum_12, 0)) AS DOUBLE) AS value_6,
        CAST(sum_13 AS DOUBLE) AS value_7,
        CAST(sum_14 AS DOUBLE) AS value_8,
        CAST(sum_15 AS DOUBLE) AS value_9,
        CAST(sum_16 AS DOUBLE) AS value_10,
        CAST((1e0 * sum_17 / nullif(sum_0, 0)) AS DOUBLE) AS value_11,
        CAST((1e0 * sum_18 / nullif(sum_0, 0)) AS DOUBLE) AS value_12
    FROM sums
)
SELECT segment_0, segment_1, position, id AS identifier,
    CAST(roc_auc_row AS DOUBLE)
            * CASE WHEN isfinite(value_0) THEN 1e0 END
        AS roc_auc_contribution,
    CAST(average_precision_row AS DOUBLE)
            * CASE WHEN isfinite(value_1) THEN 1e0 END
        AS average_precision_contribution,
    CAST(((y * p) + ((1 - y) * (1 - p))) AS DOUBLE)
            * CASE WHEN isfinite(value_2) THEN 1e0 END
        AS accuracy_contribution,
    CAST((1e0 * ((y * p)) / nullif(((y * p) + ((1 - y) * p)), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_3) THEN 1e0 END
        AS precision_contribution,
    CAST((1e0 * ((y * p)) / nullif(((y * p) + (y * (1 - p))), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_4) THEN 1e0 END
        AS recall_contribution,
    CAST((1e0 * (((1 - y) * (1 - p))) / nullif((((1 - y) * (1 - p)) + ((1 - y) * p)), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_5) THEN 1e0 END
        AS specificity_contribution,
    CAST((1e0 * (2 * (y * p)) / nullif((2 * (y * p) + ((1 - y) * p) + (y * (1 - p))), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_6) THEN 1e0 END
        AS f1_contribution,
    CAST(((y * p)) AS DOUBLE)
            * CASE WHEN isfinite(value_7) THEN 1e0 END
        AS true_positive_contribution,
    CAST((((1 - y) * (1 - p))) AS DOUBLE)
            * CASE WHEN isfinite(value_8) THEN 1e0 END
        AS true_negative_contribution,
    CAST((((1 - y) * p)) AS DOUBLE)
            * CASE WHEN isfinite(value_9) THEN 1e0 END
        AS false_positive_contribution,
    CAST(((y * (1 - p))) AS DOUBLE)
            * CASE WHEN isfinite(value_10) THEN 1e0 END
        AS false_negative_contribution,
    CAST((log_loss_term) AS DOUBLE)
            * CASE WHEN isfinite(value_11) THEN 1e0 END
        AS log_loss_contribution,
    CAST((brier_score_term) AS DOUBLE)
            * CASE WHEN isfinite(value_12) THEN 1e0 END
        AS brier_score_contribution,
FROM (
    SELECT observations.*, chunks.* EXCLUDE (chunk, segment_0, segment_1)
    FROM observations LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM chunks AS one)) AS chunks
        ON observations.chunk = chunks.chunk AND observations.segment_0 IS NOT DISTINCT FROM chunks.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM chunks.segment_1 AND true
) AS instances;

CREATE OR REPLACE MACRO apportion_classification_metrics_weighted(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (-ln(CASE WHEN abs(1 - y - score_1) < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE abs(1 - y - score_1) END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        coalesce(sum(w * log_loss_term) / nullif(sum(w), 0), 0 * min(log_loss_term)) AS log_loss_term, coalesce(sum(w * brier_score_term) / nullif(sum(w), 0), 0 * min(brier_score_term)) AS brier_score_term,
        sum(w * w) AS w2, fsum(w) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_1,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_2,
        fsum(w * ((y * p) + ((1 - y) * (1 - p)))) AS sum_3,
        fsum(CASE WHEN (y + p) IS NOT NULL THEN w END) AS sum_4,
        fsum(w * ((y * p))) AS sum_5,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_6,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_7,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_8,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_9,
        fsum(w * (2 * (y * p))) AS sum_10,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_11,
        fsum(w * (y * p)) AS sum_12,
        fsum(w * ((1 - y) * (1 - p))) AS sum_13,
        fsum(w * ((1 - y) * p)) AS sum_14,
        fsum(w * (y * (1 - p))) AS sum_15,
        fsum(w * (log_loss_term)) AS sum_16,
        fsum(CASE WHEN (y + scored) IS NOT NULL THEN w END) AS sum_17,
        fsum(w * (brier_score_term)) AS sum_18,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_19,
        fsum(w * (y * nullif(scored, 0))) AS sum_20,
        fsum(w * ((1 - y) * nullif(scored, 0))) AS sum_21
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM sums AS one))
),
parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(sum_0 AS UINTEGER) AS size,
        sum_20 AS positive_0, sum_21 AS negative_0
    FROM parts WHERE true
),
placed_0 AS NOT MATERIALIZED (
    SELECT * EXCLUDE (size),
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER by_score AS ranked_positive_above_0,
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER tied AS ranked_positive_tied_0,
        sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER by_score AS weight_above_0,
        weight_above_0 - sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER tied AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM observations AS own
        LEFT JOIN parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE (y + scored) IS NOT NULL
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)
),
class_0 AS MATERIALIZED (SELECT part, sum(w * (CAST(ranked_t_0 AS DOUBLE) * (CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE)) / 2)) AS roc_auc_ranks_0, sum(w * (CAST(ranked_t_0 AS DOUBLE) * coalesce(CAST(ranked_positive_above_0 AS DOUBLE) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0))) AS average_precision_precisions_0
    FROM placed_0 LEFT JOIN parts_0 USING (part) GROUP BY part),
ranks AS (
    SELECT chunk, segment_0, segment_1, CASE WHEN count(roc_auc_0) = 1 THEN avg(roc_auc_0) END AS roc_auc_0, CASE WHEN count(average_precision_0) = 1 THEN avg(average_precision_0) END AS average_precision_0
    FROM (
        SELECT chunk, segment_0, segment_1, ((1 - (coalesce(roc_auc_ranks_0, 0) - (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) / 2) / ((positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_0, ((coalesce(average_precision_precisions_0, 0) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_0
        FROM (SELECT *, 0 AS class FROM parts_0)
        LEFT JOIN (SELECT *, 0 AS class FROM class_0) USING (class, part)
    )
    GROUP BY chunk, segment_0, segment_1
),
chunks AS (
    SELECT sums.*, ranks.* EXCLUDE (chunk, segment_0, segment_1),
        CAST((CASE WHEN sum_1 = 0 THEN roc_auc_0 END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_1 = 0 THEN average_precision_0 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_4, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_5 / nullif(sum_6, 0)) AS DOUBLE) AS value_3,
        CAST((1e0 * sum_5 / nullif(sum_7, 0)) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_8 / nullif(sum_9, 0)) AS DOUBLE) AS value_5,
        CAST((1e0 * sum_10 / nullif(sum_11, 0)) AS DOUBLE) AS value_6,
        CAST(sum_12 AS DOUBLE) AS value_7,
        CAST(sum_13 AS DOUBLE) AS value_8,
        CAST(sum_14 AS DOUBLE) AS value_9,
        CAST(sum_15 AS DOUBLE) AS value_10,
        CAST((1e0 * sum_16 / nullif(sum_17, 0)) AS DOUBLE) AS value_11,
        CAST((1e0 * sum_18 / nullif(sum_17, 0)) AS DOUBLE) AS value_12
    FROM sums
    LEFT JOIN ranks ON sums.chunk = ranks.chunk AND sums.segment_0 IS NOT DISTINCT FROM ranks.segment_0 AND sums.segment_1 IS NOT DISTINCT FROM ranks.segment_1 AND true
)
SELECT segment_0, segment_1, unnest(range(13)) AS place,
    unnest(['roc_auc', 'average_precision', 'accuracy', 'precision', 'recall', 'specificity', 'f1', 'true_positive', 'true_negative', 'false_positive', 'false_negative', 'log_loss', 'brier_score']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7), apportion_finite(value_8), apportion_finite(value_9), apportion_finite(value_10), apportion_finite(value_11), apportion_finite(value_12)]) AS value,
    unnest([sum_0, sum_0, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_2, sum_0, sum_0]) AS rows_used,
    false AS imprecise
FROM chunks;

CREATE OR REPLACE MACRO apportion_classification_contributions_weighted(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (-ln(CASE WHEN abs(1 - y - score_1) < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE abs(1 - y - score_1) END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
unranked AS NOT MATERIALIZED (SELECT * FROM apportion_source),
class_sums AS (
    SELECT unranked.chunk, unranked.segment_0, unranked.segment_1, count(*) AS n_rows,
        CAST(sum(w * (y * nullif(scored, 0))) AS DOUBLE) AS sum_0,
        CAST(sum(w * ((1 - y) * nullif(scored, 0))) AS DOUBLE) AS sum_1
    FROM unranked
    GROUP BY unranked.chunk, unranked.segment_0, unranked.segment_1
),
row_parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM class_sums AS one))
),
row_parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(n_rows AS UINTEGER) AS size,
        sum_0 AS positive_0, sum_1 AS negative_0
    FROM row_parts WHERE true
),
ranked AS NOT MATERIALIZED (
    FROM (
    WITH placed AS NOT MATERIALIZED (
    SELECT * EXCLUDE (size),
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER by_score AS ranked_positive_above_0,
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER tied AS ranked_positive_tied_0,
        sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER by_score AS weight_above_0,
        weight_above_0 - sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER tied AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM unranked AS own
        LEFT JOIN row_parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE true
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)
    )
    SELECT id, position, y, p, score_1, scored, log_loss_term, brier_score_term, w, chunk, segment_0, segment_1, (0 * CAST(ranked_t_0 AS DOUBLE) + CAST(ranked_t_0 AS DOUBLE) * (1 - ((CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE) + CAST(ranked_positive_tied_0 AS DOUBLE)) / 2 - CAST(ranked_positive_above_0 AS DOUBLE)) / (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))) + (1 - CAST(ranked_t_0 AS DOUBLE)) * ((CAST(ranked_positive_above_0 AS DOUBLE) - CAST(ranked_positive_tied_0 AS DOUBLE) / 2) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_row,
        (0 * CAST(ranked_t_0 AS DOUBLE) + (CAST(ranked_t_0 AS DOUBLE) * (1 + coalesce(CAST(ranked_positive_above_0 AS DOUBLE) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0)) - (1 - CAST(ranked_t_0 AS DOUBLE)) * CAST(ranked_penalty_0 AS DOUBLE)) / (2 * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_row
    FROM (
        SELECT *, sum(w * CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) AS DOUBLE)) OVER from_below AS ranked_penalty_0,
            sum(w * CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) * ranked_positive_above_0 / nullif(weight_above_0, 0) AS DOUBLE)) OVER from_below
                AS ranked_precision_penalty_0
        FROM placed WINDOW from_below AS (
            PARTITION BY part ORDER BY ranked_score ASC)
    )
    LEFT JOIN row_parts_0 USING (part)
)
),
shared_rows AS MATERIALIZED (SELECT * FROM ranked),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM shared_rows AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        coalesce(sum(w * roc_auc_row) / nullif(sum(w), 0), 0 * min(roc_auc_row)) AS roc_auc_row, coalesce(sum(w * average_precision_row) / nullif(sum(w), 0), 0 * min(average_precision_row)) AS average_precision_row, coalesce(sum(w * log_loss_term) / nullif(sum(w), 0), 0 * min(log_loss_term)) AS log_loss_term, coalesce(sum(w * brier_score_term) / nullif(sum(w), 0), 0 * min(brier_score_term)) AS brier_score_term,
        sum(w * w) AS w2, fsum(w) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        fsum(w * roc_auc_row) AS sum_1,
        fsum(CASE WHEN (y + scored) IS NOT NULL THEN w END) AS sum_2,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_3,
        fsum(w * average_precision_row) AS sum_4,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_5,
        fsum(w * ((y * p) + ((1 - y) * (1 - p)))) AS sum_6,
        fsum(CASE WHEN (y + p) IS NOT NULL THEN w END) AS sum_7,
        fsum(w * ((y * p))) AS sum_8,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_9,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_10,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_11,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_12,
        fsum(w * (2 * (y * p))) AS sum_13,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_14,
        fsum(w * (y * p)) AS sum_15,
        fsum(w * ((1 - y) * (1 - p))) AS sum_16,
        fsum(w * ((1 - y) * p)) AS sum_17,
        fsum(w * (y * (1 - p))) AS sum_18,
        fsum(w * (log_loss_term)) AS sum_19,
        fsum(w * (brier_score_term)) AS sum_20,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_21
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((CASE WHEN sum_3 = 0 THEN (sum_1 / sum_2) END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_3 = 0 THEN sum_4 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_6 / nullif(sum_7, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_8 / nullif(sum_9, 0)) AS DOUBLE) AS value_3,
        CAST((1e0 * sum_8 / nullif(sum_10, 0)) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_11 / nullif(sum_12, 0)) AS DOUBLE) AS value_5,
        CAST((1e0 * sum_13 / nullif(sum_14, 0)) AS DOUBLE) AS value_6,
        CAST(sum_15 AS DOUBLE) AS value_7,
        CAST(sum_16 AS DOUBLE) AS value_8,
        CAST(sum_17 AS DOUBLE) AS value_9,
        CAST(sum_18 AS DOUBLE) AS value_10,
        CAST((1e0 * sum_19 / nullif(sum_2, 0)) AS DOUBLE) AS value_11,
        CAST((1e0 * sum_20 / nullif(sum_2, 0)) AS DOUBLE) AS value_12
    FROM sums
)
SELECT segment_0, segment_1, position, id AS identifier,
    CAST(roc_auc_row AS DOUBLE)
            * CASE WHEN isfinite(value_0) THEN 1e0 END
        AS roc_auc_contribution,
    CAST(w * average_precision_row AS DOUBLE)
            * CASE WHEN isfinite(value_1) THEN 1e0 END
        AS average_precision_contribution,
    CAST(((y * p) + ((1 - y) * (1 - p))) AS DOUBLE)
            * CASE WHEN isfinite(value_2) THEN 1e0 END
        AS accuracy_contribution,
    CAST((1e0 * ((y * p)) / nullif(((y * p) + ((1 - y) * p)), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_3) THEN 1e0 END
        AS precision_contribution,
    CAST((1e0 * ((y * p)) / nullif(((y * p) + (y * (1 - p))), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_4) THEN 1e0 END
        AS recall_contribution,
    CAST((1e0 * (((1 - y) * (1 - p))) / nullif((((1 - y) * (1 - p)) + ((1 - y) * p)), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_5) THEN 1e0 END
        AS specificity_contribution,
    CAST((1e0 * (2 * (y * p)) / nullif((2 * (y * p) + ((1 - y) * p) + (y * (1 - p))), 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_6) THEN 1e0 END
        AS f1_contribution,
    CAST((w * (y * p)) AS DOUBLE)
            * CASE WHEN isfinite(value_7) THEN 1e0 END
        AS true_positive_contribution,
    CAST((w * ((1 - y) * (1 - p))) AS DOUBLE)
            * CASE WHEN isfinite(value_8) THEN 1e0 END
        AS true_negative_contribution,
    CAST((w * ((1 - y) * p)) AS DOUBLE)
            * CASE WHEN isfinite(value_9) THEN 1e0 END
        AS false_positive_contribution,
    CAST((w * (y * (1 - p))) AS DOUBLE)
            * CASE WHEN isfinite(value_10) THEN 1e0 END
        AS false_negative_contribution,
    CAST((log_loss_term) AS DOUBLE)
            * CASE WHEN isfinite(value_11) THEN 1e0 END
        AS log_loss_contribution,
    CAST((brier_score_term) AS DOUBLE)
            * CASE WHEN isfinite(value_12) THEN 1e0 END
        AS brier_score_contribution,
FROM (
    SELECT observations.*, chunks.* EXCLUDE (chunk, segment_0, segment_1)
    FROM observations LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM chunks AS one)) AS chunks
        ON observations.chunk = chunks.chunk AND observations.segment_0 IS NOT DISTINCT FROM chunks.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM chunks.segment_1 AND true
) AS instances;

CREATE OR REPLACE MACRO classification_metrics(source, y_true, y_pred := NULL, chunk := NULL, segment := NULL,
    sample_weight := NULL, y_score := NULL, pos_label := NULL, decision_threshold := NULL) AS TABLE
WITH apportion_input AS NOT MATERIALIZED (
    SELECT chunk AS apportion_chunk, segment AS apportion_segment, NULL AS apportion_id,
        y_true AS apportion_true, y_pred AS apportion_predicted, y_score AS apportion_score,
        NULL AS apportion_position,
        sample_weight AS apportion_weight, typeof(sample_weight) <> typeof(NULL) AS apportion_weighted
    FROM query_table(source)
),
apportion_census AS MATERIALIZED (
    SELECT apportion_has_gaps(
        [apportion_others(apportion_true, pos_label), apportion_others(apportion_predicted, pos_label)], pos_label
    ) AS gaps
    FROM (SELECT DISTINCT apportion_true, apportion_predicted FROM apportion_input)
),
apportion_rows AS NOT MATERIALIZED (
    SELECT *, 0 AS apportion_class, apportion_number(apportion_score) AS score_1,
        apportion_binary(apportion_true, pos_label, (SELECT gaps FROM apportion_census)) AS y,
        CASE WHEN decision_threshold IS NULL
            THEN apportion_binary(apportion_predicted, pos_label, (SELECT gaps FROM apportion_census))
            WHEN score_1 IS NOT NULL THEN CAST(apportion_score >= decision_threshold AS SMALLINT) END AS p
    FROM apportion_input
),
apportion_plain_rows AS NOT MATERIALIZED (SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position FROM apportion_rows WHERE NOT apportion_weighted),
apportion_weighted_rows AS NOT MATERIALIZED (
    SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position, apportion_weight(apportion_weight) AS w FROM apportion_rows WHERE apportion_weighted
),
apportion_found AS (
    FROM apportion_classification_metrics('apportion_plain_rows')
    UNION ALL FROM apportion_classification_metrics_weighted('apportion_weighted_rows')
)
SELECT segment_0 AS chunk, segment_1 AS segment, metric, value, rows_used
FROM apportion_found WHERE (SELECT gaps IS NOT NULL FROM apportion_census)
ORDER BY 1 ASC NULLS LAST, 2 ASC NULLS LAST, place ASC;

CREATE OR REPLACE MACRO classification_contributions(source, y_true, y_pred := NULL, chunk := NULL, segment := NULL,
    sample_weight := NULL, id := NULL, y_score := NULL, pos_label := NULL, decision_threshold := NULL) AS TABLE
WITH apportion_input AS NOT MATERIALIZED (
    SELECT chunk AS apportion_chunk, segment AS apportion_segment, id AS apportion_id,
        y_true AS apportion_true, y_pred AS apportion_predicted, y_score AS apportion_score,
        CASE WHEN typeof(id) = typeof(NULL) THEN row_number() OVER () - 1 END AS apportion_position,
        sample_weight AS apportion_weight, typeof(sample_weight) <> typeof(NULL) AS apportion_weighted
    FROM query_table(source)
),
apportion_census AS MATERIALIZED (
    SELECT apportion_has_gaps(
        [apportion_others(apportion_true, pos_label), apportion_others(apportion_predicted, pos_label)], pos_label
    ) AS gaps
    FROM (SELECT DISTINCT apportion_true, apportion_predicted FROM apportion_input)
),
apportion_rows AS NOT MATERIALIZED (
    SELECT *, 0 AS apportion_class, apportion_number(apportion_score) AS score_1,
        apportion_binary(apportion_true, pos_label, (SELECT gaps FROM apportion_census)) AS y,
        CASE WHEN decision_threshold IS NULL
            THEN apportion_binary(apportion_predicted, pos_label, (SELECT gaps FROM apportion_census))
            WHEN score_1 IS NOT NULL THEN CAST(apportion_score >= decision_threshold AS SMALLINT) END AS p
    FROM apportion_input
),
apportion_plain_rows AS NOT MATERIALIZED (SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position FROM apportion_rows WHERE NOT apportion_weighted),
apportion_weighted_rows AS NOT MATERIALIZED (
    SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position, apportion_weight(apportion_weight) AS w FROM apportion_rows WHERE apportion_weighted
),
apportion_found AS (
    FROM apportion_classification_contributions('apportion_plain_rows')
    UNION ALL FROM apportion_classification_contributions_weighted('apportion_weighted_rows')
)
SELECT identifier AS id, CASE WHEN typeof(identifier) = typeof(NULL) THEN position END AS row_index,
    segment_0 AS chunk, segment_1 AS segment, roc_auc_contribution, average_precision_contribution, accuracy_contribution, precision_contribution, recall_contribution, specificity_contribution, f1_contribution, true_positive_contribution, true_negative_contribution, false_positive_contribution, false_negative_contribution, log_loss_contribution, brier_score_contribution
FROM apportion_found WHERE (SELECT gaps IS NOT NULL FROM apportion_census);

CREATE OR REPLACE MACRO apportion_regression_metrics_centred(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
centres AS (
    SELECT chunk, segment_0, segment_1, least(greatest(avg(((y) + 0 * (y - p))), min(((y) + 0 * (y - p)))), max(((y) + 0 * (y - p)))) AS centre_0, least(greatest(avg((y - p)), min((y - p))), max((y - p))) AS centre_1
    FROM observations WHERE 1 > 0 GROUP BY chunk, segment_0, segment_1
),
sums AS (
    SELECT observations.chunk, observations.segment_0, observations.segment_1, count(*) AS n_rows,
        any_value(centre_0) AS centre_0, any_value(centre_1) AS centre_1,
        count((y - p)) AS sum_0,
        CAST(sum((abs(y - p))) AS DOUBLE) AS sum_1,
        CAST(sum((abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) AS sum_2,
        CAST(sum(((y - p) * (y - p))) AS DOUBLE) AS sum_3,
        CAST(sum(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) AS sum_4,
        CAST(sum((((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_5,
        CAST(sum((((y) + 0 * (y - p)) - centre_0) * (((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_6,
        CAST(sum(((y - p) - centre_1)) AS DOUBLE) AS sum_7,
        CAST(sum(((y - p) - centre_1) * ((y - p) - centre_1)) AS DOUBLE) AS sum_8
    FROM observations
    LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM centres AS one)) AS centres ON observations.chunk = centres.chunk AND observations.segment_0 IS NOT DISTINCT FROM centres.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM centres.segment_1 AND true
    GROUP BY observations.chunk, observations.segment_0, observations.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((1e0 * sum_1 / nullif(sum_0, 0)) AS DOUBLE) AS value_0,
        CAST((1e0 * sum_2 / nullif(sum_0, 0)) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_0, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_4 / nullif(sum_0, 0)) AS DOUBLE) AS value_3,
        CAST(sqrt((1e0 * sum_3 / nullif(sum_0, 0))) AS DOUBLE) AS value_4,
        CAST(sqrt((1e0 * sum_4 / nullif(sum_0, 0))) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite(sum_3 + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - sum_3 / (sum_6 - sum_5 * sum_5 / sum_0) WHEN sum_3 > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_6,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite((sum_8 - sum_7 * sum_7 / sum_0) + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - (sum_8 - sum_7 * sum_7 / sum_0) / (sum_6 - sum_5 * sum_5 / sum_0) WHEN (sum_8 - sum_7 * sum_7 / sum_0) > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_7
    FROM sums
)
SELECT segment_0, segment_1, unnest(range(8)) AS place,
    unnest(['mae', 'mape', 'mse', 'msle', 'rmse', 'rmsle', 'r2', 'explained_variance']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7)]) AS value,
    unnest([sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0]) AS rows_used,
    false OR false OR false AS imprecise
FROM chunks;

CREATE OR REPLACE MACRO apportion_regression_metrics(apportion_table) AS TABLE
WITH apportion_quick AS MATERIALIZED (WITH apportion_source AS NOT MATERIALIZED (
    SELECT *
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
sums AS (
    SELECT observations.chunk, observations.segment_0, observations.segment_1, count(*) AS n_rows,
        count((y - p)) AS sum_0,
        CAST(sum((abs(y - p))) AS DOUBLE) AS sum_1,
        CAST(sum((abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) AS sum_2,
        CAST(sum(((y - p) * (y - p))) AS DOUBLE) AS sum_3,
        CAST(sum(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) AS sum_4,
        CAST(sum(((y) + 0 * (y - p))) AS DOUBLE) AS sum_5,
        CAST(sum(((y) + 0 * (y - p)) * ((y) + 0 * (y - p))) AS DOUBLE) AS sum_6,
        CAST(sum((y - p)) AS DOUBLE) AS sum_7,
        CAST(sum((y - p) * (y - p)) AS DOUBLE) AS sum_8
    FROM observations
    GROUP BY observations.chunk, observations.segment_0, observations.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((1e0 * sum_1 / nullif(sum_0, 0)) AS DOUBLE) AS value_0,
        CAST((1e0 * sum_2 / nullif(sum_0, 0)) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_0, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_4 / nullif(sum_0, 0)) AS DOUBLE) AS value_3,
        CAST(sqrt((1e0 * sum_3 / nullif(sum_0, 0))) AS DOUBLE) AS value_4,
        CAST(sqrt((1e0 * sum_4 / nullif(sum_0, 0))) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite(sum_3 + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - sum_3 / (sum_6 - sum_5 * sum_5 / sum_0) WHEN sum_3 > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_6,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite((sum_8 - sum_7 * sum_7 / sum_0) + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - (sum_8 - sum_7 * sum_7 / sum_0) / (sum_6 - sum_5 * sum_5 / sum_0) WHEN (sum_8 - sum_7 * sum_7 / sum_0) > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_7
    FROM sums
)
SELECT segment_0, segment_1, unnest(range(8)) AS place,
    unnest(['mae', 'mape', 'mse', 'msle', 'rmse', 'rmsle', 'r2', 'explained_variance']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7)]) AS value,
    unnest([sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0]) AS rows_used,
    false OR sum_6 > 1e4 * (sum_6 - sum_5 * sum_5 / sum_0) OR sum_6 > 1e4 * (sum_6 - sum_5 * sum_5 / sum_0) OR sum_8 > 1e4 * (sum_8 - sum_7 * sum_7 / sum_0) AS imprecise
FROM chunks),
apportion_doubt AS (SELECT true AS doubted FROM apportion_quick WHERE imprecise LIMIT 1),
apportion_again AS NOT MATERIALIZED (FROM query_table(apportion_table) JOIN apportion_doubt ON doubted = (chunk = 0))
FROM apportion_quick WHERE NOT EXISTS (FROM apportion_doubt)
UNION ALL
FROM apportion_regression_metrics_centred('apportion_again');

CREATE OR REPLACE MACRO apportion_regression_contributions(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
centres AS (
    SELECT chunk, segment_0, segment_1, least(greatest(avg(((y) + 0 * (y - p))), min(((y) + 0 * (y - p)))), max(((y) + 0 * (y - p)))) AS centre_0, least(greatest(avg((y - p)), min((y - p))), max((y - p))) AS centre_1
    FROM observations WHERE 1 > 0 GROUP BY chunk, segment_0, segment_1
),
sums AS (
    SELECT observations.chunk, observations.segment_0, observations.segment_1, count(*) AS n_rows,
        any_value(centre_0) AS centre_0, any_value(centre_1) AS centre_1,
        count((y - p)) AS sum_0,
        CAST(sum((abs(y - p))) AS DOUBLE) AS sum_1,
        CAST(sum((abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) AS sum_2,
        CAST(sum(((y - p) * (y - p))) AS DOUBLE) AS sum_3,
        CAST(sum(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) AS sum_4,
        CAST(sum((((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_5,
        CAST(sum((((y) + 0 * (y - p)) - centre_0) * (((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_6,
        CAST(sum(((y - p) - centre_1)) AS DOUBLE) AS sum_7,
        CAST(sum(((y - p) - centre_1) * ((y - p) - centre_1)) AS DOUBLE) AS sum_8
    FROM observations
    LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM centres AS one)) AS centres ON observations.chunk = centres.chunk AND observations.segment_0 IS NOT DISTINCT FROM centres.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM centres.segment_1 AND true
    GROUP BY observations.chunk, observations.segment_0, observations.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((1e0 * sum_1 / nullif(sum_0, 0)) AS DOUBLE) AS value_0,
        CAST((1e0 * sum_2 / nullif(sum_0, 0)) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_0, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_4 / nullif(sum_0, 0)) AS DOUBLE) AS value_3,
        CAST(sqrt((1e0 * sum_3 / nullif(sum_0, 0))) AS DOUBLE) AS value_4,
        CAST(sqrt((1e0 * sum_4 / nullif(sum_0, 0))) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite(sum_3 + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - sum_3 / (sum_6 - sum_5 * sum_5 / sum_0) WHEN sum_3 > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_6,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite((sum_8 - sum_7 * sum_7 / sum_0) + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - (sum_8 - sum_7 * sum_7 / sum_0) / (sum_6 - sum_5 * sum_5 / sum_0) WHEN (sum_8 - sum_7 * sum_7 / sum_0) > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_7
    FROM sums
)
SELECT segment_0, segment_1, position, id AS identifier,
    CAST((abs(y - p)) AS DOUBLE)
            * CASE WHEN isfinite(value_0) THEN 1e0 END
        AS mae_contribution,
    CAST((abs(y - p) / greatest(abs(y), 2.220446049250313e-16)) AS DOUBLE)
            * CASE WHEN isfinite(value_1) THEN 1e0 END
        AS mape_contribution,
    CAST(((y - p) * (y - p)) AS DOUBLE)
            * CASE WHEN isfinite(value_2) THEN 1e0 END
        AS mse_contribution,
    CAST(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p))) AS DOUBLE)
            * CASE WHEN isfinite(value_3) THEN 1e0 END
        AS msle_contribution,
    CAST(((y - p) * (y - p)) AS DOUBLE)
            * CASE WHEN isfinite(value_4) THEN 1e0 END
        AS rmse_contribution,
    CAST(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p))) AS DOUBLE)
            * CASE WHEN isfinite(value_5) THEN 1e0 END
        AS rmsle_contribution,
    CAST((CASE WHEN sum_0 >= 2 AND (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - ((y - p) * (y - p)) * sum_0 / (sum_6 - sum_5 * sum_5 / sum_0) ELSE (CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite(sum_3 + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - sum_3 / (sum_6 - sum_5 * sum_5 / sum_0) WHEN sum_3 > 0 THEN 0 ELSE 1 END) + 0 * (y - p) END) AS DOUBLE)
            * CASE WHEN isfinite(value_6) THEN 1e0 END
        AS r2_contribution,
    CAST((CASE WHEN sum_0 >= 2 AND (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - ((((y - p) - centre_1) - sum_7 / sum_0) * (((y - p) - centre_1) - sum_7 / sum_0)) * sum_0 / (sum_6 - sum_5 * sum_5 / sum_0) ELSE (CASE WHEN sum_0 < 2 THEN NULL WHEN sum_0 = 0 OR NOT isfinite((sum_8 - sum_7 * sum_7 / sum_0) + (sum_6 - sum_5 * sum_5 / sum_0)) THEN NULL WHEN (sum_6 - sum_5 * sum_5 / sum_0) > 0 THEN 1 - (sum_8 - sum_7 * sum_7 / sum_0) / (sum_6 - sum_5 * sum_5 / sum_0) WHEN (sum_8 - sum_7 * sum_7 / sum_0) > 0 THEN 0 ELSE 1 END) + 0 * (y - p) END) AS DOUBLE)
            * CASE WHEN isfinite(value_7) THEN 1e0 END
        AS explained_variance_contribution,
FROM (
    SELECT observations.*, chunks.* EXCLUDE (chunk, segment_0, segment_1)
    FROM observations LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM chunks AS one)) AS chunks
        ON observations.chunk = chunks.chunk AND observations.segment_0 IS NOT DISTINCT FROM chunks.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM chunks.segment_1 AND true
) AS instances;

CREATE OR REPLACE MACRO apportion_regression_metrics_weighted_centred(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
centres AS (
    SELECT chunk, segment_0, segment_1, least(greatest(avg(((y) + 0 * (y - p))), min(((y) + 0 * (y - p)))), max(((y) + 0 * (y - p)))) AS centre_0, least(greatest(avg((y - p)), min((y - p))), max((y - p))) AS centre_1
    FROM observations WHERE w * 1 > 0 GROUP BY chunk, segment_0, segment_1
),
sums AS (
    SELECT observations.chunk, observations.segment_0, observations.segment_1, count(*) AS n_rows,
        any_value(centre_0) AS centre_0, any_value(centre_1) AS centre_1,
        count((y - p)) AS sum_0,
        CAST(sum(w * (abs(y - p))) AS DOUBLE) AS sum_1,
        fsum(CASE WHEN (y - p) IS NOT NULL THEN w END) AS sum_2,
        CAST(sum(w * (abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) AS sum_3,
        CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) AS sum_4,
        CAST(sum(w * ((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) AS sum_5,
        CAST(sum(w * (((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_6,
        CAST(sum(w * (((y) + 0 * (y - p)) - centre_0) * (((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_7,
        CAST(sum(w * ((y - p) - centre_1)) AS DOUBLE) AS sum_8,
        CAST(sum(w * ((y - p) - centre_1) * ((y - p) - centre_1)) AS DOUBLE) AS sum_9,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_10
    FROM observations
    LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM centres AS one)) AS centres ON observations.chunk = centres.chunk AND observations.segment_0 IS NOT DISTINCT FROM centres.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM centres.segment_1 AND true
    GROUP BY observations.chunk, observations.segment_0, observations.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((1e0 * sum_1 / nullif(sum_2, 0)) AS DOUBLE) AS value_0,
        CAST((1e0 * sum_3 / nullif(sum_2, 0)) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_4 / nullif(sum_2, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_5 / nullif(sum_2, 0)) AS DOUBLE) AS value_3,
        CAST(sqrt((1e0 * sum_4 / nullif(sum_2, 0))) AS DOUBLE) AS value_4,
        CAST(sqrt((1e0 * sum_5 / nullif(sum_2, 0))) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite(sum_4 + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - sum_4 / (sum_7 - sum_6 * sum_6 / sum_2) WHEN sum_4 > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_6,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite((sum_9 - sum_8 * sum_8 / sum_2) + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - (sum_9 - sum_8 * sum_8 / sum_2) / (sum_7 - sum_6 * sum_6 / sum_2) WHEN (sum_9 - sum_8 * sum_8 / sum_2) > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_7
    FROM sums
)
SELECT segment_0, segment_1, unnest(range(8)) AS place,
    unnest(['mae', 'mape', 'mse', 'msle', 'rmse', 'rmsle', 'r2', 'explained_variance']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7)]) AS value,
    unnest([sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0]) AS rows_used,
    false OR false OR false AS imprecise
FROM chunks;

CREATE OR REPLACE MACRO apportion_regression_metrics_weighted(apportion_table) AS TABLE
WITH apportion_quick AS MATERIALIZED (WITH apportion_source AS NOT MATERIALIZED (
    SELECT *
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
sums AS (
    SELECT observations.chunk, observations.segment_0, observations.segment_1, count(*) AS n_rows,
        count((y - p)) AS sum_0,
        CAST(sum(w * (abs(y - p))) AS DOUBLE) AS sum_1,
        fsum(CASE WHEN (y - p) IS NOT NULL THEN w END) AS sum_2,
        CAST(sum(w * (abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) AS sum_3,
        CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) AS sum_4,
        CAST(sum(w * ((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) AS sum_5,
        CAST(sum(w * ((y) + 0 * (y - p))) AS DOUBLE) AS sum_6,
        CAST(sum(w * ((y) + 0 * (y - p)) * ((y) + 0 * (y - p))) AS DOUBLE) AS sum_7,
        CAST(sum(w * (y - p)) AS DOUBLE) AS sum_8,
        CAST(sum(w * (y - p) * (y - p)) AS DOUBLE) AS sum_9,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_10
    FROM observations
    GROUP BY observations.chunk, observations.segment_0, observations.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((1e0 * sum_1 / nullif(sum_2, 0)) AS DOUBLE) AS value_0,
        CAST((1e0 * sum_3 / nullif(sum_2, 0)) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_4 / nullif(sum_2, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_5 / nullif(sum_2, 0)) AS DOUBLE) AS value_3,
        CAST(sqrt((1e0 * sum_4 / nullif(sum_2, 0))) AS DOUBLE) AS value_4,
        CAST(sqrt((1e0 * sum_5 / nullif(sum_2, 0))) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite(sum_4 + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - sum_4 / (sum_7 - sum_6 * sum_6 / sum_2) WHEN sum_4 > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_6,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite((sum_9 - sum_8 * sum_8 / sum_2) + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - (sum_9 - sum_8 * sum_8 / sum_2) / (sum_7 - sum_6 * sum_6 / sum_2) WHEN (sum_9 - sum_8 * sum_8 / sum_2) > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_7
    FROM sums
)
SELECT segment_0, segment_1, unnest(range(8)) AS place,
    unnest(['mae', 'mape', 'mse', 'msle', 'rmse', 'rmsle', 'r2', 'explained_variance']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7)]) AS value,
    unnest([sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0, sum_0]) AS rows_used,
    false OR sum_7 > 1e4 * (sum_7 - sum_6 * sum_6 / sum_2) OR sum_7 > 1e4 * (sum_7 - sum_6 * sum_6 / sum_2) OR sum_9 > 1e4 * (sum_9 - sum_8 * sum_8 / sum_2) AS imprecise
FROM chunks),
apportion_doubt AS (SELECT true AS doubted FROM apportion_quick WHERE imprecise LIMIT 1),
apportion_again AS NOT MATERIALIZED (FROM query_table(apportion_table) JOIN apportion_doubt ON doubted = (chunk = 0))
FROM apportion_quick WHERE NOT EXISTS (FROM apportion_doubt)
UNION ALL
FROM apportion_regression_metrics_weighted_centred('apportion_again');

CREATE OR REPLACE MACRO apportion_regression_contributions_weighted(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
centres AS (
    SELECT chunk, segment_0, segment_1, least(greatest(avg(((y) + 0 * (y - p))), min(((y) + 0 * (y - p)))), max(((y) + 0 * (y - p)))) AS centre_0, least(greatest(avg((y - p)), min((y - p))), max((y - p))) AS centre_1
    FROM observations WHERE w * 1 > 0 GROUP BY chunk, segment_0, segment_1
),
sums AS (
    SELECT observations.chunk, observations.segment_0, observations.segment_1, count(*) AS n_rows,
        any_value(centre_0) AS centre_0, any_value(centre_1) AS centre_1,
        count((y - p)) AS sum_0,
        CAST(sum(w * (abs(y - p))) AS DOUBLE) AS sum_1,
        fsum(CASE WHEN (y - p) IS NOT NULL THEN w END) AS sum_2,
        CAST(sum(w * (abs(y - p) / greatest(abs(y), 2.220446049250313e-16))) AS DOUBLE) AS sum_3,
        CAST(sum(w * ((y - p) * (y - p))) AS DOUBLE) AS sum_4,
        CAST(sum(w * ((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p)))) AS DOUBLE) AS sum_5,
        CAST(sum(w * (((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_6,
        CAST(sum(w * (((y) + 0 * (y - p)) - centre_0) * (((y) + 0 * (y - p)) - centre_0)) AS DOUBLE) AS sum_7,
        CAST(sum(w * ((y - p) - centre_1)) AS DOUBLE) AS sum_8,
        CAST(sum(w * ((y - p) - centre_1) * ((y - p) - centre_1)) AS DOUBLE) AS sum_9,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_10
    FROM observations
    LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM centres AS one)) AS centres ON observations.chunk = centres.chunk AND observations.segment_0 IS NOT DISTINCT FROM centres.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM centres.segment_1 AND true
    GROUP BY observations.chunk, observations.segment_0, observations.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((1e0 * sum_1 / nullif(sum_2, 0)) AS DOUBLE) AS value_0,
        CAST((1e0 * sum_3 / nullif(sum_2, 0)) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_4 / nullif(sum_2, 0)) AS DOUBLE) AS value_2,
        CAST((1e0 * sum_5 / nullif(sum_2, 0)) AS DOUBLE) AS value_3,
        CAST(sqrt((1e0 * sum_4 / nullif(sum_2, 0))) AS DOUBLE) AS value_4,
        CAST(sqrt((1e0 * sum_5 / nullif(sum_2, 0))) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite(sum_4 + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - sum_4 / (sum_7 - sum_6 * sum_6 / sum_2) WHEN sum_4 > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_6,
        CAST((CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite((sum_9 - sum_8 * sum_8 / sum_2) + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - (sum_9 - sum_8 * sum_8 / sum_2) / (sum_7 - sum_6 * sum_6 / sum_2) WHEN (sum_9 - sum_8 * sum_8 / sum_2) > 0 THEN 0 ELSE 1 END) AS DOUBLE) AS value_7
    FROM sums
)
SELECT segment_0, segment_1, position, id AS identifier,
    CAST((abs(y - p)) AS DOUBLE)
            * CASE WHEN isfinite(value_0) THEN 1e0 END
        AS mae_contribution,
    CAST((abs(y - p) / greatest(abs(y), 2.220446049250313e-16)) AS DOUBLE)
            * CASE WHEN isfinite(value_1) THEN 1e0 END
        AS mape_contribution,
    CAST(((y - p) * (y - p)) AS DOUBLE)
            * CASE WHEN isfinite(value_2) THEN 1e0 END
        AS mse_contribution,
    CAST(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p))) AS DOUBLE)
            * CASE WHEN isfinite(value_3) THEN 1e0 END
        AS msle_contribution,
    CAST(((y - p) * (y - p)) AS DOUBLE)
            * CASE WHEN isfinite(value_4) THEN 1e0 END
        AS rmse_contribution,
    CAST(((ln(1 + y) - ln(1 + p)) * (ln(1 + y) - ln(1 + p))) AS DOUBLE)
            * CASE WHEN isfinite(value_5) THEN 1e0 END
        AS rmsle_contribution,
    CAST((CASE WHEN sum_0 >= 2 AND (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - ((y - p) * (y - p)) * sum_2 / (sum_7 - sum_6 * sum_6 / sum_2) ELSE (CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite(sum_4 + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - sum_4 / (sum_7 - sum_6 * sum_6 / sum_2) WHEN sum_4 > 0 THEN 0 ELSE 1 END) + 0 * (y - p) END) AS DOUBLE)
            * CASE WHEN isfinite(value_6) THEN 1e0 END
        AS r2_contribution,
    CAST((CASE WHEN sum_0 >= 2 AND (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - ((((y - p) - centre_1) - sum_8 / sum_2) * (((y - p) - centre_1) - sum_8 / sum_2)) * sum_2 / (sum_7 - sum_6 * sum_6 / sum_2) ELSE (CASE WHEN sum_0 < 2 THEN NULL WHEN sum_2 = 0 OR NOT isfinite((sum_9 - sum_8 * sum_8 / sum_2) + (sum_7 - sum_6 * sum_6 / sum_2)) THEN NULL WHEN (sum_7 - sum_6 * sum_6 / sum_2) > 0 THEN 1 - (sum_9 - sum_8 * sum_8 / sum_2) / (sum_7 - sum_6 * sum_6 / sum_2) WHEN (sum_9 - sum_8 * sum_8 / sum_2) > 0 THEN 0 ELSE 1 END) + 0 * (y - p) END) AS DOUBLE)
            * CASE WHEN isfinite(value_7) THEN 1e0 END
        AS explained_variance_contribution,
FROM (
    SELECT observations.*, chunks.* EXCLUDE (chunk, segment_0, segment_1)
    FROM observations LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM chunks AS one)) AS chunks
        ON observations.chunk = chunks.chunk AND observations.segment_0 IS NOT DISTINCT FROM chunks.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM chunks.segment_1 AND true
) AS instances;

CREATE OR REPLACE MACRO regression_metrics(source, y_true, y_pred, chunk := NULL, segment := NULL,
    sample_weight := NULL) AS TABLE
WITH apportion_input AS NOT MATERIALIZED (
    SELECT chunk AS apportion_chunk, segment AS apportion_segment, NULL AS apportion_id,
        y_true AS apportion_true, y_pred AS apportion_predicted, NULL AS apportion_score,
        NULL AS apportion_position,
        sample_weight AS apportion_weight, typeof(sample_weight) <> typeof(NULL) AS apportion_weighted
    FROM query_table(source)
),
apportion_rows AS NOT MATERIALIZED (
    SELECT *, 0 AS apportion_class, apportion_number(apportion_true) AS y, apportion_number(apportion_predicted) AS p,
        NULL AS score_1
    FROM apportion_input
),
apportion_plain_rows AS NOT MATERIALIZED (SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position FROM apportion_rows WHERE NOT apportion_weighted),
apportion_weighted_rows AS NOT MATERIALIZED (
    SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position, apportion_weight(apportion_weight) AS w FROM apportion_rows WHERE apportion_weighted
),
apportion_found AS (
    FROM apportion_regression_metrics('apportion_plain_rows')
    UNION ALL FROM apportion_regression_metrics_weighted('apportion_weighted_rows')
)
SELECT segment_0 AS chunk, segment_1 AS segment, metric, value, rows_used
FROM apportion_found
ORDER BY 1 ASC NULLS LAST, 2 ASC NULLS LAST, place ASC;

CREATE OR REPLACE MACRO regression_contributions(source, y_true, y_pred, chunk := NULL, segment := NULL,
    sample_weight := NULL, id := NULL) AS TABLE
WITH apportion_input AS NOT MATERIALIZED (
    SELECT chunk AS apportion_chunk, segment AS apportion_segment, id AS apportion_id,
        y_true AS apportion_true, y_pred AS apportion_predicted, NULL AS apportion_score,
        CASE WHEN typeof(id) = typeof(NULL) THEN row_number() OVER () - 1 END AS apportion_position,
        sample_weight AS apportion_weight, typeof(sample_weight) <> typeof(NULL) AS apportion_weighted
    FROM query_table(source)
),
apportion_rows AS NOT MATERIALIZED (
    SELECT *, 0 AS apportion_class, apportion_number(apportion_true) AS y, apportion_number(apportion_predicted) AS p,
        NULL AS score_1
    FROM apportion_input
),
apportion_plain_rows AS NOT MATERIALIZED (SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position FROM apportion_rows WHERE NOT apportion_weighted),
apportion_weighted_rows AS NOT MATERIALIZED (
    SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position, apportion_weight(apportion_weight) AS w FROM apportion_rows WHERE apportion_weighted
),
apportion_found AS (
    FROM apportion_regression_contributions('apportion_plain_rows')
    UNION ALL FROM apportion_regression_contributions_weighted('apportion_weighted_rows')
)
SELECT identifier AS id, CASE WHEN typeof(identifier) = typeof(NULL) THEN position END AS row_index,
    segment_0 AS chunk, segment_1 AS segment, mae_contribution, mape_contribution, mse_contribution, msle_contribution, rmse_contribution, rmsle_contribution, r2_contribution, explained_variance_contribution
FROM apportion_found ;

CREATE OR REPLACE MACRO apportion_multiclass_metrics(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (y * -ln(CASE WHEN score_1 < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE score_1 END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        avg(log_loss_term) AS log_loss_term, avg(brier_score_term) AS brier_score_term, count(*) AS w2, CAST(count(*) AS DOUBLE) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_1,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_2,
        fsum(w * ((y * p))) AS sum_3,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_4,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_5,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_6,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_7,
        fsum(w * (2 * (y * p))) AS sum_8,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_9,
        fsum(w * (log_loss_term)) AS sum_10,
        fsum(w * (brier_score_term)) AS sum_11,
        fsum(w * (y * nullif(scored, 0))) AS sum_12,
        fsum(w * ((1 - y) * nullif(scored, 0))) AS sum_13
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM sums AS one))
),
parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(sum_0 AS UINTEGER) AS size,
        sum_12 AS positive_0, sum_13 AS negative_0
    FROM parts WHERE true
),
placed_0 AS NOT MATERIALIZED (
    SELECT *, cume_dist() OVER (PARTITION BY part ORDER BY weight_over_0 ASC) AS share_of_positives
    FROM (    SELECT * EXCLUDE (size),
        CAST(sum(ranked_t_0) OVER by_score AS UINTEGER) AS ranked_positive_above_0,
        CAST(sum(ranked_t_0) OVER tied AS UINTEGER) AS ranked_positive_tied_0,
        CAST(cume_dist() OVER by_score * size AS UINTEGER)
            AS weight_above_0,
        CAST(rank() OVER by_score - 1 AS UINTEGER) AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM observations AS own
        LEFT JOIN parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE (y + scored) IS NOT NULL
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)) WHERE ranked_t_0 = 1
),
class_0 AS MATERIALIZED (SELECT part, sum((CAST(ranked_t_0 AS DOUBLE) * (CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE)) / 2)) AS roc_auc_ranks_0, sum((CAST(ranked_t_0 AS DOUBLE) * coalesce((share_of_positives * positive_0) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0))) AS average_precision_precisions_0
    FROM placed_0 LEFT JOIN parts_0 USING (part) GROUP BY part),
ranks AS (
    SELECT chunk, segment_0, segment_1, CASE WHEN count(roc_auc_0) = 1 THEN avg(roc_auc_0) END AS roc_auc_0, CASE WHEN count(average_precision_0) = 1 THEN avg(average_precision_0) END AS average_precision_0
    FROM (
        SELECT chunk, segment_0, segment_1, ((1 - (coalesce(roc_auc_ranks_0, 0) - (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) / 2) / ((positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_0, ((coalesce(average_precision_precisions_0, 0) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_0
        FROM (SELECT *, 0 AS class FROM parts_0)
        LEFT JOIN (SELECT *, 0 AS class FROM class_0) USING (class, part)
    )
    GROUP BY chunk, segment_0, segment_1
),
chunks AS (
    SELECT sums.*, ranks.* EXCLUDE (chunk, segment_0, segment_1),
        CAST((CASE WHEN sum_1 = 0 THEN roc_auc_0 END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_1 = 0 THEN average_precision_0 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_2, 0)) AS DOUBLE) AS value_2,
        CAST((CASE WHEN sum_4 = 0 THEN 0 * sum_3 ELSE 1e0 * sum_3 / sum_4 END) AS DOUBLE) AS value_3,
        CAST((CASE WHEN sum_5 = 0 THEN 0 * sum_3 ELSE 1e0 * sum_3 / sum_5 END) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_6 / nullif(sum_7, 0)) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_9 = 0 THEN 0 * sum_8 ELSE 1e0 * sum_8 / sum_9 END) AS DOUBLE) AS value_6,
        CAST((1e0 * sum_10 / nullif(sum_0, 0)) AS DOUBLE) AS value_7,
        CAST((1e0 * sum_11 / nullif(sum_0, 0)) AS DOUBLE) AS value_8
    FROM sums
    LEFT JOIN ranks ON sums.chunk = ranks.chunk AND sums.segment_0 IS NOT DISTINCT FROM ranks.segment_0 AND sums.segment_1 IS NOT DISTINCT FROM ranks.segment_1 AND true
)
SELECT segment_0, segment_1, unnest(range(9)) AS place,
    unnest(['roc_auc', 'average_precision', 'accuracy', 'precision', 'recall', 'specificity', 'f1', 'log_loss', 'brier_score']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7), apportion_finite(value_8)]) AS value,
    unnest([sum_0, sum_0, sum_2, sum_2, sum_2, sum_2, sum_2, sum_0, sum_0]) AS rows_used,
    false AS imprecise
FROM chunks;

CREATE OR REPLACE MACRO apportion_multiclass_contributions(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (y * -ln(CASE WHEN score_1 < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE score_1 END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
unranked AS NOT MATERIALIZED (SELECT * FROM apportion_source),
class_sums AS (
    SELECT unranked.chunk, unranked.segment_0, unranked.segment_1, count(*) AS n_rows,
        CAST(sum((y * nullif(scored, 0))) AS DOUBLE) AS sum_0,
        CAST(sum(((1 - y) * nullif(scored, 0))) AS DOUBLE) AS sum_1
    FROM unranked
    GROUP BY unranked.chunk, unranked.segment_0, unranked.segment_1
),
row_parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM class_sums AS one))
),
row_parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(n_rows AS UINTEGER) AS size,
        sum_0 AS positive_0, sum_1 AS negative_0
    FROM row_parts WHERE true
),
ranked AS NOT MATERIALIZED (
    FROM (
    WITH placed AS NOT MATERIALIZED (
    SELECT * EXCLUDE (size),
        CAST(sum(ranked_t_0) OVER by_score AS UINTEGER) AS ranked_positive_above_0,
        CAST(sum(ranked_t_0) OVER tied AS UINTEGER) AS ranked_positive_tied_0,
        CAST(cume_dist() OVER by_score * size AS UINTEGER)
            AS weight_above_0,
        CAST(rank() OVER by_score - 1 AS UINTEGER) AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM unranked AS own
        LEFT JOIN row_parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE true
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)
    )
    SELECT id, position, y, p, score_1, scored, log_loss_term, brier_score_term, chunk, segment_0, segment_1, (0 * CAST(ranked_t_0 AS DOUBLE) + CAST(ranked_t_0 AS DOUBLE) * (1 - ((CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE) + CAST(ranked_positive_tied_0 AS DOUBLE)) / 2 - CAST(ranked_positive_above_0 AS DOUBLE)) / (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))) + (1 - CAST(ranked_t_0 AS DOUBLE)) * ((CAST(ranked_positive_above_0 AS DOUBLE) - CAST(ranked_positive_tied_0 AS DOUBLE) / 2) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_row,
        (0 * CAST(ranked_t_0 AS DOUBLE) + (CAST(ranked_t_0 AS DOUBLE) * (1 + coalesce(CAST(ranked_positive_above_0 AS DOUBLE) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0)) - (1 - CAST(ranked_t_0 AS DOUBLE)) * CAST(ranked_penalty_0 AS DOUBLE)) / (2 * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_row
    FROM (
        SELECT *, CAST(sum(CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) * 4611686018427387904e0 AS BIGINT)) OVER from_below AS DOUBLE) / 4611686018427387904e0 AS ranked_penalty_0,
            CAST(sum(CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) * ranked_positive_above_0 / nullif(weight_above_0, 0) * 4611686018427387904e0 AS BIGINT)) OVER from_below AS DOUBLE) / 4611686018427387904e0
                AS ranked_precision_penalty_0
        FROM placed WINDOW from_below AS (
            PARTITION BY part ORDER BY weight_above_0 DESC)
    )
    LEFT JOIN row_parts_0 USING (part)
)
),
shared_rows AS MATERIALIZED (SELECT * FROM ranked),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM shared_rows AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        avg(roc_auc_row) AS roc_auc_row, avg(average_precision_row) AS average_precision_row, avg(log_loss_term) AS log_loss_term, avg(brier_score_term) AS brier_score_term, count(*) AS w2, CAST(count(*) AS DOUBLE) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        fsum(w * roc_auc_row) AS sum_1,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_2,
        fsum(w * average_precision_row) AS sum_3,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_4,
        fsum(w * ((y * p))) AS sum_5,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_6,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_7,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_8,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_9,
        fsum(w * (2 * (y * p))) AS sum_10,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_11,
        fsum(w * (log_loss_term)) AS sum_12,
        fsum(w * (brier_score_term)) AS sum_13
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((CASE WHEN sum_2 = 0 THEN (sum_1 / sum_0) END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_2 = 0 THEN sum_3 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_5 / nullif(sum_4, 0)) AS DOUBLE) AS value_2,
        CAST((CASE WHEN sum_6 = 0 THEN 0 * sum_5 ELSE 1e0 * sum_5 / sum_6 END) AS DOUBLE) AS value_3,
        CAST((CASE WHEN sum_7 = 0 THEN 0 * sum_5 ELSE 1e0 * sum_5 / sum_7 END) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_8 / nullif(sum_9, 0)) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_11 = 0 THEN 0 * sum_10 ELSE 1e0 * sum_10 / sum_11 END) AS DOUBLE) AS value_6,
        CAST((1e0 * sum_12 / nullif(sum_0, 0)) AS DOUBLE) AS value_7,
        CAST((1e0 * sum_13 / nullif(sum_0, 0)) AS DOUBLE) AS value_8
    FROM sums
)
SELECT segment_0, segment_1, position, id AS identifier,
    CAST(roc_auc_row AS DOUBLE)
            * CASE WHEN isfinite(value_0) THEN 1e0 END
        AS roc_auc_contribution,
    CAST(average_precision_row AS DOUBLE)
            * CASE WHEN isfinite(value_1) THEN 1e0 END
        AS average_precision_contribution,
    CAST(((y * p)) AS DOUBLE)
            * CASE WHEN isfinite(value_2) THEN 1e0 END
        AS accuracy_contribution,
    CAST((CASE WHEN sum_6 = 0 THEN 0 * (((y * p))) ELSE 1e0 * (((y * p))) / sum_6 END) AS DOUBLE)
            * CASE WHEN isfinite(value_3) THEN 1e0 END
        AS precision_contribution,
    CAST((CASE WHEN sum_7 = 0 THEN 0 * (((y * p))) ELSE 1e0 * (((y * p))) / sum_7 END) AS DOUBLE)
            * CASE WHEN isfinite(value_4) THEN 1e0 END
        AS recall_contribution,
    CAST((1e0 * ((((1 - y) * (1 - p)))) / nullif(sum_9, 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_5) THEN 1e0 END
        AS specificity_contribution,
    CAST((CASE WHEN sum_11 = 0 THEN 0 * ((2 * (y * p))) ELSE 1e0 * ((2 * (y * p))) / sum_11 END) AS DOUBLE)
            * CASE WHEN isfinite(value_6) THEN 1e0 END
        AS f1_contribution,
    CAST((log_loss_term) AS DOUBLE)
            * CASE WHEN isfinite(value_7) THEN 1e0 END
        AS log_loss_contribution,
    CAST((brier_score_term) AS DOUBLE)
            * CASE WHEN isfinite(value_8) THEN 1e0 END
        AS brier_score_contribution,
FROM (
    SELECT observations.*, chunks.* EXCLUDE (chunk, segment_0, segment_1)
    FROM observations LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM chunks AS one)) AS chunks
        ON observations.chunk = chunks.chunk AND observations.segment_0 IS NOT DISTINCT FROM chunks.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM chunks.segment_1 AND true
) AS instances;

CREATE OR REPLACE MACRO apportion_multiclass_metrics_weighted(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (y * -ln(CASE WHEN score_1 < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE score_1 END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM apportion_source AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        coalesce(sum(w * log_loss_term) / nullif(sum(w), 0), 0 * min(log_loss_term)) AS log_loss_term, coalesce(sum(w * brier_score_term) / nullif(sum(w), 0), 0 * min(brier_score_term)) AS brier_score_term,
        sum(w * w) AS w2, fsum(w) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_1,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_2,
        fsum(w * ((y * p))) AS sum_3,
        fsum(CASE WHEN (y + p) IS NOT NULL THEN w END) AS sum_4,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_5,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_6,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_7,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_8,
        fsum(w * (2 * (y * p))) AS sum_9,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_10,
        fsum(w * (log_loss_term)) AS sum_11,
        fsum(CASE WHEN (y + scored) IS NOT NULL THEN w END) AS sum_12,
        fsum(w * (brier_score_term)) AS sum_13,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_14,
        fsum(w * (y * nullif(scored, 0))) AS sum_15,
        fsum(w * ((1 - y) * nullif(scored, 0))) AS sum_16
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM sums AS one))
),
parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(sum_0 AS UINTEGER) AS size,
        sum_15 AS positive_0, sum_16 AS negative_0
    FROM parts WHERE true
),
placed_0 AS NOT MATERIALIZED (
    SELECT * EXCLUDE (size),
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER by_score AS ranked_positive_above_0,
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER tied AS ranked_positive_tied_0,
        sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER by_score AS weight_above_0,
        weight_above_0 - sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER tied AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM observations AS own
        LEFT JOIN parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE (y + scored) IS NOT NULL
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)
),
class_0 AS MATERIALIZED (SELECT part, sum(w * (CAST(ranked_t_0 AS DOUBLE) * (CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE)) / 2)) AS roc_auc_ranks_0, sum(w * (CAST(ranked_t_0 AS DOUBLE) * coalesce(CAST(ranked_positive_above_0 AS DOUBLE) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0))) AS average_precision_precisions_0
    FROM placed_0 LEFT JOIN parts_0 USING (part) GROUP BY part),
ranks AS (
    SELECT chunk, segment_0, segment_1, CASE WHEN count(roc_auc_0) = 1 THEN avg(roc_auc_0) END AS roc_auc_0, CASE WHEN count(average_precision_0) = 1 THEN avg(average_precision_0) END AS average_precision_0
    FROM (
        SELECT chunk, segment_0, segment_1, ((1 - (coalesce(roc_auc_ranks_0, 0) - (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) / 2) / ((positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)) * (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_0, ((coalesce(average_precision_precisions_0, 0) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_0
        FROM (SELECT *, 0 AS class FROM parts_0)
        LEFT JOIN (SELECT *, 0 AS class FROM class_0) USING (class, part)
    )
    GROUP BY chunk, segment_0, segment_1
),
chunks AS (
    SELECT sums.*, ranks.* EXCLUDE (chunk, segment_0, segment_1),
        CAST((CASE WHEN sum_1 = 0 THEN roc_auc_0 END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_1 = 0 THEN average_precision_0 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_3 / nullif(sum_4, 0)) AS DOUBLE) AS value_2,
        CAST((CASE WHEN sum_5 = 0 THEN 0 * sum_3 ELSE 1e0 * sum_3 / sum_5 END) AS DOUBLE) AS value_3,
        CAST((CASE WHEN sum_6 = 0 THEN 0 * sum_3 ELSE 1e0 * sum_3 / sum_6 END) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_7 / nullif(sum_8, 0)) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_10 = 0 THEN 0 * sum_9 ELSE 1e0 * sum_9 / sum_10 END) AS DOUBLE) AS value_6,
        CAST((1e0 * sum_11 / nullif(sum_12, 0)) AS DOUBLE) AS value_7,
        CAST((1e0 * sum_13 / nullif(sum_12, 0)) AS DOUBLE) AS value_8
    FROM sums
    LEFT JOIN ranks ON sums.chunk = ranks.chunk AND sums.segment_0 IS NOT DISTINCT FROM ranks.segment_0 AND sums.segment_1 IS NOT DISTINCT FROM ranks.segment_1 AND true
)
SELECT segment_0, segment_1, unnest(range(9)) AS place,
    unnest(['roc_auc', 'average_precision', 'accuracy', 'precision', 'recall', 'specificity', 'f1', 'log_loss', 'brier_score']) AS metric,
    unnest([apportion_finite(value_0), apportion_finite(value_1), apportion_finite(value_2), apportion_finite(value_3), apportion_finite(value_4), apportion_finite(value_5), apportion_finite(value_6), apportion_finite(value_7), apportion_finite(value_8)]) AS value,
    unnest([sum_0, sum_0, sum_2, sum_2, sum_2, sum_2, sum_2, sum_0, sum_0]) AS rows_used,
    false AS imprecise
FROM chunks;

CREATE OR REPLACE MACRO apportion_multiclass_contributions_weighted(apportion_table) AS TABLE
WITH apportion_source AS NOT MATERIALIZED (
    SELECT *,
        CAST(CASE WHEN isfinite(score_1) THEN 1 WHEN isinf(score_1) THEN 0 END AS TINYINT) AS scored,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE (y * -ln(CASE WHEN score_1 < 2.220446049250313e-16 THEN 2.220446049250313e-16 ELSE score_1 END)) END AS log_loss_term,
        CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE ((y - score_1) * (y - score_1)) END AS brier_score_term
    FROM query_table(apportion_table)
),
unranked AS NOT MATERIALIZED (SELECT * FROM apportion_source),
class_sums AS (
    SELECT unranked.chunk, unranked.segment_0, unranked.segment_1, count(*) AS n_rows,
        CAST(sum(w * (y * nullif(scored, 0))) AS DOUBLE) AS sum_0,
        CAST(sum(w * ((1 - y) * nullif(scored, 0))) AS DOUBLE) AS sum_1
    FROM unranked
    GROUP BY unranked.chunk, unranked.segment_0, unranked.segment_1
),
row_parts AS MATERIALIZED (
    SELECT *, CAST(row_number() OVER () AS INTEGER) AS part FROM (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM class_sums AS one))
),
row_parts_0 AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, part, CAST(n_rows AS UINTEGER) AS size,
        sum_0 AS positive_0, sum_1 AS negative_0
    FROM row_parts WHERE true
),
ranked AS NOT MATERIALIZED (
    FROM (
    WITH placed AS NOT MATERIALIZED (
    SELECT * EXCLUDE (size),
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER by_score AS ranked_positive_above_0,
        sum(w * CAST(ranked_t_0 AS DOUBLE)) OVER tied AS ranked_positive_tied_0,
        sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER by_score AS weight_above_0,
        weight_above_0 - sum(w * CAST(CAST(ranked_t_0 IS NOT NULL AS TINYINT) AS DOUBLE)) OVER tied AS weight_over_0,
    FROM (
        SELECT own.* EXCLUDE (chunk, segment_0, segment_1),
            part, size,
            CASE WHEN scored = 1 THEN y END AS ranked_t_0,
            CASE WHEN ranked_t_0 IS NOT NULL THEN score_1 END AS ranked_score
        FROM unranked AS own
        LEFT JOIN row_parts_0 AS parts ON own.chunk = parts.chunk AND own.segment_0 IS NOT DISTINCT FROM parts.segment_0 AND own.segment_1 IS NOT DISTINCT FROM parts.segment_1 AND true
        WHERE true
    )
    WINDOW by_score AS (PARTITION BY part ORDER BY ranked_score DESC NULLS LAST), tied AS (by_score RANGE CURRENT ROW)
    )
    SELECT id, position, y, p, score_1, scored, log_loss_term, brier_score_term, w, chunk, segment_0, segment_1, (0 * CAST(ranked_t_0 AS DOUBLE) + CAST(ranked_t_0 AS DOUBLE) * (1 - ((CAST(weight_above_0 AS DOUBLE) + CAST(weight_over_0 AS DOUBLE) + CAST(ranked_positive_tied_0 AS DOUBLE)) / 2 - CAST(ranked_positive_above_0 AS DOUBLE)) / (negative_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END))) + (1 - CAST(ranked_t_0 AS DOUBLE)) * ((CAST(ranked_positive_above_0 AS DOUBLE) - CAST(ranked_positive_tied_0 AS DOUBLE) / 2) / (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS roc_auc_row,
        (0 * CAST(ranked_t_0 AS DOUBLE) + (CAST(ranked_t_0 AS DOUBLE) * (1 + coalesce(CAST(ranked_positive_above_0 AS DOUBLE) / nullif(CAST(weight_above_0 AS DOUBLE), 0), 0)) - (1 - CAST(ranked_t_0 AS DOUBLE)) * CAST(ranked_penalty_0 AS DOUBLE)) / (2 * (positive_0 * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END)))) * (CASE WHEN least(positive_0, negative_0) > 0 THEN 1e0 END) AS average_precision_row
    FROM (
        SELECT *, sum(w * CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) AS DOUBLE)) OVER from_below AS ranked_penalty_0,
            sum(w * CAST(1e0 * ranked_t_0 / nullif(weight_above_0, 0) * ranked_positive_above_0 / nullif(weight_above_0, 0) AS DOUBLE)) OVER from_below
                AS ranked_precision_penalty_0
        FROM placed WINDOW from_below AS (
            PARTITION BY part ORDER BY ranked_score ASC)
    )
    LEFT JOIN row_parts_0 USING (part)
)
),
shared_rows AS MATERIALIZED (SELECT * FROM ranked),
observations AS NOT MATERIALIZED (
    SELECT own.*,
    FROM shared_rows AS own
),
cells AS MATERIALIZED (
    SELECT chunk, segment_0, segment_1, y, p, nullif(CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END, 2) AS scored, count(*) AS n,
        coalesce(sum(w * roc_auc_row) / nullif(sum(w), 0), 0 * min(roc_auc_row)) AS roc_auc_row, coalesce(sum(w * average_precision_row) / nullif(sum(w), 0), 0 * min(average_precision_row)) AS average_precision_row, coalesce(sum(w * log_loss_term) / nullif(sum(w), 0), 0 * min(log_loss_term)) AS log_loss_term, coalesce(sum(w * brier_score_term) / nullif(sum(w), 0), 0 * min(brier_score_term)) AS brier_score_term,
        sum(w * w) AS w2, fsum(w) AS w
    FROM observations
    GROUP BY chunk, segment_0, segment_1, y, p, CASE WHEN observations.scored = 1 THEN 1 WHEN observations.scored = 0 THEN 0 ELSE 2 END
),
sums AS (
    SELECT cells.chunk, cells.segment_0, cells.segment_1, CAST(sum(n) AS BIGINT) AS n_rows,
        CAST(sum(CASE WHEN (y + scored) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_0,
        fsum(w * roc_auc_row) AS sum_1,
        fsum(CASE WHEN (y + scored) IS NOT NULL THEN w END) AS sum_2,
        CAST(sum(CASE WHEN nullif(scored + 0 * (y + scored), 1) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_3,
        fsum(w * average_precision_row) AS sum_4,
        CAST(sum(CASE WHEN (y + p) IS NULL THEN 0 ELSE n END) AS BIGINT) AS sum_5,
        fsum(w * ((y * p))) AS sum_6,
        fsum(CASE WHEN (y + p) IS NOT NULL THEN w END) AS sum_7,
        fsum(w * ((y * p) + ((1 - y) * p))) AS sum_8,
        fsum(w * ((y * p) + (y * (1 - p)))) AS sum_9,
        fsum(w * (((1 - y) * (1 - p)))) AS sum_10,
        fsum(w * (((1 - y) * (1 - p)) + ((1 - y) * p))) AS sum_11,
        fsum(w * (2 * (y * p))) AS sum_12,
        fsum(w * (2 * (y * p) + ((1 - y) * p) + (y * (1 - p)))) AS sum_13,
        fsum(w * (log_loss_term)) AS sum_14,
        fsum(w * (brier_score_term)) AS sum_15,
        fsum(CASE WHEN 1 IS NOT NULL THEN w END) AS sum_16
    FROM cells
    GROUP BY cells.chunk, cells.segment_0, cells.segment_1
),
chunks AS (
    SELECT sums.*,
        CAST((CASE WHEN sum_3 = 0 THEN (sum_1 / sum_2) END) AS DOUBLE) AS value_0,
        CAST((CASE WHEN sum_3 = 0 THEN sum_4 END) AS DOUBLE) AS value_1,
        CAST((1e0 * sum_6 / nullif(sum_7, 0)) AS DOUBLE) AS value_2,
        CAST((CASE WHEN sum_8 = 0 THEN 0 * sum_6 ELSE 1e0 * sum_6 / sum_8 END) AS DOUBLE) AS value_3,
        CAST((CASE WHEN sum_9 = 0 THEN 0 * sum_6 ELSE 1e0 * sum_6 / sum_9 END) AS DOUBLE) AS value_4,
        CAST((1e0 * sum_10 / nullif(sum_11, 0)) AS DOUBLE) AS value_5,
        CAST((CASE WHEN sum_13 = 0 THEN 0 * sum_12 ELSE 1e0 * sum_12 / sum_13 END) AS DOUBLE) AS value_6,
        CAST((1e0 * sum_14 / nullif(sum_2, 0)) AS DOUBLE) AS value_7,
        CAST((1e0 * sum_15 / nullif(sum_2, 0)) AS DOUBLE) AS value_8
    FROM sums
)
SELECT segment_0, segment_1, position, id AS identifier,
    CAST(roc_auc_row AS DOUBLE)
            * CASE WHEN isfinite(value_0) THEN 1e0 END
        AS roc_auc_contribution,
    CAST(w * average_precision_row AS DOUBLE)
            * CASE WHEN isfinite(value_1) THEN 1e0 END
        AS average_precision_contribution,
    CAST(((y * p)) AS DOUBLE)
            * CASE WHEN isfinite(value_2) THEN 1e0 END
        AS accuracy_contribution,
    CAST((CASE WHEN sum_8 = 0 THEN 0 * (w * ((y * p))) ELSE 1e0 * (w * ((y * p))) / sum_8 END) AS DOUBLE)
            * CASE WHEN isfinite(value_3) THEN 1e0 END
        AS precision_contribution,
    CAST((CASE WHEN sum_9 = 0 THEN 0 * (w * ((y * p))) ELSE 1e0 * (w * ((y * p))) / sum_9 END) AS DOUBLE)
            * CASE WHEN isfinite(value_4) THEN 1e0 END
        AS recall_contribution,
    CAST((1e0 * (w * (((1 - y) * (1 - p)))) / nullif(sum_11, 0)) AS DOUBLE)
            * CASE WHEN isfinite(value_5) THEN 1e0 END
        AS specificity_contribution,
    CAST((CASE WHEN sum_13 = 0 THEN 0 * (w * (2 * (y * p))) ELSE 1e0 * (w * (2 * (y * p))) / sum_13 END) AS DOUBLE)
            * CASE WHEN isfinite(value_6) THEN 1e0 END
        AS f1_contribution,
    CAST((log_loss_term) AS DOUBLE)
            * CASE WHEN isfinite(value_7) THEN 1e0 END
        AS log_loss_contribution,
    CAST((brier_score_term) AS DOUBLE)
            * CASE WHEN isfinite(value_8) THEN 1e0 END
        AS brier_score_contribution,
FROM (
    SELECT observations.*, chunks.* EXCLUDE (chunk, segment_0, segment_1)
    FROM observations LEFT JOIN (SELECT unnest(few, max_depth := 2) FROM (SELECT list(one) AS few FROM chunks AS one)) AS chunks
        ON observations.chunk = chunks.chunk AND observations.segment_0 IS NOT DISTINCT FROM chunks.segment_0 AND observations.segment_1 IS NOT DISTINCT FROM chunks.segment_1 AND true
) AS instances;

CREATE OR REPLACE MACRO multiclass_metrics(source, y_true, y_pred, chunk := NULL, segment := NULL,
    sample_weight := NULL, classes := NULL, y_scores := NULL) AS TABLE
WITH apportion_input AS NOT MATERIALIZED (
    SELECT chunk AS apportion_chunk, segment AS apportion_segment, NULL AS apportion_id,
        y_true AS apportion_true, y_pred AS apportion_predicted, y_scores AS apportion_score,
        NULL AS apportion_position,
        sample_weight AS apportion_weight, typeof(sample_weight) <> typeof(NULL) AS apportion_weighted
    FROM query_table(source)
),
apportion_classes AS MATERIALIZED (
    SELECT spellings, known, list_transform(spellings, lambda one: coalesce(list_position(known, one),
            list_position(list_transform(known, lambda class: apportion_meaning(class)), apportion_meaning(one))
        )) AS places,
        list_filter(spellings, lambda one, place:
            places[place] IS NULL AND apportion_class(one, true) IS NOT NULL) AS strays
    FROM (
        SELECT list_distinct(list(apportion_label(truth)) || list(apportion_label(predicted))) AS spellings,
            len(list_filter(spellings, lambda one: apportion_is_word(apportion_meaning(one)))) > 0 AS worded
        FROM (SELECT DISTINCT apportion_true AS truth, apportion_predicted AS predicted FROM apportion_input)
    ), LATERAL (
        SELECT coalesce(list_transform(classes, lambda one: apportion_label(one)), list_sort(list_distinct(
            list_transform(spellings, lambda one: CASE
                WHEN NOT worded THEN apportion_class(one, true) WHEN apportion_meaning(one) <> '' THEN one END)
        ), 'ASC')) AS known
    )
    WHERE CASE WHEN len(strays) > 0
            THEN error('apportion: The label ' || strays[1] || ' is not among the classes. Add it, or correct it.')
        WHEN list_unique(known) < len(known) THEN error('apportion: classes names a class twice.') ELSE true END
),
apportion_coded AS NOT MATERIALIZED (
    SELECT apportion_input.*, len(known) AS class_count, CAST(apportion_score AS DOUBLE[]) AS class_scores,
        places[list_position(spellings, apportion_label(apportion_true))] AS true_class,
        places[list_position(spellings, apportion_label(apportion_predicted))] AS predicted_class,
        CASE WHEN len(class_scores) <> len(known) OR (class_scores IS NOT NULL AND classes IS NULL)
            THEN error('apportion: y_scores must have one score for each of the classes, in their order.')
            ELSE apportion_number(list_sum(class_scores)) IS NOT NULL AND list_count(class_scores) = len(known)
        END AS has_scores
    FROM apportion_input CROSS JOIN apportion_classes
),
apportion_rows AS NOT MATERIALIZED (
    SELECT *, CAST(true_class = apportion_class AS SMALLINT) AS y,
        CAST(predicted_class = apportion_class AS SMALLINT) AS p, CASE WHEN has_scores THEN class_score END AS score_1
    FROM (
        SELECT * EXCLUDE (apportion_score, class_scores), unnest(range(1, class_count + 1)) AS apportion_class,
            unnest(class_scores) AS class_score
        FROM apportion_coded
    )
),
apportion_plain_rows AS NOT MATERIALIZED (SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position FROM apportion_rows WHERE NOT apportion_weighted),
apportion_weighted_rows AS NOT MATERIALIZED (
    SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position, apportion_weight(apportion_weight) AS w FROM apportion_rows WHERE apportion_weighted
),
apportion_found AS (
    FROM apportion_multiclass_metrics('apportion_plain_rows')
    UNION ALL FROM apportion_multiclass_metrics_weighted('apportion_weighted_rows')
)
SELECT segment_0 AS chunk, segment_1 AS segment, metric, value, rows_used
FROM (
    SELECT segment_0, segment_1, place, metric,
        CASE WHEN count(value) < count(*) THEN NULL WHEN metric IN ['accuracy', 'log_loss', 'brier_score'] THEN sum(value)
            ELSE avg(value) END AS value,
        max(rows_used) AS rows_used
    FROM apportion_found GROUP BY 1, 2, 3, 4
    UNION ALL
    SELECT apportion_chunk, apportion_segment, 100 + true_class * len(known) + predicted_class,
        'true_' || known[true_class] || '_pred_' || known[predicted_class], weight,
        CAST(sum(n) OVER (PARTITION BY apportion_chunk, apportion_segment) AS BIGINT)
    FROM (
        SELECT apportion_chunk, apportion_segment, true_class, predicted_class, sum(n) AS n, fsum(weight) AS weight
        FROM (
            SELECT apportion_chunk, apportion_segment, true_class, predicted_class, count(*) AS n,
                fsum(coalesce(CAST(apportion_weight AS DOUBLE), 1)) AS weight
            FROM apportion_coded WHERE true_class + predicted_class IS NOT NULL GROUP BY ALL
            UNION ALL
            SELECT *, 0, 0 FROM (SELECT DISTINCT segment_0, segment_1 FROM apportion_found)
            CROSS JOIN (SELECT unnest(range(1, len(known) + 1)) FROM apportion_classes) AS truths
            CROSS JOIN (SELECT unnest(range(1, len(known) + 1)) FROM apportion_classes) AS predictions
        )
        GROUP BY ALL
    )
    CROSS JOIN apportion_classes
)
ORDER BY 1 ASC NULLS LAST, 2 ASC NULLS LAST, place ASC;

CREATE OR REPLACE MACRO multiclass_contributions(source, y_true, y_pred, chunk := NULL, segment := NULL,
    sample_weight := NULL, id := NULL, classes := NULL, y_scores := NULL) AS TABLE
WITH apportion_input AS NOT MATERIALIZED (
    SELECT chunk AS apportion_chunk, segment AS apportion_segment, id AS apportion_id,
        y_true AS apportion_true, y_pred AS apportion_predicted, y_scores AS apportion_score,
        row_number() OVER () - 1 AS apportion_position,
        sample_weight AS apportion_weight, typeof(sample_weight) <> typeof(NULL) AS apportion_weighted
    FROM query_table(source)
),
apportion_classes AS MATERIALIZED (
    SELECT spellings, known, list_transform(spellings, lambda one: coalesce(list_position(known, one),
            list_position(list_transform(known, lambda class: apportion_meaning(class)), apportion_meaning(one))
        )) AS places,
        list_filter(spellings, lambda one, place:
            places[place] IS NULL AND apportion_class(one, true) IS NOT NULL) AS strays
    FROM (
        SELECT list_distinct(list(apportion_label(truth)) || list(apportion_label(predicted))) AS spellings,
            len(list_filter(spellings, lambda one: apportion_is_word(apportion_meaning(one)))) > 0 AS worded
        FROM (SELECT DISTINCT apportion_true AS truth, apportion_predicted AS predicted FROM apportion_input)
    ), LATERAL (
        SELECT coalesce(list_transform(classes, lambda one: apportion_label(one)), list_sort(list_distinct(
            list_transform(spellings, lambda one: CASE
                WHEN NOT worded THEN apportion_class(one, true) WHEN apportion_meaning(one) <> '' THEN one END)
        ), 'ASC')) AS known
    )
    WHERE CASE WHEN len(strays) > 0
            THEN error('apportion: The label ' || strays[1] || ' is not among the classes. Add it, or correct it.')
        WHEN list_unique(known) < len(known) THEN error('apportion: classes names a class twice.') ELSE true END
),
apportion_coded AS NOT MATERIALIZED (
    SELECT apportion_input.*, len(known) AS class_count, CAST(apportion_score AS DOUBLE[]) AS class_scores,
        places[list_position(spellings, apportion_label(apportion_true))] AS true_class,
        places[list_position(spellings, apportion_label(apportion_predicted))] AS predicted_class,
        CASE WHEN len(class_scores) <> len(known) OR (class_scores IS NOT NULL AND classes IS NULL)
            THEN error('apportion: y_scores must have one score for each of the classes, in their order.')
            ELSE apportion_number(list_sum(class_scores)) IS NOT NULL AND list_count(class_scores) = len(known)
        END AS has_scores
    FROM apportion_input CROSS JOIN apportion_classes
),
apportion_rows AS NOT MATERIALIZED (
    SELECT *, CAST(true_class = apportion_class AS SMALLINT) AS y,
        CAST(predicted_class = apportion_class AS SMALLINT) AS p, CASE WHEN has_scores THEN class_score END AS score_1
    FROM (
        SELECT * EXCLUDE (apportion_score, class_scores), unnest(range(1, class_count + 1)) AS apportion_class,
            unnest(class_scores) AS class_score
        FROM apportion_coded
    )
),
apportion_plain_rows AS NOT MATERIALIZED (SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position FROM apportion_rows WHERE NOT apportion_weighted),
apportion_weighted_rows AS NOT MATERIALIZED (
    SELECT apportion_class AS chunk, apportion_chunk AS segment_0, apportion_segment AS segment_1, y, p, score_1,
        apportion_id AS id, apportion_position AS position, apportion_weight(apportion_weight) AS w FROM apportion_rows WHERE apportion_weighted
),
apportion_found AS (
    FROM apportion_multiclass_contributions('apportion_plain_rows')
    UNION ALL FROM apportion_multiclass_contributions_weighted('apportion_weighted_rows')
)
SELECT identifier AS id, CASE WHEN typeof(identifier) = typeof(NULL) THEN position END AS row_index,
    segment_0 AS chunk, segment_1 AS segment, roc_auc_contribution, average_precision_contribution, accuracy_contribution, precision_contribution, recall_contribution, specificity_contribution, f1_contribution, log_loss_contribution, brier_score_contribution
FROM (
    SELECT position, any_value(identifier) AS identifier, any_value(segment_0) AS segment_0,
        any_value(segment_1) AS segment_1,
        CASE WHEN count(roc_auc_contribution) = count(*)
            THEN avg(roc_auc_contribution) END AS roc_auc_contribution,
        CASE WHEN count(average_precision_contribution) = count(*)
            THEN avg(average_precision_contribution) END AS average_precision_contribution,
        CASE WHEN count(accuracy_contribution) = count(*)
            THEN sum(accuracy_contribution) END AS accuracy_contribution,
        CASE WHEN count(precision_contribution) = count(*)
            THEN avg(precision_contribution) END AS precision_contribution,
        CASE WHEN count(recall_contribution) = count(*)
            THEN avg(recall_contribution) END AS recall_contribution,
        CASE WHEN count(specificity_contribution) = count(*)
            THEN avg(specificity_contribution) END AS specificity_contribution,
        CASE WHEN count(f1_contribution) = count(*)
            THEN avg(f1_contribution) END AS f1_contribution,
        CASE WHEN count(log_loss_contribution) = count(*)
            THEN sum(log_loss_contribution) END AS log_loss_contribution,
        CASE WHEN count(brier_score_contribution) = count(*)
            THEN sum(brier_score_contribution) END AS brier_score_contribution,
    FROM apportion_found GROUP BY position
) ;
