"""A finding is one series that is off in one chunk. This gathers those of all monitors."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from apportion.incidents.episodes import Signals, follow
from apportion.incidents.evidence import ESTIMATED, REALIZED
from apportion.incidents.feed import broken_feeds
from apportion.incidents.looks import look
from apportion.incidents.muting import Mute, muted
from apportion.incidents.panel import Panel, panel_of, with_borrowed_reference, with_realized

ALONE, POOLED, LASTING, THRESHOLD = "alone", "pooled", "lasting", "threshold"
SERIES = ["monitor", "segment", "column_name", "metric", "kind"]
_TEXT, _TIME, _NUMBER = pa.string(), pa.timestamp("us"), pa.float64()
FINDINGS = pa.schema(
    dict.fromkeys((*SERIES, "chunk_key", "rule"), _TEXT)
    | dict.fromkeys(("value", "expected", "lower", "upper", "size", "least_size"), _NUMBER)
    | dict.fromkeys(("critical", "provisional"), pa.bool_())
    | {"chunk_start": _TIME, "chunk_end": _TIME}
    # Its episode: the chunk at which it was first seen, where it likely began and may have, and where it closed.
    | {"first_seen": _TIME, "began": _TEXT, "earliest": _TIME, "closed": _TEXT, "closed_at": _TIME}
)
_PERFORMANCE_SHARE = 0.5


def as_findings(records: list[dict]) -> pd.DataFrame:
    return pa.Table.from_pylist(records, FINDINGS).to_pandas()


def _described(panel: Panel, found: pd.DataFrame, matrices: Mapping[str, np.ndarray]) -> pd.DataFrame:
    def of_chunk(place: str, name: str) -> pd.Series:
        return panel.chunks[name].reindex(found[place]).reset_index(drop=True)

    frame = panel.series[SERIES].take(found["series"]).reset_index(drop=True)
    return frame.assign(
        **{name: matrix[found["series"], found["chunk"]] for name, matrix in matrices.items()},
        chunk_key=of_chunk("chunk", "key"),
        critical=found["critical"],
        provisional=of_chunk("chunk", "elapsed").notna(),
        chunk_start=of_chunk("chunk", "start"),
        chunk_end=of_chunk("chunk", "end"),
        first_seen=of_chunk("first", "end"),
        began=of_chunk("began", "key"),
        earliest=of_chunk("earliest", "start"),
        closed=of_chunk("closed", "key"),
        closed_at=of_chunk("closed", "end"),
    )


def _allowances(panels: list[Panel], false_alarms: float) -> Iterator[np.ndarray]:
    """Performance matters most and has few series, so it gets half of the budget however many columns are watched."""
    leads = [panel.of_kind(REALIZED, ESTIMATED) for panel in panels]
    known = [~panel.fact("is_new") for panel in panels]
    counts = [sum(int((one & (lead == flag)).sum()) for one, lead in zip(known, leads, strict=True)) for flag in (1, 0)]
    share = _PERFORMANCE_SHARE if all(counts) else float(bool(counts[0]))
    for lead in leads:
        yield false_alarms * np.where(lead, share / max(counts[0], 1), (1 - share) / max(counts[1], 1))


def _with_thresholds(panel: Panel, signals: Signals) -> tuple[Signals, np.ndarray]:
    """A threshold that the user set opens an episode whenever it is crossed."""
    cells, direction = panel.cells, panel.fact("direction")
    crossed = panel.fact("has_own_threshold") & (cells["alert"] > 0) & ~panel.chunks["is_reference"].to_numpy()
    if not panel.fact("has_own_threshold").any():
        return signals, crossed
    sign = np.where(cells["value"] > cells["upper_threshold"], 1, -1)
    is_worse = direction == np.where(sign > 0, "lower", "higher")
    urgent = panel.of_kind(REALIZED, ESTIMATED) | (panel.fact("metric") == "missing_values")
    unjudged = np.isnan(signals.z) & np.isfinite(cells["value"]) & panel.chunks["elapsed"].isna().to_numpy()
    changed = {
        "opens": np.where(crossed, sign, signals.opens),
        "z": np.where(crossed, sign * np.fmax(sign * signals.z, 10), signals.z),
        "critical": np.where(crossed, is_worse & urgent, signals.critical),
        "counts": signals.counts | unjudged,
    }
    return dataclasses.replace(signals, **changed), crossed


def _judged(panel: Panel, allowance: np.ndarray, mutes: Sequence[Mute]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The findings, and every chunk of the series that have any."""
    cells, nothing = panel.cells, np.full_like(panel.cells["value"], np.nan)
    expected, error, lower, upper = nothing, nothing, nothing, nothing
    silenced = muted(mutes, panel.series, panel.chunks)
    if panel.references:
        looks = look(panel, allowance, silenced)
        expected, error, signals = looks.expected, looks.error, looks.signals
    else:
        signals = dataclasses.replace(Signals.of(nothing > 0, cells["rows"] == 0, 0), z=nothing)
    signals, crossed = _with_thresholds(panel, signals)
    found = follow(signals.without(silenced))
    if found.empty:
        return found, found
    chosen = np.unique(found["series"])
    if panel.references:
        lower, upper = looks.band(chosen)
    change = np.abs(cells["value"] - expected)
    # In the standard errors of a usual chunk, so that a fault does not seem to grow as its labels arrive.
    usual = np.fmin.reduce(error[:, : panel.references], axis=1, keepdims=True, initial=np.inf)
    matrices = {"value": cells["value"], "expected": expected}
    sizes = {"size": change / usual, "least_size": (change - 2 * error) / usual}
    limits = {"lower": np.where(crossed, cells["lower_threshold"], lower)}
    limits["upper"] = np.where(crossed, cells["upper_threshold"], upper)
    frame = _described(panel, found, matrices | sizes | limits)
    at = found["series"], found["chunk"]
    rules = [crossed[at], signals.opens[at] != 0, found["chunk"] == found["first"]]
    frame["rule"] = np.select(rules, [THRESHOLD, ALONE, POOLED], LASTING)
    return frame, _courses(panel, chosen, matrices | {"lower": lower, "upper": upper})


