"""On a local cluster with executor processes of its own, every calculator gives one machine's answers.

`--trials 3` or more runs the whole catalogue, with and without segments.
"""

import importlib.util
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import EVERY, WEIGHTED, WITH_ROWS, assert_same, build, long, needs, sample
from test_docs import SPARK_PAGE, run_examples

import apportion
from apportion.cli.demo import make_loans
from apportion.source.request import Request

REFERENCE, DATA = sample(1, 1_200, 4, gaps=True), sample(2, 1_500, 5, gaps=True)
pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet")
QUICK = ("binary", "dle", "median")  # The nightly example adds CBPE, row counts and drift.


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    needs(importlib.util.find_spec("pyspark") and shutil.which("java"), "PySpark and Java 17")
    import pyspark

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_HOME=pyspark.__path__[0], SPARK_LOCAL_IP="127.0.0.1")
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.warehouse.dir": str(folder),
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    session = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    frame = session.range(3)
    yield session
    session.stop()
    with pytest.raises(apportion.InvalidArgumentsError, match="session has been stopped"):
        build("avg").calculate(frame)


def stored(spark, frame, folder):
    """As three files in order, so that chunks lie across partitions."""
    folder.mkdir()
    for at, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        frame.iloc[rows].to_parquet(folder / f"{at}.parquet", index=False, coerce_timestamps="us")
    parts = [spark.read.parquet(str(folder / f"{at}.parquet")) for at in range(3)]
    return parts[0].union(parts[1]).union(parts[2])


@pytest.fixture(scope="module")
def data(spark, tmp_path_factory):
    return stored(spark, DATA, tmp_path_factory.mktemp("data") / "parts")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        whole = metafunc.config.getoption("trials") > 2
        cases = [(case, split) for case in EVERY for split in (False, True)] if whole else [(c, True) for c in QUICK]
        metafunc.parametrize(("case", "split"), cases)


@pytest.mark.at_length
def test_values_and_contributions(case, split, data):
    options = {"segment_by": "group", **({"sample_weight": "w"} if case in WEIGHTED else {})} if split else {}
    calculator = build(case, **options).fit(REFERENCE)
    asked = {"include_instance_metrics": case in WITH_ROWS, "identifier_column_name": "id"}
    found, expected = (calculator.calculate(one, **asked) for one in (data, DATA))
    assert_same(long(found, "all"), long(expected, "all"))
    if case in WITH_ROWS:
        rows = found.to_instance_spark().toArrow().sort_by("id").to_pandas()
        assert_same(rows, expected.to_instance_df())


def test_additive_metrics_shuffle_nothing_unless_a_variance_needs_its_mean(data):
    calculator = build("std", column_names=["x", "size"])
    found = calculator.calculate(data)
    assert found.plan.partial_sums
    assert_same(long(found), long(calculator.calculate(DATA)))
    far = calculator.calculate(data.withColumn("x", data["x"] + 1e9))
    assert_same(long(far), long(calculator.calculate(DATA.assign(x=DATA["x"] + 1e9))))


def test_fit_size_chunks_late_labels_and_explanations(spark, tmp_path):
    shuffled = DATA.sample(frac=1, random_state=0).reset_index(drop=True)
    local = {"data": shuffled.drop(columns="y"), "targets": DATA[["id", "y"]][::2], "reference": REFERENCE}
    remote = {name: stored(spark, frame, tmp_path / name) for name, frame in local.items()}

    def tables(given):
        calculator = build("binary", metrics=["roc_auc", "f1"], chunk_size=400, timestamp_column_name="ts")
        result = calculator.fit(given["reference"]).calculate(
            given["data"], targets=given["targets"], identifier_column_name="id", include_instance_metrics=["f1"]
        )
        slices = result.explain("roc_auc", by="colour", chunk=1).breakdown("colour")
        return long(result, "all"), result.to_instance_df(), slices

    for pair in zip(tables(remote), tables(local), strict=True):
        assert_same(*pair)


def test_rows_without_an_identifier_keep_their_place_and_lead_to_the_worst(data):
    found, expected = (
        build("regression", metrics="mae").calculate(one, include_instance_metrics=True) for one in (data, DATA)
    )
    assert_same(found.to_instance_df(), expected.to_instance_df())
    columns = ["row_index", "id", "effect"]
    assert_same(found.worst_rows(n=5, chunk=3)[columns], expected.worst_rows(n=5, chunk=3)[columns])


def test_zoned_times_and_a_label_that_the_first_rows_lack(spark):
    frame = sample(3, 2_600).assign(ts=lambda one: one["ts"].dt.tz_localize("UTC").dt.as_unit("us"))
    frame.loc[2_599, "kind"] = "late"
    calculator = build("multiclass", metrics="f1", y_pred_proba=None, timezone="Asia/Tokyo")
    remote = spark.createDataFrame(pa.table(frame[["ts", "kind", "said"]]))
    assert_same(long(calculator.calculate(remote)), long(calculator.calculate(frame)))


