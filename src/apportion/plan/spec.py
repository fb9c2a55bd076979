"""What was asked: a calculator's options, frozen once, and what one call wants of it."""

import datetime
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.errors import InvalidDataError
from apportion.source.options import ReadOptions

FIT, CALCULATE, EXPORT, REREAD = "fit", "calculate", "export", "reread"


class Period(NamedTuple):
    unit: str
    minutes: int = 0
    months: int = 0

    @property
    def fewest_days(self) -> int:
        return self.minutes // (24 * 60) + 28 * self.months

    def start_of(self, moment: datetime.datetime) -> datetime.datetime:
        if self.months:
            return datetime.datetime(moment.year, moment.month - (moment.month - 1) % self.months, 1)
        return moment - (moment - datetime.datetime.min) % datetime.timedelta(minutes=self.minutes)


@dataclass(frozen=True)
class Chunking:
    """By period, by size, or into a number of chunks."""

    period: Period | None = None
    size: int | None = None
    number: int = 10
    incomplete: str = "keep"

    def size_for(self, rows: int) -> int:
        if self.size and rows < self.size and self.incomplete == "drop":
            raise InvalidDataError(
                f"The data has {rows:,} rows, fewer than one chunk of {self.size:,}. "
                "Lower chunk_size, or use incomplete='keep'."
            )
        if not self.size and rows < self.number:
            raise InvalidDataError(
                f"The data has {rows:,} rows, too few for {self.number:,} chunks. "
                "Lower chunk_number, or give chunk_size."
            )
        return self.size or rows // self.number


@dataclass(frozen=True)
class Spec:
    inputs: tuple[str, ...] = ()
    """The columns that the metrics read, of which `labels` may arrive late."""
    labels: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """The columns of true and predicted classes."""
    time: str | None = None
    chunking: Chunking = Chunking()
    segments: tuple[str, ...] = ()
    weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    def columns(self, identifier: str | None) -> list[str]:
        return [name for name in (self.time, self.weight, identifier, *self.segments, *self.inputs) if name is not None]


@dataclass(frozen=True)
class Task:
    purpose: str = CALCULATE
    by_row: bool = False
    """The rows' own contributions or effects are wanted."""
    reference_rows: float | None = None
    """Of a typical reference chunk, once the calculator is fitted."""
    reference_segments: tuple[str, ...] = ()