def _courses(panel: Panel, chosen: np.ndarray, matrices: Mapping[str, np.ndarray]) -> pd.DataFrame:
    series, chunk = (places.ravel() for places in np.meshgrid(chosen, np.arange(len(panel.chunks)), indexing="ij"))
    chunks = panel.chunks[["key", "start", "is_reference"]].add_prefix("chunk_")
    parts = (
        panel.series[SERIES].take(series),
        chunks.rename(columns={"chunk_is_reference": "is_reference"}).take(chunk),
    )
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return frame.assign(**{name: matrix[series, chunk] for name, matrix in matrices.items()})


def joined(frames: list[pd.DataFrame], empty: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or [empty], ignore_index=True)


def find(
    evidence: Mapping[str, pa.Table], false_alarms: float, mutes: Sequence[Mute]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All findings, and the whole course of each series that has any."""
    with np.errstate(all="ignore"):
        monitors = [with_borrowed_reference(panel_of(name, table)) for name, table in evidence.items()]
        monitors = [panel for panel in monitors if panel.references < len(panel.chunks)]
        realized = {name for panel in monitors for name in panel.series["metric"][panel.series["kind"] == REALIZED]}
        panels = [one for panel in monitors for one in with_realized(panel, realized) if len(one.series)]
        judged = [_judged(*pair, mutes) for pair in zip(panels, _allowances(panels, false_alarms), strict=True)]
        for name, panel, signals, usual in (rule for one in monitors if one.references for rule in broken_feeds(one)):
            found = follow(signals.without(muted(mutes, panel.series, panel.chunks)))
            matrices = {"value": panel.cells["value"], "expected": usual}
            if len(found):
                frame = _described(panel, found, matrices).assign(rule=name, kind=name)
                judged.append((frame, _courses(panel, np.unique(found["series"]), matrices).assign(kind=name)))
    findings = joined([frame for frame, _ in judged], as_findings([])).reindex(columns=FINDINGS.names)
    return findings, joined([course for _, course in judged], pd.DataFrame(columns=SERIES))
