"""How rows are cut into chunks, under NannyML's names."""

import datetime
from dataclasses import dataclass, field, replace
from typing import Any

from apportion.arguments import Names, as_subset
from apportion.engine.measuring import measure
from apportion.errors import choose, require, unknown
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import Component
from apportion.metrics.sums import Inputs
from apportion.options import check_options
from apportion.plan.layout import Layout, Model
from apportion.plan.spec import CALCULATE, Chunking, Period, Spec
from apportion.recipe import Recipe
from apportion.source.columns import Source
from apportion.source.request import Request

ROW_COUNT = Layout({}, [Component.of(COLUMN["rows_count"], Inputs({"x": "1"}, "1"))])
_PERIODS = {
    Period("minute", minutes=1): ("min", "T"),
    Period("hour", minutes=60): ("h", "H"),
    Period("day", minutes=24 * 60): ("D", "d"),
    Period("week", minutes=7 * 24 * 60): ("W", "w", "W-SUN"),
    Period("month", months=1): ("M", "m", "ME", "MS"),
    Period("quarter", months=3): ("Q", "q", "QE", "QS", "Q-DEC"),
    Period("year", months=12): ("Y", "y", "A", "YE", "YS", "A-DEC", "Y-DEC"),
}


@dataclass(frozen=True, eq=False)
class Chunk:
    key: str
    data: Any = field(repr=False)
    chunk_index: int
    start_index: int
    end_index: int
    start_datetime: datetime.datetime | None
    end_datetime: datetime.datetime | None

    def __len__(self) -> int:
        return len(self.data)


@dataclass
class _Counting(Recipe):
    spec: Spec

    def lay_out(self, source: Source, model: Model) -> Layout:
        return replace(ROW_COUNT, numbered=True)


class Chunker:
    """The base of the four chunkers."""

    @property
    def chunking(self) -> Chunking:
        raise NotImplementedError

    def spec(self, time: str | None = None) -> Spec:
        time = time or getattr(self, "timestamp_column_name", None)
        require(time or not self.chunking.period, "Period chunks need timestamp_column_name.")
        return Spec(time=time, chunking=self.chunking)

    def split(self, data: Any, columns: Names | None = None) -> list[Chunk]:
        """The chunks of a pandas frame, each with its rows as `data`."""
        import pandas as pd

        require(
            isinstance(data, pd.DataFrame),
            f"split takes a pandas frame, not a {type(data).__name__}. Give other data to a calculator, with chunker=.",
        )
        with _Counting(self.spec()).reading(Request(data, spans=True), CALCULATE) as reading:
            rows = (job := reading.job(reading.layout())).rows()
            counted = measure(job, rows)[1].sort_by("chunk").to_pylist()
            order = f"chunk ASC, {'first_ts ASC, ' * bool(job.times)}position ASC"
            positions = rows.session.arrow(rows.everything(order))["position"].to_numpy()
        chosen = data if columns is None else data[as_subset(columns, "columns", list(data.columns))]
        ordered = chosen.iloc[positions].reset_index(drop=True)
        fields = ("chunk_index", "start_index", "end_index", "chunk_start_date", "chunk_end_date")
        return [
            Chunk(row["chunk_key"], ordered.iloc[row["start_index"] : row["end_index"] + 1], *map(row.get, fields))
            for row in counted
        ]


@dataclass(frozen=True)
class PeriodBasedChunker(Chunker):
    """One chunk a calendar period: 'min', 'h', 'D', 'W' (Monday to Sunday), 'M', 'Q' or 'Y'."""

    timestamp_column_name: str | None = None
    offset: str = "W"

    def __post_init__(self) -> None:
        check_options(self)
        object.__setattr__(self, "offset", _PERIODS[self.period][0])

    @property
    def period(self) -> Period:
        for period, spellings in _PERIODS.items():
            if self.offset.removeprefix("1") in (period.unit, *spellings):
                return period
        raise unknown("chunk_period", self.offset, (spellings[0] for spellings in _PERIODS.values()))

    @property
    def chunking(self) -> Chunking:
        return Chunking(self.period)


def _validate(option: str, amount: int, incomplete: str) -> None:
    require(amount >= 1, f"{option} must be a whole number of at least 1, not {amount!r}.")
    choose("value of incomplete", incomplete, ("keep", "append", "drop"))


@dataclass(frozen=True)
class SizeBasedChunker(Chunker):
    """Chunks of so many rows. Leftover rows are a chunk (`keep`), join the last (`append`), or go (`drop`)."""

    chunk_size: int
    incomplete: str = "keep"
    timestamp_column_name: str | None = None

    def __post_init__(self) -> None:
        check_options(self)
        _validate("chunk_size", self.chunk_size, self.incomplete)

    @property
    def chunking(self) -> Chunking:
        return Chunking(size=self.chunk_size, incomplete=self.incomplete)


@dataclass(frozen=True)
class CountBasedChunker(Chunker):
    """Chunks of `rows // chunk_number` rows, with leftover rows as for `SizeBasedChunker`."""

    chunk_number: int
    incomplete: str = "keep"
    timestamp_column_name: str | None = None

    def __post_init__(self) -> None:
        check_options(self)
        _validate("chunk_number", self.chunk_number, self.incomplete)

    @property
    def chunking(self) -> Chunking:
        return Chunking(number=self.chunk_number, incomplete=self.incomplete)


@dataclass(frozen=True, init=False)
class DefaultChunker(CountBasedChunker):
    """Chunks of a tenth of the rows."""

    def __init__(self, timestamp_column_name: str | None = None) -> None:
        super().__init__(10, "keep", timestamp_column_name)


AnyChunker = PeriodBasedChunker | SizeBasedChunker | CountBasedChunker


def choose_chunker(size: int | None, number: int | None, period: str | None, chunker: Chunker | None) -> AnyChunker:
    given = {"chunk_size": size, "chunk_number": number, "chunk_period": period, "chunker": chunker}
    names = [name for name, value in given.items() if value is not None]
    require(len(names) <= 1, f"Give only one of {' and '.join(names)}.")
    if size is not None:
        return SizeBasedChunker(size)
    if number is not None:
        return CountBasedChunker(number)
    if period is not None:
        return PeriodBasedChunker(offset=period)
    if isinstance(chunker, AnyChunker):
        return chunker
    require(chunker is None, f"chunker must be one of apportion's four chunkers, not {chunker!r}.")
    return DefaultChunker()
