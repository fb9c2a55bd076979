"""Every kind of source gives the answers of the same rows in Parquet, and reads no more than it must."""

import base64
import contextlib
import datetime
import io
import json
import pickle
import re
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import traceback
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import servers
from samples import BINARY, DAILY, assert_same, build, long, sample
from servers import PASSWORD, library

import apportion
from apportion.cli.demo import make_loans
from apportion.errors import NotExportableError
from apportion.monitors import nightly
from apportion.monitors.config import read_config
from apportion.monitors.monitoring import Monitoring
from apportion.source.kinds.choosing import reader_of
from apportion.source.naming import Named
from apportion.source.request import Request
from apportion.source.stretch import Stretch

Refused, Wrong = apportion.InvalidDataError, apportion.InvalidArgumentsError
FRAME = sample(rows=600, days=6)[["id", "ts", "group", "x", "y", "p", "s"]]
FRAME = FRAME.assign(ts=FRAME["ts"].astype("datetime64[us]"), x=FRAME["x"].round(12))
DAY = [datetime.datetime(2024, 3, 4 + at) for at in range(7)]


def arrow(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    return table.cast(
        pa.schema([one.with_type(pa.string()) if one.type == "large_string" else one for one in table.schema])
    )


def days(frame=FRAME):
    return [arrow(part) for _, part in frame.groupby(frame["ts"].dt.date)]


def total(data, column="x", **options):
    return long(build("sum", column_names=column, chunk_number=1, **options).calculate(data))["value"].item()


def sums(data, since=None, before=None, **options):
    result = build("sum", column_names="x", **options).run(Request(data, since=since, before=before))
    return long(result)[["chunk_key", "value"]]


@pytest.fixture(scope="module")
def bucket():
    made = servers.Bucket()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in made.environment.items():
            patch.setenv(name, value)
        yield made
    made.server.shutdown()


@pytest.fixture(scope="module")
def postgres():
    with servers.running_postgres() as server:
        yield server


@pytest.fixture
def catalog(tmp_path):
    return servers.Catalog(tmp_path)


@pytest.fixture
def put(request, tmp_path):
    """Writes a table as a kind of source, and names it."""

    def write(kind, name, table):
        path, prefix = tmp_path / name, f"{tmp_path.name}/{name}"
        if kind.startswith("delta"):
            library("deltalake").write_deltalake(path, table)
            return request.getfixturevalue("bucket").upload(path, prefix) if "s3" in kind else str(path)
        if kind == "s3":
            request.getfixturevalue("bucket").put(f"{prefix}/part.parquet", table)
            return f"s3://lake/{prefix}"
        if kind.startswith("iceberg"):
            made = (catalog := request.getfixturevalue("catalog")).put(name, table)
            return made.metadata_location.removeprefix("file://") if "file" in kind else catalog.url(name)
        if kind == "postgres":
            return request.getfixturevalue("postgres").put(name, table.take(np.arange(len(table))[::-1]))
        if kind == "sqlite":
            with contextlib.closing(sqlite3.connect(f"{path}.sqlite")) as connection:
                table.to_pandas().to_sql(name, connection, index=False)
        elif kind == "duckdb":
            with apportion.connect() as connection:
                connection.execute(f"ATTACH '{path}.duckdb' AS made")
                connection.from_arrow(table).create(f"made.{name}")
        elif kind == "xlsx":
            library("xlsxwriter")
            table.to_pandas().to_excel(f"{path}.xlsx", sheet_name=name, index=False)
        elif kind == "arrow":
            pyarrow.feather.write_feather(table, f"{path}.arrow")
            return f"{path}.arrow"
        else:
            pq.write_table(table, f"{path}.parquet")
            return f"FROM '{path}.parquet'" if kind == "query" else f"{path}.parquet"
        return f"{path}.{kind}#{name}"

    return write


KINDS = ["delta", "delta s3", "s3", "iceberg", "iceberg file", "postgres", "sqlite", "duckdb", "query", "xlsx", "arrow"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_gives_the_answers_of_its_rows(kind, put):
    rows, labels = arrow(FRAME.drop(columns="y")), arrow(FRAME[["id", "y"]])
    data, late = put(kind, "events", rows), put(kind, "labels", labels)
    calculator = apportion.PerformanceCalculator(["roc_auc", "f1"], **BINARY, **DAILY, segment_by="group")

    def answers(data, late):
        joined = {"targets": late, "identifier_column_name": "id"}
        return long(calculator.fit(data, **joined).calculate(data, **joined)).drop(columns="label")

    assert_same(answers(data, late), answers(rows, labels))
    assert_same(sums(data, DAY[2], DAY[4]), sums(rows, DAY[2], DAY[4]))
    with pytest.raises(Refused, match="0 rows from"):
        sums(data, datetime.datetime(2030, 1, 1))
    with pytest.raises(Wrong, match="Did you mean 'group'"):
        total(data, "groop")
    if kind != "query":
        with pytest.raises(NotExportableError, match="SQL cannot name"):
            calculator.to_sql(data)


@pytest.mark.parametrize("kind", ["delta", "delta s3", "s3", "iceberg", "postgres", "duckdb"])
@pytest.mark.parametrize("time", ["zoned", "date"])
def test_a_stretch_keeps_its_edges(kind, time, put):
    times = FRAME["ts"].dt.tz_localize("UTC") if time == "zoned" else FRAME["ts"].dt.date
    table = arrow(FRAME.assign(ts=times))
    ends, zone = (DAY[2], DAY[4] + datetime.timedelta(hours=5)), {"timezone": "Asia/Tokyo"}
    assert_same(sums(put(kind, "events", table), *ends, **zone), sums(table, *ends, **zone))


@pytest.mark.parametrize("kind", ["delta", "delta s3", "s3", "iceberg", "postgres", "sqlite"])
def test_a_row_without_a_time_is_not_skipped(kind, put):
    data = put(kind, "events", arrow(FRAME.assign(ts=FRAME["ts"].mask(FRAME.index == 3))))
    with pytest.raises(Refused, match="missing or unreadable timestamp"):
        sums(data, DAY[6])


@pytest.mark.matrix
@pytest.mark.parametrize("kind", KINDS)
def test_init_drafts_a_file_that_runs(kind, put, cli, monkeypatch):
    source = put(kind, "events", arrow(FRAME.rename(columns={"s": "score"})))
    monkeypatch.setenv("APPORTION_PASSWORD", PASSWORD)
    Path("set").mkdir()
    said = cli(["init", source, "--period", "D", "--output", "set/monitor.toml"])
    assert "--y-true y, --y-score score, --identifier id, --timestamp ts" in said
    assert "s3cret" not in said + Path("set/monitor.toml").read_text()
    assert "roc_auc" in cli("run set/monitor.toml --monitor performance --format csv")
    assert "2024-03-09" in cli(["metrics", source, "--y-true", "y", "--y-score", "score", "--period", "D"])


def test_the_nightly_example_needs_only_other_source_lines(put, cli):
    example = (Path(__file__).parents[2] / "examples" / "nightly" / "monitor.toml").read_text()
    tables = [table.take(np.arange(0, len(table), 20)) for table in make_loans()]
    found = {}
    for kind in ("parquet", "s3", "delta", "iceberg", "postgres"):
        text = example
        for name, table in zip(("reference", "predictions"), tables, strict=True):
            text = text.replace(f'"{name}.parquet"', json.dumps(put(kind, name, table)))
        Path(kind).mkdir()
        Path(kind, "monitor.toml").write_text(text)
        cli(f"run {kind}/monitor.toml")
        with duckdb.connect(f"{kind}/nightly.duckdb", read_only=True) as store:
            queries = ["SELECT * EXCLUDE (run_id, fit_id, evidence) FROM apportion_results", "FROM realized_instances"]
            found[kind] = [store.sql(f"{query} ORDER BY ALL").df() for query in queries]
        for ours, expected in zip(found[kind], found["parquet"], strict=True):
            assert len(ours)
            assert_same(ours, expected)


@pytest.mark.parametrize("remote", [False, True])
def test_delta_gives_only_the_current_rows(remote, tmp_path, request):
    delta, path = library("deltalake"), tmp_path / "the events"
    delta.write_deltalake(path, pa.table({"x": [100.0], "shop": ["old"]}), partition_by="shop")
    delta.write_deltalake(
        path, pa.table({"x": [1.0, 2, 4, 8], "shop": ["007", "a b/%20", None, "7"]}), mode="overwrite"
    )
    delta.DeltaTable(path).delete("x = 8")
    delta.DeltaTable(path).alter.add_columns([delta.Field("z", "double")])
    delta.write_deltalake(path, pa.table({"x": [16.0], "shop": ["007"], "z": [5.0]}), mode="append")
    name = request.getfixturevalue("bucket").upload(path, "changing") if remote else str(path)
    assert [total(f"{name}#v{version}") for version in range(3)] == [100, 15, 7]
    assert (total(name), total(name, "z")) == (23, 5)
    missing = build("missing count", column_names="z", chunk_number=1)
    assert [long(missing.calculate(one))["value"].item() for one in (f"{name}#v3", name)] == [3, 3]
    shops = long(build("sum", column_names="x", chunk_number=1, segment_by="shop").calculate(name)).fillna({"shop": ""})
    assert dict(zip(shops["shop"], shops["value"], strict=True)) == {"007": 17, "a b/%20": 2, "": 4}
    with pytest.raises(Refused, match="is a table in the Delta format"):
        total(f"{name}/shop=007")
    with pytest.raises(Refused, match=r"#v9.*the version has not expired"):
        total(f"{name}#v9")


def test_delta_with_expired_files_or_an_unknown_feature(tmp_path):
    delta = library("deltalake")
    for value in (1.0, 2.0):
        delta.write_deltalake(tmp_path, pa.table({"x": [value]}), mode="overwrite")
    delta.DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(Refused, match="the version has not expired"):
        total(f"{tmp_path}#v0")
    features = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["novel"], "writerFeatures": ["novel"]}
    (tmp_path / "_delta_log" / f"{delta.DeltaTable(tmp_path).version() + 1:020}.json").write_text(
        json.dumps({"protocol": features})
    )
    with pytest.raises(Refused, match="novel"):
        total(tmp_path)


def test_delta_partitioned_by_its_time(tmp_path):
    table = arrow(FRAME.assign(ts=FRAME["ts"].dt.date, y=FRAME["y"] > 0))
    library("deltalake").write_deltalake(tmp_path, table, partition_by=["ts", "y"])
    for path in tmp_path.glob("ts=2024-03-05/*/*"):
        path.write_text("damaged")
    assert_same(*(sums(one, DAY[2], segment_by="y") for one in (tmp_path, table)))


def test_delta_with_mapped_columns(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    library("deltalake").write_deltalake(tmp_path, pa.table({"x": [1.0, 2.0]}), configuration=mapped)
    assert "x" not in pq.read_schema(next(tmp_path.rglob("*.parquet"))).names
    assert total(tmp_path) == 3


def test_delta_with_a_deletion_vector(tmp_path):
    """The library writes none, so the log gets the inline form of the protocol: a bitmap that holds row 1."""
    delta = library("deltalake")
    delta.write_deltalake(
        tmp_path, pa.table({"x": [1.0, 2.0, 4.0]}), configuration={"delta.enableDeletionVectors": "true"}
    )
    actions = map(json.loads, (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    (added,) = (action["add"] for action in actions if "add" in action)
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    to_z85 = str.maketrans("!#$%&()*+-;<=>?@^_`{|}~", ".-:+=^!/*?&<>()[]{}@%$#")
    inline = base64.b85encode(bitmap, pad=True).decode().translate(to_z85).swapcase()
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": len(bitmap), "cardinality": 1}
    changes = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, changes)))
    assert (total(tmp_path), total(f"{tmp_path}#v0")) == (5, 7)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_table_does_not_open_its_old_files(kind, tmp_path, catalog):
    table = catalog.put("events", days()[0].slice(0, 0))
    for at, part in enumerate(days()):
        table.append(part) if kind == "iceberg" else library("deltalake").write_deltalake(
            tmp_path / "events", part, mode="append"
        )
        for path in tmp_path.rglob("*.parquet") if at == 3 else ():
            path.write_text("damaged")
    source = catalog.url("events") if kind == "iceberg" else tmp_path / "events"
    assert_same(sums(source, DAY[4]), sums(FRAME, DAY[4]))
    with pytest.raises(Refused):
        sums(source)


def test_iceberg_follows_deletes_and_renames(catalog):
    table = catalog.put("events", pa.table({"a": [1.0, 2.0], "x": [50.0, 50.0]}), pa.table({"a": [4.0], "x": [50.0]}))
    earlier = table.current_snapshot().snapshot_id
    table.delete("a = 2")
    table.update_schema().rename_column("x", "old").commit()
    table.update_schema().rename_column("a", "x").commit()
    url = catalog.url("events")
    assert (total(url), total(table.metadata_location), total(f"{url}#{earlier}")) == (5, 5, 150)
    table.maintenance.expire_snapshots().by_id(earlier).commit()
    with pytest.raises(Refused, match="snapshot that has expired"):
        total(f"{url}#{earlier}")
    with pytest.raises(Refused, match=r"ml\.absent.*Check the table's name"):
        total(catalog.url("absent"))


def test_s3_with_over_a_thousand_objects_fetches_only_the_new_ones(bucket):
    hours = pd.date_range("2024-01-01", periods=1_008, freq="h")
    pq.write_table(pa.table({"x": [1.0]}), part := io.BytesIO())
    for hour in hours:
        bucket.put(f"many/year={hour.year}/month={hour.month}/day={hour.day}/{hour.hour}.parquet", part.getvalue())
    bucket.sent.clear()
    found = sums("s3://lake/many", datetime.datetime(2024, 2, 9), timestamp_column_name="year/month/day")
    assert found.to_numpy().tolist() == [[f"2024-02-{day:02}", 24] for day in (9, 10, 11)]
    assert len(bucket.sent) <= 2 * 72 and len({key for key, _ in bucket.sent}) == 72


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_s3_sends_only_the_needed_columns_and_days(kind, bucket, tmp_path):
    frame = sample(rows=120_000, days=6)[["ts", "x"]]
    frame = frame.assign(**{f"other{at}": frame["x"] + at for at in range(18)})
    frame["ts"] = frame["ts"].astype("datetime64[us]")
    if kind == "delta":
        for part in days(frame):
            library("deltalake").write_deltalake(tmp_path, part, mode="append")
        source, size = bucket.upload(tmp_path, "wide"), sum(one.stat().st_size for one in tmp_path.glob("*.parquet"))
    else:
        source, size = "s3://lake/wide.parquet", bucket.put("wide.parquet", arrow(frame), row_group_size=20_000)
    # Two columns of twenty, and each file's footer, for which Delta's library fetches half a megabyte at a time.
    for since, most in ((None, size / 3), (DAY[5], size / 6 / 2)):
        bucket.sent.clear()
        assert_same(sums(source, since), sums(frame, since))
        assert 0 < sum(count for _, count in bucket.sent) < most
    assert len({key for key, _ in bucket.sent if key.endswith(".parquet")}) == 1


def test_s3_folders_and_globs_mean_what_they_do_on_disk(bucket):
    for key, value in {"r=n/a.parquet": 1, "r=s%20e/000000_0": 2, "r=n/bare": 4, "_temporary/0/a.parquet": 100}.items():
        bucket.put(f"mixed/{key}", pa.table({"x": [value]}))
    for key, content in {"mixed/_SUCCESS": b"", "mixed/README": b"Loans", "text/a.csv": b"x;y\n1,5;2\n"}.items():
        bucket.put(key, content)
    found = long(build("sum", column_names="x", chunk_number=1, segment_by="r").calculate("s3://lake/mixed/"))
    assert dict(zip(found["r"], found["value"], strict=True)) == {"n": 5, "s e": 2}
    assert (total("s3://lake/mixed/**/*.parquet"), total("s3://lake/text/?.csv")) == (1, 1.5)
    bucket.put("text/b.csv", b"x;y\n1;2\n1;2;3\n1;2\n")
    with pytest.raises(Refused, match=r"s3://lake/text/b\.csv"):
        total("s3://lake/text")
    with pytest.raises(Refused, match="No data file matches 's3://lake/absent'"):
        total("s3://lake/absent")
    bucket.put("text/c.parquet", b"damaged")
    with pytest.raises(Refused, match=r"s3://lake/text/c\.parquet"):
        total("s3://lake/text/*.parquet")


@pytest.mark.parametrize("kind", ["xlsx", "sqlite", "arrow"])
def test_s3_holds_other_formats_too(kind, bucket, put, tmp_path):
    local = put(kind, "events", arrow(FRAME))
    assert_same(sums(local.replace(str(tmp_path), bucket.upload(tmp_path, kind))), sums(FRAME))


def test_s3_keeps_the_zone_of_int96(bucket, tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    bucket.put("spark.parquet", arrow(FRAME), **options)
    pq.write_table(arrow(FRAME), tmp_path / "spark.parquet", **options)
    found = (sums(one, DAY[2], timezone="Asia/Tokyo") for one in ("s3://lake/spark.parquet", tmp_path))
    assert_same(*found)


def test_s3_that_refuses(bucket, monkeypatch):
    bucket.put("private/a.parquet", arrow(FRAME))
    monkeypatch.setattr(bucket, "refuses", lambda request: True)
    with pytest.raises(Refused, match=r"Cannot read s3://lake/private.*ACCESS_DENIED.*the login"):
        total("s3://lake/private")


@pytest.mark.parametrize("keeps_order", [True, False])
def test_postgres_rows_have_no_order(keeps_order, postgres, connection):
    connection.execute(f"SET preserve_insertion_order = {keeps_order}")
    frame = FRAME.assign(ts=FRAME["ts"].dt.date)
    calculator = build("sum", column_names="x", timestamp_column_name="ts", chunk_size=70, connection=connection)
    shuffled = postgres.put("shuffled", arrow(frame.sample(frac=1, random_state=1)))
    assert_same(*(long(calculator.calculate(one, identifier_column_name="id")) for one in (shuffled, frame)))


def test_postgres_is_asked_only_for_the_needed_columns_and_rows(postgres):
    postgres.put("counted", arrow(FRAME))
    postgres.run("CREATE VIEW trapped AS SELECT *, 1 / (id - id) AS trap FROM counted")
    assert_same(sums(f"{postgres.url}#public.trapped", DAY[4]), sums(FRAME, DAY[4]))
    with reader_of(f"{postgres.url}#trapped") as reader:
        assert reader.scan(["x"], Stretch("ts", DAY[4], DAY[5])).read_all().shape == (100, 1)


def test_postgres_types_and_queries(postgres):
    query = """SELECT 9007199254740993::numeric + n AS id, (n / 8.0)::numeric(9, 3) AS x,
        md5(n::text)::uuid AS "the key" FROM generate_series(1, 4) AS n WHERE 'a@b#c' LIKE '%@%';"""
    source = f"{postgres.url}#{query}"
    assert total(source) == 1.25
    for key, first in (("id", 9007199254740994), ("the key", "c4ca4238-a0b9-2382-0dcc-509a6f75849b")):
        calculator = build("sum", column_names="x", chunk_number=1)
        result = calculator.calculate(source, include_instance_metrics=True, identifier_column_name=key)
        assert first in result.to_instance_relation().df()[key].tolist()
    postgres.run("CREATE SEQUENCE counter")
    with pytest.raises(Refused, match="read-only transaction"):
        total(f"{postgres.url}#SELECT nextval('counter') AS x")


def test_postgres_that_drops_the_connection(postgres):
    dies = "CASE WHEN n = 900000 THEN pg_terminate_backend(pg_backend_pid())::int ELSE 1 END"
    with pytest.raises(Refused, match=r"(?s)Cannot read postgresql://ann:\*\*\*@.*the connection\.$"):
        total(f"{postgres.url}#SELECT {dies} AS x FROM generate_series(1, 1000000) AS n")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("postgresql://ann:s3cret-wrong@HOST/postgres#t", "password authentication failed"),
        ("postgresql://ann:s3cret%zz@/#@HOST/postgres#t", "Cannot read"),
        ("postgresql://ann@HOST/postgres?password=s3cret-wrong#t", "password authentication failed"),
        ("postgresql://ann:${SECRET}@HOST/postgres#absent", '"absent" does not exist'),
        ("postgresql://ann:${SECRET}@HOST/postgres", "names no table"),
        ("postgresql://ann:${UNSET}@HOST/postgres#t", "needs the environment variable UNSET"),
        ("${ADDRESS}#absent", '"absent" does not exist'),
        ("mysql://ann:s3cret@HOST/db#t", "Name one of postgresql://"),
        ("${SECRET}/a.parquet", "No data file matches"),
        ("FROM '${SECRET}.parquet'", "No files found"),
    ],
)
def test_no_error_holds_a_secret(source, cause, postgres, monkeypatch):
    monkeypatch.setenv("SECRET", PASSWORD)
    monkeypatch.setenv("ADDRESS", postgres.url)
    with pytest.raises(apportion.ApportionError, match=cause) as caught:
        total(source.replace("HOST", postgres.host))
    assert "s3cret" not in "".join(traceback.format_exception(caught.value, limit=0))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("postgresql://a:p@ss/w@h:1/d#t", "postgresql://a:***@h:1/d#t"),
        ("postgresql://a:p#w d@h/d#t", "postgresql://a:***@h/d#t"),
        ("postgresql://a:1234@h/d#SELECT 'a@b'", "postgresql://a:***@h/d#SELECT 'a@b'"),
        ("postgresql://h:5432/d#SELECT 'a@b'", None),
        ("iceberg://c/a.b?uri=x&s3.secret-access-key=k#1", "iceberg://c/a.b?uri=x&s3.secret-access-key=***#1"),
        ("postgresql://a:${P}@h/d#t", None),
        ("postgresql://h:${PORT}/d.e#SELECT 'a@b'", None),
    ],
)
def test_what_is_shown_of_a_name(written, shown):
    assert Named(written) == (shown or written)


