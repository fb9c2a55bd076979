"""Opens the data of one call: its stretch of time, and with its late labels."""

import contextlib
import dataclasses
import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from apportion.database.session import Session
from apportion.database.templates import render
from apportion.errors import QueryError, require
from apportion.source.columns import Column, Source
from apportion.source.naming import concealed
from apportion.source.opening import Data, Opener, is_table_name, refuse_folder_alike
from apportion.source.stretch import Stretch
from apportion.source.table import Table, date_parts, narrow, quote_table_name, with_date_parts
from apportion.source.targets import join_targets
from apportion.source.timestamps import at_or_after, read_timestamps


@dataclass(frozen=True)
class Request:
    """The data of one call, kept so that its rows can be read again."""

    data: Data
    targets: Data = None
    identifier: str | None = None
    since: datetime.datetime | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    spans: bool = False
    """Find each chunk's first and last time, by which the store tells whether new data covers it."""
    before: datetime.datetime | None = None
    own_labels_first: bool = False
    """A reference of its own may number its rows as the data does, so `targets` only fills its gaps."""
    is_reference: bool = False

    def __post_init__(self) -> None:
        for key in ("data", "targets"):
            object.__setattr__(self, key, concealed(getattr(self, key)))

    def join_key(self) -> str:
        require(self.identifier, "targets= is joined by an identifier. Name it with identifier_column_name.")
        return str(self.identifier)


def _source(opener: Opener, data: Data, before: Mapping[str, str]) -> Source:
    session, options = opener.session, opener.options
    if opener.portable and session.user_connection is None and is_table_name(data):
        refuse_folder_alike(data)
        require(before, "To export SQL for a table's name, fit the calculator first or give it a connection.")
        types = {name: before.get(name, "VARCHAR") for name in opener.wanted if name in before or not date_parts(name)}
        # A warehouse may hold whole numbers as floats, and the SQL for floats serves both.
        types |= {name: "DOUBLE" for name, kind in types.items() if kind.endswith(("INT", "INTEGER"))}
        return Source(session, Table(quote_table_name(data), types), options, before, readable=False, portable=True)
    floats = tuple(name for name, kind in before.items() if Column(name, kind).is_float)
    table = dataclasses.replace(opener, numbers=floats).open(data)
    return Source(session, table, options, before, portable=opener.portable)


def open_request(
    opener: Opener, request: Request, time: str | None, labels: Sequence[str], reference_types: Mapping[str, str]
) -> Source:
    stretch = Stretch.of(time, opener.options, request.since, request.before)
    order = tuple(with_date_parts(filter(None, (time, request.identifier)))) if time else ()
    source = _source(dataclasses.replace(opener, stretch=stretch, order=order), request.data, reference_types)
    if (request.since or request.before) and time:
        times, ends = read_timestamps(source, time), (("", request.since), ("NOT ", request.before))
        where = " AND ".join(f"{no}({at_or_after(source, time, times, end)})" for no, end in ends if end)
        filtered = render("source/read.filtered", table=source.table.sql, where=where)
        source.table = dataclasses.replace(source.table, sql=filtered, parquet_files=0)
    if request.targets is not None:
        key = request.join_key()
        late = dataclasses.replace(opener, wanted=[key, *labels], everything=False)
        targets = _source(late, request.targets, reference_types)
        carried = narrow(source.table.types, None if opener.everything else opener.wanted)
        source.table = join_targets(source, targets, key, labels, carried, request.own_labels_first)
    return source


def _stop_pipes(session: Session) -> BaseException | None:
    """The failure of a Python function that rows streamed through, which DuckDB would report as its own."""
    for pipe in session.pipes:
        pipe.cancelled = True
    failure = next((pipe.failure for pipe in session.pipes if pipe.failure), None)
    session.pipes.clear()  # They refer back to the rows, and the cycle would hold a cursor open.
    return failure


@contextlib.contextmanager
def naming_faults(source: Source) -> Iterator[None]:
    """Turn the failure of a query over the source into the error that names its cause."""
    try:
        yield
    except Exception as error:
        cause = _stop_pipes(source.session) or error
        cause = (source.diagnose() if isinstance(cause, QueryError) else None) or cause
        if cause is error:
            raise
        raise cause from None
    finally:
        _stop_pipes(source.session)
