"""The result's tables, and how a calculator behaves when it is embedded in an application."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import assert_close, assert_same, build, long, sample

import apportion

REFERENCE, ANALYSIS = sample(1), sample(2)
ROWS = {"include_instance_metrics": True, "identifier_column_name": "id"}


def test_the_tables_have_their_documented_columns():
    result = build("binary", metrics=["f1"], segment_by="group").fit(REFERENCE).calculate(ANALYSIS, **ROWS)
    assert (
        result.to_relation().columns
        == result.to_arrow().column_names
        == [
            "chunk_period",
            "chunk_key",
            "chunk_index",
            "chunk_start_date",
            "chunk_end_date",
            "group",
            "column_name",
            "metric",
            "value",
            "realized",
            "sampling_error",
            "upper_confidence_boundary",
            "lower_confidence_boundary",
            "upper_threshold",
            "lower_threshold",
            "alert",
            "p_value",
            "rows",
            "rows_used",
            "note",
        ]
    )
    assert result.to_instance_relation().columns == [
        "id",
        "chunk_period",
        "chunk_key",
        "chunk_index",
        "group",
        "f1_contribution",
    ]
    wide = result.to_df()
    assert len(wide) == len(result) == 2 * 3 * 3 and ("chunk", "group") in wide and wide["f1", "alert"].dtype == bool
    assert ("x", "wasserstein", "value") in build("drift").fit(REFERENCE).calculate(ANALYSIS).to_df()
    assert "3 reference chunks, 3 analysis chunks" in repr(result) and "f1 (group = east)" in repr(result)


def test_filter_narrows_the_instance_columns_too():
    result = (
        build("binary").fit(REFERENCE).calculate(ANALYSIS, include_instance_metrics=["accuracy", "confusion_matrix"])
    )
    narrow = result.filter(period="analysis", metrics=["false_positive", "f1"])
    assert set(narrow.to_arrow()["metric"].to_pylist()) == {"false_positive", "f1"}
    assert list(narrow.to_instance_df())[4:] == ["false_positive_contribution"]
    assert len(result.to_instance_df().columns) == 9 and result.filter(period="reference").to_instance_df().empty
    columns = (
        build("missing").calculate(ANALYSIS, include_instance_metrics=["x", "z"]).filter(column_names=["z", "colour"])
    )
    assert list(columns.to_instance_df())[4:] == ["z_contribution"]


def test_without_contributions_no_row_is_kept_and_asking_names_the_option():
    result = build("binary").calculate(ANALYSIS)
    assert "CREATE" not in result.sql and "_row " not in result.sql and "GROUP BY" in result.sql
    with pytest.raises(apportion.InvalidArgumentsError, match="include_instance_metrics"):
        result.to_instance_df()


def test_contributions_outlast_their_source_and_rereading_notices_a_change(tmp_path):
    ANALYSIS.to_parquet(path := tmp_path / "a.parquet")
    calculator = build("binary").fit(REFERENCE)
    result, streamed = (calculator.calculate(source, **ROWS) for source in (path, pa.table(ANALYSIS).to_reader()))
    expected, before = calculator.calculate(ANALYSIS, **ROWS).to_instance_df(), result.to_df()
    sample(3).to_parquet(path)
    calculator.fit(path)
    assert_same(result.to_df(), before)
    for one in (result, streamed):
        assert_same(one.to_instance_df(), expected)
        with pytest.raises(apportion.InvalidDataError, match="has changed"):
            one.worst_rows("accuracy")


def test_the_instance_relation_joins_on_the_users_connection_and_outlives_its_result(connection):
    connection.from_df(ANALYSIS).create("scored")
    rows = build("binary", connection=connection).calculate("scored", **ROWS).to_instance_relation()
    gc.collect()
    for _ in range(2):
        wrong = (
            rows.join(connection.table("scored"), "id")
            .filter("accuracy_contribution = 0")
            .aggregate("count(*), bool_and(y <> p)")
        )
        assert wrong.fetchall() == [((ANALYSIS["y"] != ANALYSIS["p"]).sum(), True)]


def test_write_instances(tmp_path):
    data = ANALYSIS.assign(id=["=1+1", "-7", "@a", *map(str, range(597))])
    result = build("avg").calculate(data, **ROWS)
    result.write_instances(tmp_path / "it's.parquet")
    assert_same(
        *(table.sort_values("id") for table in (pd.read_parquet(tmp_path / "it's.parquet"), result.to_instance_df()))
    )
    result.write_instances(tmp_path / "a.csv")
    assert {"'=1+1", "-7", "'@a"} < set(pd.read_csv(tmp_path / "a.csv")["id"])
    with pytest.raises(apportion.StorageError, match="folder exists"):
        result.write_instances(tmp_path / "absent" / "a.parquet")


def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(tmp_path):
    code = """import resource, signal, apportion, numpy, pandas