def test_a_chunk_a_hundred_times_the_others_size(spark):
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(4), [3_000, 300_000, 3_000, 3_000]).astype("timedelta64[D]")
    scores = rng.random(len(days))
    table = pa.table({"ts": np.datetime64("2024-03-04", "us") + days, "s": scores, "y": rng.random(len(days)) < scores})
    calculator = build("binary", metrics=["roc_auc", "average_precision"])
    assert_same(long(calculator.calculate(spark.createDataFrame(table))), long(calculator.calculate(table)))


def test_a_task_that_is_tried_again_counts_once(data, tmp_path):
    def failing_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 1 and not TaskContext.get().attemptNumber():
            (tmp_path / "failed").touch()
            raise OSError("The disk is gone.")

    calculator, needed = build("avg"), data.select("ts", "x", "z")
    found = calculator.calculate(needed.mapInArrow(failing_once, needed.schema))
    assert (tmp_path / "failed").exists()
    assert_same(long(found), long(calculator.calculate(DATA)))


def test_faults_in_the_data_are_told_as_on_one_machine(data):
    with pytest.raises(apportion.InvalidDataError, match="weight 'w' is negative"):
        build("binary", metrics="roc_auc", sample_weight="w").calculate(data.withColumn("w", data["id"] * -1))
    with pytest.raises(apportion.InvalidDataError, match=r"'z' is (repeated|missing)"):
        build("avg").calculate(data, include_instance_metrics=True, identifier_column_name="z")
    with pytest.raises(apportion.InvalidArgumentsError, match="Did you mean 'size'"):
        build("avg", column_names="sise").calculate(data)
    with pytest.raises(apportion.InvalidDataError, match=r"Spark says.*nowhere"):
        build("avg").calculate("spark://nowhere")
    with pytest.raises(apportion.InvalidArgumentsError, match=r"^(?!.*apportion_)Unknown column 'qqq'"):
        build("avg", column_names="qqq").calculate(data.select("ts", "x"))
    with pytest.raises(apportion.InvalidDataError, match="0 rows"):
        build("avg").calculate(data.limit(0))


def test_a_time_made_of_year_month_and_day(data):
    parts = data.selectExpr("year(ts) AS year", "month(ts) AS month", "day(ts) AS day", "x", "z")
    calculator = build("avg", timestamp_column_name="year/month/day")
    request = Request(parts, since=DATA["ts"].max().floor("D").to_pydatetime())
    assert_same(long(calculator.run(request)), long(build("avg").run(replace(request, data=DATA))))


def test_the_nightly_example_needs_only_other_source_lines(spark, cli):
    example = (Path(__file__).parents[2] / "examples" / "nightly" / "monitor.toml").read_text()
    reference, rows = (table.take(np.arange(0, len(table), 20)) for table in make_loans())
    tables = {"reference": reference, "predictions": rows.drop_columns("repaid"), "late": rows.select(["id", "repaid"])}
    for name, table in tables.items():
        pq.write_table(table, f"{name}.parquet")
        spark.read.parquet(os.path.abspath(f"{name}.parquet")).createOrReplaceTempView(name)
    example, found = f'targets = "late.parquet"\n{example}', []
    for name, text in (("local", example), ("remote", re.sub(r'"(\w+)\.parquet"', r'"spark://\1"', example))):
        Path(f"{name}.toml").write_text(text.replace("nightly.duckdb", f"{name}.duckdb"))
        said = cli(f"run {name}.toml")
        with duckdb.connect(f"{name}.duckdb", read_only=True) as store:
            queries = ["SELECT * EXCLUDE (run_id, fit_id, evidence) FROM apportion_results", "FROM realized_instances"]
            found.append(
                [
                    re.sub(r"I-\w+|\w+\.(duckdb|toml)", "", said),
                    *(store.sql(f"{one} ORDER BY ALL").df() for one in queries),
                ]
            )
    (said, *expected), (said_on_spark, *ours) = found
    assert said_on_spark == said
    for pair in zip(ours, expected, strict=True):
        assert len(pair[0])
        assert_same(*pair)


def test_the_manuals_example(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in zip(("reference", "predictions"), make_loans(), strict=True):
        pq.write_table(table.take(np.arange(0, len(table), 20)), f"{name}.parquet")
    run_examples(SPARK_PAGE, tmp_path)
    assert (
        sorted(pq.read_table("contributions")["id"].to_pylist())
        == pq.read_table("predictions.parquet")["id"].to_pylist()
    )
