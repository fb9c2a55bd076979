"""What a kind of source must say. It gives its rows as a stream, as local files, or as a relation."""

import contextlib
import functools
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from apportion.database.session import Relation, Session
from apportion.errors import InvalidDataError, require
from apportion.source.files import expand
from apportion.source.naming import Named, is_query
from apportion.source.options import ReadOptions
from apportion.source.stretch import Stretch


class AbsentError(InvalidDataError):
    """Nothing is there, which for late labels only means not yet."""


@dataclass(frozen=True)
class Address:
    name: Named
    place: str = field(repr=False)
    part: str = field(default="", repr=False)
    """What follows `#`."""

    def local_files(self) -> list[Path]:
        if not (found := expand(self.place)):
            raise AbsentError(f"No data file matches {self.name!r}. Check the path.")
        return found

    def only_file(self) -> Path:
        path, *others = self.local_files()
        require(not others, f"{self.name} matches several databases. Name one.")
        return path

    def rows_sql(self, table: str) -> str:
        """What can follow FROM: the part if it is a query, or else its quoted `table`."""
        return f"(\n{self.part.strip().rstrip(';')}\n) AS apportion_rows" if is_query(self.part) else table


class Reader:
    remedy = "Check its name, the login and the connection."

    def __init__(self, address: Address, closing: contextlib.ExitStack) -> None:
        self.address, self.closing = address, closing
        self.connect()

    def connect(self) -> None:
        """Find the source, and leave to `closing` whatever must be closed."""

    def fingerprint(self) -> object:
        """Something that changes when the rows do. None if only reading them can tell."""
        return None


@dataclass(frozen=True)
class Parts:
    """Parquet files that can be read where they are."""

    files: list[Path]
    constants: dict[str, list[str | None]]
    """The columns that the files leave out, with each file's value as text."""


class Streamed(Reader):
    schema: pa.Schema
    is_ordered = False
    untyped: Collection[str] = ()
    """Columns that come as text, whose values decide their type. It is known once `scan` has been called."""

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        raise NotImplementedError

    def parts(self, stretch: Stretch) -> Parts | None:
        return None


class Staged(Reader):
    @functools.cached_property
    def folder(self) -> Path:
        return Path(self.closing.enter_context(tempfile.TemporaryDirectory(prefix="apportion-"))).resolve()

    @functools.cached_property
    def origins(self) -> dict[str, str]:
        """What errors should call our own paths."""
        return {}

    def scratch(self, name: PurePath) -> Path:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def in_own_words(self, text: object) -> str:
        return functools.reduce(lambda done, pair: done.replace(*pair), self.origins.items(), str(text))

    def stage(self, wanted: Collection[str] | None, stretch: Stretch, options: ReadOptions) -> Any:
        """Put what is needed in the folder, and name it as a source."""
        raise NotImplementedError

    @property
    def columns_left(self) -> Collection[str]:
        """Those that `stage` did not fetch."""
        return ()

    def options(self, given: ReadOptions) -> ReadOptions:
        """How to read what was staged."""
        return given


class Related(Reader):
    is_ordered = False

    def relation(self, session: Session) -> contextlib.AbstractContextManager[Relation]:
        raise NotImplementedError


def as_reader(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(schema, (batch.select(schema.names).cast(schema) for batch in batches))
