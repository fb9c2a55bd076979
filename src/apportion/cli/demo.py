"""Made-up loan decisions, from a model that goes wrong for one region's mobile applicants part-way through."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from apportion.errors import require

_ROWS_A_WEEK, _REFERENCE_WEEKS, _WEEKS, _FAULT_WEEK = 6_000, 16, 28, 23
_MARK = "# Written by `apportion demo`."
MONITOR = f"""{_MARK}
title = "Loan model"
data = "predictions.parquet"
reference = "reference.parquet"
output = "results.duckdb"
identifier_column_name = "id"
timestamp_column_name = "ts"
chunk_period = "W"
explain_by = ["region", "channel", "age", "amount"]

problem_type = "classification_binary"
y_true = "repaid"
y_pred = "y_pred"
y_pred_proba = "score"

[monitors.performance]
calculator = "PerformanceCalculator"
metrics = ["roc_auc", "accuracy", "f1"]
include_instance_metrics = true

[monitors.missing]
calculator = "MissingValuesCalculator"
column_names = ["income"]

[monitors.drift]
calculator = "UnivariateDriftCalculator"
column_names = ["age", "income", "region"]
"""


def make_loans() -> tuple[pa.Table, pa.Table]:
    """The reference and the analysis data."""
    rng = np.random.default_rng(7)
    count = _ROWS_A_WEEK * _WEEKS
    week = np.arange(count) / _ROWS_A_WEEK
    region = rng.choice(["north", "south", "east", "west"], count, p=[0.3, 0.3, 0.2, 0.2])
    channel = rng.choice(["mobile", "web", "branch"], count, p=[0.4, 0.4, 0.2])
    age = np.clip(rng.normal(42, 12, count), 18, 85).round().astype(np.int64)
    income, amount = rng.lognormal(10.7, 0.5, count).round(-2), rng.lognormal(9.2, 0.5, count).round(-2)

    def chance(income: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-(2.6 * np.log(income / amount) - 3.7 + (age - 42) / 25)))

    # The fault: a new version of one app sends incomes ten times too high.
    broken = (week >= _FAULT_WEEK) & (region == "north") & (channel == "mobile") & (rng.random(count) < 0.6)
    repaid = rng.random(count) < chance(income)
    income = np.where(broken, income * 10, income)
    score = chance(income).round(4)
    loans = pa.table(
        {
            "id": np.arange(count) + 1,
            "ts": np.datetime64("2026-01-05", "us") + (week * 7 * 86_400).astype("timedelta64[s]"),
            "region": region,
            "channel": channel,
            "age": age,
            "income": pa.array(income, mask=rng.random(count) < 0.01),
            "amount": amount,
            "score": score,
            "y_pred": (score >= 0.5).astype(np.int64),
            "repaid": repaid.astype(np.int64),
        }
    )
    return loans.slice(0, _ROWS_A_WEEK * _REFERENCE_WEEKS), loans.slice(_ROWS_A_WEEK * _REFERENCE_WEEKS)


def write_demo(folder: Path) -> Path:
    config = folder / "monitor.toml"
    data = [folder / f"{name}.parquet" for name in ("reference", "predictions")]
    untouched = config.is_file() and config.read_bytes().splitlines() == MONITOR.encode().splitlines()
    untouched &= all(b"apportion" in (pq.read_schema(path).metadata or {}) for path in data if path.exists())
    ours = untouched or not folder.exists() or not any(folder.iterdir())
    require(ours, f"{folder} holds other files or changes of yours, which the demo might overwrite. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    config.write_text(MONITOR, encoding="utf-8")
    for table, path in zip(make_loans(), data, strict=True):
        pq.write_table(table.replace_schema_metadata({"apportion": "demo"}), path)
    return config
