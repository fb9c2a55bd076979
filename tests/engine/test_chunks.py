"""Chunks, time, thresholds and alerts."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import assert_close, build, long, sample

import apportion
from apportion import ConstantThreshold, StandardDeviationThreshold


def counts(times, period="D", **options):
    data = times if isinstance(times, pa.Table) else pd.DataFrame({"ts": times})
    table = long(build("rows", chunk_period=period, **options).calculate(data)).query("value > 0")
    return dict(zip(table["chunk_key"], table["value"], strict=True))


def nanoseconds(*values, zone):
    return pa.table({"ts": pa.array(values, pa.timestamp("ns", zone))})


@pytest.mark.parametrize("period", ["min", "h", "D", "W", "M", "Q", "Y"])
def test_periods_equal_pandas(period):
    span = {"min": 4e3, "h": 3e5}.get(period, 9e7)
    times = pd.Series(pd.to_datetime(np.random.default_rng(0).uniform(-span, span, 300).round(), unit="s"))
    table = long(build("avg", column_names="x", chunk_period=period).calculate(pd.DataFrame({"ts": times, "x": 1})))
    expected = times.dt.to_period(period).value_counts().sort_index()
    assert table["chunk_key"].tolist() == list(expected.index.astype(str))
    assert table["rows"].tolist() == expected.tolist()
    assert table["chunk_start_date"].tolist() == list(expected.index.start_time)
    assert table["chunk_end_date"].tolist() == list(expected.index.end_time.floor("us"))


@pytest.mark.parametrize(
    ("chunker", "keys"),
    [
        (apportion.SizeBasedChunker(10), ["[0:9]", "[10:19]", "[20:22]"]),
        (apportion.SizeBasedChunker(10, "append"), ["[0:9]", "[10:22]"]),
        (apportion.SizeBasedChunker(10, "drop"), ["[0:9]", "[10:19]"]),
        (apportion.SizeBasedChunker(99, "append"), ["[0:22]"]),
        (apportion.CountBasedChunker(2), ["[0:10]", "[11:21]", "[22:22]"]),
        (apportion.CountBasedChunker(2, "append"), ["[0:10]", "[11:22]"]),
        (apportion.DefaultChunker(), [f"[{start}:{min(start + 1, 22)}]" for start in range(0, 23, 2)]),
    ],
)
def test_size_chunks_here_and_exported(chunker, keys, connection):
    connection.execute("CREATE TABLE numbers AS SELECT range AS x FROM range(23)")
    calculator = build("sum", column_names="x", chunker=chunker, connection=connection)
    for table in (long(calculator.calculate("numbers")), connection.sql(calculator.to_sql("numbers")).df()):
        assert table["chunk_key"].tolist() == keys
        assert table["value"].tolist() == [
            sum(range(int(a), int(b) + 1)) for a, b in (key[1:-1].split(":") for key in keys)
        ]


def test_rows_are_ordered_by_time_and_then_by_position():
    data = pd.DataFrame({"ts": pd.to_datetime(["2024-01-02", "2024-01-01"] * 3), "x": [1, 2, 4, 8, 16, 32]})
    table = long(build("sum", column_names="x", chunk_size=2, timestamp_column_name="ts").calculate(data))
    assert table["value"].tolist() == [2 + 8, 32 + 1, 4 + 16]
    assert table["chunk_end_date"].dt.day.tolist() == [1, 2, 2]


def test_too_few_rows_names_the_numbers():
    with pytest.raises(apportion.InvalidDataError, match="7 rows, too few for 10 chunks"):
        apportion.SummaryStatsAvgCalculator("x").calculate(sample(rows=7))
    with pytest.raises(apportion.InvalidDataError, match="0 rows"):
        build("avg").calculate(sample().head(0))
    with pytest.raises(apportion.InvalidArgumentsError, match="only one of chunk_size and chunk_period"):
        build("avg", chunk_size=5, chunk_period="D")


@pytest.mark.parametrize(
    "kind",
    [pa.date32(), *(pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "Asia/Tokyo"))],
    ids=str,
)
def test_every_type_of_time(kind):
    seconds = pa.array([1704151800, 1704153600], pa.timestamp("s"))  # 23:30 on 1 January 2024 UTC, and midnight.
    assert counts(pa.table({"ts": seconds.cast(kind)})) == {"2024-01-01": 1, "2024-01-02": 1}


def test_zones_daylight_saving_and_the_last_nanosecond():
    late = pd.to_datetime(["2024-01-01 23:30Z"])
    assert counts(late, timezone="Australia/Sydney") == {"2024-01-02": 1}
    assert counts(late.tz_localize(None), timezone="Australia/Sydney") == {"2024-01-01": 1}
    long_day = pd.date_range("2024-04-06 13:00Z", periods=26, freq="h")
    assert counts(long_day, timezone="Australia/Sydney") == {"2024-04-07": 25, "2024-04-08": 1}
    for zone in (None, "UTC"):
        assert counts(pd.to_datetime(["2024-01-01 23:59:59.999999999"]).tz_localize(zone)) == {"2024-01-01": 1}
        assert counts(nanoseconds(-1, 0, zone=zone)) == {"1969-12-31": 1, "1970-01-01": 1}
    mixed = [
        "2024-01-01T23:30:00-05:00",
        "2024-01-02T01:00+02:00",
        "2024-01-01 23:59:59.999999999",
        "2024-01-02T00:00:00Z",
    ]
    assert counts(mixed) == {"2024-01-01": 2, "2024-01-02": 2}
    assert counts(mixed, timezone="America/New_York") == {"2024-01-01": 4}


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_in_nanoseconds_can_be_segments(zone):
    data = nanoseconds(0, 10**18, 10**18, zone=zone)
    table = long(apportion.SummaryStatsRowCountCalculator(chunk_size=3, segment_by="ts").fit(data).calculate(data))
    assert [(time.value, rows) for time, rows in zip(table["ts"], table["value"], strict=True)] == [(0, 1), (10**18, 2)]


def test_the_machines_zone_does_not_matter():
    code = """import apportion, pyarrow as pa