@pytest.mark.parametrize("start", ["", "postgresql://h/d#"])
def test_a_query_that_looks_like_a_secret_runs_as_written(start):
    query = start + "SELECT 1 WHERE url LIKE '%&keyword=a%' OR url = 'ftp://a:b/c' OR mail = 'a@b'"
    assert Named(query).reveal() == query


@pytest.mark.parametrize("way", ["written", "password", "address", "folder"])
def test_no_secret_is_kept_or_printed(way, postgres, cli, monkeypatch, tmp_path, tmp_path_factory):
    written, folder = postgres.put("private", arrow(FRAME)), tmp_path_factory.mktemp("s3cret")
    pq.write_table(arrow(FRAME), folder / "a.parquet")
    for name, value in {"SECRET": PASSWORD, "ADDRESS": postgres.url, "FOLDER": str(folder)}.items():
        monkeypatch.setenv(name, value)
    source = {
        "written": written,
        "password": f"postgresql://ann:${{SECRET}}@{postgres.host}/postgres#private",
        "address": "${ADDRESS}#private",
        "folder": "${FOLDER}/*.parquet",
    }[way]
    monitors = '[monitors.sum]\ncalculator = "SummaryStatsSumCalculator"\ncolumn_names = ["x"]\nchunk_number = 3'
    Path("monitor.toml").write_text(f'data = "{source}"\nreference = "{source}"\noutput = "store"\n{monitors}')
    said = cli("run monitor.toml") + cli("report monitor.toml") + cli("sql monitor.toml", 1)
    calculator = build("sum", column_names="x").fit(source)
    result = calculator.calculate(source)
    said += f"{result!r}{result.request!r}{calculator.reference!r}{result.sql}{pickle.dumps(result.request)}"
    said += "".join(str(pq.read_table(path).to_pylist()) for path in Path("store").glob("*.parquet"))
    for path in Path("monitor-state").iterdir():
        shutil.unpack_archive(path, "unpacked", "zip")
    said += "".join(str(path.read_bytes()) for path in (Path("report.html"), *Path("unpacked").rglob("*.*")))
    assert Named(source) in said and "s3cret" not in said


