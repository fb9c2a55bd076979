"""Folders and files as warehouses and spreadsheets write them."""

import datetime
import gzip
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import assert_close, build, installed, long, sample

import apportion

Refused = apportion.InvalidDataError


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pd.DataFrame(columns).to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        pd.DataFrame(columns).to_json(path, orient="records", lines=True)
    else:
        pq.write_table(pa.table(columns), path)
    return path


def summing(column="x", **options):
    return build("sum", column_names=column, chunk_number=1, **options)


def total(data, column="x", **options):
    return long(summing(column, **options).calculate(data))["value"].item()


def exported(calculator, data, connection):
    return connection.sql(calculator.to_sql(data)).df()


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00001-9c.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_format_is_refused_by_name(name, log, tmp_path):
    table = tmp_path / "lake" / "loans [1]"
    parts = [write(table / "data" / "day=1" / f"{part}.parquet", x=[1.0]) for part in ("removed", "current")]
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    (tmp_path / "link").symlink_to(table / "data")
    others = [table.parent, table / "data", tmp_path / "link", f"{tmp_path}/lake/**/*.parquet", parts]
    for source in others + [table] * (name != "Delta"):
        for read in (summing().calculate, summing().to_sql):
            with pytest.raises(Refused, match=rf"loans \[1\] is a table in the {name} format.*Export its current"):
                read(source)
    assert total(parts[0]) == 1


def test_a_folder_called_metadata_is_no_table_format(tmp_path):
    write(tmp_path / "metadata" / "a.parquet", x=[2.0])
    assert total(tmp_path) == 2


@pytest.mark.parametrize("names", [("000000_0", "000001_0"), ("000000_0", "b.parquet"), ("a=1/x_y", "a=2/part-1.c000")])
@pytest.mark.parametrize("glob", ["", "/*", "/**/*"])
def test_parts_are_read_and_nothing_else(names, glob, tmp_path, connection):
    parts = [write(tmp_path / name, x=[value]) for name, value in zip(names, [1.0, 2.0], strict=True)]
    write(tmp_path / "_temporary" / "0" / "000002_0", x=[100.0])
    write(tmp_path / "_temporary" / "0" / "c.parquet", x=[100.0])
    (tmp_path / "_temporary" / "0" / "000003_0").write_bytes(b"PAR1 half")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".000000_0.crc").write_text("crc")
    assert total(f"{tmp_path}{glob}") == total(sorted(tmp_path.glob("[!.]*"))) == 3
    query = summing().to_sql(f"{tmp_path}{glob}")
    write(parts[0].with_name("000009_0"), x=[4.0])
    write(parts[0].parent / "_temporary" / "1" / "000010_0", x=[100.0])
    assert connection.sql(query).df()["value"].item() == 7


def test_what_lies_beside_parts(tmp_path, connection):
    write(tmp_path / "000000_0", x=[1.0])
    write(tmp_path / "000001_0._COPYING_", x=[100.0]).rename(tmp_path / "old.parquet.bak")
    (tmp_path / "README").write_text("Loans")
    assert total(tmp_path) == exported(summing(), tmp_path, connection)["value"].item() == 1
    write(tmp_path / "000001_0._COPYING_", x=[100.0])
    with pytest.raises(Refused, match="No glob in SQL reads just the data files"):
        summing().to_sql(tmp_path)
    (tmp_path / "000002_0").write_text("damaged")
    with pytest.raises(Refused, match=r"Cannot read .*000002_0"):
        total(tmp_path)


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_every_row_has_its_folders_key(ending, tmp_path, connection):
    write(tmp_path / "year=2024" / "region=n" / f"a.{ending}", x=[1.0, 2.0], region=["own", None], year=[2024, 2024])
    write(tmp_path / "year=2024" / "region=s%20e" / f"a.{ending}", x=[4.0])
    write(tmp_path / "year=2025" / "region=__HIVE_DEFAULT_PARTITION__" / f"a.{ending}", x=[8.0])
    calculator = summing(segment_by=["region", "year"])
    for table in (long(calculator.calculate(tmp_path)), exported(calculator, tmp_path, connection)):
        found = {(row.region, int(row.year)): row.value for row in table.fillna({"region": "none"}).itertuples()}
        assert found == {("own", 2024): 1, ("none", 2024): 2, ("s e", 2024): 4, ("none", 2025): 8}


@pytest.mark.parametrize(("ending", "options"), [("parquet", {}), ("csv", {}), ("csv", {"encoding": "cp1252"})])
def test_a_key_that_no_file_holds_beside_one_that_all_do(ending, options, tmp_path):
    for shop, value in (("007", 1.0), ("7", 2.0)):
        write(tmp_path / "x=9" / f"_shop={shop}" / f"a.{ending}", x=[value])
    table = long(summing(segment_by="_shop", **options).calculate(tmp_path))
    assert dict(zip(table["_shop"], table["value"], strict=True)) == {"007": 1, "7": 2}


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("name", ["my x", "my_x", "MY X"])
def test_a_column_spelt_two_ways_is_read_from_both(ending, name, tmp_path, connection):
    write(tmp_path / f"a.{ending}", **{"my x": [1.5, 2.0]})
    write(tmp_path / f"b.{ending}", my_x=[4])
    fitted = summing(name).fit(pd.DataFrame({name: [1.0, 2.0]}))
    assert long(fitted.calculate(tmp_path))["value"].item() == 7.5
    assert exported(fitted, tmp_path, connection)["value"].item() == 7.5