data = pandas.DataFrame({"x": numpy.random.rand(9000)})
calculator = apportion.SummaryStatsAvgCalculator("x", chunk_size=10).fit(data)
result = calculator.calculate(data, include_instance_metrics=True)
report = lambda path: apportion.write_report(result, path)
writes = [(calculator.save, "old"), (result.write_instances, "old.parquet"), (report, "old.html")]
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for write, path in writes:
    try:
        write(path)
    except apportion.StorageError as error:
        print(error)"""
    earlier = build("avg").calculate(ANALYSIS, include_instance_metrics=True)
    earlier.calculator.save(tmp_path / "old")
    earlier.write_instances(tmp_path / "old.parquet")
    apportion.write_report(earlier, tmp_path / "old.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("Any earlier file is unchanged") == 3, done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def footprint(connection):
    questions = (
        "SHOW ALL TABLES",
        "FROM duckdb_settings()",
        "FROM duckdb_databases()",
        "SELECT count(*) FROM duckdb_functions()",
    )
    return [connection.sql(question).fetchall() for question in questions]


def test_a_read_only_connection_is_left_as_it_was(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.from_df(ANALYSIS).create("scored")
    with duckdb.connect(tmp_path / "a.duckdb", read_only=True) as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        before = footprint(connection)
        for case in ("cbpe", "dle", "domain"):
            result = build(case, connection=connection).fit("scored").calculate("scored", **ROWS)
            assert len(result.to_instance_df()) == len(ANALYSIS)
            assert footprint(connection) == before


def test_a_failure_leaves_the_users_transaction_open(connection):
    connection.from_df(ANALYSIS).create("scored")
    connection.execute("BEGIN; DELETE FROM scored WHERE y = 0")
    with pytest.raises(apportion.InvalidDataError, match="weight"):
        build("binary", sample_weight="x", connection=connection).calculate("scored")
    assert long(build("rows", connection=connection).calculate("scored"))["value"].sum() == ANALYSIS["y"].sum()
    connection.execute("COMMIT")
    assert len(connection.table("scored")) == ANALYSIS["y"].sum()


@pytest.mark.parametrize("case", ["cbpe", "dle"])
def test_one_calculator_serves_several_threads(case, connection):
    frames = [sample(seed) for seed in range(6)]
    for index, frame in enumerate(frames):
        connection.register(f"t{index}", frame)
    calculator = build(case, connection=connection).fit(REFERENCE)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda index: calculator.calculate(f"t{index}", **ROWS).to_instance_df(), range(6)))
    for rows, frame in zip(found, frames, strict=True):
        assert_same(rows, calculator.calculate(frame, **ROWS).to_instance_df())


def test_many_calls_leave_no_memory_cursors_or_files(connection):
    """Nothing is left after each call, without the garbage collector's help. The benchmark makes a thousand."""
    connection.from_df(ANALYSIS).create("scored")
    calculators = [build(case, connection=connection).fit("scored") for case in ("avg", "dle", "binary")]
    drift = build("drift", connection=connection).fit("scored")

    def held():
        # Bare scans. A sum or a join would take memory of its own, which the scan sees or not as threads happen to run.
        questions = ("SELECT tag, memory_usage_bytes FROM duckdb_memory()", "FROM duckdb_connection_count()")
        return [connection.sql(question).fetchall() for question in questions], len(os.listdir("/dev/fd"))

    gc.collect()
    gc.disable()
    try:
        before = held()
        for calculator in calculators * 10:
            calculator.calculate("scored", **ROWS).to_instance_df()
        drift.calculate("scored")
        assert held() == before
    finally:
        gc.enable()


