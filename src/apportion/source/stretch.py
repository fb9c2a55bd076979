"""The stretch of time that a call needs. A source may give more rows than that: the exact filter comes later."""

import contextlib
import datetime
import zoneinfo
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from apportion.database.templates import identifier, render
from apportion.source.options import ReadOptions
from apportion.source.table import date_parts, find_column, fold

_TICK = datetime.timedelta(microseconds=1)


@dataclass(frozen=True)
class Stretch:
    time: str | None = None
    since: datetime.datetime | None = None
    before: datetime.datetime | None = None
    timezone: str = "UTC"
    is_spelt: bool = False
    """The times have a format of the user's, so text that looks like ISO 8601 may be something else."""

    @classmethod
    def of(
        cls, time: str | None, options: ReadOptions, since: datetime.datetime | None, before: datetime.datetime | None
    ) -> "Stretch":
        return cls(time, since, before, options.timezone, bool(options.timestamp_format))

    def column(self, names: Collection[str]) -> str | None:
        """The one to filter by, if there is anything to filter."""
        return find_column(self.time, names) if self.time and (self.since or self.before) else None

    def ends(self, kind: pa.DataType) -> tuple[Any, Any]:
        """From the first to before the second, as values of that type. None is open."""
        since, before = self.since and self.since.replace(microsecond=0), self.before
        if pa.types.is_date(kind):
            return since and since.date(), before and (before - _TICK).date() + datetime.timedelta(1)
        if not pa.types.is_timestamp(kind):
            return None, None
        if not kind.tz:
            return since, before
        zone = zoneinfo.ZoneInfo(self.timezone)
        first, last = (end and end.replace(tzinfo=zone).astimezone(datetime.UTC) for end in (since, before))
        return first, last

    def misses(self, kind: pa.DataType, lowest: Any, highest: Any, missing: int | None) -> bool:
        """Whether statistics rule rows out. Rows without a time are let through, to be refused as in a full run."""
        since, before = self.ends(kind)
        if missing != 0 or lowest is None or highest is None or not (since or before):
            return False
        lowest, highest = (pa.scalar(end, kind).as_py() for end in (lowest, highest))
        return bool((since and highest < since) or (before and lowest >= before))

    def misses_keys(self, keys: Mapping[str, Any]) -> bool:
        """Whether the values of a partition, such as `year=2026/month=3/day=9`, rule its rows out."""
        values = {fold(name): value for name, value in keys.items()}
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if parts := date_parts(self.time or ""):
                year, month, day, hour = [int(values[fold(part)]) for part in parts] + [1, 0][len(parts) - 2 :]
                time = datetime.datetime(year, month, day, hour)
                return bool((self.since and time < self.since) or (self.before and time >= self.before))
        return False

    def among(self, files: Sequence[Path]) -> list[Path]:
        """Those that their folders do not rule out; at least one, which has the columns."""
        if not (self.since or self.before):
            return list(files)
        keys = (dict(part.split("=", 1) for part in path.parent.parts if "=" in part) for path in files)
        return [path for path, own in zip(files, keys, strict=True) if not self.misses_keys(own)] or [files[-1]]

    def condition(self, schema: pa.Schema) -> str:
        """In SQL that Postgres, DataFusion and DuckDB all read. It is empty if every row is needed."""
        if name := self.column(schema.names):
            value, ends = identifier(name), [end and str(end) for end in self.ends(schema.field(name).type)]
            return render("source/read.within", value=value, ends=ends)
        parts = [find_column(part, schema.names) for part in date_parts(self.time or "")[:3]]
        if not parts or not all(part and pa.types.is_integer(schema.field(part).type) for part in parts):
            return ""
        digits = "%Y%m%d"[: 2 * len(parts)]
        days = [self.since and int(f"{self.since:{digits}}"), self.before and int(f"{self.before:{digits}}") + 1]
        return render("source/read.within", value=render("source/read.day_number", parts=parts), ends=days)
