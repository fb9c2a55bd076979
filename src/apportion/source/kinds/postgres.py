"""A table or a query in Postgres: `postgresql://host/database#table`."""

import pyarrow as pa

from apportion.database.templates import render
from apportion.errors import library, require
from apportion.source.kinds.base import Streamed
from apportion.source.stretch import Stretch
from apportion.source.table import quote_table_name

_BATCH_BYTES = 2**22


class Postgres(Streamed):
    def connect(self) -> None:
        address = self.address
        require(address.part, f"{address.name} names no table. Add #table, or #SELECT and the rest of a query.")
        connection = library("adbc_driver_postgresql.dbapi", "postgres").connect(address.place)
        self.cursor = self.closing.enter_context(self.closing.enter_context(connection).cursor())
        self.cursor.execute("SET TRANSACTION READ ONLY")
        self.cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
        self.rows = address.rows_sql(quote_table_name(address.part))
        self.schema = self._run(f"SELECT * FROM {self.rows} LIMIT 0").read_all().schema

    def _run(self, sql: str) -> pa.RecordBatchReader:
        self.cursor.execute(sql)
        return self.cursor.fetch_record_batch()

    def fingerprint(self) -> object:
        return self._run(render("source/databases.postgres_fingerprint", rows=self.rows)).read_all().to_pylist()

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        # The driver has no Arrow type for NUMERIC, UUID and the like. As text they lose no digit.
        kinds = {name: self.schema.field(name).type for name in columns}
        foreign = [name for name, kind in kinds.items() if isinstance(kind, pa.BaseExtensionType) or kind == "binary"]
        self.untyped = [name for name in foreign if getattr(kinds[name], "type_name", "") == "numeric"]
        casts = {name: "TEXT" if name in foreign else None for name in columns}
        where = stretch.condition(self.schema)
        return self._run(render("source/databases.select", rows=self.rows, casts=casts, where=where))
