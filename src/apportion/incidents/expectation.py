"""What the reference leads us to expect of each chunk: a centre, and how far from it a healthy value may lie."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from apportion.incidents.evidence import DISTANCE
from apportion.incidents.panel import Panel
from apportion.incidents.scales import Scale

WINDOW = 7
_SEASON_P = 0.005
_BEYOND_SAMPLING = 1.5
"""Only a series whose reference chunks vary by this many times their sampling variance has seasons or runs."""
_LEAST_DEGREES, _MOST_DEGREES = 4, 40
"""With fewer, a tiny reference would hide any fault. And real days have longer tails than the normal, however many."""
_FAMILY, _LONE_DEGREES, _BORROWED_DEGREES, _USUAL_VARIATION = 5, 25, 4, 0.25
_USUAL_SKEW, _TOO_ALIKE = 0.4, 0.9
_NOISY_DENSITY = 0.3
"""The prior density, over the logarithm of its variance, of a series that varies beyond sampling."""


@dataclass(frozen=True)
class Expectation:
    """Matrices over all chunks, on the series' scale."""

    centre: np.ndarray
    sampling: np.ndarray
    variance: np.ndarray
    """Sampling, what chunks differ beyond it, and an allowance for how little the reference says of that."""
    centre_variance: np.ndarray
    run_length: np.ndarray
    """What a variance is multiplied by when neighbouring chunks are pooled, since they are alike."""
    alike: np.ndarray
    """How many chunks of a window share one centre."""
    skew: np.ndarray
    """Of a distance. Real differences between days give it a longer upper tail than sampling does."""


@dataclass(frozen=True)
class _Season:
    centre: np.ndarray
    leverage: np.ndarray
    """One over the size of the reference chunks behind each centre."""
    count: np.ndarray
    squares: np.ndarray
    degrees: np.ndarray
    alike: np.ndarray