connection = apportion.connect()
for times in (pa.array([1704151800], pa.timestamp("s", "UTC")), ["2024-01-01T23:30:00Z"], ["2024-01-01 23:30"]):
    daily = {"timestamp_column_name": "ts", "chunk_period": "D"}
    calculator = apportion.SummaryStatsRowCountCalculator(**daily, connection=connection)
    print(calculator.calculate(pa.table({"ts": times})).to_arrow()["chunk_key"][0])"""
    printed = subprocess.run(
        [sys.executable, "-c", code], env={"TZ": "Pacific/Auckland"}, capture_output=True, text=True
    )
    assert printed.stdout.split() == ["2024-01-01"] * 3, printed.stderr


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["01/02/2024 10:00", "13/02/2024 9:05"], {}),
        (["02/01/2024", "02/13/2024"], {}),
        (["2/1/24 1:00 PM", "2/13/24 11:59 PM"], {}),
        (["01.02.2024", "13.02.2024 10:00:01"], {}),
        (["1 Feb 2024", "13 FEB 2024"], {}),
        (["February 1, 2024", "February 13, 2024"], {}),
        (["2024/02/01", "2024/02/13 01:00"], {}),
        (["01-02-2024", "13-02-2024"], {"timestamp_format": "%d-%m-%Y"}),
        (["1706745600", "1707782400"], {"timestamp_format": "epoch_s"}),
        ([20240201, 20240213], {"timestamp_format": "%Y%m%d"}),
        ([1706745600000, 1707782400000], {"timestamp_format": "epoch_ms"}),
    ],
)
def test_dates_as_people_spell_them(times, options):
    assert counts(times, **options) == {"2024-02-01": 1, "2024-02-13": 1}


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "03/02/2024"], "day-first or month-first.*timestamp_format"),
        (["2024-01-01", None, None], "in 2 rows, such as a missing value"),
        (pd.to_datetime(["2024-01-01", None]), "missing or unreadable timestamp in 1 row"),
        (["2024-01-01", "soon"], "in 1 row, such as 'soon'"),
        (["2024-01-01", "01/02/24"], "in 1 row, such as '01/02/24'"),
        (["2024-01-01", "infinity"], "in 1 row, such as 'infinity'"),
        (["13/02/2024", "infinity"], "in 1 row, such as 'infinity'"),
        *(
            (nanoseconds(0, pd.Timestamp.max.value, zone=zone), "in 1 row, such as 'infinity'")
            for zone in (None, "UTC")
        ),
        (["13/02/2024", "02/14/2024"], "in 1 row"),
        ([1, 2], "timestamp_format"),
    ],
)
def test_bad_times(times, message):
    with pytest.raises(apportion.InvalidDataError, match=message):
        counts(times)


def days(*sizes, hours=24, x=None):
    """So many rows on each day, the last day's within its first `hours`."""
    spans = [24] * (len(sizes) - 1) + [hours]
    times = [
        pd.Timestamp(2024, 1, day + 1) + pd.Timedelta(hours=span) * (row + 0.5) / size
        for day, (size, span) in enumerate(zip(sizes, spans, strict=True))
        for row in range(size)
    ]
    return pd.DataFrame({"ts": times, "x": np.random.default_rng(0).normal(size=len(times)) if x is None else x})


