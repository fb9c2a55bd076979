"""Finds the slices whose effects changed by more than chance would have it.

A tally is an array by period (reference, analysis), then by (rows, weight, sum of effects, sum of their squares),
then by slice. A slice's excess, its impact less its share of the change, is just the change in its sum of effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from apportion.explain.slices import Cut, Span

ROWS, WEIGHT, EFFECT, SQUARES = range(4)
MOST_CANDIDATES = 60
_FALSE_ALARMS = 0.02  # Shared out over all the slices tried. Ranges overlap, so the true rate is lower.
_FEWEST_ROWS = 20
_WITHIN_PARENT = 3.5


@dataclass(frozen=True)
class Candidate:
    parts: tuple[tuple[int, Span], ...]
    """(the column's number, its span), once or twice."""
    tally: np.ndarray
    strength: float
    bar: float
    """The z that it had to reach, given how many slices were tried."""

    @property
    def condition(self) -> str:
        return " AND ".join(f"code_{column} BETWEEN {first} AND {last}" for column, (first, last) in self.parts)


def excess_and_z(tally: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much more a slice's effects changed than those of the rows around it, and that over its noise."""
    whole = whole.reshape(whole.shape + (1,) * (tally.ndim - 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.nan_to_num(tally[:, WEIGHT] / whole[:, WEIGHT])
        effect = tally[:, EFFECT] - share * whole[:, EFFECT]
        # A slice that happens to hold no large error would otherwise look more certain than it is.
        inside = np.maximum(tally[:, SQUARES], share * whole[:, SQUARES])
        variance = (inside * (1 - share) ** 2 + (whole[:, SQUARES] - tally[:, SQUARES]) * share**2).sum(axis=0)
        excess, rows = effect[1] - effect[0], tally[:, ROWS].sum(axis=0)
        sizeable = np.minimum(rows, whole[:, ROWS].sum(axis=0) - rows) >= _FEWEST_ROWS
        return excess, np.where(sizeable & (variance > 0), excess / np.sqrt(variance), 0)


def _strengths(tally: np.ndarray, whole: np.ndarray, sign: float, bar: float) -> tuple[np.ndarray, np.ndarray]:
    """The excess for its size, which peaks at the slice that changed and at no other; 0 for noise. And z."""
    excess, z = excess_and_z(tally, whole)
    share = (tally[0, WEIGHT] / whole[0, WEIGHT] + tally[1, WEIGHT] / whole[1, WEIGHT]) / 2
    return np.where(sign * z > bar, sign * excess / np.sqrt(np.maximum(share * (1 - share), 1e-12)), 0), sign * z


def over_spans(tally: np.ndarray, spans: Sequence[Span], axis: int) -> np.ndarray:
    first, last = np.array(spans).T
    running = np.cumsum(np.insert(tally, 0, 0, axis=axis), axis=axis)
    return running.take(last + 1, axis=axis) - running.take(first, axis=axis)


def _bar(tries: int) -> float:
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(tries, 10))


def single_candidates(
    cuts: Sequence[Cut], tallies: Sequence[np.ndarray], whole: np.ndarray, sign: float
) -> tuple[list[Candidate], list[int]]:
    """For each column its best span, then the best apart from it, and so on; and the columns, likeliest first."""
    spans = [cut.spans(coarse=False) for cut in cuts]
    bar, found, best_z = _bar(sum(map(len, spans))), [], []
    for column, (options, tally) in enumerate(zip(spans, tallies, strict=True)):
        sums = over_spans(tally, options, 2)
        (strengths, z), taken = _strengths(sums, whole, sign, bar), list[Span]()
        best_z.append(z.max())
        for at in np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths)]:
            if len(taken) < 5 and all(options[at][1] < first or options[at][0] > last for first, last in taken):
                taken.append(options[at])
                found.append(Candidate(((column, options[at]),), sums[..., at], float(strengths[at]), bar))
    return found, np.argsort(best_z)[::-1].tolist()


def pair_candidates(
    cuts: Sequence[Cut], tallies: dict[tuple[int, int], np.ndarray], whole: np.ndarray, sign: float
) -> list[Candidate]:
    """For each two columns their best pair of spans, if it stands out from the rest of each span too."""
    spans = [cut.spans(coarse=True) for cut in cuts]
    bar, found = _bar(sum(len(spans[a]) * len(spans[b]) for a, b in tallies)), []
    for (a, b), tally in tallies.items():
        sums = over_spans(over_spans(tally, spans[a], 2), spans[b], 3)
        strengths, _ = _strengths(sums, whole, sign, bar)
        i, j = np.unravel_index(np.argmax(strengths), strengths.shape)
        if strengths[i, j] > 0:
            parents = (over_spans(tally.sum(axis=3), [spans[a][i]], 2), over_spans(tally.sum(axis=2), [spans[b][j]], 2))
            if all(sign * excess_and_z(sums[:, :, i, j], parent[..., 0])[1] > _WITHIN_PARENT for parent in parents):
                found.append(
                    Candidate(((a, spans[a][i]), (b, spans[b][j])), sums[:, :, i, j], float(strengths[i, j]), bar)
                )
    return found


def distinct(candidates: Sequence[Candidate], members: np.ndarray, tally: np.ndarray, sign: float) -> list[Candidate]:
    """Going from the strongest, keep a slice only for what it explains of the rows that no kept slice has.

    `members` has a bit for each candidate, and `tally` is by those combinations.
    """
    inside = [(members >> bit) & 1 == 1 for bit in range(len(candidates))]

    def beyond(at: int, others: Sequence[int]) -> tuple[float, float]:
        left = ~np.any([inside[other] for other in others] or [np.zeros(len(members), bool)], axis=0)
        excess, z = excess_and_z(tally[..., inside[at] & left].sum(axis=2), tally[..., left].sum(axis=2))
        return sign * float(excess), sign * float(z)

    kept = [0]
    for at in range(1, len(candidates)):
        (alone, _), (added, z) = beyond(at, []), beyond(at, kept)
        if z < _WITHIN_PARENT or added < beyond(kept[0], [])[0] / 10:
            continue
        # A kept slice that was only the worst part of this one gives way to it.
        parts = [other for other in kept if beyond(other, [at])[1] < _WITHIN_PARENT]
        if len(parts) == 1:
            kept[kept.index(parts[0])] = at
        elif z > candidates[at].bar and added > alone / 2:
            kept.append(at)
    return [candidates[at] for at in kept]
