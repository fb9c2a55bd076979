"""Decides which stored chunks new data replaces: only those that it covers, in span and in rows."""

import bisect
import dataclasses
import datetime
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Span = tuple[datetime.datetime, datetime.datetime]


@dataclass(frozen=True)
class Extent:
    """Some rows: how many, how many have a label, and their first and last time. None is unknown."""

    rows: int
    labelled: int | None
    first: datetime.datetime | None
    last: datetime.datetime | None

    def shortfall(self, new: "Extent") -> str | None:
        """Why the new rows do not cover these."""
        if new.rows < self.rows:
            return f"{self.rows:,} rows are stored, and the new data has {new.rows:,}"
        if self.first and self.last and new.first and new.last and (new.first > self.first or new.last < self.last):
            stored, found = (f"{one.first:%Y-%m-%d %H:%M:%S} to {one.last:%Y-%m-%d %H:%M:%S}" for one in (self, new))
            return f"the stored rows run from {stored}, and the new ones from {found}"
        if self.labelled and new.labelled is not None and new.labelled < self.labelled:
            return f"{self.labelled:,} labels are stored, and the new data has {new.labelled:,}"
        return None


@dataclass(frozen=True)
class Chunk:
    index: int
    key: str
    dates: Span | None
    extent: Extent
    clock: str | None
    """The time column and zone that cut it, if known."""
    lost: str | None = None
    """What a segment or a metric of this stored chunk has that the new one of the same period lacks."""

    @property
    def span(self) -> Span:
        first, last = self.extent.first, self.extent.last
        assert self.dates is not None
        return (first, last) if first and last else self.dates

    @property
    def period(self) -> str | None:
        return None if self.key.startswith("[") else self.key


@dataclass
class Verdict:
    accepted: list[Chunk]
    removed: list[Chunk] = field(default_factory=list)
    uncovered: dict[int, str] = field(default_factory=dict)
    """By their index, the stored chunks that the new data touches and does not cover, and why."""


Census = Callable[[Sequence[Span]], list[Extent] | None]
"""What the new data holds within each span, or None if it can no longer be read."""


def _together(chunks: Sequence[Chunk]) -> Extent:
    labelled = [chunk.extent.labelled for chunk in chunks]
    rows = sum(chunk.extent.rows for chunk in chunks)
    return Extent(rows, None if None in labelled else sum(filter(None, labelled)), None, None)


def _overlaps(chunks: Sequence[Chunk]) -> Callable[[Span], list[Chunk]]:
    ordered = sorted(chunks, key=lambda chunk: chunk.span)
    starts = [chunk.span[0] for chunk in ordered]
    reach = list(itertools.accumulate((chunk.span[1] for chunk in ordered), max))

    def find(span: Span) -> list[Chunk]:
        near = ordered[bisect.bisect_left(reach, span[0]) : bisect.bisect_right(starts, span[1])]
        return [chunk for chunk in near if chunk.span[1] >= span[0]]

    return find


def _by_time(stored: Sequence[Chunk], fresh: Sequence[Chunk], census: Census, replace: bool) -> Verdict:
    by_period = {chunk.period: chunk for chunk in fresh if chunk.period}
    twins = {
        old.index: new for old in stored if (new := by_period.get(old.period or "")) and old.clock in (None, new.clock)
    }
    fresh_near, stored_near = _overlaps(fresh), _overlaps(stored)
    rivals = {old.index: [twins[old.index]] if old.index in twins else fresh_near(old.span) for old in stored}
    touched = [old for old in stored if rivals[old.index]]
    reasons = {
        old.index: old.extent.shortfall(twins[old.index].extent) or old.lost for old in stored if old.index in twins
    }

    # Chunks that were cut another way have no counterpart, so the rows themselves are counted.
    recut = [old for old in touched if old.index not in twins and old.extent.rows]
    counted = census([old.span for old in recut]) if recut else []
    for old, found in itertools.zip_longest(recut, counted or ()):
        # Where times tie, several chunks lie at one instant. Others that overlap may hold the same rows.
        inside = [one for one in stored_near(old.span) if one is old or one.span[0] == one.span[1]]
        needed = dataclasses.replace(_together(inside), first=old.extent.first, last=old.extent.last)
        reasons[old.index] = needed.shortfall(found) if found else "the new data was cut into other chunks"
    uncovered = {index: reason for index, reason in reasons.items() if reason}
    if replace:
        return Verdict(list(fresh), touched, uncovered)

    # A new chunk is left out if it adds no time to the kept ones. What it would have replaced then stays too.
    kept = set(uncovered)
    while True:
        held: dict[int, list[Chunk]] = {}
        for old in touched:
            for new in rivals[old.index] if old.index in kept else ():
                held.setdefault(new.index, []).append(old)
        refused = {twins[index].index for index in kept & twins.keys()} | {
            new.index
            for new in fresh
            if (olds := held.get(new.index))
            and (
                not new.extent.rows
                or (min(old.span[0] for old in olds) <= new.span[0] and new.span[1] <= max(old.span[1] for old in olds))
            )
        }
        stranded = {old.index for old in touched if any(new.index in refused for new in rivals[old.index])} - kept
        if not stranded:
            accepted = [new for new in fresh if new.index not in refused]
            return Verdict(accepted, [old for old in touched if old.index not in kept], uncovered)
        kept |= stranded


def decide(stored: Sequence[Chunk], fresh: Sequence[Chunk], census: Census, *, replace: bool) -> Verdict:
    """Chunks without times can only be compared as a whole, by their rows, and never cover ones that have times."""
    dated, undated = [old for old in stored if old.dates], [old for old in stored if not old.dates]
    if fresh[0].dates:
        verdict = _by_time(dated, fresh, census, replace)
    else:
        unknown = dict.fromkeys((old.index for old in dated), "the new data has no timestamps")
        verdict = Verdict(list(fresh), dated if replace else [], unknown)
    if reason := _together(undated).shortfall(_together(fresh)):
        verdict.uncovered |= dict.fromkeys((old.index for old in undated), reason)
        if not replace:
            return verdict if fresh[0].dates else dataclasses.replace(verdict, accepted=[])
    verdict.removed += undated
    return verdict
