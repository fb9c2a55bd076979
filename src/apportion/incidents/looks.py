"""Looks at each chunk twice: alone, and pooled with the six before it."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import special

from apportion.incidents.episodes import Signals
from apportion.incidents.evidence import DISTANCE, ESTIMATED, GAP, RATE, REALIZED, VOLUME
from apportion.incidents.expectation import WINDOW, Expectation, expect
from apportion.incidents.feed import clocks_changed, rows_moved_elsewhere
from apportion.incidents.panel import Panel
from apportion.incidents.scales import Scale, scale_of

_WORSE_SHARE = 0.8
_SHORT, _FILLING = 0.75, 0.9
_LOOKS_AS_LABELS_FILL = 5
"""A chunk is judged again on each night that brings it labels, which is as good as this many separate looks."""
_HOURS_DIFFER = 0.15
"""By how many of the rows' standard deviations one part of a period is allowed to differ from the whole."""
_SPARSE_DEGREES = 5
"""One row in a nearly empty bin can carry these distances anywhere."""
_SPARSE = ("chi2", "psi")
_CLIP, _LASTING, _CENTRE_ERROR = 3.0, 2.5, 0.15
_Matrices = TypeVar("_Matrices", Scale, Expectation)


def _only(whole: _Matrices, chosen: np.ndarray) -> _Matrices:
    return type(whole)(*(matrix[chosen] for matrix in vars(whole).values()))


@dataclass(frozen=True)
class Looks:
    """Matrices over all chunks, in the values' own units, and what the analysis chunks signal."""

    expected: np.ndarray
    error: np.ndarray
    """A chunk's standard error."""
    signals: Signals
    _scale: Scale
    _expectation: Expectation
    _bars: tuple[np.ndarray, np.ndarray]

    def band(self, chosen: np.ndarray) -> np.ndarray:
        """For the chosen series, the values between which a chunk does not stand out alone."""
        scale, known = _only(self._scale, chosen), _only(self._expectation, chosen)
        variance, expected = known.variance + known.centre_variance, self.expected[chosen]
        ends = np.full((2, *self.expected.shape), np.nan)
        for side, (sign, bar) in enumerate(zip((-1, 1), (bar[chosen] for bar in self._bars), strict=True)):
            near, far = 0 * variance, np.where(scale.is_share, (sign > 0) - known.centre, 0)
            for _ in range(16 * bool(scale.is_share.any())):
                middle = (near + far) / 2
                inside = np.abs(_z(middle, known.centre, variance, known.sampling, scale.is_share)) < bar
                near, far = np.where(inside, middle, near), np.where(inside, far, middle)
            end = scale.value(known.centre + np.where(scale.is_share, far, sign * bar * np.sqrt(variance)))
            end = expected + sign * np.fmax(np.abs(end - expected), scale.least_change(expected))
            ends[side, chosen] = np.where(np.isfinite(bar * variance), end, np.nan)
        return ends


def _z(
    change: np.ndarray, centre: np.ndarray, variance: np.ndarray, sampling: np.ndarray, is_share: np.ndarray
) -> np.ndarray:
    """For a share, the signed root of a binomial's deviance, with half a row's correction for continuity."""
    z = change / np.sqrt(np.maximum(variance, 1e-300))
    if (shares := is_share[:, 0]).any():
        p, change, variance, sampling = (one[shares] for one in (centre, change, variance, sampling))
        spread = p * (1 - p)
        seen = np.clip(p + np.sign(change) * np.maximum(np.abs(change) - sampling / spread / 2, 0), 0, 1)
        deviance = 2 * (special.rel_entr(seen, p) + special.rel_entr(1 - seen, 1 - p)) * spread / variance
        z[shares] = np.sign(change) * np.sqrt(np.maximum(deviance, 0))
    return z


def _partial(panel: Panel) -> np.ndarray:
    """The periods that the data may cover only in part: an unfinished one, and a short one at either end."""
    k, rows = panel.references, panel.cells["rows"].sum(axis=0)
    edges = np.isin(np.arange(len(rows)), [0, k - 1, k]) & (rows < _SHORT * np.quantile(rows[:k], 0.25))
    return (edges & panel.is_periodic) | panel.chunks["elapsed"].notna().to_numpy()