def seasons(chunks: pd.DataFrame) -> list[tuple[np.ndarray, int]]:
    """Each chunk's slot in each season that its period can show, simplest first, and how many neighbours share it."""
    start, length = chunks["start"].dt, chunks["end"].iloc[-1] - chunks["start"].iloc[-1]
    found = [(np.zeros(len(chunks), int), WINDOW)]
    if chunks["key"].iloc[-1].startswith("[") or length > pd.Timedelta(days=1):
        return found
    day, hour = start.day_of_week.to_numpy(), start.hour.to_numpy()
    if length == pd.Timedelta(days=1):
        return [*found, (day // 5, WINDOW), (day, 1)]
    alike = 1 if length == pd.Timedelta(hours=1) else WINDOW
    return [*found, (day // 5, WINDOW), (hour, alike), (hour * 2 + day // 5, alike), (hour * 7 + day, alike)]


def _fit(x: np.ndarray, size: np.ndarray, slots: np.ndarray, alike: int) -> _Season:
    member = (slots[: x.shape[1], None] == np.arange(slots.max() + 1)).astype(float)
    sizes, counts = size @ member, (size > 0) @ member
    # About the series' own mean, so that a mean which dwarfs the spread costs no digits.
    level = (x * size).sum(axis=1, keepdims=True) / size.sum(axis=1, keepdims=True)
    centre = (level + ((x - level) * size) @ member / sizes)[:, slots]
    squares = np.nansum(size * (x - centre[:, : x.shape[1]]) ** 2, axis=1, keepdims=True)
    degrees = (counts.sum(axis=1) - (counts > 0).sum(axis=1))[:, None]
    return _Season(centre, 1 / sizes[:, slots], counts[:, slots], squares, degrees, np.full_like(squares, alike))


def _best_season(x: np.ndarray, size: np.ndarray, unit: np.ndarray, chunks: pd.DataFrame) -> _Season:
    best, *others = (_fit(x, size, *season) for season in seasons(chunks))
    varies = ~(best.squares <= _BEYOND_SAMPLING * unit * best.degrees)
    for other in others:
        spent = best.degrees - other.degrees
        ratio = (best.squares - other.squares) / spent / (other.squares / other.degrees)
        better = varies & (spent > 0) & (other.degrees >= 3) & (special.fdtrc(spent, other.degrees, ratio) < _SEASON_P)
        best = _Season(
            *(np.where(better, *pair) for pair in zip(*(vars(s).values() for s in (other, best)), strict=True))
        )
    return best


def _of_family(values: np.ndarray, panel: Panel, how: str) -> np.ndarray:
    """A statistic of the series that have the same metric."""
    return pd.Series(values[:, 0]).groupby(panel.series["metric"]).transform(how).to_numpy()[:, None]


def _student(degrees: np.ndarray, chance: np.ndarray) -> np.ndarray:
    return -special.stdtrit(np.clip(degrees, _LEAST_DEGREES, _MOST_DEGREES), np.minimum(chance, 0.25))


def _dispersion(ratio: np.ndarray, degrees: np.ndarray, chance: np.ndarray, panel: Panel) -> np.ndarray:
    """What to multiply the sampling variance by, so that a normal bar is crossed with the given chance.

    A series either varies as its family does, which is often by sampling alone, or by an amount of its own. Only the
    second needs Student's wide bar, and it gets it in proportion to how likely that is.
    """
    ratio = np.where(degrees > 0, ratio, np.nan)
    members = _of_family(ratio, panel, "count")
    doubt = 1 + np.sqrt(2 / (degrees * members))
    common = np.where(members >= _FAMILY, np.clip(_of_family(ratio, panel, "mean") * doubt, 1, 2), 1)
    own = np.clip(np.nan_to_num(ratio / common, posinf=1e30), 1, None)
    half, counted = degrees / 2, own * degrees / 2
    as_family = np.exp(half * np.log(counted) - counted - special.gammaln(half))
    on_its_own, prior = _NOISY_DENSITY * special.gammainc(half, counted), np.full_like(own, 0.5)
    for _ in range(8):
        noisy = prior * on_its_own / (prior * on_its_own + (1 - prior) * as_family)
        prior = (_of_family(noisy, panel, "sum") + 1) / (members + 2)
    bar = _student(degrees, chance / noisy)
    # With no family to learn from, a series that varies a little beyond sampling cannot be told from one that does not.
    bar = np.where(members >= _FAMILY, bar, np.fmax(bar, _student(np.maximum(degrees, _LONE_DEGREES), chance)))
    return common * np.fmax(1, np.fmax(own, 1) * (bar / special.ndtri(chance)) ** 2)


def _learned_unit(season: _Season, level: np.ndarray, typical: np.ndarray, panel: Panel) -> np.ndarray:
    """Without a sampling error, the reference's own variation is steadied by that of the series' family."""
    variation = np.where(season.degrees > 0, season.squares / season.degrees / typical / level**2, np.nan)
    usual = np.where(panel.fact("null_power") >= 0, _USUAL_VARIATION**2, np.nan_to_num(variation))
    borrowed = np.where(_of_family(variation, panel, "count") >= _FAMILY, _of_family(variation, panel, "median"), usual)
    unit = (season.squares + _BORROWED_DEGREES * borrowed * typical * level**2) / (season.degrees + _BORROWED_DEGREES)
    return np.where(season.degrees > 0, np.nan_to_num(unit), np.nan)


def _runs(
    residuals: np.ndarray, degrees: np.ndarray, steady: np.ndarray, panel: Panel
) -> tuple[np.ndarray, np.ndarray]:
    """How much less a window says than as many independent chunks would, and how alike two neighbours are."""
    lags = np.arange(1, WINDOW)
    products = [np.nansum(residuals[:, lag:] * residuals[:, :-lag], axis=1) for lag in lags]
    found = np.nan_to_num(np.column_stack(products) / np.nansum(residuals**2, axis=1, keepdims=True))
    by_chance, weights = np.where(steady, 2, 0.5) / np.sqrt(np.maximum(degrees, 1)), 2 * (1 - lags / WINDOW)
    counted = np.where(steady, np.nan, found[:, :1] + 2 / np.maximum(degrees, 1))
    family = _of_family(counted, panel, "mean") - 1.5 / np.sqrt(degrees * _of_family(counted, panel, "count"))
    likeness = np.clip(np.fmax(found[:, :1] - by_chance, family + 0 * counted), 0, 0.8)
    fading, level = (likeness**lags) @ weights, (found - by_chance / 2) @ weights
    return 1 + np.maximum(fading, level)[:, None], likeness


def _skew(residuals: np.ndarray, panel: Panel) -> np.ndarray:
    """A few dozen chunks say little of it, so it is mostly the family's."""
    own = np.nansum(residuals**3, axis=1, keepdims=True) / np.nansum(residuals**2, axis=1, keepdims=True) ** 1.5
    own = own * np.sqrt(np.isfinite(residuals).sum(axis=1, keepdims=True))
    members = _of_family(own, panel, "count")
    family = (_of_family(own, panel, "sum") + 2 * _USUAL_SKEW) / (members + 2)
    return np.clip(np.nan_to_num(family + (own - family) / 4), 0, 1.5)


def expect(panel: Panel, scale: Scale, x: np.ndarray, usable: np.ndarray, chance: np.ndarray) -> Expectation:
    """`usable` marks the reference's cells to learn from, and `chance` is each series' allowance on one side."""
    k = panel.references
    size = np.where(usable, scale.size[:, :k], 0)
    seen = np.where(usable, x[:, :k], 0)
    season = _best_season(seen, size, scale.unit, panel.chunks)
    total = size.sum(axis=1, keepdims=True)
    typical, level = total / usable.sum(axis=1, keepdims=True), (seen * size).sum(axis=1, keepdims=True) / total
    ratio, is_known = season.squares / season.degrees / scale.unit, np.isfinite(scale.unit)

    residuals = np.where(usable, (seen - season.centre[:, :k]) * np.sqrt(size), np.nan)
    run_length, likeness = _runs(residuals, season.degrees, ratio <= _BEYOND_SAMPLING, panel)
    degrees = season.degrees * (1 - likeness**2) / (1 + likeness**2)

    unit, between = scale.unit, np.zeros_like(scale.unit)
    if is_known.any():
        between = np.nan_to_num(unit * (_dispersion(ratio, degrees, chance, panel) - 1) / typical)
    if not is_known.all():
        allowance = (_student(degrees + _BORROWED_DEGREES, chance) / special.ndtri(chance)) ** 2
        unit = np.where(is_known, unit, _learned_unit(season, level, typical, panel) * allowance)
    # Days that follow a timetable are more alike than random samples. A change within sampling's reach is still none.
    too_alike = panel.of_kind(DISTANCE) & (level < _TOO_ALIKE * scale.least)
    unit = np.where(too_alike, np.fmax(unit, scale.least**2 * 2 / (9 * (panel.fact("bins") - 1))), unit)

    lasting = np.where(season.alike > 1, (1 + likeness) / (1 - likeness), 1)
    centre_variance = (unit * season.leverage + between / season.count) * lasting

    # A chunk's own error, where it has one, grows with any wild row in it.
    sampling = np.fmax(unit / scale.size, (panel.cells["sampling_error"] * scale.gain) ** 2 * ~scale.is_share)
    centre = np.where(
        scale.is_share, np.clip(season.centre, scale.least, 1 - np.minimum(scale.least, 1e-9)), season.centre
    )
    sampling = np.where(np.isfinite(unit), sampling, np.nan)
    centre = np.where(too_alike, np.fmax(centre, scale.least), centre)
    # The reference cannot say whether what it varies beyond sampling grows as a chunk shrinks, so it may.
    grown = np.where(ratio > _BEYOND_SAMPLING, ratio - 1, 0) * np.maximum(sampling - unit / typical, 0)
    variance = sampling + between + np.where(np.isfinite(grown), np.minimum(grown, 3 * sampling), 0)
    skew = _skew(residuals, panel) if panel.of_kind(DISTANCE).all() else np.zeros_like(unit)
    centre = np.where(panel.chunks["is_reference"], centre, scale.for_later_chunks(centre))
    return Expectation(centre, sampling, variance, centre_variance, run_length, season.alike, skew)
