{{ config(materialized='table') }}

-- A table macro takes its table's name as text, and a CTE's name will do.
WITH scored AS (SELECT * FROM {{ ref('predictions') }})

SELECT chunk AS week, segment AS region, metric, value, rows_used
FROM classification_metrics('scored', y_true := repaid, y_pred := y_pred, y_score := score,
    chunk := date_trunc('week', ts), segment := region)
