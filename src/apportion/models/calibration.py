"""Turns a classifier's scores into probabilities."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.database.progress import progress
from apportion.database.session import Batches
from apportion.engine.grid import Grid
from apportion.engine.rows import Rows
from apportion.errors import InvalidDataError
from apportion.models.repeating import PROBE_ROWS, probed, repeatably, seeded
from apportion.plan.layout import Model

TEST_ROWS = 100_000
_EXACT_ROWS = 2_000_000
_SPLITS, _BINS = 10, 10
Knots = tuple[np.ndarray, np.ndarray]


def _isotonic(scores: np.ndarray, positive: np.ndarray, weight: np.ndarray) -> Knots:
    """The corners of the isotonic fit, from the positive and the whole weight at each distinct score, in order."""
    from scipy.optimize import isotonic_regression

    kept = weight > 0
    fit = isotonic_regression(positive[kept] / weight[kept], weights=weight[kept])
    corners = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return scores[kept][corners], fit.x[corners]


def _calibration_error(truth: np.ndarray, probability: np.ndarray) -> float:
    gaps = (truth - probability)[np.argsort(probability, kind="stable")]
    return float(np.abs(np.add.reduceat(gaps, np.arange(_BINS) * (len(gaps) // _BINS))).sum() / len(gaps))


def helps(truth: np.ndarray, scores: np.ndarray, weight: np.ndarray) -> bool:
    """Whether isotonic regression lowers the expected calibration error on held-out rows."""
    from sklearn.model_selection import StratifiedShuffleSplit

    positives = int(truth.sum())
    if min(positives, len(truth) - positives) < 2 or len(truth) < 2 * _BINS:
        return False
    levels, level_of, counts = np.unique(scores, return_inverse=True, return_counts=True)
    rank_sum = ((np.cumsum(counts) - counts / 2)[level_of] * truth).sum()
    if (rank_sum - positives**2 / 2) / (positives * (len(truth) - positives)) > 0.999:
        return False
    held_out, calibrated = [], []
    for _, test in StratifiedShuffleSplit(_SPLITS, test_size=0.1, random_state=42).split(scores, truth):
        training = weight.copy()
        training[test] = 0
        if not training.any():
            return False
        knots = _isotonic(levels, np.bincount(level_of, training * truth), np.bincount(level_of, training))
        held_out.append(test)
        calibrated.append(np.interp(scores[test], *knots))
    rows = np.concatenate(held_out)
    return _calibration_error(truth[rows], np.concatenate(calibrated)) < _calibration_error(truth[rows], scores[rows])


def labelled_sample(rows: Rows, scores: Sequence[str], most: int) -> pa.Table:
    sample = rows.only("labelled", where="y + scored IS NOT NULL").sample(
        most, ["y", "w" if rows.weighted else "1e0 AS w", *scores]
    )
    if not sample.num_rows:
        raise InvalidDataError("No reference row has both a label and scores. CBPE learns from labelled rows.")
    return sample


def fit_isotonic(rows: Rows, classes: Sequence[int]) -> list[dict[str, np.ndarray] | None]:
    """For each class its knots, or None where the scores are better left alone."""
    sample = labelled_sample(rows, [f"score_{number}" for number in classes], TEST_ROWS)
    labels, weight = sample["y"].to_numpy(), sample["w"].to_numpy()
    fits: list[dict[str, np.ndarray] | None] = []
    with progress("Calibrating", len(classes)) as advance:
        for number in classes:
            fits.append(None)
            if helps((labels == number).astype(np.int8), sample[f"score_{number}"].to_numpy(), weight):
                levels = rows.session.arrow(
                    rows.query("models/calibration.levels", number=number, binned=rows.size > _EXACT_ROWS)
                )
                scores, probabilities = _isotonic(*(column.to_numpy() for column in levels.columns))
                fits[-1] = {"scores": scores, "probabilities": probabilities}
            advance(1)
    return fits


def _pieces(scores: np.ndarray, probabilities: np.ndarray) -> pa.Table:
    """Straight pieces between the knots, and flat ones beyond them."""
    low = np.concatenate([[-np.inf], scores])
    slope = np.concatenate([[0], np.diff(probabilities) / np.maximum(np.diff(scores), 1e-300), [0]])
    top = np.append(np.nextafter(scores, -np.inf), np.inf)
    level = np.concatenate([probabilities[:1], probabilities])
    return pa.table({"low": low, "top": top, "start": np.maximum(low, 0), "level": level, "slope": slope})


def apply_isotonic(rows: Rows, classes: Sequence[int], fits: Sequence[dict[str, np.ndarray] | None]) -> Rows:
    """Add `calibrated_<k>` for each class, in SQL."""
    curves = {
        number: (rows.lookup(_pieces(fit["scores"], fit["probabilities"])), [Grid.over(fit["scores"])])
        for number, fit in zip(classes, fits, strict=True)
        if fit
    }
    return rows.then("models/calibration.apply", "calibrated", curves=curves, kept=sorted({*classes} - {*curves}))


def _calibrated(calibrator: Any, scores: np.ndarray) -> np.ndarray:
    return np.ravel((calibrator.calibrate if hasattr(calibrator, "calibrate") else calibrator.predict)(scores))


def fit_own(calibrator: Any, model: Model, classes: Sequence[int]) -> Model:
    """A copy of the user's calibrator for each class, fitted on the model's sample."""
    sample, fitted, outputs = model["sample"], [seeded(copy.deepcopy(calibrator)) for _ in classes], []
    for number, one in zip(classes, fitted, strict=True):
        scores = sample[f"score_{number}"].to_numpy()
        with repeatably(one):
            one.fit(scores.copy(), (sample["y"].to_numpy() == number).astype(int))
        outputs.append(_calibrated(one, scores[:PROBE_ROWS].copy()))
    return probed(model, np.column_stack(outputs).astype(float), "calibrator") | {"_calibrators": fitted}


def apply_own(rows: Rows, classes: Sequence[int], calibrators: Sequence[Any]) -> Rows:
    def calibrate(batches: Batches) -> Batches:
        for batch in batches:
            for number, one in zip(classes, calibrators, strict=True):
                scores = batch[f"score_{number}"].to_numpy(zero_copy_only=False)
                known, result = ~np.isnan(scores), np.zeros(len(scores))
                if known.any():
                    result[known] = _calibrated(one, scores[known])
                if not ((result >= 0) & (result <= 1)).all():
                    raise InvalidDataError("The calibrator returned a value outside [0, 1]. Clip what it returns.")
                batch = batch.append_column(f"calibrated_{number}", pa.array(result, mask=~known))
            yield batch

    return rows.through_python("A calibrator of your own", calibrate, [f"calibrated_{number}" for number in classes])
