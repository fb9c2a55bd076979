"""Times ROC AUC, average precision and F1 by day on a local Spark cluster, beside hand-written Spark SQL.

python benchmarks/on_spark.py [FOLDER] [ROWS]
"""

import json
import os
import statistics
import sys
import time
import urllib.request
from pathlib import Path

import datasets
import numpy as np
import pyspark

import apportion

FOLDER = Path(__file__).with_name("data")
BY_HAND = """
WITH levels AS (
    SELECT to_date(ts) AS day, score, count(*) AS n, sum(y) AS positives, sum(y * p) AS tp, sum(p) AS predicted
    FROM scored GROUP BY 1, 2
),
placed AS (
    SELECT *, sum(n) OVER by_score AS above, sum(positives) OVER by_score AS positives_above FROM levels
    WINDOW by_score AS (PARTITION BY day ORDER BY score DESC ROWS UNBOUNDED PRECEDING)
)
SELECT sum((n - positives) * (positives_above - positives / 2D)) / sum(positives) / sum(n - positives) AS roc_auc,
    sum(positives * (positives_above / above)) / sum(positives) AS average_precision,
    2D * sum(tp) / (sum(positives) + sum(predicted)) AS f1
FROM placed GROUP BY day ORDER BY day
"""


def shuffled_bytes(context):
    with urllib.request.urlopen(f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}/stages") as answer:
        return sum(stage["shuffleWriteBytes"] for stage in json.load(answer))


def main(folder=FOLDER, rows=10_000_000):
    Path(folder).mkdir(exist_ok=True)
    path, rows = datasets.make(folder, "plain", int(rows), 100), int(rows)
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_HOME=pyspark.__path__[0], SPARK_LOCAL_IP="127.0.0.1")
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    builder = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
    spark = builder.config(map={"spark.sql.shuffle.partitions": 8, "spark.ui.showConsoleProgress": False}).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    (frame := spark.read.parquet(path)).createOrReplaceTempView("scored")
    options = {
        "y_true": "y",
        "y_pred": "p",
        "y_pred_proba": "score",
        "timestamp_column_name": "ts",
        "chunk_period": "D",
    }

    def ours(*metrics):
        calculator = apportion.PerformanceCalculator(metrics, problem_type="classification_binary", **options)
        return lambda: calculator.calculate(frame).to_arrow()["value"].to_numpy()

    jobs = {
        "Spark SQL": lambda: np.ravel(spark.sql(BY_HAND).collect()),
        "apportion": ours("roc_auc", "average_precision", "f1"),
        "apportion, F1 alone": ours("f1"),
    }
    np.testing.assert_allclose(jobs["apportion"](), jobs["Spark SQL"](), rtol=1e-9)
    print("| | Seconds | Bytes shuffled a row |\n| --- | --- | --- |")
    for name, job in jobs.items():
        before, seconds = shuffled_bytes(spark.sparkContext), []
        for _ in range(3):
            started = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - started)
        time.sleep(1)  # Spark's counters arrive after the job has ended.
        shuffled = (shuffled_bytes(spark.sparkContext) - before) / len(seconds) / rows
        print(f"| {name} | {statistics.median(seconds):.1f} | {shuffled:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
