"""What the page's script needs to draw the leading series of an incident."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from apportion.incidents.evidence import DISTANCE, ESTIMATED, GAP, REALIZED
from apportion.incidents.feed import DEAD, EMPTY, STALE, UNMATCHED
from apportion.incidents.findings import THRESHOLD
from apportion.incidents.grouping import BROKEN
from apportion.incidents.wording import segment_label, series_name
from apportion.report.monitors import Monitor
from apportion.report.times import axis_of

MOST_CHUNKS = 2_000
_LINES = ["value", "expected", "lower", "upper"]


def packed(values: Any) -> str:
    """Four bytes a number, which the browser reads without parsing."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()


def in_segment(series: Any) -> str:
    return f" where {segment_label(series.segment)}" if series.segment else ""


def series_title(series: Any) -> str:
    names = {
        DEAD: f"whether the model's {series.metric} vary",
        EMPTY: f"rows with a value in {series.column_name or 'the scores or predictions'}",
        DISTANCE: f"{series_name(series)} ({series.metric})",
    }
    return names.get(series.kind, series_name(series)) + in_segment(series)


def _from_results(series: Any, findings: pd.DataFrame, monitor: Monitor | None) -> pd.DataFrame:
    """A stored incident may come without its course. The results still have values, and the findings a band."""
    course = findings[["chunk_key", "chunk_start", *_LINES]].assign(is_reference=False)
    if monitor is None or series.kind in (*BROKEN, GAP):
        return course
    panel, names = monitor.panel, ["segment", "column_name", "metric"]
    places = np.flatnonzero((panel.series[names] == [getattr(series, name) for name in names]).all(axis=1))
    if not len(places):
        return course
    field = "realized" if series.kind == REALIZED and panel.of_kind(ESTIMATED).all() else "value"
    rest = panel.chunks.rename(columns={"key": "chunk_key", "start": "chunk_start"})
    rest = rest.assign(value=panel.cells[field][places[0]])
    rest = rest[rest["is_reference"] | ~rest["chunk_key"].isin(course["chunk_key"])]
    whole = pd.concat([part for part in (course, rest) if len(part)])
    return whole.sort_values(["is_reference", "chunk_start"], ascending=[False, True], kind="stable")


def course_chart(
    series: Any, findings: pd.DataFrame, course: pd.DataFrame | None, monitors: Mapping[str, Monitor]
) -> dict[str, Any] | None:
    """`findings` are the incident's own in that series."""
    if series.kind in (STALE, UNMATCHED):
        return None
    if course is None or not findings["chunk_key"].isin(course["chunk_key"]).any():
        course = _from_results(series, findings, monitors.get(series.monitor))
    course = course.reindex(columns=["chunk_key", "chunk_start", "is_reference", *_LINES]).reset_index(drop=True)
    course = course.astype(dict.fromkeys(_LINES, float) | {"is_reference": bool})
    course["found"] = course["chunk_key"].isin(findings["chunk_key"]) & ~course["is_reference"]
    end = max(MOST_CHUNKS, int(np.flatnonzero(course["found"])[-1]) + MOST_CHUNKS // 10)
    course = course.iloc[:end].tail(MOST_CHUNKS)
    lines = {name: course[name] for name in _LINES}
    if series.kind == DEAD:  # How much they vary means nothing to a reader.
        lines = {"value": (course["value"] > 1e-12).astype(float).where(course["value"].notna())}
    if len(crossed := findings[findings["rule"] == THRESHOLD]):
        limits = crossed["upper"].where(crossed["value"] > crossed["upper"], crossed["lower"])
        lines["threshold"] = course["chunk_key"].map(dict(zip(crossed["chunk_key"], limits, strict=True)))
        lines["threshold"] = lines["threshold"].where(course["found"]).ffill().bfill()
    return {
        "axis": axis_of(course["chunk_key"], course["chunk_start"], course["is_reference"]),
        "lines": {name: packed(values) for name, values in lines.items()},
        "found": np.flatnonzero(course["found"]).tolist(),
        "scale": {DEAD: "varies", EMPTY: "share"}.get(series.kind),
    }
