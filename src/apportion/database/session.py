"""Talks to DuckDB.

Every call works on a cursor of its own. A cursor's temporary tables, settings and failures are private to it and go
when it does, so the user's connection is only ever read from, and threads need not take turns.
"""

import atexit
import contextlib
import functools
import itertools
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from apportion.database.settings import prefer, settle
from apportion.database.templates import identifier, literal, render
from apportion.errors import ApportionError, InvalidArgumentsError, QueryError, StorageError, choose

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation
Batches = Iterator[pa.RecordBatch]
Statement = str | tuple[str, pa.Table]
"""SQL, or a small table and its name."""

BATCH_ROWS = 65_536
_FORMATS = {
    ".parquet": "FORMAT parquet",
    ".csv": "FORMAT csv",
    ".jsonl": "FORMAT json",
    ".json": "FORMAT json, ARRAY true",
}
_FORMULA = r"^(\s*[=@]|\s*[-+].*[^\d.]|[\t\r])"
_locks: "weakref.WeakKeyDictionary[Connection, threading.RLock]" = weakref.WeakKeyDictionary()


def _remove_spill_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits its parent's exit handlers.
        shutil.rmtree(folder, ignore_errors=True)


def connect(
    memory_limit: str | None = None, threads: int | None = None, spill_folder: str | Path | None = None
) -> Connection:
    """An in-memory database that downloads nothing and spills to a private folder, which goes when Python exits."""
    try:
        spill = tempfile.mkdtemp(prefix="apportion-", dir=spill_folder)
    except OSError as error:
        raise StorageError(f"Cannot spill to {error.filename}: {error.strerror}. Name another folder.") from None
    atexit.register(_remove_spill_folder, spill, os.getpid())
    config: dict[str, Any] = {"temp_directory": spill, "autoinstall_known_extensions": False}
    config |= {name: value for name, value in (("memory_limit", memory_limit), ("threads", threads)) if value}
    try:
        return duckdb.connect(config=config)
    except duckdb.Error as error:
        raise InvalidArgumentsError(f"DuckDB refused memory_limit or threads: {reason(error)}") from None


@functools.cache
def _private_database(process: int) -> Connection:
    """One database a process: opening one costs more than a small job, and a fork cannot share its threads."""
    return connect()


def reason(error: BaseException) -> str:
    """DuckDB's message without its excerpt of the query, which is ours and not the user's."""
    return str(error).split("\n\nLINE ")[0].strip()


def _translate(error: Exception) -> BaseException:
    message = reason(error)
    # DuckDB hands Ctrl-C on as a plain error, which only its text marks.
    if isinstance(error, duckdb.InterruptException) or "Query interrupted" in message or "KeyboardInterrupt" in message:
        return KeyboardInterrupt()
    if isinstance(error, duckdb.OutOfMemoryException):
        return ApportionError(f"{message.splitlines()[0]}. Raise memory_limit, lower threads, or free spill space.")
    if "Division by zero" in message:
        message += " On a locked connection, put integer_division and ieee_floating_point_ops in allowed_configs."
    return QueryError(message.split("apportion: ", 1)[-1]) if isinstance(error, duckdb.Error) else error


@contextlib.contextmanager
def using(connection: Connection) -> Iterator[None]:
    """Take turns on a connection, and turn DuckDB's errors into ours."""
    with _locks.setdefault(connection, threading.RLock()):
        try:
            yield
        except (duckdb.Error, RuntimeError) as error:
            translated = _translate(error)
            if translated is error:
                raise
            raise translated from error


def connection_of(relation: Relation) -> Connection:
    return relation._con  # DuckDB has no public way from a relation to its database.


