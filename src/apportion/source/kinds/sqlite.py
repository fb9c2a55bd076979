"""A table or a query in a SQLite file: `file.sqlite#table`."""

import contextlib
import datetime
import sqlite3

import pyarrow as pa

from apportion.database.session import BATCH_ROWS
from apportion.database.templates import identifier, render
from apportion.errors import require
from apportion.source.kinds.base import Streamed
from apportion.source.stretch import Stretch

_TYPES = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string(), "BLOB": pa.binary()}
_ANY_OFFSET = datetime.timedelta(2)


class SQLite(Streamed):
    remedy = "Check the file, and the table's name or the query."

    def connect(self) -> None:
        path = self.address.only_file()
        # DuckDB pulls the rows on threads of its own, one at a time.
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        self.execute = self.closing.enter_context(contextlib.closing(connection)).execute
        self.execute("BEGIN")
        require(self.address.part, f"{self.address.name} names no table. Add #table, or # and a query.")
        self.rows = self.address.rows_sql(identifier(self.address.part))
        columns = self.execute(f"SELECT * FROM {self.rows} LIMIT 0").description
        self.schema = pa.schema([(column[0], pa.null()) for column in columns])

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        where = ""
        if (time := stretch.column(self.schema.names)) and not stretch.is_spelt:
            since, before = stretch.since, stretch.before
            days = [since and f"{since - _ANY_OFFSET:%Y-%m-%d}", before and f"{before + _ANY_OFFSET:%Y-%m-%d}"]
            where = render("source/databases.sqlite_within", time=time, ends=days)
        # Each value has a type of its own, so the first rows cannot tell a column's.
        context = {"rows": self.rows, "where": where}
        widest = self.execute(render("source/databases.sqlite_types", columns=columns, **context)).fetchone()
        casts = {name: "TEXT" if at is None else list(_TYPES)[at] for name, at in zip(columns, widest, strict=True)}
        self.untyped = [name for name in columns if casts[name] == "TEXT"]
        schema = pa.schema({name: _TYPES[kind] for name, kind in casts.items()})
        # Python spells a float with all its digits, and SQLite may not.
        cursor = self.execute(render("source/databases.select", casts=casts | dict.fromkeys(self.untyped), **context))

        def batch(rows: list[tuple]) -> pa.RecordBatch:
            values = (
                [None if value is None else str(value) for value in column] if name in self.untyped else column
                for name, column in zip(columns, zip(*rows, strict=True), strict=True)
            )
            return pa.record_batch(list(values), schema=schema)

        return pa.RecordBatchReader.from_batches(schema, map(batch, iter(lambda: cursor.fetchmany(BATCH_ROWS), [])))
