"""Faults that no noise in the reference excuses: a dead model, a column that empties, and rows that stop coming."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from apportion.incidents.episodes import Signals
from apportion.incidents.evidence import ESTIMATED, REALIZED, VOLUME
from apportion.incidents.expectation import seasons
from apportion.incidents.panel import Panel

DEAD, EMPTY, COLLAPSE, STALE, UNMATCHED = "dead model", "empty", "collapse", "no new data", "unmatched labels"
_ENOUGH = 20
"""So many rows do not all go missing, or all agree, by chance."""
_COLLAPSED = 0.25
_MOST_PERIODS = 100_000
_PERIODS = {60: "min", 3_600: "h", 86_400: "D", 7 * 86_400: "W"}
Rule = tuple[str, Panel, Signals, np.ndarray]
"""Its name, the series and chunks that it looked at, what it found, and the values that it expected."""


def clocks_changed(chunks: pd.DataFrame, zone: str) -> np.ndarray:
    """The hours and minutes that the clocks skip or repeat."""
    if zone == "UTC" or (chunks["end"] - chunks["start"]).max() > pd.Timedelta(hours=1):
        return np.zeros(len(chunks), bool)
    return chunks["start"].dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").isna().to_numpy()


def rows_moved_elsewhere(rows: np.ndarray, expected: np.ndarray, references: int) -> np.ndarray:
    """Where other segments gained what one has lost, as when a new version of the model takes over."""
    surplus = np.maximum(rows - rows[:, :references].max(axis=1, keepdims=True), 0).sum(axis=0)
    return 2 * surplus >= expected - rows


def _in_a_row(flags: np.ndarray) -> np.ndarray:
    count = np.cumsum(flags, axis=1)
    return count - np.maximum.accumulate(np.where(flags, 0, count), axis=1)


def _vanishes(name: str, panel: Panel, share: np.ndarray, rows: np.ndarray) -> Rule:
    """A share falls to nothing: at once, or if the reference did that too, for over twice as long as it ever did."""
    k, rows = panel.references, np.where(np.isnan(share), 0, rows)
    usual = np.nansum((share * rows)[:, :k], axis=1, keepdims=True) / rows[:, :k].sum(axis=1, keepdims=True)
    telling = rows * usual >= _ENOUGH
    flagged = telling & (share < 1e-12)
    longest = _in_a_row(flagged[:, :k]).max(axis=1, keepdims=True)
    flagged[:, :k], flagged[:, k:] = False, _in_a_row(flagged[:, k:]) > 2 * longest
    counts = (telling | (share > 0) | (panel.cells["rows"] == 0)) & panel.chunks["elapsed"].isna().to_numpy()
    looked = Panel(panel.series, panel.chunks, {"value": share})
    return name, looked, Signals.of(flagged, counts, -1), usual + 0 * rows


def _by_segment(panel: Panel, metric: str) -> Panel:
    one = panel.only(np.flatnonzero(~panel.series["segment"].duplicated()))
    return Panel(one.series.assign(metric=metric, column_name=""), one.chunks, one.cells)


def _every_period(chunks: pd.DataFrame) -> pd.DataFrame:
    """With the periods that have no rows, and so no chunk. `had` is each period's chunk, or -1."""
    seconds = round((chunks["end"].iloc[-1] - chunks["start"].iloc[-1]).total_seconds())
    period = _PERIODS.get(seconds) or ("M" if seconds < 32 * 86_400 else "Q" if seconds < 93 * 86_400 else "Y")
    parts = []
    for _, part in chunks.assign(had=range(len(chunks))).groupby(~chunks["is_reference"]):
        if (part["end"].max() - part["start"].min()).total_seconds() < _MOST_PERIODS * seconds:
            periods = pd.period_range(part["start"].min(), part["start"].max(), freq=period)
            periods = periods[~periods.start_time.isin(part["start"])]
            absent = {"key": periods.astype(str), "start": periods.start_time, "end": (periods + 1).start_time}
            absent = pd.DataFrame(absent | {"is_reference": part["is_reference"].iloc[0], "had": -1})
            part = pd.concat([part, absent]).sort_values("start") if len(absent) else part
        parts.append(part)
    return pd.concat(parts, ignore_index=True).astype(dict.fromkeys(("start", "end"), "datetime64[us]"))


def _collapses(panel: Panel) -> Rule:
    """Under a quarter of the usual rows, and under half of the fewest that the reference had at such a time."""
    panel, chunks = _by_segment(panel, "rows_count"), _every_period(panel.chunks)
    series, rows = (
        panel.series.assign(kind=VOLUME),
        np.where(chunks["had"] < 0, 0, panel.cells["rows"][:, chunks["had"]]),
    )
    k = int(chunks["is_reference"].sum())
    rows[series["is_new"], :k] = 0
    plain = ~clocks_changed(chunks, series["timezone"].iloc[0])
    # The reference may start and end part-way through a period.
    learned = plain[:k] & ((k < 4) | (np.arange(k) % max(k - 1, 1) > 0))
    whole = np.vstack([rows, rows.sum(axis=0)]) if series["segment"].any() else rows
    fewest, usual = np.zeros((2, *whole.shape))
    for slots, _ in seasons(chunks):
        for slot in np.unique(slots):
            seen = whole[:, :k][:, learned & (slots[:k] == slot)]
            if seen.shape[1] >= (3 if slots.any() else 1):
                fewest[:, slots == slot], usual[:, slots == slot] = seen.min(1)[:, None], np.median(seen, 1)[:, None]
            elif seen.shape[1]:  # One quiet Sunday is enough to excuse the next.
                fewest[:, slots == slot] = np.minimum(fewest[:, slots == slot], seen.min(1)[:, None])
    elapsed = chunks["elapsed"].to_numpy()
    flagged = (whole < np.minimum(_COLLAPSED * usual, fewest / 2)) & (usual - whole >= _ENOUGH) & plain
    flagged &= np.isnan(elapsed) & (np.arange(len(chunks)) > k)
    if len(whole) > len(rows):
        flagged[:-1] &= ~flagged[-1] & ~rows_moved_elsewhere(rows, usual[:-1], k)
        series = pd.concat([series, series.iloc[:1].assign(segment="")], ignore_index=True)
    counts = np.isnan(elapsed) & (usual > 0)
    return COLLAPSE, Panel(series, chunks, {"value": whole}), Signals.of(flagged, counts, -1), usual


def broken_feeds(panel: Panel) -> Iterator[Rule]:
    cells = panel.cells
    if panel.is_periodic:
        yield _collapses(panel)
    if panel.of_kind(REALIZED, ESTIMATED).all():
        for name, metric in (("score_variety", "scores"), ("prediction_variety", "predictions")):
            outputs = _by_segment(panel, metric)
            yield _vanishes(DEAD, outputs, outputs.cells[name], outputs.cells["rows"])
    # A realized metric can use only the rows that have a label.
    rows = np.where(panel.of_kind(REALIZED), np.nan_to_num(cells["rows_labelled"]), cells["rows"])
    missing = np.where(panel.fact("is_total"), cells["value"] / rows, cells["value"])
    present = np.where(panel.fact("metric") == "missing_values", 1 - missing, cells["rows_used"] / rows)
    yield _vanishes(EMPTY, panel, present, rows)
