"""One pass of a calculator over one source: opens it, types it and cuts it into chunks."""

import dataclasses
import datetime
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import TYPE_CHECKING, Any

from apportion import limits
from apportion.chunks import PeriodBasedChunker
from apportion.database.session import Pipe, Relation, Session, connection_of
from apportion.database.templates import render
from apportion.engine.layout import Layout, Model
from apportion.engine.rows import Rows
from apportion.errors import InvalidDataError, NoRowsError, UndefinedMetricError, require
from apportion.source.columns import Column, Source
from apportion.source.opening import Data, Opener, is_table_name, quote_table_name, refuse_folder_alike
from apportion.source.table import Table, narrow
from apportion.source.targets import join_targets
from apportion.source.timestamps import Timestamps, at_or_after, read_timestamps

if TYPE_CHECKING:
    from apportion.calculators.base import Calculator

_DAYS = {"D": 1, "W": 7, "M": 28, "Q": 90, "Y": 365}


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


def columns_named(calculator: "Calculator", request: Request) -> list[str]:
    named = [calculator.timestamp_column, calculator.weight_column, request.identifier, *calculator.segments]
    return [name for name in (*named, *calculator.columns_read()) if name is not None]


class Run:
    def __init__(
        self,
        calculator: "Calculator",
        request: Request,
        *,
        fitting: bool = False,
        portable: bool = False,
        also: Sequence[str] | None = (),
        again: bool = False,
        on_reference: bool = False,
    ) -> None:
        """`also` names more columns to read; None is all of them. `again` says that the data has been read before."""
        self.calculator, self.request, self.fitting, self.portable = calculator, request, fitting, portable
        self.fitted = None if fitting else calculator.fitted
        self.model: Model = dict(self.fitted.model) if self.fitted else {}
        data = request.data
        self.session = Session(calculator.connection or (connection_of(data) if isinstance(data, Relation) else None))
        self._pipes: list[Pipe] = []
        self._options = dataclasses.replace(calculator.read_options, **request.reading)
        self._also, self._again = also, again
        self.on_reference = fitting or on_reference

    def __enter__(self) -> "Run":
        self.source = self._open()
        self.row_count = self.source.count_rows(self.calculator.timestamp_column)
        if not self.row_count and not self.portable:
            remedy = (
                "It has changed, or was a stream that is now used up." if self._again else "Check its path or filter."
            )
            ends = (("from", self.request.since), ("before", self.request.before))
            when = "".join(f" {word} {moment}" for word, moment in ends if moment)
            raise NoRowsError(f"The {'reference' if self.on_reference else 'data'} has 0 rows{when}. {remedy}")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        for pipe in self._pipes:
            pipe.cancelled = True
        cause = next((pipe.failure for pipe in self._pipes if pipe.failure), None) or error
        self._pipes.clear()  # They refer back to the rows, and the cycle would hold a cursor open.
        if isinstance(cause, InvalidDataError):
            if str(cause).endswith("is undefined for fewer than two rows."):
                raise UndefinedMetricError(f"{cause} Set zero_division to 'nan', 0 or 1 to go on.") from None
            if (diagnosed := self.source.diagnose(cause)) is not cause:
                raise diagnosed from None
        if cause is not None and cause is not error and not isinstance(error, KeyboardInterrupt):
            raise cause

    def _source(self, data: Data, wanted: Sequence[str], everything: bool = False) -> Source:
        before = self.fitted.types if self.fitted else {}
        if self.portable and self.session.user_connection is None and is_table_name(data):
            refuse_folder_alike(data)
            require(before, "To export SQL for a table's name, fit the calculator first or give it a connection.")
            types = {name: before.get(name, "VARCHAR") for name in wanted}
            # A warehouse may hold whole numbers as floats, and the SQL for floats serves both.
            types |= {name: "DOUBLE" for name, kind in types.items() if kind.endswith(("INT", "INTEGER"))}
            table = Table(quote_table_name(data), types)
            return Source(self.session, table, self._options, before, readable=False, portable=True)
        floats = tuple(name for name, kind in before.items() if Column(name, kind).is_float)
        table = Opener(self.session, self._options, wanted, everything, self.portable, floats).open(data)
        return Source(self.session, table, self._options, before, portable=self.portable)

    def _open(self) -> Source:
        calculator, request = self.calculator, self.request
        wanted = [*columns_named(calculator, request), *(self._also or ())]
        source = self._source(request.data, wanted, everything=self._also is None)
        if (request.since or request.before) and (name := calculator.timestamp_column):
            times, ends = read_timestamps(source, name), (("", request.since), ("NOT ", request.before))
            where = " AND ".join(f"{no}({at_or_after(source, name, times, end)})" for no, end in ends if end)
            source.table = dataclasses.replace(
                source.table, sql=render("read.filtered", table=source.table.sql, where=where), parquet_files=0
            )
        if request.targets is not None:
            require(request.identifier, "targets= is joined by an identifier. Name it with identifier_column_name.")
            names = calculator.target_columns()
            targets = self._source(request.targets, [str(request.identifier), *names])
            carried = narrow(source.table.types, None if self._also is None else wanted)
            source.table = join_targets(
                source, targets, str(request.identifier), names, carried, request.own_labels_first
            )
        return source

    @property
    def is_one_row_group(self) -> bool:
        """Likely, at this size. One thread would read it each time, where all threads read a copy."""
        return self.source.table.parquet_files == 1 and 200_000 < self.row_count < 2_000_000

    @property
    def stamps(self) -> list[str]:
        """The times that each chunk must find among its rows."""
        if self.timestamps is None:
            return []
        if self.request.spans or not isinstance(self.calculator.chunks, PeriodBasedChunker):
            return ["first_ts", "last_ts"]
        # Once the usual coverage is learned, only the last period's matters, and statistics may tell it.
        return [] if self.fitted and self.timestamps.last else ["last_ts"]

    def layout(self) -> Layout:
        layout = self.calculator.lay_out(self)
        self.model |= layout.facts
        layout.watches_outputs = not self.portable and not self._again
        self._component_count = len(layout.components)
        return layout

    def _chunked(self, typed: Rows, timestamps: Timestamps | None, layout: Layout) -> Rows:
        chunker = self.calculator.chunks
        if isinstance(chunker, PeriodBasedChunker):
            assert timestamps is not None
            rows = typed.then("chunks.by_period", "chunked", chunker=chunker, time=timestamps.local("ts"))
            # Days and longer periods are few by nature, and counting them would cost a scan.
            few = not typed.segments and chunker.offset not in ("min", "h")
            groups = timestamps.days // _DAYS[chunker.offset] + 1 if few else None
            if not self.portable and (layout.counts_empty_periods or not few):
                chunks, span, segments, groups = self.session.one(rows.query("chunks.counts"))
                if layout.counts_empty_periods:
                    chunks, groups = span, span * segments
                self._enforce_limits(chunks, segments, groups)
            return dataclasses.replace(rows, groups=groups, dense=few and timestamps.days > 0)

        size = groups = None
        if not self.portable:
            size = chunker.size_for(self.row_count)
            chunks, segments = -(-self.row_count // size), 1
            if typed.segments:
                (segments,) = self.session.one(typed.query("chunks.segment_count"))
            groups = min(chunks * segments, self.row_count)
            self._enforce_limits(chunks, segments, groups)
        unsorted = timestamps is not None and (
            self.portable
            or self.source.is_reordered
            or bool(self.source.inspect("first_not_rising", column=timestamps.sql, strictly=False))
        )
        context = {"chunker": chunker, "size": size, "total": self.row_count, "table": self.source.table.sql}
        rows = typed.then("chunks.by_size", "chunked", unsorted=unsorted, **context)
        costly = rows.costly or unsorted
        return dataclasses.replace(rows, costly=costly, groups=groups, dense=not typed.segments, chunk_size=size)

    def _enforce_limits(self, chunks: int, segments: int, groups: int) -> None:
        limits.enforce("segments", segments)
        limits.enforce("chunks", chunks)
        limits.enforce("result rows", groups * self._component_count)

    def rows(
        self, layout: Layout, *, numbered: bool = False, by_row: bool = True, more: Mapping[str, str] | None = None
    ) -> Rows:
        """Typed rows with their chunk. They have `position` if `numbered`, or if something needs it.

        Without `by_row`, no row's own value or effect will be asked for.
        """
        calculator, source = self.calculator, self.source
        columns = {}
        numbered |= by_row and layout.ranks_classes
        if numbered or calculator.numbers_rows(self) or not isinstance(calculator.chunks, PeriodBasedChunker):
            columns["position"] = source.position
        self.has_positions = "position" in columns
        self.timestamps = None
        if name := calculator.timestamp_column:
            self.timestamps = read_timestamps(source, name)
            columns["ts"] = self.timestamps.sql
            layout.carried = self.stamps if self.request.spans else []
        segments = []
        for index, segment in enumerate(source.natural(name, verbatim=True) for name in calculator.segments):
            columns[f"segment_{index}"] = segment.sql
            segments.append(Column(f"segment_{index}", segment.type))
        if name := calculator.weight_column:
            problem = f"The weight {name!r} is negative, infinite or missing"
            remedy = "Correct those rows; a weight of 0 leaves a row out."
            columns["w"] = source.bounded(name, 0, sys.float_info.max, problem, remedy, needed=True)
        step = render("steps.typed", table=source.table.sql, columns=columns | layout.columns | dict(more or {}))
        typed = Rows(
            self.session,
            (step,),
            "apportion_source",
            tuple(segments),
            weighted="w" in columns,
            portable=self.portable,
            costly=bool(source.table.untyped),
            pipes=self._pipes,
        )
        rows = self._chunked(typed, self.timestamps, layout)
        return rows.add("derived", layout.derived) if layout.derived else rows
