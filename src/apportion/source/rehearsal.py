"""Keeps a failing view from aborting the user's open transaction.

DuckDB has no savepoints: a query that fails as it runs takes its transaction with it. So another cursor tries it.
"""

import contextlib
import re
from collections.abc import Collection, Iterator

import duckdb

from apportion.database.session import Connection, Relation, connection_of, reason, using
from apportion.database.templates import literal, render
from apportion.errors import InvalidDataError
from apportion.source.table import narrow


def in_transaction(connection: Connection) -> bool:
    with using(connection):
        first, second = (connection.sql("SELECT txid_current()").fetchall() for _ in range(2))
    return first == second


def rehearse(relation: Relation, wanted: Collection[str] | None) -> None:
    """Fail as the relation would on the committed rows. What only the user's connection can see is passed over."""
    connection = connection_of(relation)
    with using(connection), connection.cursor() as cursor:
        query = relation.sql_query()
        ((path,),) = connection.sql("SELECT current_setting('search_path')").fetchall()
        views = [sql for (sql,) in connection.sql(render("source/read.views")).fetchall()]
        committed = {sql for (sql,) in cursor.sql(render("source/read.views")).fetchall()}
        with contextlib.suppress(duckdb.Error):
            cursor.execute(f"SET search_path = {literal(path)}")
        for sql in views:
            if sql and sql not in committed and "_scan()" not in sql:  # That would be a registered Python object.
                with contextlib.suppress(duckdb.Error):
                    cursor.execute(re.sub(r"^CREATE VIEW", "CREATE TEMP VIEW", sql))
        try:
            trial = render("source/read.every_value", query=query, columns=narrow(relation.columns, wanted))
            plan = cursor.execute(f"EXPLAIN (FORMAT json) {trial}").fetchall()
        except duckdb.Error:
            return
        try:
            if "ARROW_SCAN" not in str(plan):  # A stream can be read only once.
                cursor.execute(trial).fetchall()
        except (duckdb.InvalidInputException, duckdb.DataError, duckdb.IOException) as error:
            raise InvalidDataError(
                f"{reason(error).rstrip('.')}. This was tried on the committed rows, so your transaction is intact. "
                "If the transaction mends the fault, commit it first."
            ) from None


@contextlib.contextmanager
def telling_of_abort(connection: Connection) -> Iterator[None]:
    """For the failures that a rehearsal cannot foresee, in rows that are uncommitted or temporary."""
    try:
        yield
    except InvalidDataError as error:
        try:
            with using(connection):
                connection.sql("SELECT 1").fetchall()
        except InvalidDataError:
            raise InvalidDataError(f"{error}\nDuckDB has aborted your open transaction. Run ROLLBACK.") from None
        raise