class Session:
    """A cursor, and a log of the SQL that it ran."""

    def __init__(self, connection: Connection | None = None) -> None:
        self.user_connection = connection
        self.log: list[Statement] = []
        self.pipes: list[Pipe] = []
        self._names = (f"apportion_{number}" for number in itertools.count())
        self._registered: list[str] = []
        self._stored: list[str] = []
        database = connection or _private_database(os.getpid())
        with using(database):
            self.cursor = database.cursor()
            settle(self.cursor, is_ours=connection is None)

    def branch(self) -> "Session":
        """Another cursor on the same database, which can consume what this one streams."""
        other = Session(self.user_connection)
        other.log, other.pipes = self.log, self.pipes
        return other

    def read_pages_on_demand(self) -> None:
        """Fetching whole row groups ahead suits remote files. For local ones it doubles the memory and adds a fifth."""
        with using(self.cursor):
            prefer(self.cursor, "disable_parquet_prefetching", True)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with using(self.cursor):
            rows = self.cursor.execute(sql).fetchall()
        self.log.append(sql)  # A failed attempt is no part of what a user would run again.
        return rows

    def one(self, sql: str) -> tuple[Any, ...]:
        return self.fetch(sql)[0]

    def arrow(self, sql: str) -> pa.Table:
        self.log.append(sql)
        with using(self.cursor):
            return self.cursor.sql(sql).to_arrow_table()

    def small_arrow(self, sql: str) -> pa.Table:
        """For long queries with few rows. A relation is planned twice, which would be most of their time."""
        self.log.append(sql)
        with using(self.cursor):
            return self.cursor.sql(f"CALL query({literal(sql)})").to_arrow_table()

    def stream(self, sql: str) -> pa.RecordBatchReader:
        """The cursor is busy until the reader is exhausted or closed."""
        self.log.append(sql)
        with using(self.cursor):
            return self.cursor.sql(sql).to_arrow_reader(BATCH_ROWS)

    def batches(self, sql: str, size: int = BATCH_ROWS) -> Batches:
        """A stream whose failures are our errors."""
        with using(self.cursor):
            reader = self.cursor.sql(sql).to_arrow_reader(size)
        with reader:
            yield from _translating(reader)

    def piped(self, schema: pa.Schema, batches: Batches) -> str:
        """Register a stream whose own exception is kept, where DuckDB would wrap it."""
        self.pipes.append(pipe := Pipe(pa.RecordBatchReader.from_batches(schema, []), lambda _: batches))
        return self.register(pipe.reader(schema))

    def types(self, table: str) -> dict[str, str]:
        """The columns of anything that can follow FROM. Nothing is read."""
        with using(self.cursor):
            relation = self.cursor.sql(f"SELECT * FROM {table}")
            return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def register(self, data: object) -> str:
        """Make Arrow data visible to SQL, and return its name."""
        with using(self.cursor):
            self._registered.append(name := next(self._names))
            self.cursor.register(name, data)
        return name

    def lookup(self, table: pa.Table) -> str:
        """Register a small table, which the log will spell out."""
        name = self.register(table)
        self.log.append((name, table))
        return name

    def store(self, sql: str, table: str | None = None) -> str:
        """Run a query into a new temporary table, which spills when it must, or add its rows to an earlier one."""
        if table:
            self.fetch(f"INSERT INTO {table}\n{sql}")
            return table
        self._stored.append(name := next(self._names))
        self.fetch(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS\n{sql}")
        return name

    def drop(self, table: str) -> None:
        self.fetch(f"DROP TABLE {table}")

    def release(self, keep: tuple[str, ...] = ()) -> None:
        """Let go of everything but the named tables."""
        with using(self.cursor):
            while self._registered:
                self.cursor.unregister(self._registered.pop())
            for name in set(self._stored) - set(keep):
                self.cursor.execute(f"DROP TABLE IF EXISTS {name}")
        self._stored = list(keep)

    def relation(self, sql: str) -> Relation:
        """A lazy relation that can be combined with the user's own, if they gave a connection."""
        with using(self.cursor):
            relation = self.cursor.sql(sql)
        if self.user_connection is None:
            return relation
        with using(self.user_connection):
            return self.user_connection.from_arrow(_Rescannable(relation))

    def write(self, sql: str, path: Path, *, in_order: bool = False) -> None:
        """Write a query's rows in the format that the path's ending names."""
        choose("file ending", path.suffix.lower(), _FORMATS)
        if path.suffix.lower() == ".csv":
            types = self.types(f"({sql})").items()
            columns = [(name, kind, "'" * bool(re.match(_FORMULA, name)) + name) for name, kind in types]
            sql = render("database/tables.for_spreadsheets", query=sql, columns=columns, pattern=_FORMULA)
        self.fetch(
            f"COPY ({sql}) TO {literal(path)} ({_FORMATS[path.suffix.lower()]}, PRESERVE_ORDER {literal(in_order)})"
        )

    def setting(self, name: str) -> Any:
        return self.one(f"SELECT current_setting({literal(name)})")[0]

    def memory_limit(self) -> float:
        """In bytes."""
        amount, unit = self.setting("memory_limit").split()
        return float(amount) * 1024 ** ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB").index(unit)


class _Rescannable:
    """Carries a relation to another connection as Arrow batches, anew for each scan."""

    def __init__(self, relation: Relation) -> None:
        self._relation = relation
        self._schema = relation.limit(0).to_arrow_table().schema

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        def batches() -> Batches:
            yield from self._relation.to_arrow_reader(BATCH_ROWS)

        return pa.RecordBatchReader.from_batches(self._schema, batches()).__arrow_c_stream__()


def _translating(reader: pa.RecordBatchReader) -> Batches:
    try:
        yield from reader
    except (OSError, duckdb.Error, pa.ArrowException) as error:
        raise _translate(duckdb.Error(str(error))) from error


class Pipe:
    """Streams batches through a Python function into DuckDB, and keeps the function's own exception."""

    def __init__(self, reader: pa.RecordBatchReader, transform: Callable[[Batches], Batches]) -> None:
        self._source, self._transform = reader, transform
        self.failure: BaseException | None = None
        self.cancelled = False

    def reader(self, schema: pa.Schema) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(schema, self._batches())

    def _batches(self) -> Batches:
        try:
            for batch in self._transform(_translating(self._source)):
                if self.cancelled:
                    return
                yield batch
        except Exception as error:
            self.failure = error
            raise
        finally:
            self._source.close()


def inline(table: pa.Table) -> str:
    """A small table as SQL text, for queries that run without Python."""
    kinds = {"string": "VARCHAR", "large_string": "VARCHAR", "double": "DOUBLE", "bool": "BOOLEAN"}
    columns = {
        identifier(field.name): (table[field.name].to_pylist(), kinds.get(str(field.type), "BIGINT"))
        for field in table.schema
    }
    return render("database/tables.inline", columns=columns)


def script(log: Iterable[Statement]) -> str:
    """What a session ran, as text that runs again."""
    made = "CREATE OR REPLACE TEMPORARY TABLE {} AS\n{}"
    return "".join(f"{one if isinstance(one, str) else made.format(one[0], inline(one[1]))};\n\n" for one in log)
