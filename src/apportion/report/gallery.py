"""Every metric, as compact data from which the page draws the charts that are looked at."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from apportion.incidents.wording import segment_label
from apportion.report.charts import MOST_CHUNKS, packed
from apportion.report.monitors import Monitor
from apportion.report.stories import Story
from apportion.report.times import axis_of

MOST_VALUES = 2_000_000
_FEWEST_CHUNKS = 7


def chunks_kept(monitors: Mapping[str, Monitor]) -> int:
    """How many of each series' latest chunks fit on the page."""
    series, chunks = np.reshape([one.panel.cells["value"].shape for one in monitors.values()], (-1, 2)).T
    fitting = (kept for kept in range(MOST_CHUNKS, 0, -1) if series @ np.minimum(chunks, kept) <= MOST_VALUES)
    return max(next(fitting, 0), _FEWEST_CHUNKS)


def _entry(monitor: Monitor, kept: int, incidents: Mapping[tuple[str, ...], str]) -> dict[str, Any]:
    panel, calculator = monitor.panel, monitor.result.calculator
    places = {(one.metric, one.column or ""): at for at, one in enumerate(monitor.result.components)}
    keys = list(zip(panel.series["segment"], panel.series["column_name"], panel.series["metric"], strict=True))
    # By length first, so that segment 10 follows segment 9.
    order = sorted(range(len(keys)), key=lambda at: (places[keys[at][:0:-1]], len(keys[at][0]), keys[at][0]))
    series, chunks = panel.series.iloc[order], panel.chunks.tail(kept)
    names = {}
    for name in ("metric", "column_name", "segment"):
        codes, values = pd.factorize(series[name])
        names[name] = {"codes": codes.tolist(), "names": list(map(segment_label if name == "segment" else str, values))}
    lines = ["value", *["realized"] * calculator.is_estimator]
    alerts = (panel.cells["alert"][order, -kept:] > 0) & ~chunks["is_reference"].to_numpy()
    own = (incidents.get((monitor.name, *keys[at])) for at in order)
    return names | {
        "name": monitor.name,
        "axis": axis_of(chunks["key"], chunks["start"], chunks["is_reference"]),
        "lines": {name: packed(panel.cells[name][order, -kept:]) for name in lines},
        "alerts": base64.b64encode(np.packbits(alerts, bitorder="little").tobytes()).decode(),
        "incidents": {at: incident for at, incident in enumerate(own) if incident},
    }


def gallery_of(monitors: Mapping[str, Monitor], kept: int, stories: Sequence[Story]) -> list[dict[str, Any]]:
    incidents: dict[tuple[str, ...], str] = {
        (one.monitor, one.segment, one.column_name, one.metric): story.record["incident"]
        for story in reversed(stories)
        for one in story.series
    }
    return [_entry(monitor, kept, incidents) for monitor in monitors.values()]
