"""Every kind of number is numeric, and identifiers match exactly or not at all."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from samples import build, long

import apportion

VALUES = [100, 200, None, 400]
ARROW = {
    "float16": pa.array(VALUES, pa.float32()).cast(pa.float16()),
    "decimal256": pa.array(VALUES, pa.decimal256(50, 2)),
    "negative scale": pa.array(VALUES, pa.decimal128(5, -2)),
    "seconds": pa.array(VALUES, pa.duration("s")),
    "nanoseconds": pa.array(VALUES, pa.duration("s")).cast(pa.duration("ns")),
    "dictionary": pa.array(VALUES, pa.duration("s")).dictionary_encode(),
}
FRAMES = {
    **{name: pa.table({"x": column}) for name, column in ARROW.items()},
    "Decimals and a float": pd.DataFrame({"x": [Decimal(100), 200.0, None, Decimal("400.0")]}),
    "timedelta": pd.DataFrame({"x": pd.to_timedelta(VALUES, unit="s")}),
    "sparse": pd.DataFrame({"x": pd.arrays.SparseArray([100, 200, np.nan, 400])}),
    "longdouble": pd.DataFrame({"x": np.array([100, 200, np.nan, 400], np.longdouble)}),
    "Arrow in pandas": pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(ARROW["float16"])}),
    "Int128": pl.DataFrame({"x": pl.Series(VALUES, dtype=pl.Int128)}),
    "Polars duration": pl.DataFrame({"x": pl.Series(ARROW["nanoseconds"])}),
}
DRIFT = build("drift", column_names="x", continuous_methods=["wasserstein"], chunk_number=1).fit(
    pd.DataFrame({"x": [101.0, 201.0, 401.0]})
)


def assert_numeric(data):
    assert long(DRIFT.calculate(data))["value"].item() == pytest.approx(1)
    assert long(build("sum", column_names="x", chunk_number=1).calculate(data))["value"].item() == 700
    assert "wasserstein" in set(long(build("drift", column_names="x", chunk_number=1).fit(data).calculate(data)).metric)


@pytest.mark.parametrize("name", FRAMES)
def test_any_type_of_number_is_numeric(name):
    assert_numeric(FRAMES[name])


@pytest.mark.parametrize("name", ["float16", "decimal256", "seconds", "nanoseconds"])
def test_and_the_same_in_a_file_a_dataset_or_a_stream(name, tmp_path):
    pq.write_table(FRAMES[name], tmp_path / "a.parquet")
    assert_numeric(tmp_path / "a.parquet")
    assert_numeric(pyarrow.dataset.dataset(FRAMES[name]))
    assert long(DRIFT.calculate(FRAMES[name].to_reader(2)))["value"].item() == pytest.approx(1)


def test_an_interval_is_its_seconds(connection):
    connection.execute("CREATE TABLE waits AS SELECT to_seconds(x) AS x FROM (VALUES (100), (200), (400)) AS t(x)")
    assert_numeric(connection.table("waits"))
    calculator = build("median", column_names="x", chunk_number=1, connection=connection)
    assert long(calculator.calculate("waits"))["value"].item() == 200


def test_durations_in_two_units_are_not_added_up(tmp_path):
    for name in ("seconds", "nanoseconds"):
        pq.write_table(FRAMES[name], tmp_path / f"{name}.parquet")
    with pytest.raises(apportion.InvalidDataError, match=r"durations in ns in .* and durations in s in"):
        DRIFT.calculate(tmp_path)


def test_an_unused_column_never_matters():
    nested = pa.ListArray.from_arrays([0, 1, 2, 3, 4], ARROW["float16"])
    table = pa.table({"x": pa.array(VALUES, pa.float64()), "nested": nested, **ARROW})
    twice = table.append_column("nested", nested)
    wide = pl.DataFrame({"x": VALUES, "wide": pl.Series([2**126] * 4, dtype=pl.Int128)})
    for data in (table, twice, table.to_reader(), pyarrow.dataset.dataset(table), wide):
        assert long(DRIFT.calculate(data))["value"].item() == pytest.approx(1)


def errors(ids, late_ids):
    calculator = build("regression", metrics=["mae"], chunk_size=1)
    data, late = pa.table({"id": ids, "guess": [0.0, 0.0]}), pa.table({"id": late_ids, "price": [5.0]})
    return long(calculator.calculate(data, targets=late, identifier_column_name="id"))["value"].fillna(-1).tolist()


@pytest.mark.filterwarnings("ignore::apportion.UndefinedMetricWarning")
@pytest.mark.parametrize(
    ("ids", "late_ids"),
    [
        ([2**53, 2**53 + 1], [2**53 + 1]),
        ([2**62, 2**62 + 1], pa.array([2**62 + 1], pa.uint64())),
        ([2**62, 2**62 + 1], [Decimal(2**62 + 1)]),
        ([2**62, 2**62 + 1], [str(2**62 + 1)]),
        ([2**53 + 1, 7], [7.0]),
    ],
)
def test_large_identifiers_match_exactly(ids, late_ids):
    assert errors(ids, late_ids) == [-1, 5]


@pytest.mark.parametrize(
    ("ids", "late_ids", "message"),
    [
        ([2**53, 2**53 + 1], [2.0**53], r"of the targets has lost digits as a float of 2\^53"),
        ([1.0, 2.0**60], [2**60 + 1], r"of the data has lost digits as a float of 2\^53"),
        ([2**24, 2**24 + 1], pa.array([2.0**24], pa.float32()), r"float of 2\^24 or more in 1 row"),
    ],
)
def test_identifiers_that_floats_have_rounded_are_refused(ids, late_ids, message):
    with pytest.raises(apportion.InvalidDataError, match=message):
        errors(ids, late_ids)


def test_python_integers_past_64_bits_stay_exact():
    data = pd.DataFrame({"id": [2**70, 2**70 + 1], "x": [1.0, 2.0]})
    result = build("sum", column_names="x", chunk_number=1).calculate(
        data, include_instance_metrics=True, identifier_column_name="id"
    )
    assert [row[0] for row in result.to_instance_relation().order("id").fetchall()] == [2**70, 2**70 + 1]
