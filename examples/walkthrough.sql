-- Run in the folder that `apportion demo` writes, after `apportion macros > macros.sql`:
--   duckdb < walkthrough.sql
.read macros.sql

CREATE VIEW predictions AS FROM 'predictions.parquet';

-- Aggregate macros work in any GROUP BY.
SELECT date_trunc('week', ts) AS week, roc_auc_score(repaid, score) AS roc_auc, f1_score(repaid, y_pred) AS f1
FROM predictions GROUP BY week ORDER BY week;

-- They take no FILTER. They skip rows with a NULL input, so a CASE does the same.
SELECT accuracy_score(repaid, y_pred) AS everyone,
    accuracy_score(CASE WHEN channel = 'mobile' THEN repaid END, y_pred) AS mobile
FROM predictions;

-- They take no OVER either. For a rolling window, give each row to every window that holds it.
SELECT last_day, roc_auc_score(repaid, score) AS roc_auc_over_7_days
FROM (SELECT *, ts::DATE + unnest(range(7))::INTEGER AS last_day FROM predictions)
WHERE last_day BETWEEN (SELECT min(ts)::DATE + 6 FROM predictions) AND (SELECT max(ts)::DATE FROM predictions)
GROUP BY last_day ORDER BY last_day DESC LIMIT 7;

-- Table macros give every metric at once, and suit large data.
FROM classification_metrics('predictions', y_true := repaid, y_pred := y_pred, y_score := score,
    chunk := date_trunc('month', ts), segment := region)
WHERE metric = 'roc_auc' ORDER BY value LIMIT 4;

-- Contributions lead from a number to its rows: whose predictions rank worst in July?
SELECT region, channel, avg(roc_auc_contribution) AS mean_contribution
FROM classification_contributions('predictions', id := id, y_true := repaid, y_pred := y_pred, y_score := score,
    chunk := date_trunc('month', ts))
JOIN predictions USING (id)
WHERE chunk = '2026-07-01'
GROUP BY ALL ORDER BY mean_contribution LIMIT 3;
