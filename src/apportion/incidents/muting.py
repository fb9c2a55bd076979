"""Known changes, which are no findings."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from apportion.arguments import as_names
from apportion.errors import choose, require

if TYPE_CHECKING:
    import pandas as pd

_KEYS = ("column", "segment", "from", "to", "monitor", "metric", "note")


def moment(value: object, what: str, *, is_end: bool = False) -> datetime.datetime | None:
    """A date that ends a range includes its whole day."""
    if isinstance(value, str):
        kind = datetime.date if len(value) <= len("2026-01-31") else datetime.datetime
        try:
            value = kind.fromisoformat(value)
        except ValueError:
            value = repr(value)
    require(
        value is None or (isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)),
        f"{what} must be a date such as 2026-01-31, or a time without a zone, not {value}.",
    )
    if isinstance(value, datetime.datetime) or not isinstance(value, datetime.date):
        return value  # type: ignore[return-value]
    return datetime.datetime.combine(value + datetime.timedelta(days=is_end), datetime.time.min)


@dataclass(frozen=True)
class Mute:
    """It covers the findings that meet all of its conditions."""

    names: Mapping[str, list[str]] = field(default_factory=dict)
    segment: Mapping[str, str] = field(default_factory=dict)
    start: datetime.datetime | None = None
    end: datetime.datetime | None = None

    @classmethod
    def of(cls, given: Any) -> "Mute":
        require(isinstance(given, Mapping), f"A mute is a table with some of {', '.join(_KEYS)}, not {given!r}.")
        for key in given:
            choose("key of a mute", key, _KEYS)
        require(given.keys() - {"note"}, "A mute needs a column, a segment, dates, a monitor or a metric.")
        segment = given.get("segment", {})
        require(isinstance(segment, Mapping), 'A mute\'s segment maps columns to values, such as { region = "north" }.')
        start, end = moment(given.get("from"), "from"), moment(given.get("to"), "to", is_end=True)
        require(not (start and end) or start < end, "A mute's `to` is before its `from`.")
        names = {key: as_names(given[key], key) for key in ("column", "monitor", "metric") if key in given}
        texts = {name: json.dumps(value) if isinstance(value, bool) else str(value) for name, value in segment.items()}
        return cls(names, texts, start, end)

    def covers(self, series: "pd.DataFrame", chunks: "pd.DataFrame") -> np.ndarray:
        """A chunk is covered if any of it lies within the dates."""
        named, dated = np.ones(len(series), bool), np.ones(len(chunks), bool)
        for key, names in self.names.items():
            named &= series["column_name" if key == "column" else key].isin(names).to_numpy()
        if self.segment:
            within = [one for one in set(series["segment"]) if self.segment.items() <= json.loads(one or "{}").items()]
            named &= series["segment"].isin(within).to_numpy()
        if self.start:
            dated &= (chunks["end"] > self.start).to_numpy()
        if self.end:
            dated &= (chunks["start"] < self.end).to_numpy()
        return np.outer(named, dated)


def muted(mutes: Sequence[Mute], series: "pd.DataFrame", chunks: "pd.DataFrame") -> np.ndarray:
    nothing = np.zeros((len(series), len(chunks)), bool)
    return functools.reduce(np.logical_or, (mute.covers(series, chunks) for mute in mutes), nothing)


def mutes_of(given: Any) -> Sequence[Mute]:
    listed = [given] if isinstance(given, Mapping | str) else given or []
    require(isinstance(listed, Sequence), f"mute must be a list of tables, not {given!r}.")
    return [one if isinstance(one, Mute) else Mute.of(one) for one in listed]