def _chances(panel: Panel, allowance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A series' allowance, for each look, below and above. Most goes to the side on which the model gets worse."""
    direction = panel.fact("direction")
    rises_only = (
        panel.of_kind(DISTANCE)
        | panel.series["metric"]
        .isin(("unseen_values", "out_of_range_values", "domain_classifier_auroc"))
        .to_numpy()[:, None]
    )
    above = np.select(
        [rises_only, direction == "lower", direction == "higher"], [1, _WORSE_SHARE, 1 - _WORSE_SHARE], 0.5
    )
    return allowance * (1 - above) / 2, allowance * above / 2


def _alone_bar(panel: Panel, chance: np.ndarray) -> np.ndarray:
    """With heavy tails one row can carry a chunk far, and the fewer its rows the further."""
    rows, kurtosis = panel.cells["rows_used"], np.nan_to_num(panel.fact("kurtosis") - 3).clip(1e-9)
    kurtosis = np.where(panel.of_kind(DISTANCE) & (panel.fact("metric") != "wasserstein"), 1e-9, kurtosis)
    degrees = 2 + 1.5 * rows / kurtosis
    degrees = np.where(panel.series["metric"].isin(_SPARSE).to_numpy()[:, None], _SPARSE_DEGREES * 3, degrees)
    bar, heavy = -special.ndtri(chance) + 0 * rows, degrees < 300
    # Whole degrees are near enough, and far quicker to look up than to invert for each cell.
    pairs, back = np.unique(np.floor(4 * degrees[heavy]) / 4 + 1j * (chance + 0 * rows)[heavy], return_inverse=True)
    bar[heavy] = -special.stdtrit(pairs.real, pairs.imag)[back]
    return np.where(chance > 0, bar, np.inf)


def _skewed(bar: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Cornish and Fisher's first correction."""
    return bar + skew * (np.minimum(bar, 5) ** 2 - 1) / 6


def _rolling(values: np.ndarray, window: int = WINDOW) -> np.ndarray:
    total = values.copy()
    for lag in range(1, window):
        total[:, lag:] += values[:, :-lag]
    return total


def _leaning(z: np.ndarray, counted: np.ndarray) -> np.ndarray:
    total, count = (_rolling(values, 3 * WINDOW) for values in (np.where(counted, z, 0), counted * 1.0))
    return np.where(np.abs(total) > _CLIP * np.sqrt(count) + _CENTRE_ERROR * count, total / count, 0)


def _pooled(change: np.ndarray, known: Expectation, counted: np.ndarray, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """The window's mean change, and its z. No one chunk counts for more than three standard errors."""
    variance = np.maximum(known.variance, 1e-150)
    weight = np.where(counted, 1 / (variance * known.run_length), 0)
    reach = _CLIP * np.sqrt(variance + known.centre_variance)

    def summed(values: np.ndarray) -> np.ndarray:
        return _rolling(np.where(counted, weight * values, 0))

    total, count = _rolling(weight), _rolling(counted * 1.0)
    mean = np.where(count > 1, summed(np.clip(change, -reach, reach)) / total, np.nan)
    shared = np.minimum(count, known.alike) * summed(weight * known.centre_variance) / total**2
    sampling = summed(known.sampling) / total / count
    return mean, _z(mean, summed(known.centre) / total, 1 / total + shared, sampling, scale.is_share)


def look(panel: Panel, allowance: np.ndarray, muted: np.ndarray) -> Looks:
    """`allowance` is each series' share of the false incidents a period."""
    k, cells, scale = panel.references, panel.cells, scale_of(panel)
    x, partial = scale.x(cells["value"]), _partial(panel)
    defined = np.isfinite(x) & (scale.size > 0)
    if panel.of_kind(VOLUME).all():
        defined &= ~partial & ~clocks_changed(panel.chunks, panel.series["timezone"].iloc[0])
    chances = _chances(panel, allowance)
    usable = defined[:, :k] & ~(partial[:k] & (k >= 5))
    known = expect(panel, scale, x, usable, np.maximum(*chances))
    change, expected = x - known.centre, scale.value(known.centre)
    variance = known.variance + known.centre_variance
    judged = defined & np.isfinite(variance + change) & ~panel.chunks["is_reference"].to_numpy() & ~muted
    if panel.of_kind(VOLUME).all():
        judged &= (expected >= 20) & ~((change < 0) & rows_moved_elsewhere(cells["rows"], expected, k))

    # A period's first hours may be unlike the rest, so only a gross fault is told from them.
    unseen = 1 - np.nan_to_num(panel.chunks["elapsed"].to_numpy(), nan=0.5)
    unlike = partial * unseen * _HOURS_DIFFER**2 * np.nan_to_num(scale.unit)
    z = np.where(judged, _z(change, known.centre, variance + unlike, known.sampling, scale.is_share), np.nan)
    labelled = cells["rows_labelled"] / cells["rows"]
    usual = np.nansum(cells["rows_labelled"][:, :k], axis=1, keepdims=True) / cells["rows"][:, :k].sum(axis=1)[:, None]
    filling = panel.of_kind(REALIZED, GAP) & (labelled < _FILLING * usual)
    # A metric that depends on the number of rows cannot be judged on a part of its labels.
    early = filling & (panel.fact("depends_on_size") == True)  # noqa: E712
    judged, z = judged & ~early, np.where(early, np.nan, z)
    below, above = (
        chance / np.where(filling, _LOOKS_AS_LABELS_FILL, 1) if filling.any() else chance for chance in chances
    )
    bars = _alone_bar(panel, below), _skewed(_alone_bar(panel, above), known.skew)

    floor = np.abs(scale.x(expected + scale.least_change(expected)) - known.centre)
    matters = np.abs(change) >= floor
    alone = matters * ((z > bars[1]) * 1 - (z < -bars[0]))
    mean, pooled_z = _pooled(change, known, judged & (alone == 0) & ~partial, scale)
    pooled_z = np.where(np.abs(mean) >= floor, pooled_z, 0)
    pooled = ((pooled_z > _skewed(-special.ndtri(above), known.skew / 3)) & (z > 0.5)) * 1 - (
        (pooled_z < special.ndtri(below)) & (z < -0.5)
    )
    lasts = (np.abs(change) >= floor / 2) & ((np.abs(z) > _LASTING) | (pooled_z * np.sign(z) > 2))

    is_worse = np.where(panel.fact("direction") == "lower", change > 0, change < 0)
    urgent = is_worse & (panel.fact("direction") != None) & panel.of_kind(REALIZED, ESTIMATED)  # noqa: E711
    risen = change >= np.clip(known.centre, 0.01, 0.05)
    urgent |= panel.of_kind(RATE) & (panel.fact("metric") == "missing_values") & risen
    deviation = np.sqrt(variance)
    signals = Signals(
        opens=np.where(partial & ~urgent, 0, alone),
        opens_pooled=np.where(partial, 0, pooled),
        lasts=lasts * np.sign(np.nan_to_num(z)),
        leans=_leaning(z, judged & (alone == 0)),
        z=z,
        deviation=deviation,
        critical=urgent,
        counts=(judged | (cells["rows"] == 0)) & ~partial,
    )
    error = np.abs(scale.value(x + deviation) - cells["value"])
    return Looks(expected, error, signals, scale, known, bars)