def test_two_spellings_in_one_file_are_two_columns(tmp_path):
    write(tmp_path / "a.parquet", **{"my x": [1.0, None], "my_x": [10.0, 20.0]})
    assert (total(tmp_path, "my x"), total(tmp_path, "my_x")) == (1, 30)


def test_a_table_and_a_folder_of_one_name(tmp_path, monkeypatch, connection):
    monkeypatch.chdir(tmp_path)
    connection.execute("CREATE TABLE loans AS SELECT 1 AS x")
    (tmp_path / "loans").mkdir()
    assert total("loans", connection=connection) == 1
    write(tmp_path / "loans" / "a.parquet", x=[2.0])
    with pytest.raises(apportion.InvalidArgumentsError, match=r"'\./loans' for the folder.*'main\.loans'"):
        total("loans", connection=connection)
    with pytest.raises(apportion.InvalidArgumentsError, match="both a table and a folder"):
        summing().fit("loans").to_sql("loans")
    assert (total("main.loans", connection=connection), total("./loans", connection=connection)) == (1, 2)


def test_a_table_and_a_folder_of_one_name_in_a_monitor(tmp_path):
    with apportion.connect() as connection:
        connection.execute(f"ATTACH '{tmp_path}/w.duckdb' AS w; CREATE TABLE w.loans AS SELECT 1 AS x")
    write(tmp_path / "loans" / "a.parquet", x=[2.0])
    monitor = '[monitors.rows]\ncalculator = "SummaryStatsRowCountCalculator"\nchunk_number = 1'
    for name, code in (("loans", 1), ("./loans", 0), ("main.loans", 0)):
        (tmp_path / "m.toml").write_text(f'database = "w.duckdb"\ndata = "{name}"\n{monitor}')
        done = subprocess.run([installed("apportion"), "run", tmp_path / "m.toml"], capture_output=True, text=True)
        assert (bool(done.returncode), "both a table and a folder" in done.stderr) == (code, code), done.stderr


@pytest.mark.parametrize("other", ["Zu\u0308rich", "Z\u00fcrich.", "\uff3a\u00fcrich"])
def test_segments_that_look_alike_are_kept_apart_with_a_notice(other, tmp_path):
    path = write(tmp_path / "a.csv", x=[1, 2], city=["Z\u00fcrich", other])
    with pytest.warns(UserWarning, match="a final point or Unicode form"):
        assert sorted(long(summing(segment_by="city").calculate(path))["value"]) == [1, 2]


LATE = datetime.datetime(2024, 1, 1, 23, 30)


def write_times(path, kind):
    times = pa.array([LATE], pa.timestamp("us", None if kind == "plain" else "UTC"))
    pq.write_table(pa.table({"ts": times}), path, use_deprecated_int96_timestamps=kind == "INT96", store_schema=False)


@pytest.mark.parametrize(("zone", "day"), [("UTC", "2024-01-01"), ("Australia/Sydney", "2024-01-02")])
def test_int96_timestamps_are_instants(zone, day, tmp_path, connection):
    connection.execute("SET GLOBAL TimeZone = 'America/Los_Angeles'")
    write_times(tmp_path / "a.parquet", "INT96")
    calculator = build("rows", timezone=zone, connection=connection)
    assert long(calculator.calculate(tmp_path))["chunk_key"].tolist() == [day]
    assert exported(calculator, tmp_path, connection)["chunk_key"].tolist() == [day]


@pytest.mark.parametrize("kinds", [("plain", "zoned"), ("zoned", "INT96"), ("INT96", "plain")])
def test_files_that_disagree_on_zones_are_named(kinds, tmp_path):
    for name, kind in zip("ab", kinds, strict=True):
        write_times(tmp_path / f"{name}.parquet", kind)
    with pytest.raises(Refused, match=r"'ts' has .*a\.parquet and .*b\.parquet\. Write the files alike"):
        build("rows", timezone="Australia/Sydney").calculate(tmp_path)
    assert long(build("rows", chunk_number=1).calculate(tmp_path))["value"].item() == 2


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("serials", "hours"),
    [
        ([45292, 45351], ["2024-01-01 00:00", "2024-02-29 00:00"]),
        ([45292.083333, 45292.5], ["2024-01-01 02:00", "2024-01-01 12:00"]),
    ],
)
def test_excel_serial_dates(ending, serials, hours, tmp_path):
    path = write(tmp_path / f"a.{ending}", ts=serials, x=[1, 1])
    calculator = build("sum", column_names="x", chunk_period="h", timezone="Asia/Tokyo")
    with pytest.raises(Refused, match="timestamp_format='excel'"):
        calculator.calculate(path)
    starts = long(calculator.calculate(path, timestamp_format="excel"))["chunk_start_date"]
    assert starts.tolist() == list(map(pd.Timestamp, hours))


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,200.50", "-$200.25", "$3", ""],
        ["$ 1,200.50", "($200.25)", "3", "N/A"],
        ["1.200,50 €", "-200,25 €", "3 €", ""],
        ["R$ 1.200,50", "R$ -200,25", "R$ 3", ""],
    ],
)
def test_amounts_are_numbers(cells, tmp_path, connection):
    path = write(tmp_path / "a.csv", x=cells, other=list("abcd"))
    assert total(path) == exported(summing(), path, connection)["value"].item() == 1_003.25
    drift = build("drift", column_names="x", chunk_number=1).fit(path)
    assert "wasserstein" in set(long(drift.calculate(path))["metric"])


