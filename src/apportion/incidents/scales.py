"""Puts each kind of value on a scale where, in a healthy model, it is near normal whatever the chunk's size."""

from dataclasses import dataclass

import numpy as np

from apportion.incidents.evidence import DISTANCE, RATE, STATISTIC, VOLUME
from apportion.incidents.panel import Panel

# The least change that matters: in the rows' standard deviations, in a rate, in a distance, and in the rows.
_FLOOR, _RATE_FLOOR, _DISTANCE_FLOOR, _VOLUME_FLOOR = 0.02, 0.001, 0.01, 0.1
_SQUARED_FLOOR, _NEGLIGIBLE = 0.0005, 5
# The power of n·distance² that is nearest to normal. A largest gap has a longer tail than a sum of squares.
_BENDS = {"kolmogorov_smirnov": 1 / 8, "l_infinity": 1 / 6, "wasserstein": 1 / 16}
_FEWEST_FOR_A_DISTANCE, _FEWEST_FOR_PSI = 30, 100
# What each bin adds to n·distance² by sampling alone.
_BY_CHANCE = {"chi2": 1, "psi": 1, "jensen_shannon": 0.18, "hellinger": 0.125}
_NOVELTY = {"chi2": 0.9, "psi": 0.9, "jensen_shannon": 0.15, "hellinger": 0.2}
_STEPPED = ("median", "lower_quartile", "upper_quartile", "distinct_values")
_VOLUME_POWER = 0.2
# Of so many rows like the reference's, this many are expected to be missing, unseen or out of range.
_UNMET = {"missing_values": 0.5, "unseen_values": 1.0, "out_of_range_values": 2.0}


@dataclass(frozen=True)
class Scale:
    """x is (value · gain)^power, and its sampling variance is unit / size."""

    gain: np.ndarray
    power: np.ndarray
    size: np.ndarray
    unit: np.ndarray
    """NaN where only the reference's chunks can tell."""
    floor: np.ndarray
    """In the values' own units."""
    is_share: np.ndarray
    """Judged as a binomial's share, since its tails are far from normal near 0 and 1."""
    least: np.ndarray
    """The least share that a reference of this size can vouch for, or the least x that sampling gives a distance."""
    novelty: np.ndarray
    """What categories that the reference lacks add to n·distance². Its own chunks cannot show that."""
    bend: np.ndarray
    negligible: np.ndarray
    """A distance below this is no finding, however far it has risen."""

    def least_change(self, expected: np.ndarray) -> np.ndarray:
        return np.fmax(self.floor, self.negligible - expected)

    def for_later_chunks(self, centre: np.ndarray) -> np.ndarray:
        return (centre ** (1 / self.bend) + self.novelty) ** self.bend if self.novelty.any() else centre

    def x(self, value: np.ndarray) -> np.ndarray:
        scaled = value * self.gain
        return scaled if (self.power == 1).all() else np.where(self.power == 1, scaled, np.abs(scaled) ** self.power)

    def value(self, x: np.ndarray) -> np.ndarray:
        bent = x if (self.power == 1).all() else np.where(self.power == 1, x, np.maximum(x, 0) ** (1 / self.power))
        return bent / self.gain


def _by_metric(panel: Panel, values: dict[str, float], otherwise: float) -> np.ndarray:
    return panel.series["metric"].map(values).fillna(otherwise).to_numpy(float)[:, None]


def _distances(panel: Panel) -> Scale:
    """A reference chunk is part of what it is compared with, and so lies closer to it than a later chunk does."""
    k, rows, compared = panel.references, panel.cells["rows_used"], panel.cells["compared"]
    # Real differences between days do not shrink with more rows, so no chunk counts for more than the reference's did.
    counted = np.minimum(rows, rows[:, :k].max(axis=1, keepdims=True, initial=0))
    effective = 1 / (1 / counted + np.where(panel.chunks["is_reference"], -1, 1) / compared)
    null_power, metric = panel.fact("null_power"), panel.fact("metric")
    is_count, is_squared = null_power == 0, null_power != 0.5
    gain = np.where(is_count, effective * (1 / rows + 1 / compared), effective**null_power)
    enough = (rows >= np.where(metric == "psi", _FEWEST_FOR_PSI, _FEWEST_FOR_A_DISTANCE)) & (rows < compared) | (
        (rows >= compared) & ~panel.chunks["is_reference"].to_numpy()
    )
    floor = np.where(metric == "wasserstein", _FLOOR * np.nan_to_num(panel.fact("spread")), _DISTANCE_FLOOR)
    floor = np.where(is_squared, _SQUARED_FLOOR * np.where(is_count, rows, 1), floor)
    bend, nothing = _by_metric(panel, _BENDS, 1 / 3), np.full_like(null_power, np.nan)
    novelty = _by_metric(panel, _NOVELTY, 0) * np.nan_to_num(panel.fact("singletons"))
    novelty = novelty * np.where(is_count, 1, np.nan_to_num(effective / compared))
    power, size = bend * np.where(is_squared, 1, 2), np.where(enough, 1.0, 0)
    negligible, degrees = floor * np.where(is_squared, _NEGLIGIBLE**2, _NEGLIGIBLE), panel.fact("bins") - 1
    least = (_by_metric(panel, _BY_CHANCE, np.nan) * degrees * (1 - 2 / (9 * degrees)) ** 3) ** bend
    return Scale(gain, power, size, nothing, floor, np.zeros_like(is_count), least, novelty, bend, negligible)