def test_thresholds():
    data = days(*[50] * 8)
    means = data.groupby(data["ts"].dt.day)["x"].mean().to_numpy()
    for threshold, expected in (
        (None, [means.mean() - 3 * means.std(), means.mean() + 3 * means.std()]),
        (StandardDeviationThreshold(None, 1, np.median), [np.nan, np.median(means) + means.std()]),
        (ConstantThreshold(lower=0), [0, np.nan]),
    ):
        table = long(build("avg", column_names="x", threshold=threshold).fit(data).calculate(data))
        assert_close(table[["lower_threshold", "upper_threshold"]].iloc[0], expected)
        assert table["alert"].tolist() == ((means < expected[0]) | (means > expected[1])).tolist()
        assert_close(table["upper_confidence_boundary"], means + 3 * data["x"].std(ddof=0) / np.sqrt(50))


def test_thresholds_by_metric_are_clipped_and_only_constants_work_unfitted():
    thresholds = {"accuracy": ConstantThreshold(0.99, 7), "false_positive": ConstantThreshold(upper=1)}
    calculator = build("binary", metrics=["accuracy", "f1", "confusion_matrix"], thresholds=thresholds)
    table = long(calculator.calculate(sample()))
    assert set(table.loc[table["alert"], "metric"]) == set(thresholds)
    assert table.query("metric == 'f1'")["lower_threshold"].isna().all()
    assert long(calculator.fit(sample()).calculate(sample()))["upper_threshold"][0] == 1
    with pytest.raises(apportion.InvalidArgumentsError, match="Did you mean 'accuracy'"):
        build("binary", thresholds={"acuracy": ConstantThreshold(1)}).fit(sample())


@pytest.mark.parametrize("case", ["avg", "median", "std"])
def test_a_value_on_its_threshold_does_not_alert(case):
    result = build(case, column_names="x").fit(days(70, 90, 110, x=0.1)).calculate(days(3_001, 777, x=0.1))
    assert not long(result, "all")["alert"].any()


def test_runts_and_empty_reference_chunks_set_no_threshold():
    usual = days(*[100] * 6)
    extra = pd.DataFrame(
        {"ts": pd.to_datetime(["2024-01-07 23:00"] * 2 + ["2024-01-08 23:00"] * 50), "x": [1.0] * 2 + [np.nan] * 50}
    )
    plain, padded = (
        long(build("avg", column_names="x").fit(data).calculate(usual), "all")
        for data in (usual, pd.concat([usual, extra]))
    )
    assert_close(padded["upper_threshold"][0], plain["upper_threshold"][0])
    runt = padded.iloc[6]
    assert runt["value"] > runt["upper_threshold"] and not runt["alert"] and "tenth of the usual" in runt["note"]
    assert long(build("avg", column_names="x").fit(usual).calculate(extra.assign(x=9.0)))["alert"][0]


def test_empty_and_unfinished_periods():
    reference = days(100, 104, 96, 100)
    table = long(build("rows").fit(reference).calculate(days(100, 0, 40, 40, hours=9)))
    assert table["value"].tolist() == [100, 0, 40, 40]
    assert table["alert"].tolist() == [False, True, True, False]
    assert table["note"][3] == "unfinished period"
    assert not long(build("rows").fit(days(100, 0, 96, 104)).calculate(days(100, 0, 100)))["alert"].any()
    dated = [frame.assign(ts=frame["ts"].dt.date) for frame in (reference, days(100, 40))]
    assert long(build("rows").fit(dated[0]).calculate(dated[1]))["alert"].tolist() == [False, True]
    unfitted = build("rows", threshold=apportion.ConstantThreshold(lower=50))
    assert long(unfitted.calculate(days(100, 0, 40, 40, hours=9)))["alert"].tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("case", "kind"), [("binary", "naive"), ("rows", "zoned"), ("avg", "nanoseconds"), ("rows", "dates")]
)
@pytest.mark.parametrize("hours", [20, 24])
def test_a_files_statistics_tell_an_unfinished_period(case, kind, hours, tmp_path):
    def typed(data):
        times = data["ts"].dt.as_unit("ns" if kind == "nanoseconds" else "us")
        times = {"zoned": times.dt.tz_localize("Asia/Tokyo"), "dates": times.dt.date}.get(kind, times)
        return sample(rows=len(data)).assign(ts=times)

    typed(days(100, 100, hours=hours)).to_parquet(path := tmp_path / "scored.parquet")
    calculator = build(case, timezone="Asia/Tokyo").fit(typed(days(100, 100, 100)))
    for with_rows in (False, True):
        table = long(calculator.calculate(path, include_instance_metrics=with_rows)).drop_duplicates("chunk_key")
        assert (table["note"] == "unfinished period").tolist() == [False, hours == 20 and kind != "dates"]


def test_a_segment_that_vanishes_counts_0():
    table = long(build("rows", segment_by="z").fit(sample(1, 3_000)).calculate(sample(2, 3_000).query("z != 4")))
    assert table.query("z == 4")[["value", "alert"]].to_numpy().tolist() == [[0, True]] * 3