def test_currencies_do_not_mix_and_signs_alone_are_categories(tmp_path):
    with pytest.raises(Refused, match="not a number in 1 row, such as '€5'"):
        total(write(tmp_path / "a.csv", x=["$1", "$2", "€5"]))
    path = write(tmp_path / "b.csv", x=["$", "$$", "$$$"] * 2)
    assert "chi2" in set(long(build("drift", column_names="x", chunk_number=1).fit(path).calculate(path))["metric"])


SALES = sample(3, 300)[["id", "colour", "price", "guess"]].round(2)
HEADER, *LINES = SALES.to_csv(index=False).splitlines()
SUMS = f"{SALES['price'].sum():.2f},{SALES['guess'].sum():.2f}"
READERS = [
    build("regression", metrics=["r2"], chunk_number=1).calculate,
    build("rows", chunk_number=1).calculate,
    build("missing", column_names="colour", chunk_number=1).calculate,
    build("drift", column_names="price", chunk_number=1).fit(SALES).calculate,
]


@pytest.mark.parametrize(
    ("place", "line"),
    [
        (300, f"Total,,{SUMS}"),
        (300, f",Grand total,{SUMS}"),
        (300, f",,{SUMS}"),
        (300, f"合計,,{SUMS}"),
        (300, "Average,,7.7,7.6"),
        (300, "Source: finance,,,"),
        (150, "Subtotal,,1100,1090"),
        (0, f"Total,,{SUMS}"),
        (0, ",,EUR,EUR"),
        (0, "[-],text,m2,(kg)"),
    ],
)
def test_totals_and_units_are_never_counted(place, line, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join([HEADER, *LINES[:place], line, *LINES[place:], ""]), encoding="utf-8")
    for read in READERS:
        with pytest.raises(Refused, match=rf"a\.csv, line {place + 2}, is a row of"):
            read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "encode", "options"),
    [
        ("a.csv", str.encode, {}),
        ("a.csv.gz", lambda text: gzip.compress(text.encode()), {}),
        ("a.csv", lambda text: text.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.csv", lambda text: text.replace(",", ";").replace(".", ",").encode(), {}),
    ],
)
@pytest.mark.parametrize("rows", [6, 30_000])
def test_a_total_without_a_label_is_known_by_its_sums(name, encode, options, rows, tmp_path):
    values = np.random.default_rng(0).uniform(1, 9, (rows, 2)).round(2)
    text = "x,z\n" + "".join(f"{x},{z}\n" for x, z in values)
    (tmp_path / name).write_bytes(encode(text + "{:.2f},{:.2f}\n\n".format(*values.sum(axis=0))))
    with pytest.raises(Refused, match=f"{name}, line {rows + 2}, is a row of totals"):
        total(tmp_path / name, **options)
    (tmp_path / name).write_bytes(encode(text + "999.5,999.5\n"))
    assert_close(total(tmp_path / name, **options), values[:, 0].sum() + 999.5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n2\n3\n", 6),
        ("brand,x\nShell,1\nEsso,5\nBP,2\nTotal,4\n", 12),
        ("rating,x,z\nAverage,1,\nGood,5,1\nPoor,2,1\nAverage,4,\n", 12),
        ("review,x,cut\nfine,1,0.5\nbad,5,0.5\ngood,2,0.5\nAverage,4,0.5\n", 12),
        ("review,x,z\nfine,1,1\nbad,5,1\ngood,2,1\nfun for all ages,4,\n", 12),
        ("code,x\nunknown,1\n2,5\n3,2\n4,4\n", 12),
        ("id,x\nfirst,NA\nb,5\nc,2\nd,4\n", 11),
    ],
)
def test_rows_that_only_resemble_totals_or_units_count(text, expected, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert total(tmp_path / "a.csv") == expected


def test_exported_sql_stops_at_a_later_total(tmp_path, connection):
    SALES.to_csv(tmp_path / "a.csv", index=False)
    query = summing("price").to_sql(tmp_path)
    (tmp_path / "b.csv").write_text("\n".join([HEADER, *LINES, f"Total,,{SUMS}"]))
    with pytest.raises(Exception, match="has a row of totals"):
        connection.sql(query).fetchall()
