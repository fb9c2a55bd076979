"""Turns Parquet files into a table, with the meanings that DuckDB's reader leaves out."""

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import pyarrow as pa

from apportion.database.session import Session
from apportion.database.templates import identifier, render
from apportion.errors import InvalidDataError
from apportion.source.columns import Column
from apportion.source.frames import PER_SECOND
from apportion.source.stitching import folder_keys, stitched
from apportion.source.table import Table, find_column, fold

_ZONED, _INT96 = "timestamps with a zone", "INT96 timestamps, which are in UTC"


def _meanings(path: Path) -> dict[str, str]:
    """What each column of a file holds, as far as files that disagree cannot be read together."""
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            fields, leaves = file.schema_arrow, file.schema
            has_nanoseconds = pa.timestamp("ns") in fields.types
            int96 = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"} if has_nanoseconds else set()
    except (OSError, pa.ArrowException) as error:
        raise InvalidDataError(f"Cannot read the columns of {path}: {error}. Write the file again.") from None

    def meaning(field: pa.Field) -> str:
        if pa.types.is_duration(field.type):
            return f"durations in {field.type.unit}"
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            zoned = getattr(field.type, "tz", None)
            return _INT96 if field.name in int96 else _ZONED if zoned else "times without a zone"
        return "" if pa.types.is_null(field.type) else "other values"

    return {field.name: meaning(field) for field in fields}


def parquet_table(session: Session, files: Sequence[Path], paths: str, wanted: Collection[str], timezone: str) -> Table:
    @functools.cache
    def read(named: bool, partitioned: bool = False) -> Table:
        several = len(files) > 1 or "*" in paths
        sql = render("source/read.parquet", paths=paths, several=several, partitioned=partitioned, named=named)
        return Table(sql, session.types(sql), parquet_files=len(files))

    meanings = functools.cache(_meanings)
    keys, *other_keys = {folder_keys(folder) for folder in {path.parent for path in files}}
    # DuckDB skips whole folders by their keys, but it wants the same keys everywhere and overwrites columns with them.
    partitioned = (
        not other_keys
        and any(find_column(name, keys) for name in wanted)
        and not any(find_column(key, read(False).types) for key in keys)
    )
    reader = functools.partial(read, partitioned=True) if partitioned else read
    table = stitched(session, reader, files, () if partitioned else wanted, meanings)

    def one_meaning(name: str) -> str:
        found = {
            meaning: path
            for path in reversed(files)
            for column, meaning in meanings(path).items()
            if meaning and fold(column) == fold(name) and (column.lower() == name.lower() or column not in table.types)
        }
        if len(found) > 1:
            both = " and ".join(f"{meaning} in {path}" for meaning, path in reversed(found.items()))
            raise InvalidDataError(f"Column {name!r} has {both}. Write the files alike, or read each kind by itself.")
        return next(iter(found), "")

    remade = {}
    for name in filter(None, {find_column(name, table.types) for name in wanted}):
        column = Column(identifier(name), table.types[name])
        # Among zoned files DuckDB would read a plain one in the machine's zone. It takes INT96 for plain.
        if column.is_zoned and len(files) > 1:
            one_meaning(name)
        elif column.kind == "TIMESTAMP" and timezone != "UTC" and one_meaning(name) == _INT96:
            remade[name] = [render("values.as_instant", value=column.sql)]
        elif column.type == "BIGINT" and _has_durations(files, name, meanings):
            remade[name] = [f"CAST({column.sql} AS DOUBLE) / {PER_SECOND[one_meaning(name).split()[-1]]}"]
    if not remade:
        return table
    sql = render(
        "source/read.remade", table=table.sql, columns={name: [identifier(name)] for name in table.types} | remade
    )
    return Table(sql, session.types(sql), table.untyped)


def _has_durations(files: Sequence[Path], name: str, meanings: Callable[[Path], dict[str, str]]) -> bool:
    """Parquet stores a duration as a bare integer, and only Arrow's own schema has its unit."""
    with contextlib.suppress(InvalidDataError):
        return any(meanings(path).get(name, "").startswith("durations") for path in (files[0], files[-1]))
    return False
