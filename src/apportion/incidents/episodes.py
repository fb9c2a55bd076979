"""Follows each series from chunk to chunk. An episode is one stretch in which it is off in one direction."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from apportion.incidents.expectation import WINDOW

_QUIET_PERIODS = 2
_SURE = 3.5
"""The log-likelihood ratio by which the quiet chunks must favour a healthy series before its episode closes."""
_WEAKEST, _STRONGEST = 1.5, 4.0
_LOOK_BACK, _AS_LIKELY = 90, 6.0


@dataclass(frozen=True)
class Signals:
    """Matrices of series by chunks. A direction is 1, -1, or 0 for none."""

    opens: np.ndarray
    opens_pooled: np.ndarray
    lasts: np.ndarray
    """Enough to carry an open episode on, though not to open one."""
    z: np.ndarray
    deviation: np.ndarray
    critical: np.ndarray
    counts: np.ndarray
    """Whether a chunk without a finding speaks for closing."""

    @classmethod
    def of(cls, flagged: np.ndarray, counts: np.ndarray, direction: int) -> "Signals":
        """For a rule that holds or does not, and is critical when it does."""
        opens, nothing = flagged * direction, np.zeros(flagged.shape)
        return cls(opens, nothing, nothing, opens * 10.0, nothing + 1, flagged, counts)

    def without(self, muted: np.ndarray) -> "Signals":
        if not muted.any():
            return self
        silenced = {name: np.where(muted, 0, getattr(self, name)) for name in ("opens", "opens_pooled", "lasts")}
        return replace(self, **silenced, z=np.where(muted, np.nan, self.z), counts=self.counts | muted)


def _beginning(z: np.ndarray, at: int, is_pooled: bool) -> tuple[int, int]:
    """The chunk at which the change most likely began, and the earliest that is about as likely."""
    back = np.nan_to_num(z[max(at - _LOOK_BACK, 0) : at + 1][::-1])
    # An earlier bad day is no part of this change.
    back = np.minimum(back, max(min(back[0], 1e6), _STRONGEST))
    scores = np.maximum(np.cumsum(back), 0) ** 2 / np.arange(1, len(back) + 1)
    likely = np.flatnonzero(scores >= scores.max() - _AS_LIKELY) if scores.max() > _AS_LIKELY else [0]
    return at - int(scores.argmax()) * is_pooled, at - int(likely[-1])


def follow(signals: Signals) -> pd.DataFrame:
    """One row a finding: its series, chunk and sign, and its episode's `first`, `began`, `earliest` and `closed` chunk.

    Each step uses only the chunks up to it. An episode that is still open has closed = -1.
    """
    stirring = (signals.opens != 0) | (signals.opens_pooled != 0)
    chosen, count = np.flatnonzero(stirring.any(axis=1)), stirring.shape[1]
    opens, pooled, lasts, z, deviation, _, counts = (matrix[chosen].T.copy() for matrix in vars(signals).values())
    z = np.clip(z, -1e6, 1e6)
    sign, level, doubt, quiet = np.zeros((4, len(chosen)))
    first, last = np.zeros(len(chosen), int), np.full(len(chosen), -WINDOW)
    signs, firsts, closed = np.zeros(z.shape, np.int8), np.zeros(z.shape, int), np.full(z.shape, -1)
    for at in range(count):
        if not (sign.any() or opens[at].any() or pooled[at].any()):
            continue
        # A window that still holds the last episode's chunks opens no new one.
        found = np.where(opens[at] != 0, opens[at], np.where(sign != 0, sign * (lasts[at] == sign), 0))
        found = np.where((found == 0) & (sign == 0) & (at - last >= WINDOW), pooled[at], found)
        hit, begins = found != 0, (found != 0) & (found != sign)
        size = np.maximum(np.nan_to_num(found * z[at], nan=_STRONGEST), _WEAKEST) * deviation[at]
        level = np.where(begins, size, np.where(hit, level + (size - level) / 4, level))

        # Chunks with few rows, as when labels are late, say little against a fault.
        shift = np.minimum(level / deviation[at], _STRONGEST)
        against = np.nan_to_num(shift * (shift / 2 - sign * z[at]), nan=_SURE)
        doubt = np.where(hit, 0, np.maximum(doubt + against * counts[at], 0))
        quiet = np.where(hit, 0, quiet + counts[at])
        ends = (sign != 0) & (begins | ((quiet >= _QUIET_PERIODS) & (doubt >= _SURE)))
        closed[first[ends], ends] = at
        sign = np.where(hit, found, np.where(ends, 0, sign))
        first, last = np.where(begins, at, first), np.where(hit, at, last)
        signs[at], firsts[at] = found, first

    chunk, series = np.nonzero(signs)
    first = firsts[chunk, series]
    frame = pd.DataFrame({"series": chosen[series], "chunk": chunk, "sign": signs[chunk, series], "first": first})
    frame["closed"] = closed[first, series]
    origins = np.zeros((*z.shape, 2), int)
    for at, one in zip(chunk[chunk == first], series[chunk == first], strict=True):
        origins[at, one] = _beginning(z[:, one] * signs[at, one], at, not opens[at, one])
    frame[["began", "earliest"]] = origins[first, series]
    frame["critical"] = signals.critical[frame["series"], chunk]
    return frame
