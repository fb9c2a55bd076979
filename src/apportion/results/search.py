"""Finds the slices whose effects changed by more than chance would have it.

A tally is an array by period (reference, analysis), then by (rows, weight, sum of effects, sum of their squares),
then by slice. A slice's excess, its impact less its share of the change, is just the change in its sum of effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from apportion.results.slices import Cut, Span

ROWS, WEIGHT, EFFECT, SQUARES = range(4)
MOST_CANDIDATES = 60
_FALSE_ALARMS = 0.02  # Overlapping ranges make this a generous bound: measured, it is under 1 in 100.
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Candidate:
    parts: tuple[tuple[int, Span], ...]
    """(the column's number, its span), once or twice."""
    tally: np.ndarray
    z: float
    bar: float

    @property
    def merit(self) -> float:
        """Evidence beyond what so many tries would turn up, so that a pair must earn its second column."""
        return self.z**2 - self.bar**2

    @property
    def condition(self) -> str:
        return " AND ".join(f"code_{column} BETWEEN {first} AND {last}" for column, (first, last) in self.parts)


def excess_and_z(tally: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    whole = whole.reshape(whole.shape + (1,) * (tally.ndim - 2))

    def squares(part: np.ndarray) -> np.ndarray:
        # A period in which a slice happens to hold no large error would otherwise look more certain than it is.
        scale = whole[:, ROWS] ** 2
        pooled = (part[:, SQUARES] * scale).sum(axis=0) / np.maximum(part[:, ROWS].sum(axis=0), 1)
        return np.maximum(part[:, SQUARES], pooled * part[:, ROWS] / scale)

    with np.errstate(divide="ignore", invalid="ignore"):
        share = tally[:, WEIGHT] / whole[:, WEIGHT]
        effect = tally[:, EFFECT] - share * whole[:, EFFECT]
        variance = (squares(tally) * (1 - share) ** 2 + squares(whole - tally) * share**2).sum(axis=0)
        excess = effect[1] - effect[0]
        rows = tally[:, ROWS].sum(axis=0)
        sizeable = np.minimum(rows, whole[:, ROWS].sum(axis=0) - rows) >= _FEWEST_ROWS
        return excess, np.where(sizeable & (variance > 0), excess / np.sqrt(variance), 0)


def over_spans(tally: np.ndarray, spans: Sequence[Span], axis: int) -> np.ndarray:
    first, last = np.array(spans).T
    running = np.cumsum(np.insert(tally, 0, 0, axis=axis), axis=axis)
    return running.take(last + 1, axis=axis) - running.take(first, axis=axis)


def _bar(tries: int) -> float:
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(tries, 10))


def single_candidates(
    cuts: Sequence[Cut], tallies: Sequence[np.ndarray], whole: np.ndarray, sign: float
) -> list[Candidate]:
    """For each column its best span, then the best that does not touch it, and so on; the first even if it is weak."""
    spans = [cut.spans(coarse=False) for cut in cuts]
    bar, found = _bar(sum(map(len, spans))), []
    for column, (options, tally) in enumerate(zip(spans, tallies, strict=True)):
        sums = over_spans(tally, options, 2)
        z, taken = sign * excess_and_z(sums, whole)[1], list[Span]()
        for at in np.argsort(-z, kind="stable"):
            if taken and (z[at] < bar or len(taken) == 5):
                break
            if all(options[at][1] < first or options[at][0] > last for first, last in taken):
                taken.append(options[at])
                found.append(Candidate(((column, options[at]),), sums[..., at], float(z[at]), bar))
    return found


def pair_candidates(
    cuts: Sequence[Cut],
    tallies: dict[tuple[int, int], np.ndarray],
    whole: np.ndarray,
    sign: float,
    singles: Sequence[Candidate],
) -> list[Candidate]:
    """For each two columns their best pair of spans, if it says more than either column says alone."""
    spans = [cut.spans(coarse=True) for cut in cuts]
    bar, found = _bar(sum(len(spans[a]) * len(spans[b]) for a, b in tallies)), []
    for (a, b), tally in tallies.items():
        sums = over_spans(over_spans(tally, spans[a], 2), spans[b], 3)
        z = sign * excess_and_z(sums, whole)[1]
        i, j = np.unravel_index(np.argmax(z), z.shape)
        pair = Candidate(((a, spans[a][i]), (b, spans[b][j])), sums[:, :, i, j], float(z[i, j]), bar)
        if pair.z > bar and not any(single.merit >= pair.merit and _meet(single, pair) for single in singles):
            found.append(pair)
    return found


def _meet(single: Candidate, pair: Candidate) -> bool:
    ((column, (first, last)),) = single.parts
    return any(column == other and first <= span[1] and span[0] <= last for other, span in pair.parts)


def distinct(candidates: Sequence[Candidate], members: np.ndarray, tally: np.ndarray, sign: float) -> list[Candidate]:
    """Take the best, set its rows aside, and keep another only if most of its excess is still there.

    `members` has a bit for each candidate, and `tally` is by those combinations.
    """
    kept: list[Candidate] = []
    left, largest = np.ones(len(members), bool), 0.0
    for bit, candidate in enumerate(candidates):
        inside = (members >> bit) & 1 == 1
        before, _ = excess_and_z(candidate.tally, tally.sum(axis=2))
        after, z = excess_and_z(tally[..., inside & left].sum(axis=2), tally[..., left].sum(axis=2))
        if not kept or (sign * z > candidate.bar and sign * after > max(sign * before / 2, largest / 10)):
            kept.append(candidate)
            left &= ~inside
            largest = max(largest, float(sign * before))
    return kept
