"""Opens whatever the user passed as data."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from apportion.database.session import BATCH_ROWS, Connection, Relation, Session, connection_of, using
from apportion.database.templates import identifier, render
from apportion.errors import InvalidArgumentsError, InvalidDataError, NotExportableError, QueryError, require, unknown
from apportion.source import files, strays, text
from apportion.source.delimited import find_layout, tidy
from apportion.source.frames import as_arrow
from apportion.source.globs import lasting_paths
from apportion.source.options import ReadOptions
from apportion.source.parquet import parquet_table
from apportion.source.rehearsal import in_transaction, rehearse, telling_of_abort
from apportion.source.table import POSITION, Table, narrow

Data = Any
"""A path, glob or folder, a list of them, a relation, a table's name, or a pandas, Polars or Arrow object."""


def is_table_name(data: Data) -> bool:
    return isinstance(data, str) and not files.format_of(Path(data)) and not any(mark in data for mark in "/\\*")


def quote_table_name(name: str) -> str:
    return ".".join(identifier(part.strip('"')) for part in name.split("."))


def _catalog(connection: Connection) -> list[tuple[Any, ...]]:
    with using(connection):
        return connection.sql(render("source/read.catalog")).fetchall()


def refuse_folder_alike(table: str, folder: Path = Path()) -> None:
    require(
        not (folder / table).is_dir() or not files.expand(folder / table),
        f"{table!r} could name both a table and a folder of data. Write './{table}' for the folder, or put the "
        f"table's schema before its name, as in 'main.{table}'.",
    )


def find_table(connection: Connection, name: str, folder: Path = Path()) -> tuple[str, Relation] | None:
    """The quoted name and the rows of a table or view. A data folder of that name within `folder` is an error."""
    for quoted in (identifier(name), quote_table_name(name)):
        with (
            using(connection),
            contextlib.suppress(duckdb.CatalogException, duckdb.BinderException, duckdb.ParserException),
        ):
            relation = connection.sql(f"SELECT * FROM {quoted}")
            refuse_folder_alike(name, folder)
            return quoted, relation
    return None


@dataclasses.dataclass(frozen=True)
class Opener:
    session: Session
    options: ReadOptions
    wanted: Collection[str]
    everything: bool = False
    """Make all columns available, not only the wanted ones."""
    portable: bool = False
    """Give SQL that runs anywhere: copy and register nothing."""
    numbers: tuple[str, ...] = ()
    """Columns known to hold floats. A CSV file's are quicker to parse as it is read than from a copy of their text."""

    def open(self, data: Data) -> Table:
        connection = self.session.user_connection
        if connection is not None and is_table_name(data):
            if found := find_table(connection, data):
                return self._named_table(connection, *found)
            if not os.path.exists(data):
                raise unknown("table", data, (entry[0] for entry in _catalog(connection)))
        if isinstance(data, str | os.PathLike):
            return self._files([data])
        if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
            return self._files(list(data))
        if self.portable:
            raise InvalidArgumentsError("to_sql needs a source that SQL can name: a path, a glob or a table's name.")
        return self._relation(data) if isinstance(data, Relation) else self._frame(data)

    def _narrow(self, columns: Collection[str]) -> list[str]:
        return narrow(columns, None if self.everything else self.wanted)

    def _copy(self, table: Table) -> Table:
        """Read once what is slow or impossible to read twice. Columns left behind stay listed, as suggestions."""
        numbered = POSITION not in table.types and not self.session.setting("preserve_insertion_order")
        columns = self._narrow(table.types) + [POSITION] * (POSITION in table.types and not self.everything)
        stored = self.session.store(render("source/read.copy", table=table.sql, columns=columns, numbered=numbered))
        return dataclasses.replace(table, sql=stored, types=table.types | self.session.types(stored))

    def _files(self, patterns: list[files.Pattern]) -> Table:
        kind, found = files.find_files(patterns)
        paths = lasting_paths(self.session, patterns) if self.portable else files.path_list(found)
        if kind == "parquet":
            self.session.read_pages_on_demand()
            return parquet_table(self.session, found, paths, self.wanted, self.options.timezone)
        if self.portable:
            if self.options.encoding:
                raise NotExportableError("encoding= needs Python at run time. Save the file as UTF-8.")
            return self._text(kind, found, paths)
        if not self.options.encoding:
            # What DuckDB refuses gets another try: numbers such as "1 000" as text, and then mixed line ends tidied.
            for numbers in dict.fromkeys([self.numbers if kind == "csv" else (), ()]):
                try:
                    return self._copy(self._text(kind, found, numbers=numbers))
                except strays.StrayRowError:
                    raise
                except InvalidDataError:
                    continue
        with tempfile.TemporaryDirectory(prefix="apportion-") as folder:
            copies = {}
            for at, path in enumerate(found):
                place = Path(folder, *(part for part in path.parent.parts if "=" in part))
                place.mkdir(parents=True, exist_ok=True)
                copies[tidy(path, self.options.encoding, place / f"{at}.{kind}")] = path
            try:
                return self._copy(self._text(kind, list(copies)))
            except InvalidDataError as error:
                sought = copies if kind == "csv" and isinstance(error, QueryError) else ()
                stray = strays.find_in_body((path, find_layout(path, self.wanted, self.options)) for path in sought)
                raise text.explain_text_error(stray or error, copies) from None

    def _text(self, kind: str, found: list[Path], paths: str | None = None, numbers: Collection[str] = ()) -> Table:
        if kind == "csv":
            return text.csv_table(self.session, found, paths, self.wanted, self.options, numbers)
        return text.json_table(self.session, found, paths or files.path_list(found), self.wanted)

    def _named_table(self, connection: Connection, quoted: str, relation: Relation) -> Table:
        with using(connection):
            types = dict(zip(relation.columns, map(str, relation.types), strict=True))
        if self.portable:
            with using(connection):
                ((database, schema),) = connection.sql("SELECT current_database(), current_schema()").fetchall()
            # The name stays as it was written, so our cursor must look where the user's connection does.
            self.session.fetch(f"USE {identifier(database)}.{identifier(schema)}")
            return Table(quoted, types)
        alike = [entry for entry in _catalog(connection) if quoted.lower().endswith(identifier(entry[0]).lower())]
        stored = len(alike) == 1 and alike[0][3]
        # Our cursor sees committed, permanent tables. Anything else is read through the user's connection.
        if stored and not in_transaction(connection):
            name, schema, database, _ = alike[0]
            return Table(".".join(map(identifier, (database, schema, name))), types)
        return self._relation(relation, stored=stored)

    def _relation(self, relation: Relation, *, stored: bool = False) -> Table:
        connection = connection_of(relation)
        if not stored and in_transaction(connection):
            rehearse(relation, None if self.everything else self.wanted)
        with telling_of_abort(connection), using(connection):
            types = dict(zip(relation.columns, map(str, relation.types), strict=True))
            columns = [*map(identifier, self._narrow(types)), f"row_number() OVER () - 1 AS {POSITION}"]
            with relation.project(", ".join(columns)).to_arrow_reader(BATCH_ROWS) as reader:
                return self._copy(Table(self.session.register(reader), types | {POSITION: "BIGINT"}))

    def _frame(self, data: Data) -> Table:
        data, names = as_arrow(data, self.wanted, self.everything)
        name = self.session.register(data)
        types = self.session.types(name)
        lowered = {column.lower() for column in types}
        # Columns left behind stay listed, as suggestions.
        left = {column: "NULL" for column in names if column.lower() not in lowered and not self.everything}
        table = Table(name, left | types)
        return self._copy(table) if isinstance(data, pa.RecordBatchReader) else table
