"""A DuckDB query, and a table or a query in another DuckDB file: `other.duckdb#table`."""

import contextlib
import os
from collections.abc import Iterator

import duckdb

from apportion.database.session import Connection, Relation, Session, connect, using
from apportion.database.templates import identifier, render
from apportion.errors import require
from apportion.source.kinds.base import Related
from apportion.source.naming import is_query
from apportion.source.table import quote_table_name


def _select(connection: Connection, sql: str) -> Relation:
    with using(connection):
        require(
            [statement.type for statement in connection.extract_statements(sql)] == [duckdb.StatementType.SELECT],
            "A query that is a source must be one SELECT, which changes nothing.",
        )
        return connection.sql(sql)


class Query(Related):
    @contextlib.contextmanager
    def relation(self, session: Session) -> Iterator[Relation]:
        folder = self.address.name.folder
        # DuckDB's file_search_path would still prefer a file of that name in the working folder.
        with contextlib.chdir(folder) if folder.is_absolute() else contextlib.nullcontext():
            yield _select(session.user_connection or session.branch().cursor, self.address.place)


class DatabaseFile(Related):
    remedy = "Check the file. If it is open for writing, close it, or pass the connection that has it open."

    def connect(self) -> None:
        self.path, self.is_ordered = self.address.only_file(), not is_query(self.address.part)
        require(self.address.part, f"{self.address.name} names no table. Add #table, or # and a query.")

    @contextlib.contextmanager
    def relation(self, session: Session) -> Iterator[Relation]:
        attached = session.fetch(render("source/databases.attached"))
        # A process may open a file only once.
        name = next((name for name, path in attached if os.path.exists(path) and self.path.samefile(path)), None)
        with session.branch().cursor if name else connect(session.setting("memory_limit")) as connection:
            if not name:
                connection.execute(render("source/databases.attach", path=self.path, name=(name := "apportion_source")))
            connection.execute(f"USE {identifier(name)}")
            yield _select(connection, f"FROM {self.address.rows_sql(quote_table_name(self.address.part))}")
