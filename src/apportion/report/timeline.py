"""When each incident went on, as bars."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from apportion.report.monitors import Monitor
from apportion.report.stories import Story
from apportion.report.times import is_undated, needs_hours, time_label

MOST_BARS = 20


@dataclass(frozen=True)
class Timeline:
    labels: list[str]
    """Its start, middle and end."""
    bars: list[tuple[Story, float, float]]
    """Where each starts and how long it is, in percent."""


def timelines(stories: Sequence[Story], monitors: Iterable[Monitor]) -> Iterator[Timeline]:
    """One of dates and one of rows, where there are incidents of each sort."""
    analyses = [one.panel.chunks.iloc[one.panel.references :] for one in monitors]
    for undated in (False, True):
        own = sorted(
            (one for one in stories[:MOST_BARS] if one.span.undated == undated), key=lambda one: one.span.start
        )
        if not own:
            continue
        spans = [(one.span.start, one.span.end) for one in own] + [
            (chunks["start"].min(), chunks["end"].max())
            for chunks in analyses
            if len(chunks) and is_undated(chunks["key"].iloc[0], chunks["start"].iloc[0]) == undated
        ]
        first, tick = min(start for start, _ in spans), pd.Timedelta(microseconds=1)
        length = max(max(end for _, end in spans) - first, tick)
        marks = (first, first + length // 2, first + length - tick)
        yield Timeline(
            [time_label(mark, undated, needs_hours(length)) for mark in marks],
            [
                (one, 100 * ((one.span.start - first) / length), 100 * ((one.span.end - one.span.start) / length))
                for one in own
            ],
        )
