"""The two forms of a store, a DuckDB file and a folder of Parquet files: named tables that change all at once."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from apportion.database.output import flush, replacing
from apportion.database.session import Connection, Session, using
from apportion.database.templates import identifier, render
from apportion.errors import ApportionError, InvalidDataError
from apportion.monitors.store.locks import Patience, attach, only_writer
from apportion.source.files import path_list


def is_database(path: Path) -> bool:
    return path.suffix in (".duckdb", ".db", ".ddb")


class Form:
    """Changes are written as queries of the whole table, which a database can then improve on."""

    def __init__(self, connection: Connection, path: Path) -> None:
        self.session, self.path = Session(connection), path

    def names(self) -> list[str]:
        raise NotImplementedError

    def source(self, name: str) -> str:
        raise NotImplementedError

    def replace(self, name: str, query: str) -> None:
        raise NotImplementedError

    def view(self, name: str, table: str, where: str) -> None:
        self.replace(name, f"SELECT * FROM {self.source(table)} WHERE {where}")

    def has(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names())

    def columns(self, name: str) -> dict[str, str]:
        """None at all, if it cannot be read."""
        with contextlib.suppress(InvalidDataError):
            return self.session.types(self.source(name))
        return {}

    def insert(self, name: str, query: str) -> None:
        self.replace(
            name, render("monitors/store.union", table=self.source(name), query=query) if self.has(name) else query
        )

    def delete(self, name: str, where: str) -> None:
        self.replace(name, f"SELECT * FROM {self.source(name)} WHERE ({where}) IS NOT TRUE")

    def update(self, name: str, values: dict[str, str], where: str) -> None:
        self.replace(name, render("monitors/store.updated", table=self.source(name), values=values, where=where))

    def run(self, template: str, /, **context: Any) -> list[tuple[Any, ...]]:
        return self.session.fetch(render(template, **context))


class DatabaseForm(Form):
    def __init__(self, connection: Connection, path: Path, database: str) -> None:
        super().__init__(connection, path)
        self._database = database
        self._names = {name for (name,) in self.run("monitors/store.tables_and_views", database=database)}

    def names(self) -> list[str]:
        return sorted(self._names)

    def source(self, name: str) -> str:
        return f"{self._database}.main.{identifier(name)}"

    def replace(self, name: str, query: str) -> None:
        self.session.fetch(f"CREATE OR REPLACE TABLE {self.source(name)} AS {query}")
        self._names.add(name)

    def view(self, name: str, table: str, where: str) -> None:
        self.session.fetch(f"CREATE OR REPLACE VIEW {self.source(name)} AS SELECT * FROM {table} WHERE {where}")
        self._names.add(name)

    def insert(self, name: str, query: str) -> None:
        if self.has(name) and self.session.types(f"({query})").items() <= self.columns(name).items():
            self.session.fetch(f"INSERT INTO {self.source(name)} BY NAME ({query})")
        else:
            super().insert(name, query)

    def delete(self, name: str, where: str) -> None:
        self.session.fetch(f"DELETE FROM {self.source(name)} WHERE {where}")

    def update(self, name: str, values: dict[str, str], where: str) -> None:
        self.run("monitors/store.update", table=self.source(name), values=values, where=where)


class ParquetForm(Form):
    def __init__(self, connection: Connection, path: Path) -> None:
        super().__init__(connection, path)
        self._changed: dict[str, str] = {}
        self._commit = path / ".apportion-commit"

    def names(self) -> list[str]:
        return [*(file.stem for file in self.path.glob("*.parquet") if file.exists()), *self._changed]

    def has(self, name: str) -> bool:
        return name in self._changed or (self.path / f"{name}.parquet").exists()

    def source(self, name: str) -> str:
        if name in self._changed:
            return f"({self._changed[name]})"
        return render("monitors/store.parquet", paths=path_list([self.path / f"{name}.parquet"]))

    def replace(self, name: str, query: str) -> None:
        self._changed[name] = query

    def commit(self) -> None:
        draft = self._commit / "draft"
        draft.mkdir(parents=True)
        try:
            for name, query in self._changed.items():
                self.session.write(query, file := draft / f"{name}.parquet", in_order=True)
                flush(file, like=self.path / file.name)
            draft.rename(self._commit / "new")
        finally:
            self.finish_commit()

    def finish_commit(self) -> None:
        """Once `new` exists it is whole, and whoever holds the lock next moves it into place."""
        files = sorted((self._commit / "new").glob("*"))
        # Without links, as on Windows, the files change one by one.
        with contextlib.suppress(OSError):
            self._show_at_once(files)
        for file in files:
            file.replace(self.path / file.name)
        shutil.rmtree(self._commit, ignore_errors=True)

    def _show_at_once(self, files: list[Path]) -> None:
        """For a moment each file is a link through `shown`, so that one rename changes them all."""
        shown, old = self._commit / "shown", self._commit / "old"

        def point(link: Path, target: Path) -> None:
            (draft := self._commit / "link").unlink(missing_ok=True)
            draft.symlink_to(target.relative_to(link.parent))
            draft.replace(link)

        if not files:
            return
        if not shown.is_symlink():
            old.mkdir(exist_ok=True)
            point(shown, old)
        for public in (self.path / file.name for file in files):
            if public.exists() and not (old / public.name).exists():
                os.link(public, old / public.name)
            point(public, shown / public.name)
        point(shown, self._commit / "new")


def _rewrite(connection: Connection, path: Path, fill: Callable[[], object]) -> None:
    """Make the file anew, in a format that DuckDB 1.0 and later read. DuckDB cannot open a half-made one."""
    with replacing(path) as draft, using(connection):
        connection.execute(render("monitors/store.create", path=draft, name="draft"))
        try:
            fill()
        finally:
            connection.execute("DETACH draft")


def upgrade_readers(connection: Connection, path: Path, ours: list[str]) -> None:
    """A file that only DuckDB 2.0 opens is copied into the older format, unless it holds tables of the user's."""

    def copy() -> None:
        connection.execute("COPY FROM DATABASE results TO draft; CHECKPOINT results; DETACH results")

    with using(connection):
        ((needed,),) = connection.execute(render("monitors/store.needs_older_format", ours=ours)).fetchall()
    if needed:
        with contextlib.suppress(ApportionError):  # The results are stored by now, whatever comes of this.
            _rewrite(connection, path, copy)


