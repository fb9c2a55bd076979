"""Reads the timestamp column, the same on a machine in any time zone."""

import datetime
import re
import zoneinfo
from dataclasses import dataclass

from apportion.database.templates import literal, render
from apportion.errors import InvalidDataError
from apportion.source.columns import Column, Source

_EPOCH_UNITS = {"epoch_s": 1_000_000, "epoch_ms": 1_000, "epoch_us": 1}
_NUMERIC_DATES = [
    mark.join(order) for mark in "/.-" for year in ("%y", "%Y") for order in (("%d", "%m", year), ("%m", "%d", year))
]
_WORDED_DATES = [
    spelling.format(month=month, year=year)
    for month in ("%b", "%B")
    for year in ("%y", "%Y")
    for spelling in ("%d {month} {year}", "%d-{month}-{year}", "{month} %d, {year}", "{month} %d {year}")
]
_DATES = [*_NUMERIC_DATES, *_WORDED_DATES, "%Y.%m.%d", "%Y%m%d"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S"]
_REMEDY = (
    "Mend or remove those rows, or give the spelling with timestamp_format, such as '%d/%m/%Y %H:%M' or 'epoch_ms'."
)


@dataclass(frozen=True)
class Timestamps:
    sql: str
    """A TIMESTAMP that orders the rows: UTC if the column is zoned, and as written if not."""
    zone: str | None = None
    """Where periods are cut and dates are shown, if that is not how `sql` already reads."""
    days: int | None = None
    """From the first to the last, where statistics tell."""

    def local(self, value: str) -> str:
        return value if self.zone is None else render("values.in_zone", value=value, zone=self.zone)


def _matches(text: str, spelling: str) -> bool:
    try:
        datetime.datetime.strptime(text, spelling)
    except ValueError:
        return False
    return True


def _spellings(source: Source, name: str, text: str, samples: list[str]) -> list[str]:
    """The formats of a text column that is not ISO 8601. Its values must leave no doubt."""
    if not samples or any(re.match(r"\d{4}[-/]\d", sample) for sample in samples):
        return []
    dates = [date for date in _DATES if any(_matches(sample, date + time) for sample in samples[:3] for time in _TIMES)]
    readings = [[date + time for time in _TIMES] for date in dates]
    if len(readings) < 2:
        return readings[0] if readings else []
    ((failures, disagreement),) = source.inspect("readings", column=text, readings=readings)
    if failures.count(0) > 1 and disagreement is not None:
        rivals = " or ".join(repr(date) for date, failed in zip(dates, failures, strict=True) if not failed)
        raise InvalidDataError(
            f"Column {name!r} has dates such as {disagreement!r}, which could be day-first or month-first. "
            f"Say which with timestamp_format: {rivals}, followed by the time's format if there is one."
        )
    return readings[failures.index(min(failures))]


def _parse(source: Source, name: str, column: Column) -> tuple[str, bool]:
    """A TIMESTAMP, and whether it is in UTC rather than as written."""
    spelling, zone = source.options.timestamp_format, source.options.timezone
    if column.type.startswith(("TIMESTAMP", "DATE")):
        return render("values.timestamp", value=column.sql, type=column.type, zoned=column.is_zoned), column.is_zoned
    if spelling in _EPOCH_UNITS:
        return render("values.from_epoch", value=source.number(name), unit=_EPOCH_UNITS[spelling]), True
    if spelling == "excel":
        return render("values.from_serial", value=source.number(name)), False
    samples = [] if spelling else [value for (value,) in source.inspect("examples", column=column.text)]
    if samples and all(re.fullmatch(r"\d{5}([.,]\d+)?", sample) for sample in samples):
        raise InvalidDataError(
            f"Column {name!r} has numbers such as {samples[0]}, which look like Excel's serial dates. "
            "If they are, set timestamp_format='excel'."
        )
    if column.type != "VARCHAR" and not spelling:
        raise InvalidDataError(
            f"Column {name!r} is {column.type}, not a date or a time. For numbers, set timestamp_format to "
            "'epoch_s', 'epoch_ms', 'epoch_us', 'excel' or a spelling such as '%Y%m%d'."
        )
    if spellings := [spelling] if spelling else _spellings(source, name, column.text, samples):
        zoned = bool(spelling and re.search("%[zZ]", spelling))
        return render("values.parse_timestamp", text=column.text, spellings=spellings, zoned=zoned), zoned
    zoned = not source.readable or bool(
        source.inspect("any_row", condition=render("values.has_offset", text=column.sql))
    )
    zoned |= source.portable
    return render("values.parse_iso", text=column.sql, zone=zone if zoned else None), zoned


def _known_ends(source: Source, column: Column) -> list[datetime.datetime]:
    """The first and last time, in UTC if zoned, if none is missing or infinite: Python shows that as year 1 or 9999."""
    extent = source.extent(column)
    ends = [extent.lowest, extent.highest] if extent and not extent.missing else []
    if not all(1 < getattr(end, "year", 0) < 9999 for end in ends):
        return []
    if column.type == "DATE":
        return [datetime.datetime.combine(end, datetime.time.min) for end in ends]
    return [end.replace(tzinfo=None) - (end.utcoffset() or datetime.timedelta()) for end in ends]


def read_timestamps(source: Source, name: str) -> Timestamps:
    column = source.raw(name)
    value, zoned = _parse(source, name, column)
    zone = source.options.timezone
    stored = column.kind in ("TIMESTAMP", "TIMESTAMPTZ")
    ends = _known_ends(source, column) if stored else []
    problem = f"Column {name!r} has a missing or unreadable timestamp"
    if not stored:
        value = source.present(value, column.sql, problem, _REMEDY)
    elif not ends:
        # Zoned nanoseconds have no isinf(), but their conversion leaves NULL for infinity.
        unusable = f"{value} IS NULL" if column.type.endswith("_NS") else f"{column.sql} IS NULL OR isinf({column.sql})"
        value = source.check(value, unusable, column.sql, problem, "Fill in or remove those rows.")
    days = (ends[1] - ends[0]).days if ends else None
    return Timestamps(value, zone if zoned and zone != "UTC" else None, days)


def at_or_after(source: Source, name: str, timestamps: Timestamps, start: datetime.datetime) -> str:
    """A condition on the rows from a local time on. On a stored timestamp, DuckDB skips whole files by it."""
    column = source.raw(name)
    if column.kind not in ("TIMESTAMP", "TIMESTAMPTZ"):
        return f"{timestamps.local(timestamps.sql)} >= {literal(start)}"
    if column.is_zoned:
        start = start.replace(tzinfo=zoneinfo.ZoneInfo(source.options.timezone))
    # Rows without a time are let through, to be refused as in a full run.
    return f"({column.sql} >= {literal(start)} OR {column.sql} IS NULL)"