@pytest.mark.parametrize("kind", ["delta", "s3", "iceberg", "postgres", "sqlite"])
def test_a_reference_is_fitted_again_only_when_it_changes(kind, put, cli, request, tmp_path):
    source, more = put(kind, "events", days()[0]), days()[1]
    monitors = '[monitors.sum]\ncalculator = "SummaryStatsSumCalculator"\ncolumn_names = ["x"]\nchunk_number = 3'
    Path("monitor.toml").write_text(f'data = "{source}"\nreference = "{source}"\n{monitors}')

    def state():
        cli("run monitor.toml")
        return [path.name for path in Path("monitor-state").iterdir()]

    assert (first := state()) == state()
    if kind == "delta":
        library("deltalake").write_deltalake(source, more, mode="append")
    elif kind == "iceberg":
        request.getfixturevalue("catalog").catalog.load_table("ml.events").append(more)
    else:
        (tmp_path / "events.sqlite").unlink(missing_ok=True)
        put(kind, "events", pa.concat_tables(days()[:2]))
    assert state() != first


def test_a_night_reads_only_new_objects_and_waits_for_labels(bucket, cli):
    for at, part in enumerate(days()):
        bucket.put(f"nightly/year=2024/month=3/day={4 + at}/a.parquet", part.drop_columns(["ts", "y"]))
    Path("monitor.toml").write_text(
        'data = "s3://lake/nightly"\ntargets = "s3://lake/late"\nidentifier_column_name = "id"\nchunk_period = "D"\n'
        'timestamp_column_name = "year/month/day"\n[monitors.m]\ncalculator = "PerformanceCalculator"\n'
        'problem_type = "classification_binary"\ny_true = "y"\ny_pred = "p"\nmetrics = ["f1"]'
    )
    assert "No label file matches s3://lake/late yet" in cli("run monitor.toml")
    bucket.put("late/a.parquet", arrow(FRAME[["id", "y"]]))
    bucket.sent.clear()
    assert "2024-03-09" in cli("run monitor.toml --since 2024-03-09 --format csv")
    assert {key.split("/")[-2] for key, _ in bucket.sent} == {"day=9", "late"}