def test_ctrl_c_stops_a_model_and_leaves_the_connection_usable(connection):
    class Slow:
        def fit(self, features, target):
            return self

        def predict(self, features):
            if len(features) > 1_000:
                calls.append(1)
                if len(calls) == 1:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)
            return np.zeros(len(features))

    calls = []
    calculator = build("dle", metrics=["mae"], model=Slow(), hyperparameters=None, connection=connection).fit(REFERENCE)
    connection.from_df(ANALYSIS).cross(connection.sql("FROM range(2500)")).create("scored")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
    with pytest.raises(KeyboardInterrupt):
        calculator.calculate("scored")
    assert len(calls) < 20
    assert len(calculator.calculate(ANALYSIS)) == 6


def test_a_hundred_classes_and_ten_thousand_segments_work():
    rng = np.random.default_rng(0)
    scores = rng.dirichlet(np.ones(100), 3_000)
    data = pd.DataFrame(scores).add_prefix("s").assign(kind=np.arange(3_000) % 100, said=scores.argmax(axis=1))
    calculator = build(
        "multiclass",
        metrics=["roc_auc", "accuracy", "f1"],
        y_pred_proba={k: f"s{k}" for k in range(100)},
        chunk_number=1,
    )
    assert_close(long(calculator.calculate(data))["value"][1], (data["kind"] == data["said"]).mean())
    few = data.assign(kind=data["kind"] % 15, said=data["said"] % 15)
    cells = long(
        build("multiclass", metrics="confusion_matrix", y_pred_proba=None, chunk_number=1).fit(few).calculate(few)
    )
    assert_close(cells["sampling_error"], np.sqrt(cells["value"] * (1 - cells["value"] / len(few))))
    data = sample(rows=40_000, days=2).assign(shop=np.arange(40_000) % 10_000)
    table = build("avg", column_names="x", segment_by="shop").fit(data).calculate(data).to_arrow()
    assert table.num_rows == 40_000 and table["upper_threshold"].null_count == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda data: build("multiclass", metrics="f1", y_true="id", y_pred_proba=None).calculate(data),
            "250,000 classes",
        ),
        (lambda data: build("avg", segment_by="id").calculate(data), "250,000 segments"),
        (lambda data: build("avg", chunk_size=1).calculate(data), "250,000 chunks"),
        (
            lambda data: build("rows").calculate(
                data.assign(ts=data["ts"].dt.as_unit("us").mask(data.index == 0, pd.Timestamp("9999-01-01")))
            ),
            "chunks",
        ),
        (lambda data: build("avg", column_names=[f"x{index}" for index in range(5_001)]), "5,001 columns"),
    ],
)
def test_past_a_limit_the_refusal_is_clear(call, message):
    data = ANALYSIS.sample(250_000, replace=True, ignore_index=True, random_state=0).assign(id=range(250_000))
    with pytest.raises(apportion.InvalidDataError, match=f"{message}, and the limit is"):
        call(data)


@pytest.mark.parametrize(
    "call",
    [
        lambda: build("avg").save(None),
        lambda: apportion.install_macros(None),
        lambda: apportion.MissingValuesCalculator("x", normalize="no"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call):
    with pytest.raises(apportion.InvalidArgumentsError, match=r"path|connection|normalize"):
        call()
