"""Readies a Spark DataFrame in Spark itself: its columns, its stretch of time, its rows' order and its late labels."""

import contextlib
import datetime
import itertools
import sys
import zoneinfo
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from apportion.errors import InvalidDataError, library, require, unknown
from apportion.source.naming import Named
from apportion.source.table import date_parts, find_column, narrow, with_date_parts

Frame = Any
"""A DataFrame of PySpark, which is imported only once there is one."""
PREFIX = "spark://"
_BITS_A_PARTITION = 33  # Of monotonically_increasing_id.


def is_spark(data: object) -> bool:
    if isinstance(data, str):
        return data.startswith(PREFIX)
    return isinstance(data, getattr(sys.modules.get("pyspark.sql"), "DataFrame", ()))


@contextlib.contextmanager
def spark_errors() -> Iterator[None]:
    """Spark's message without its Java trace."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.split(".")[0] not in ("pyspark", "py4j"):
            raise
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise InvalidDataError(f"Spark says: {' '.join(lines[:2])[:500]}") from error


def frame_of(data: Any) -> Frame:
    """A table's name is looked up in the active session, or in one that Spark's own configuration starts."""
    if isinstance(data, str):
        session = library("pyspark.sql", "spark").SparkSession.builder.getOrCreate()
        data = session.table(Named(data).reveal().removeprefix(PREFIX))
    require(not data.isStreaming, "A streaming DataFrame has no end. Read its table as a batch.")
    require(
        ".connect." not in type(data).__module__,
        "Spark Connect cannot carry a calculation to its executors. Use a classic session, as spark-submit starts.",
    )
    require(data.sparkSession.sparkContext._jsc, "This needs the rows, and their Spark session has been stopped.")
    return data


def column_of(frame: Frame, name: str) -> Any:
    if (found := find_column(name, frame.columns)) is None:
        raise unknown("column", name, frame.columns)
    return frame["`" + found.replace("`", "``") + "`"]


def narrowed(frame: Frame, wanted: Collection[str] | None) -> Frame:
    return frame.select([column_of(frame, name) for name in narrow(frame.columns, wanted and with_date_parts(wanted))])


def time_of(frame: Frame, name: str) -> tuple[Any, str]:
    """The column and its type. Spark can compare and sort only times that are stored as such."""
    from pyspark.sql import functions

    if (parts := date_parts(name)) and not find_column(name, frame.columns):
        given = [column_of(frame, part).try_cast("int") for part in parts]
        rest = map(functions.lit, (1, 0, 0, 0)[len(parts) - 2 :])
        return functions.try_make_timestamp_ntz(*given, *rest), "timestamp_ntz"
    column = column_of(frame, name)
    kind = frame.select(column).dtypes[0][1]
    if kind not in ("timestamp", "timestamp_ntz", "date"):
        raise InvalidDataError(
            f"Column {name!r} is {kind}, and Spark needs a timestamp or a date to sort or filter by it. "
            "Convert it with to_timestamp."
        )
    return column, kind


def between(frame: Frame, time: str, zone: str, *ends: datetime.datetime | None) -> Frame:
    """From one local time to before another. Rows without a time stay, to be refused."""
    from pyspark.sql import functions

    for end, sign in zip(ends, ("__ge__", "__lt__"), strict=True):
        if end:
            column, kind = time_of(frame, time)
            text = (end.replace(tzinfo=zoneinfo.ZoneInfo(zone)) if kind == "timestamp" else end).isoformat(" ")
            kind = kind.replace("date", "timestamp_ntz")
            frame = frame.where(getattr(column.cast(kind), sign)(functions.lit(text).cast(kind)) | column.isNull())
    return frame


def numbered(frame: Frame, name: str, *, without_gaps: bool) -> Frame:
    """With each row's place. Closing the gaps between partitions takes a pass, and rows that stay where they are."""
    from pyspark.sql import functions

    frame = frame.withColumn(name, functions.monotonically_increasing_id())
    if not without_gaps:
        return frame
    frame = frame.localCheckpoint()
    partition = functions.shiftright(frame[name], _BITS_A_PARTITION)
    sizes = dict(frame.groupBy(partition).count().collect())
    starts = itertools.accumulate((sizes.get(at, 0) for at in range(max(sizes, default=0))), initial=0)
    start = functions.array(*(functions.lit(one).cast("long") for one in starts))[partition.cast("int")]
    return frame.withColumn(name, start + frame[name] % 2**_BITS_A_PARTITION)


def require_unique(frame: Frame, name: str, what: str) -> None:
    counted = frame.groupBy(column_of(frame, name).alias("key")).count()
    for key, _ in counted.where((counted["count"] > 1) | counted["key"].isNull()).take(1):
        fault = f"is missing in rows of the {what}" if key is None else f"is repeated in the {what}, such as {key!r}"
        raise InvalidDataError(f"The identifier {name!r} {fault}. Mend that, or name a column that is unique.")


def fingerprint(frame: Frame) -> tuple[Any, ...]:
    """Of the rows, in any order. Spark's hash skips a missing value, so the rows are hashed as JSON."""
    return tuple(frame.selectExpr("count(*)", "sum(CAST(xxhash64(to_json(struct(*))) AS DECIMAL(38)))").first())


def any_match(frame: Frame, targets: Frame, key: str) -> bool:
    return bool(find_column(key, frame.columns)) and not (
        frame.join(targets, column_of(frame, key) == column_of(targets, key), "left_semi").isEmpty()
    )


def with_targets(
    frame: Frame, targets: Frame, key: str, labels: Sequence[str], own_first: bool, *, check_keys: bool
) -> Frame:
    """With a late label in place of the row's own or, if `own_first`, of none."""
    from pyspark.sql import functions

    require(labels, "targets= holds labels, and this calculator uses none. Leave it out.")
    if check_keys:
        require_unique(frame, key, "data")
        require_unique(targets, key, "targets")
    late = [column_of(targets, name).alias(f"apportion_{at}") for at, name in enumerate([key, *labels])]
    joined = frame.join(targets := targets.select(late), column_of(frame, key) == targets["apportion_0"], "left")
    for at, name in enumerate(labels, 1):
        own = [column_of(joined, name)] if (found := find_column(name, frame.columns)) else []
        options = [joined[f"apportion_{at}"], *own]
        joined = joined.withColumn(found or name, functions.coalesce(*options[:: -1 if own_first else 1]))
    return joined.drop(*targets.columns)


def packed(table: pa.Table | pa.RecordBatch) -> bytes:
    """Rows as one value. Spark moves it without converting each row, and every Arrow type survives."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def unpacked(value: bytes) -> pa.Table:
    return pa.ipc.open_stream(value).read_all()


def schema_of(frame: Frame) -> pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_schema

    return pa.schema(field.with_nullable(True) for field in to_arrow_schema(frame.schema, timezone="UTC"))


def to_driver(frame: Frame) -> pa.RecordBatchReader:
    """The rows, a partition at a time."""
    schema = schema_of(frame)

    def pack(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.record_batch({"rows": [packed(batch)]})

    def batches() -> Iterator[pa.RecordBatch]:
        for (rows,) in frame.mapInArrow(pack, "rows binary").toLocalIterator():
            yield from unpacked(rows).cast(schema).to_batches()

    return pa.RecordBatchReader.from_batches(schema, batches())
