"""Follows each series from chunk to chunk. An episode is one stretch in which it is off in one direction."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from apportion.incidents.expectation import WINDOW

_QUIET_PERIODS = 2
_SURE, _SUREST = 3.5, 8.0
"""The log-likelihood ratio by which quiet chunks must favour a healthy series to close an episode. It rises by one
with each finding, since a fault that has lasted is likely to last."""
_WEAKEST, _STRONGEST, _PLAIN = 1.5, 4.0, 6.0
"""Sizes of a fault, in standard errors."""
_LOOK_BACK, _AS_LIKELY = 90, 6.0


@dataclass(frozen=True)
class Signals:
    """Matrices of series by chunks. A direction is 1, -1, or 0 for none."""

    opens: np.ndarray
    opens_pooled: np.ndarray
    lasts: np.ndarray
    """Enough to carry an open episode on, though not to open one."""
    leans: np.ndarray
    """By how many standard errors the last weeks' ordinary chunks are surely off, or 0."""
    z: np.ndarray
    deviation: np.ndarray
    critical: np.ndarray
    counts: np.ndarray
    """Whether a chunk without a finding speaks for closing."""

    @classmethod
    def of(cls, flagged: np.ndarray, counts: np.ndarray, direction: int) -> "Signals":
        """For a rule that holds or does not, and is critical when it does."""
        opens, nothing = flagged * direction, np.zeros(flagged.shape)
        return cls(opens, nothing, nothing, nothing, opens * 10.0, nothing + 1, flagged, counts)

    def without(self, muted: np.ndarray) -> "Signals":
        if not muted.any():
            return self
        silenced = {
            name: np.where(muted, 0, getattr(self, name)) for name in ("opens", "opens_pooled", "lasts", "leans")
        }
        return replace(self, **silenced, z=np.where(muted, np.nan, self.z), counts=self.counts | muted)


def _beginning(z: np.ndarray, is_pooled: bool) -> np.ndarray:
    """How many chunks before the last the change most likely began, and the most that are about as likely."""
    back = np.nan_to_num(z[::-1])
    # An earlier bad day is no part of this change.
    back = np.minimum(back, max(min(back[0], 1e6), _STRONGEST))
    scores = np.maximum(np.cumsum(back), 0) ** 2 / np.arange(1, len(back) + 1)
    likely = np.flatnonzero(scores >= scores.max() - _AS_LIKELY) if scores.max() > _AS_LIKELY else [0]
    return np.array([scores.argmax() * is_pooled, likely[-1]])


def follow(signals: Signals) -> pd.DataFrame:
    """One row a finding: its series, chunk and sign, and its episode's `first`, `began`, `earliest` and `closed` chunk.

    Each step uses only the chunks up to it. An episode that is still open has closed = -1.
    """
    stirring = (signals.opens != 0) | (signals.opens_pooled != 0)
    chosen, count = np.flatnonzero(stirring.any(axis=1)), stirring.shape[1]
    if not len(chosen):
        return pd.DataFrame()
    opens, pooled, lasts, leans, z, deviation, _, counts = (
        matrix[chosen].T.copy() for matrix in vars(signals).values()
    )
    z = np.clip(z, -1e6, 1e6)
    sign, level, doubt, needed, quiet, telling = np.zeros((6, len(chosen)))
    first, last = np.zeros(len(chosen), int), np.full(len(chosen), -WINDOW)
    signs, firsts, closed = np.zeros(z.shape, np.int8), np.zeros(z.shape, int), np.full(z.shape, -1)
    for at in range(count):
        if not (sign.any() or opens[at].any() or pooled[at].any()):
            continue
        nearer_the_fault = sign * z[at] >= np.minimum(level / deviation[at], _PLAIN) / 2
        found = np.where(opens[at] != 0, opens[at], sign * (lasts[at] == sign) * nearer_the_fault)
        # A window that still holds the last episode's chunks opens no new one.
        found = np.where((found == 0) & (sign == 0) & (at - last >= WINDOW), pooled[at], found)
        size = np.maximum(np.nan_to_num(found * z[at], nan=_STRONGEST), _WEAKEST) * deviation[at]
        # A leap far beyond the fault so far may have a cause of its own, and belong with that.
        leaps = size > level + np.maximum(level, _STRONGEST * deviation[at])
        hit, begins = found != 0, (found != 0) & ((found != sign) | leaps)
        level = np.where(begins, size, np.where(hit, level + (size - level) / 4, level))

        # Chunks with few rows, as when labels are late, say little against a fault.
        shift = np.minimum(level / deviation[at], _PLAIN)
        # And ordinary days do not end a small lasting shift, whose worst days are all that stood out.
        shift = np.where(sign * leans[at] > 0, np.minimum(shift, sign * leans[at]), shift)
        against = np.nan_to_num(shift * (shift / 2 - sign * z[at]), nan=_SUREST)
        doubt = np.where(hit, 0, np.maximum(doubt + against * counts[at], 0))
        quiet = np.where(hit, 0, quiet + counts[at])
        telling = np.where(hit, 0, telling + counts[at] * (level >= deviation[at]))
        ends = (sign != 0) & (begins | ((quiet >= _QUIET_PERIODS) & (doubt >= needed)) | (telling >= WINDOW))
        needed = np.where(begins, _SURE, np.minimum(needed + hit, _SUREST))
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
        start = max([at - _LOOK_BACK, 0, *np.flatnonzero(signs[:at, one])[-1:] + 1])
        origins[at, one] = at - _beginning(z[start : at + 1, one] * signs[at, one], not opens[at, one])
    frame[["began", "earliest"]] = origins[first, series]
    frame["critical"] = signals.critical[frame["series"], chunk]
    return frame
