"""Where `apportion run` keeps results: `<monitor>_chunks` and `<monitor>_instances`, in a DuckDB file or as Parquet.

New chunks replace the stored ones of the same dates, and older history stays. Size chunks have no stable key, so
there everything is replaced.
"""

import contextlib
import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from apportion.chunks import PeriodBasedChunker
from apportion.database.output import replacing
from apportion.database.session import Connection, using
from apportion.database.templates import identifier, literal, render
from apportion.errors import ApportionError, InvalidDataError, StorageError
from apportion.results.result import Result
from apportion.source.files import path_list


def attach(connection: Connection, path: Path, name: str, *, read_only: bool = False) -> None:
    try:
        with using(connection):
            connection.execute(f"ATTACH {literal(path)} AS {name} (TYPE duckdb{', READ_ONLY' * read_only})")
    except InvalidDataError as error:
        locked = "lock" in str(error).lower()
        problem = "is locked by another program. Close that, and run again" if locked else f"cannot be opened: {error}"
        raise StorageError(f"{path} {problem}. Nothing was changed.") from None


class Store:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def has(self, table: str) -> bool:
        raise NotImplementedError

    def source(self, table: str) -> str:
        raise NotImplementedError

    def write(self, results: Mapping[str, Result]) -> None:
        """All of the results, or none."""
        raise NotImplementedError

    def _execute(self, template: str, **context: Any) -> list[tuple[Any, ...]]:
        with using(self.connection):
            return self.connection.execute(render(f"store.{template}", **context)).fetchall()

    def last_start(self, monitor: str, moment: datetime.datetime) -> datetime.datetime | None:
        """The start of the last stored chunk that has rows and begins no later than the moment."""
        return self._execute("last_start", chunks=self.source(f"{monitor}_chunks"), moment=moment)[0][0]

    def _stage(self, monitor: str, result: Result) -> tuple[str | None, bool]:
        """Prepare `merged_chunks` and `fresh_instances`. Return the instances to keep, and whether to write any."""
        keeps_history = isinstance(result.calculator.chunks, PeriodBasedChunker) and self.has(f"{monitor}_chunks")
        self.connection.register("fresh_chunks", result.to_arrow())
        self._execute("merge_chunks", stored=self.source(f"{monitor}_chunks") if keeps_history else None)
        if result.instances:
            self.connection.register("fresh_instances", result.to_instance_relation())
        elif self.has(f"{monitor}_instances"):
            # Contributions are no longer asked for: those of recomputed chunks must not outlive their values.
            self._execute("no_fresh_instances", stored=self.source(f"{monitor}_instances"))
        else:
            return None, False
        return self.source(f"{monitor}_instances") if keeps_history and self.has(f"{monitor}_instances") else None, True


class DatabaseStore(Store):
    def __init__(self, connection: Connection, database: str) -> None:
        super().__init__(connection)
        self._database = database

    def has(self, table: str) -> bool:
        return bool(self._execute("has_table", database=self._database, table=table))

    def source(self, table: str) -> str:
        return f"{self._database}.main.{identifier(table)}"

    def _columns(self, table: str) -> list[tuple[str, str]]:
        return [row[:2] for row in self.connection.execute(f"DESCRIBE {table}").fetchall()]

    def write(self, results: Mapping[str, Result]) -> None:
        self.connection.begin()
        try:
            for monitor, result in results.items():
                stored, has_instances = self._stage(monitor, result)
                if stored and self._columns(stored) == self._columns("fresh_instances"):
                    self._execute("update_instances", stored=stored)
                elif has_instances:
                    self._execute(
                        "replace",
                        table=self.source(f"{monitor}_instances"),
                        query=render("store.instances", stored=stored),
                    )
                self._execute("replace", table=self.source(f"{monitor}_chunks"), query=render("store.chunks"))
            with using(self.connection):
                self.connection.commit()
        except BaseException as error:
            with contextlib.suppress(ApportionError), using(self.connection):
                self.connection.rollback()
            if isinstance(error, InvalidDataError):
                raise StorageError(f"Cannot write the results, and the earlier ones are unchanged: {error}") from error
            raise


class ParquetStore(Store):
    def __init__(self, connection: Connection, folder: Path) -> None:
        super().__init__(connection)
        self._folder = folder

    def _path(self, table: str) -> Path:
        return self._folder / f"{table}.parquet"

    def has(self, table: str) -> bool:
        return self._path(table).exists()

    def source(self, table: str) -> str:
        return render("read.parquet", paths=path_list([self._path(table)]), several=False, partitioned=False)

    def write(self, results: Mapping[str, Result]) -> None:
        with contextlib.ExitStack() as drafts:  # Every file is written before any is moved into place.
            for monitor, result in results.items():
                stored, has_instances = self._stage(monitor, result)
                queries = {"chunks": render("store.chunks")}
                if has_instances:
                    queries["instances"] = render("store.instances", stored=stored)
                for table, query in queries.items():
                    self._execute(
                        "copy", query=query, path=drafts.enter_context(replacing(self._path(f"{monitor}_{table}")))
                    )


def open_store(connection: Connection, output: Path, attached_as: str | None) -> Store:
    in_database = output.suffix in (".duckdb", ".db", ".ddb")
    (output.parent if in_database else output).mkdir(parents=True, exist_ok=True)
    if not in_database:
        return ParquetStore(connection, output)
    if attached_as is None:
        attach(connection, output, "results")
    return DatabaseStore(connection, attached_as or "results")
