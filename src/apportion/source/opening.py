"""Opens whatever the user passed as data."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from apportion.database.session import BATCH_ROWS, Connection, Relation, Session, connection_of, using
from apportion.database.templates import identifier, render
from apportion.errors import (
    ApportionError,
    InvalidArgumentsError,
    InvalidDataError,
    NotExportableError,
    QueryError,
    require,
    unknown,
)
from apportion.source import files, strays, text
from apportion.source.delimited import find_layout, tidy
from apportion.source.frames import as_arrow
from apportion.source.globs import lasting_paths
from apportion.source.kinds.base import Parts, Related, Staged, Streamed
from apportion.source.kinds.choosing import needs_reader, only_source, reader_of
from apportion.source.naming import Named, is_query
from apportion.source.options import ReadOptions
from apportion.source.parquet import parquet_table
from apportion.source.rehearsal import in_transaction, rehearse, telling_of_abort
from apportion.source.stitching import folder_keys
from apportion.source.stretch import Stretch
from apportion.source.table import (
    DATE_FOLDERS,
    POSITION,
    Table,
    date_parts,
    find_column,
    narrow,
    quote_table_name,
    with_date_parts,
)

Data = Any
"""A path, glob, folder, URL or query, a list of paths, a relation, a table's name, or a frame."""


def is_table_name(data: Data) -> bool:
    if not isinstance(data, str) or files.format_of(Path(data)) or any(mark in data for mark in "/\\*"):
        return False
    return os.path.isdir(data) or data.lower().endswith(".db") or not needs_reader(data)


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


def _types(relation: Relation) -> dict[str, str]:
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def _schema(relation: Relation) -> pa.Schema:
    return relation.limit(0).to_arrow_table().schema