@contextlib.contextmanager
def reading(connection: Connection, path: Path, patience: Patience, attached_as: str | None) -> Iterator[Form]:
    if not is_database(path) or not path.exists():
        yield ParquetForm(connection, path)
    elif attached_as and connection.sql(render("monitors/store.is_attached", name=attached_as)).fetchall():
        yield DatabaseForm(connection, path, attached_as)
    else:
        attach(connection, path, "results", patience, read_only=True)
        try:
            yield DatabaseForm(connection, path, "results")
        finally:
            connection.execute("DETACH results")


@contextlib.contextmanager
def writing(connection: Connection, path: Path, patience: Patience, name: str, ours: list[str]) -> Iterator[Form]:
    """All that is done to the form happens, or none of it. By the end, `ours` must list the store's tables."""
    if not is_database(path):
        with only_writer(path, path / ".apportion-lock", patience):
            folder = ParquetForm(connection, path)
            folder.finish_commit()
            yield folder
            folder.commit()
        return
    with only_writer(path, path.with_name(f".{path.name}.lock"), patience):
        if not path.exists():
            _rewrite(connection, path, lambda: None)
        attach(connection, path, name, patience, read_only=False)
        form = DatabaseForm(connection, path, name)
        try:
            form.session.fetch("BEGIN")
            yield form
            form.session.fetch("COMMIT")
            if name == "results":
                upgrade_readers(connection, path, ours)
        finally:
            form.session.cursor.close()
            with using(connection):
                connection.execute(f"USE memory; DETACH DATABASE IF EXISTS {name}")
