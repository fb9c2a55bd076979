"""Names for times. A chunk without dates stands in 1970, a row to the microsecond, and is named by its rows."""

from typing import NamedTuple

import pandas as pd

_EPOCH = pd.Timestamp(0)


class Span(NamedTuple):
    start: pd.Timestamp
    end: pd.Timestamp
    undated: bool


def is_undated(key: str, start: pd.Timestamp) -> bool:
    return key.startswith("[") and start.year == _EPOCH.year


def time_label(time: pd.Timestamp, undated: bool, hours: bool) -> str:
    if undated:
        return f"row {(time - _EPOCH) // pd.Timedelta(microseconds=1):,}"
    return f"{time:%Y-%m-%d %H:%M}" if hours else f"{time:%Y-%m-%d}"


def needs_hours(span: pd.Timedelta) -> bool:
    return span < pd.Timedelta(days=5)


def axis_of(keys: pd.Series, starts: pd.Series, is_reference: pd.Series) -> dict[str, object]:
    """Chunks stand side by side, so that a reference of long ago does not squeeze the rest."""
    hours = needs_hours(starts.max() - starts.min())
    ticks = [
        time_label(start, is_undated(key, start), hours) if key.startswith("[") else key.split("/")[0]
        for key, start in zip(keys, starts, strict=True)
    ]
    return {"keys": keys.tolist(), "ticks": ticks, "references": int(is_reference.sum())}