@pytest.mark.parametrize(
    ("module", "source", "extra"),
    [
        ("deltalake", "events#v1", "delta"),
        ("pyiceberg.catalog", "iceberg://lake/a.b", "iceberg"),
        ("adbc_driver_postgresql.dbapi", "postgresql://127.0.0.1/a#b", "postgres"),
        ("fastexcel", "a.xlsx", "excel"),
        ("pyspark.sql", "spark://events", "spark"),
    ],
)
def test_a_missing_extra_is_named(module, source, extra, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    Path("a.xlsx").touch()
    with pytest.raises(Wrong, match=rf"pip install 'apportion\[{extra}\]'"):
        total(source)


def test_sqlite_types_come_from_all_the_rows(tmp_path):
    path = tmp_path / "a #1.db"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE t (x, z)")
        connection.executemany("INSERT INTO t VALUES (?, ?)", [(None, None)] * 70_000 + [(1, "NA"), (0.25, 0.1 + 0.2)])
    assert (total(f"{path}#t"), total(f"{path}#t", "z")) == (1.25, 0.1 + 0.2)
    assert total(f"{path}#SELECT 2 * x AS x FROM t") == 2.5
    for source, cause in ((path, "names no table"), (f"{path}#u", "no such table"), ("b.sqlite#t", "No data file")):
        with pytest.raises(apportion.ApportionError, match=cause):
            total(source)


def test_a_query_joins_and_renames_beside_its_file(cli, connection):
    for folder, scale in (("set", 1), (".", 100)):
        Path(folder).mkdir(exist_ok=True)
        pq.write_table(pa.table({"id": [1, 2], "a": [scale, 2 * scale]}), f"{folder}/a.parquet")
    Path("set/b.csv").write_text("id,b\n1,10\n2,20\n")
    query = "select a * b AS x FROM 'a.parquet' JOIN 'b.csv' USING (id) -- " + "long " * 60
    monitors = '[monitors.sum]\ncalculator = "SummaryStatsSumCalculator"\ncolumn_names = ["x"]\nchunk_number = 1'
    Path("set/monitor.toml").write_text(f'data = "{query}"\n{monitors}')
    assert pd.read_csv(io.StringIO(cli("run set/monitor.toml --format csv")))["value"].item() == 50
    assert "is an input" in cli("report set/monitor.toml --output set/b.csv", 1)
    exported = cli("sql set/monitor.toml")
    with contextlib.chdir("set"):
        assert connection.sql(exported).df()["value"].item() == 50


def test_a_query_sees_the_users_connection_and_changes_nothing(connection, tmp_path):
    connection.execute("CREATE TEMPORARY TABLE t AS SELECT 3 AS x")
    assert total("FROM t;", connection=connection) == 3
    for query in ("FROM t; DROP TABLE t", "WITH a AS (SELECT 1) DELETE FROM t"):
        with pytest.raises(Wrong, match="must be one SELECT"):
            total(query, connection=connection)
    connection.execute(f"ATTACH '{tmp_path}/open.db' AS other; CREATE TABLE other.u AS FROM t")
    assert total(f"{tmp_path}/open.db#u", connection=connection) == 3
    intruder = f"import duckdb; duckdb.connect('{tmp_path}/open.db')"
    assert b"Could not set lock" in subprocess.run([sys.executable, "-c", intruder], capture_output=True).stderr
    assert connection.sql("SELECT current_database(), x FROM t").fetchall() == [("memory", 3)]
    (tmp_path / "from here").mkdir()
    (tmp_path / "from here" / "a#v1.csv").write_text("x\n4\n")
    with contextlib.chdir(tmp_path):
        assert total("from here") == total("from here/a#v1.csv") == 4


def test_a_workbook_with_sheets_a_title_and_totals(tmp_path):
    sheets = {
        "Titled": [["Loans of March"], [], ["name", "x"], ["007", 1.234], ["b", "NA"], ["c", 2]],
        "Summed": [["name", "x"], ["a", 1], ["b", 2], ["c", 4], ["Total", 7]],
        "Blank": [],
    }
    with library("xlsxwriter").Workbook(path := tmp_path / "book.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at + 1, 1, row)
    assert total(f"{path}#Titled") == total(f"{path}#Titled", decimal_separator=",") == 1.234 + 2
    for part, cause in (("", "has the sheets"), ("#Titel", "Did you mean 'Titled'"), ("#Blank", "is empty")):
        with pytest.raises(Wrong, match=cause):
            total(f"{path}{part}")
    with pytest.raises(Refused, match=r"book\.xlsx.*Total"):
        total(f"{path}#Summed")


def test_arrow_files_are_matched_by_name(tmp_path):
    pyarrow.feather.write_feather(pa.table({"z": [9], "x": [1]}), tmp_path / "a.arrow")
    with pa.ipc.new_stream(tmp_path / "b.arrow", pa.schema({"x": pa.float64()})) as writer:
        writer.write_table(pa.table({"x": [0.5]}))
    assert (total(tmp_path / "*.arrow"), total(tmp_path / "*.arrow", "z")) == (1.5, 9)
    with pytest.raises(Wrong, match="Name one source, or a glob"):
        total(sorted(tmp_path.iterdir()))


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_feather", "to_json", "to_excel"])
def test_standard_input(writer, cli, monkeypatch):
    options = {"orient": "records", "lines": True} if writer == "to_json" else {}
    getattr(pd.DataFrame({"y": [1.5, 2.5], "p": [1.0, 1.0]}), writer)(piped := io.BytesIO(), **options)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.getvalue())))
    printed = cli("metrics - --y-true y --y-pred p --metric mae --format csv")
    assert pd.read_csv(io.StringIO(printed))["value"].item() == 1