def _volumes(panel: Panel) -> Scale:
    rows, ones = panel.cells["rows"], np.ones((len(panel.series), 1))
    usual = np.median(rows[:, : panel.references], axis=1, keepdims=True)
    size = (rows + 1) ** (1 - 2 * _VOLUME_POWER) * (panel.is_periodic & (usual >= 20))
    return Scale(
        ones,
        _VOLUME_POWER * ones,
        size,
        _VOLUME_POWER**2 * ones,
        _VOLUME_FLOOR * usual,
        ones < 0,
        ones * 0,
        ones * 0,
        ones,
        ones * np.nan,
    )


def _step(values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A quantile of few distinct values sits still, and then moves a whole step at once."""
    gaps = np.diff(np.sort(values, axis=1), axis=1)
    smallest = np.where(gaps > 0, gaps, np.inf).min(axis=1, keepdims=True, initial=np.inf)
    whole = (np.nan_to_num(values) % 1 == 0).all(axis=1, keepdims=True) & (spread != 0)
    step = np.where(np.isfinite(smallest), smallest, np.fmax(spread, whole))
    return np.where((gaps == 0).any(axis=1, keepdims=True), 1.01 * step, 0)


def _means(panel: Panel) -> Scale:
    """A total is judged by the row, so that a change of volume is not taken for one of everything."""
    k, cells = panel.references, panel.cells
    rows, is_rate = cells["rows_used"], panel.of_kind(RATE)
    gain = np.where(panel.fact("is_total"), 1 / rows, 1)
    x, errors = (cells["value"] * gain)[:, :k], (cells["sampling_error"] * gain)[:, :k]
    counted = np.where(np.isfinite(x), rows[:, :k], 0)
    total = counted.sum(axis=1, keepdims=True)
    mean = np.nansum(x * counted, axis=1, keepdims=True) / total
    known = np.where(np.isfinite(errors), counted, 0)
    unit = np.nansum(errors**2 * known**2, axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)

    is_share = panel.fact("is_share") & (mean <= 1) & np.isfinite(unit)
    # As many rows will bring a new value as the reference has values that only one row holds.
    least = (_by_metric(panel, _UNMET, 0.5) + np.nan_to_num(panel.fact("singletons"))) / (total + 1)
    # A perfect reference hides how few rows a ratio rests on, so it is taken to rest on one in a hundred.
    hidden = np.where(is_share & ~is_rate & (unit < 1e-12), 100, 1)
    least = np.minimum(least * hidden, np.where(is_rate, 0.999, 0.25))
    share = np.clip(mean, least, 1 - np.minimum(least, 1 / (total + 2) * hidden))
    unit = np.where(is_rate | (hidden > 1), share * (1 - share) * hidden, unit)

    floor = np.where(is_rate, _RATE_FLOOR, np.where(np.isnan(unit), _DISTANCE_FLOOR, _FLOOR * np.sqrt(unit)))
    floor = np.fmax(floor, 1e-9 * np.abs(mean))
    if (stepped := panel.series["metric"].isin(_STEPPED).to_numpy()[:, None] & panel.of_kind(STATISTIC)).any():
        floor = np.fmax(floor, stepped * _step(x, np.sqrt(unit)))
    largest = rows[:, :k].max(axis=1, keepdims=True)
    size = np.where(np.isnan(unit), np.minimum(rows, largest), rows)
    # More rows hold more distinct values, so only chunks of the usual size compare.
    unlike = (rows > 1.25 * largest) | (rows < 0.75 * total / (counted > 0).sum(axis=1, keepdims=True))
    size = np.where((panel.fact("metric") == "distinct_values") & unlike, 0, size)
    ones = np.ones_like(unit)
    return Scale(gain, ones, size, unit, floor / gain, is_share, least, ones * 0, ones, ones * np.nan)


def scale_of(panel: Panel) -> Scale:
    """A monitor's series are all distances, all counts of rows, or all means and their kin."""
    if panel.of_kind(DISTANCE).all():
        return _distances(panel)
    return _volumes(panel) if panel.of_kind(VOLUME).all() else _means(panel)
