"""Stage 2: how rows are cut into chunks."""

import datetime
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from apportion.arguments import Names
from apportion.errors import InvalidDataError, choose, require, unknown
from apportion.options import check_options

if TYPE_CHECKING:
    from apportion.calculators.splitting import Chunk

_PERIOD_SPELLINGS = {
    "min": ("min", "T", "minute"),
    "h": ("h", "H", "hour"),
    "D": ("D", "d", "day"),
    "W": ("W", "w", "W-SUN", "week"),
    "M": ("M", "m", "ME", "MS", "month"),
    "Q": ("Q", "q", "QE", "QS", "Q-DEC", "quarter"),
    "Y": ("Y", "y", "A", "YE", "YS", "A-DEC", "Y-DEC", "year"),
}
_MINUTES = {"min": 1, "h": 60, "D": 24 * 60, "W": 7 * 24 * 60}
_MONTHS = {"M": 1, "Q": 3, "Y": 12}


class Chunker:
    """The base of the four chunkers."""

    def split(self, data: Any, columns: Names | None = None) -> list["Chunk"]:
        """The chunks of a pandas frame, each with its rows as `data`."""
        from apportion.calculators.splitting import split

        return split(self, data, columns)


@dataclass(frozen=True)
class PeriodBasedChunker(Chunker):
    """One chunk a calendar period: 'min', 'h', 'D', 'W' (Monday to Sunday), 'M', 'Q' or 'Y'."""

    timestamp_column_name: str | None = None
    offset: str = "W"

    def __post_init__(self) -> None:
        check_options(self)
        spelled = self.offset.removeprefix("1")
        period = next((period for period, spellings in _PERIOD_SPELLINGS.items() if spelled in spellings), None)
        if period is None:
            raise unknown("chunk_period", self.offset, _PERIOD_SPELLINGS)
        object.__setattr__(self, "offset", period)

    @property
    def unit(self) -> str:
        return _PERIOD_SPELLINGS[self.offset][-1]

    @property
    def minutes(self) -> int | None:
        return _MINUTES.get(self.offset)

    @property
    def months(self) -> int | None:
        return _MONTHS.get(self.offset)

    def start_of(self, moment: datetime.datetime) -> datetime.datetime:
        if self.months:
            return datetime.datetime(moment.year, moment.month - (moment.month - 1) % self.months, 1)
        return moment - (moment - datetime.datetime.min) % datetime.timedelta(minutes=self.minutes or 1)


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

    def size_for(self, rows: int) -> int:
        if rows < self.chunk_size and self.incomplete == "drop":
            raise InvalidDataError(
                f"The data has {rows:,} rows, fewer than one chunk of {self.chunk_size:,}. "
                "Lower chunk_size, or use incomplete='keep'."
            )
        return self.chunk_size


@dataclass(frozen=True)
class CountBasedChunker(Chunker):
    """Chunks of `rows // chunk_number` rows, with leftover rows as for `SizeBasedChunker`."""

    chunk_number: int
    incomplete: str = "keep"
    timestamp_column_name: str | None = None

    def __post_init__(self) -> None:
        check_options(self)
        _validate("chunk_number", self.chunk_number, self.incomplete)

    def size_for(self, rows: int) -> int:
        if rows < self.chunk_number:
            raise InvalidDataError(
                f"The data has {rows:,} rows, too few for {self.chunk_number:,} chunks. "
                "Lower chunk_number, or give chunk_size."
            )
        return rows // self.chunk_number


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