@pytest.mark.parametrize("kind", ["folders", "delta", "postgres", "sqlite"])
def test_a_time_made_of_year_month_and_day(kind, put, tmp_path, cli, connection):
    keys = ["year", "month", "day"]
    table = arrow(FRAME.assign(**{key: getattr(FRAME["ts"].dt, key) for key in keys}).drop(columns="ts"))
    source, time = tmp_path / "events", {"timestamp_column_name": "year/month/day"}
    if kind == "folders":
        pq.write_to_dataset(table, source, keys)
        exported = connection.sql(build("sum", column_names="x", **time).to_sql(source)).df()
        assert_same(exported[["chunk_key", "value"]], sums(FRAME))
    elif kind == "delta":
        library("deltalake").write_deltalake(source, table, partition_by=keys)
    else:
        source = put(kind, "events", table)
    assert "--timestamp year/month/day" in cli(["init", str(source)])
    for path in tmp_path.glob("events/*/*/day=4/*"):
        path.write_text("damaged")
    assert_same(sums(source, DAY[2], DAY[4], **time), sums(FRAME, DAY[2], DAY[4]))


def test_a_day_that_is_no_date():
    with pytest.raises(Refused, match="'year/month/day' has a missing or unreadable timestamp"):
        sums(pa.table({"year": [2024], "month": [2], "day": [30], "x": [1]}), timestamp_column_name="year/month/day")