def _listing(table: Table, names: Collection[str]) -> Table:
    """Columns left behind stay listed, as suggestions."""
    lowered = {column.lower() for column in table.types}
    return dataclasses.replace(table, types={one: "NULL" for one in names if one.lower() not in lowered} | table.types)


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
    stretch: Stretch = dataclasses.field(default_factory=Stretch)
    order: tuple[str, ...] = ()
    """The columns to sort by, where the source's rows have no order."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "wanted", list(dict.fromkeys(with_date_parts(self.wanted))))

    def open(self, data: Data) -> Table:
        connection = self.session.user_connection
        if connection is not None and is_table_name(data):
            if found := find_table(connection, data):
                return self._named_table(connection, *found)
            if not os.path.exists(data):
                raise unknown("table", data, (entry[0] for entry in _catalog(connection)))
        if needs_reader(data := only_source(data)):
            return self._exported(Named(os.fspath(data))) if self.portable else self._read(data)
        if isinstance(data, str | os.PathLike):
            return self._files([data])
        if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
            return self._files(list(data))
        if self.portable:
            raise InvalidArgumentsError("to_sql needs a source that SQL can name: a path, a glob or a table's name.")
        return self._relation(data) if isinstance(data, Relation) else self._frame(data)

    def _narrow(self, columns: Collection[str]) -> list[str]:
        return narrow(columns, None if self.everything else self.wanted)

    def _copy(self, table: Table, *, is_ordered: bool = True) -> Table:
        """Read once what is slow or impossible to read twice. Columns left behind stay listed, as suggestions."""
        numbered = POSITION not in table.types and not self.session.setting("preserve_insertion_order")
        columns = self._narrow(table.types) + [POSITION] * (POSITION in table.types and not self.everything)
        order = [] if is_ordered else [found for name in self.order if (found := find_column(name, columns))]
        stored = self.session.store(
            render("source/read.copy", table=table.sql, columns=columns, numbered=numbered, order=order)
        )
        return dataclasses.replace(table, sql=stored, types=table.types | self.session.types(stored), parquet_files=0)

    def _exported(self, name: Named) -> Table:
        if name.has_secrets or not is_query(name, name.folder):
            raise NotExportableError(
                f"SQL cannot name {name}. Export the SQL for a table's name, and make that a view of the source."
            )
        with reader_of(name) as reader:
            assert isinstance(reader, Related)
            with reader.relation(self.session) as relation, using(connection_of(relation)):
                return Table(f"(\n{name.strip().rstrip(';')}\n)", _types(relation))

    def _read(self, data: files.Pattern) -> Table:
        logged = len(self.session.log)
        with reader_of(data) as reader:
            hidden = reader.address.name.has_secrets
            if isinstance(reader, Staged):
                table = self._staged(reader)
            elif isinstance(reader, Related):
                table = self._related(reader)
            else:
                assert isinstance(reader, Streamed)
                parts = None if hidden else reader.parts(self.stretch)
                table = (parts and self._parts(parts, reader.schema)) or self._streamed(reader)
        if hidden:
            del self.session.log[logged:]
        return table

    def _staged(self, reader: Staged) -> Table:
        staged = reader.stage(None if self.everything else self.wanted, self.stretch, self.options)
        try:
            table = dataclasses.replace(self, options=reader.options(self.options)).open(staged)
            table = table if table.sql.isidentifier() else self._copy(table)  # Its files are about to go.
        except ApportionError as error:
            raise type(error)(reader.in_own_words(error)) from None
        return _listing(table, reader.columns_left)

    def _related(self, reader: Related) -> Table:
        with reader.relation(self.session) as relation:
            with using(connection_of(relation)):
                if where := self.stretch.condition(_schema(relation)):
                    relation = relation.filter(where)
            return self._relation(relation, is_ordered=reader.is_ordered)

    def _streamed(self, reader: Streamed) -> Table:
        names, failures = reader.schema.names, []
        as_arrow(reader.schema.empty_table(), self.wanted, self.everything)  # Refuses what no scan could mend.
        stream = reader.scan(list(dict.fromkeys(self._narrow(names))), self.stretch)

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from stream
            except Exception as error:  # DuckDB would report it as its own, with a traceback in the message.
                failures.append(error)

        table = self._frame(pa.RecordBatchReader.from_batches(stream.schema, batches()), reader.is_ordered)
        if failures:
            raise failures[0]
        table = dataclasses.replace(table, untyped=frozenset(reader.untyped), decimal_hint=".")
        return _listing(table, () if self.everything else names)

    def _parts(self, parts: Parts, schema: pa.Schema) -> Table | None:
        """In place, unless the files need more than their table's constants and the columns added since."""
        session, needed = self.session, self._narrow(schema.names)
        session.read_pages_on_demand()
        stored = [name for name in needed if name not in parts.constants]
        table = parquet_table(session, parts.files, files.path_list(parts.files), stored, self.options.timezone)
        lacking = [name for name in needed if name in parts.constants or name not in table.types]
        if not lacking:
            return _listing(table, schema.names)
        if not table.parquet_files or "file_index" in table.types:
            return None
        types = session.types(session.register(schema.empty_table().select(lacking)))
        made = {
            name: [render("source/read.of_file", values=parts.constants.get(name, []), type=types[name])]
            for name in lacking
        }
        sql = render("source/read.remade", table=table.sql, columns={one: [identifier(one)] for one in needed} | made)
        return _listing(Table(sql, session.types(sql)), schema.names)

    def _files(self, patterns: list[files.Pattern]) -> Table:
        kind, found = files.find_files(patterns)
        if not self.wanted and set(date_parts(DATE_FOLDERS)) <= set(folder_keys(found[0].parent)):
            return dataclasses.replace(self, wanted=[DATE_FOLDERS])._files(patterns)  # Keys come only when asked for.
        found = self.stretch.among(found)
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
            types = _types(relation)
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

    def _relation(self, relation: Relation, *, stored: bool = False, is_ordered: bool = True) -> Table:
        connection = connection_of(relation)
        if not stored and in_transaction(connection):
            rehearse(relation, None if self.everything else self.wanted)
        with telling_of_abort(connection), using(connection):
            types = _types(relation)
            columns = list(map(identifier, self._narrow(types)))
            if is_ordered:
                columns.append(f"row_number() OVER () - 1 AS {POSITION}")
                types[POSITION] = "BIGINT"
            with relation.project(", ".join(columns)).to_arrow_reader(BATCH_ROWS) as reader:
                return self._copy(Table(self.session.register(reader), types), is_ordered=is_ordered)

    def _frame(self, data: Data, is_ordered: bool = True) -> Table:
        data, names = as_arrow(data, self.wanted, self.everything)
        name = self.session.register(data)
        table = _listing(Table(name, self.session.types(name)), () if self.everything else names)
        return self._copy(table, is_ordered=is_ordered) if isinstance(data, pa.RecordBatchReader) else table
