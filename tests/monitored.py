"""A folder with a monitor.toml and its data, and what its store holds."""

import duckdb
from samples import assert_same, sample

CONFIG = """
data = "days/*.parquet"
reference = "reference.parquet"
output = "{output}"
identifier_column_name = "id"
timestamp_column_name = "ts"
chunk_period = "D"
segment_by = "group"

[monitors.model]
calculator = "PerformanceCalculator"
problem_type = "classification_binary"
y_true = "y"
y_pred = "p"
y_pred_proba = "s"
metrics = ["roc_auc", "accuracy", {{ name = "cost", total = "5 * fp + fn" }}]
thresholds = {{ accuracy = {{ lower = 0.1 }}, cost = {{ std_lower_multiplier = false }} }}
include_instance_metrics = true

[monitors.volume]
calculator = "SummaryStatsRowCountCalculator"
"""
DAYS = sample(2, 1_800, 6)


def set_up(folder, output="results.duckdb", data=DAYS):
    (folder / "days").mkdir(exist_ok=True)
    if not (folder / "reference.parquet").exists():
        sample(1, 1_800, 6).to_parquet(folder / "reference.parquet")
    for day, rows in data.groupby(data["ts"].dt.day):
        rows.to_parquet(folder / "days" / f"{day:02}.parquet")
    (folder / "monitor.toml").write_text(CONFIG.format(output=output))


def stored(path, *names):
    with duckdb.connect(path, read_only=True) if path.suffix else duckdb.connect() as connection:
        tables = [
            name if path.suffix else f"'{path / name}.parquet'"
            for name in names or ("model_chunks", "model_instances", "volume_chunks")
        ]
        return [connection.sql(f"FROM {table} ORDER BY ALL").df() for table in tables]


def assert_stores_agree(one, other):
    for ours, theirs in zip(one, other, strict=True):
        assert_same(ours, theirs)