@pytest.fixture
def on_s3(bucket, cli, tmp_path):
    """Two monitor.toml files that share a store on S3, and a function that gives the store's runs."""
    pq.write_table(arrow(FRAME), "a.parquet")
    for name in ("one", "two"):
        Path(f"{name}.toml").write_text(
            f'data = "a.parquet"\noutput = "s3://lake/{tmp_path.name}.duckdb"\n[monitors.{name}]\nchunk_number = 3\n'
            'calculator = "SummaryStatsSumCalculator"\ncolumn_names = ["x"]\nthreshold = { upper = -99 }'
        )

    def runs():
        Path("fetched.duckdb").write_bytes(bucket.backend.get_object("lake", f"{tmp_path.name}.duckdb").value)
        with duckdb.connect("fetched.duckdb", read_only=True) as store:
            query = "SELECT monitor FROM apportion_runs WHERE chunks_stored = 3 ORDER BY ALL"
            return [name for (name,) in store.sql(query).fetchall()]

    return runs


@pytest.mark.parametrize("earlier", [0, 1])
def test_two_runs_at_once_both_reach_a_store_on_s3(earlier, on_s3, cli, monkeypatch):
    assert "Nothing is stored yet" in cli("incidents one.toml", 1)
    for _ in range(earlier):
        cli("run one.toml")
    deliver = nightly.deliver

    def overtaken(store, delivery):
        monkeypatch.setattr(nightly, "deliver", deliver)
        assert not nightly.run(Monitoring(read_config(Path("two.toml")), {}, print)).errors
        return deliver(store, delivery)

    monkeypatch.setattr(nightly, "deliver", overtaken)
    cli("run one.toml")
    assert on_s3() == ["one"] * (earlier + 1) + ["two"]
    incident = re.search(r"I-\w+", cli("incidents one.toml"))[0]
    cli(f"ack one.toml {incident} --note mending")
    assert "mending" in cli("incidents one.toml --format json")


def test_a_store_on_s3_outlives_a_refusal_and_an_interruption(on_s3, bucket, cli, monkeypatch):
    cli("run one.toml")
    with monkeypatch.context() as patch:
        patch.setattr(bucket, "refuses", lambda request: request["REQUEST_METHOD"] == "PUT")
        assert re.search(r"Cannot reach s3://lake/.*AccessDenied.*results are safe", cli("run one.toml", 1))
    with monkeypatch.context() as patch:
        patch.setattr(nightly, "_judge", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        cli("run one.toml", 130)
    assert on_s3() == ["one"]
    cli("run one.toml")
    assert on_s3() == ["one"] * 3
    Path("one.toml").write_text(Path("one.toml").read_text().replace(".duckdb", ""))
    assert "or a DuckDB file on S3" in cli("run one.toml", 1)
