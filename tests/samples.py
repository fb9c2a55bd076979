"""Seeded data, and a calculator for every entry of the catalogue."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import apportion
from apportion.metrics import catalogue
from apportion.plan import planner

CHOOSE_PLAN = planner.choose_plan
SHARED = Path(__file__).parents[2] / "shared"
CLASSES = ["a", "b", "c"]
PAYOFFS = {2: [[1, -2], [-5, 4]], 3: [[1, 0, -1], [0, 2, 0.5], [-3, 0, 4]]}
DAILY = {"timestamp_column_name": "ts", "chunk_period": "D"}
BINARY = {"problem_type": "classification_binary", "y_true": "y", "y_pred": "p", "y_pred_proba": "s"}
MULTICLASS = {
    "problem_type": "classification_multiclass",
    "y_true": "kind",
    "y_pred": "said",
    "y_pred_proba": {name: f"s_{name}" for name in CLASSES},
}
REGRESSION = {"problem_type": "regression", "y_true": "price", "y_pred": "guess"}
OUTPUTS = {"problem_type": "regression", "y_true": ["price", "size"], "y_pred": ["guess", "size_guess"]}
ESTIMABLE = [name for name in catalogue.CLASSIFICATION if catalogue.CLASSIFICATION[name].needs != "probabilities"]
NUMBERS = ["x", "z"]
FEATURES = ["x", "z", "colour"]


def sample(seed=0, rows=600, days=3, gaps=False, decimals=2):
    """Every kind of column. Scores tie, and with `gaps` a twentieth of each input is missing."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.integers(0, 9, rows).astype(float)
    chance = 1 / (1 + np.exp(-1.5 * x))
    logits = rng.normal(size=(rows, 3)) * 1.3
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    guess, size = np.exp(2 + 0.3 * x), rng.normal(50, 9, rows)
    frame = pd.DataFrame(
        {
            "id": np.arange(rows) * 3 + 7,
            "ts": pd.Timestamp("2024-03-04") + pd.to_timedelta(np.arange(rows) * days * 86_400 // rows, unit="s"),
            "group": rng.choice(np.array(["east", "west", None], dtype=object), rows),
            "colour": rng.choice(["red", "green", "blue", f"new {seed}"], rows, p=[0.5, 0.3, 0.17, 0.03]),
            "x": x,
            "z": z + (x > 0),
            "w": rng.integers(0, 4, rows),
            "y": (rng.random(rows) < chance).astype(int),
            "p": (chance > 0.55).astype(int),
            "s": (chance**2).round(decimals).clip(0.01, 0.99),
            "kind": np.array(CLASSES)[(logits + rng.gumbel(size=(rows, 3))).argmax(axis=1)],
            "said": np.array(CLASSES)[logits.argmax(axis=1)],
            **{f"s_{name}": chances[:, at].round(decimals).clip(0.01, 0.99) for at, name in enumerate(CLASSES)},
            "price": guess * np.exp(rng.normal(size=rows) * (0.1 + 0.05 * z / 3)),
            "guess": guess,
            "size": size,
            "size_guess": size + rng.normal(1, 3, rows),
        }
    )
    for name in frame.columns.difference(["id", "ts", "w", "group"]) if gaps else ():
        frame[name] = frame[name].mask(rng.random(rows) < 0.05)
    return frame


def _classifier(kind, problem, metrics, **options):
    payoffs = PAYOFFS[2 if problem is BINARY else 3]
    return kind, {"metrics": list(metrics), "business_value_matrix": payoffs, **problem, **options}


Performance = apportion.PerformanceCalculator
NORMALIZED = ["confusion_matrix", "business_value"]
PER_PREDICTION = {"normalize_business_value": "per_prediction"}
WEIGHTED = {
    "binary": _classifier(Performance, BINARY, catalogue.CLASSIFICATION),
    "multiclass": _classifier(Performance, MULTICLASS, catalogue.CLASSIFICATION),
    "binary all": _classifier(Performance, BINARY, NORMALIZED, normalize_confusion_matrix="all", **PER_PREDICTION),
    "binary true": _classifier(Performance, BINARY, NORMALIZED, normalize_confusion_matrix="true"),
    "multiclass pred": _classifier(
        Performance, MULTICLASS, NORMALIZED, normalize_confusion_matrix="pred", **PER_PREDICTION
    ),
    "regression": (Performance, {"metrics": list(catalogue.REGRESSION), **REGRESSION}),
    "outputs": (Performance, {"metrics": list(catalogue.REGRESSION), **OUTPUTS, "multioutput": [1, 3]}),
    "by variance": (
        Performance,
        {"metrics": ["r2", "explained_variance"], **OUTPUTS, "multioutput": "variance_weighted"},
    ),
    "cbpe": _classifier(apportion.CBPE, BINARY, ESTIMABLE),
    "cbpe multiclass": _classifier(apportion.CBPE, MULTICLASS, ESTIMABLE),
    "dle": (
        apportion.DLE,
        {"feature_column_names": FEATURES, "y_true": "price", "y_pred": "guess", "hyperparameters": {"max_iter": 8}},
    ),
}
WITH_ROWS = WEIGHTED | {
    "missing": (apportion.MissingValuesCalculator, {"column_names": FEATURES}),
    "missing count": (apportion.MissingValuesCalculator, {"column_names": FEATURES, "normalize": False}),
    "unseen": (apportion.UnseenValuesCalculator, {"column_names": ["colour", "z"]}),
    "range": (apportion.NumericalRangeCalculator, {"column_names": NUMBERS}),
    "avg": (apportion.SummaryStatsAvgCalculator, {"column_names": NUMBERS}),
    "sum": (apportion.SummaryStatsSumCalculator, {"column_names": NUMBERS}),
    "median": (apportion.SummaryStatsMedianCalculator, {"column_names": NUMBERS}),
    "std": (apportion.SummaryStatsStdCalculator, {"column_names": NUMBERS}),
    "rows": (apportion.SummaryStatsRowCountCalculator, {}),
    "reconstruction": (apportion.DataReconstructionDriftCalculator, {"column_names": FEATURES, "n_components": 1}),
    "domain": (
        apportion.DomainClassifierCalculator,
        {"feature_column_names": FEATURES, "cv_folds_num": 2, "hyperparameters": {"max_iter": 4}},
    ),
}
DISTANCES = {
    "continuous_methods": ["kolmogorov_smirnov", "wasserstein", "jensen_shannon", "hellinger", "psi"],
    "categorical_methods": ["chi2", "l_infinity", "jensen_shannon", "hellinger", "psi"],
}
EVERY = WITH_ROWS | {
    "drift": (apportion.UnivariateDriftCalculator, {"column_names": FEATURES, **DISTANCES}),
    "continuous": (apportion.ContinuousDistributionCalculator, {"column_names": NUMBERS}),
    "categorical": (apportion.CategoricalDistributionCalculator, {"column_names": ["colour", "z"]}),
}
SHARED_MODELS = ("cbpe", "cbpe multiclass", "dle", "reconstruction", "domain")


def build(case, **more):
    kind, options = EVERY[case]
    chunking = {} if {"chunk_size", "chunk_number", "chunker"} & set(more) else DAILY
    return kind(**options | chunking | more)


def long(result, period="analysis"):
    frame = result.filter(period=period).to_arrow().to_pandas()
    return frame.assign(
        label=[label_of(result, *pair) for pair in zip(frame["metric"], frame["column_name"], strict=True)]
    )


def label_of(result, metric, column):
    if pd.isna(column):
        return metric
    return f"{metric}_{column}" if isinstance(result.calculator, Performance) else column


def values(result, field="value"):
    return long(result)[field].to_numpy()


def assert_same(ours, theirs, tolerance=1e-9):
    pd.testing.assert_frame_equal(
        ours.reset_index(drop=True),
        theirs.reset_index(drop=True),
        rtol=tolerance,
        atol=tolerance * 1e-2,
        check_dtype=False,
    )


def assert_close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(
        np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance, atol=tolerance * 1e-2
    )


def with_nan(frame):
    """NaN as a value, which pandas would have written as NULL."""
    return pa.table(
        {name: pa.array(frame[name].to_numpy()) if frame[name].dtype.kind == "f" else frame[name] for name in frame}
    )


def plan_as_if(monkeypatch, then=lambda plan: plan, **facts):
    """Plan as if the look at the data had found these facts, and pass each plan through `then`."""

    def choose(spec, layout, task, profile):
        return then(CHOOSE_PLAN(spec, layout, task, dataclasses.replace(profile, **facts)))

    monkeypatch.setattr(planner, "choose_plan", choose)


def needs(available, what):
    """A fresh machine skips the test and says why. CI installs everything, and may skip nothing."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"It needs {what}.")


def installed(program):
    return str(Path(sys.executable).with_name(program))


def duckdb_client(*commands, cwd=None):
    """The real command-line client, which runs no Python."""
    script = "\n".join(["SET autoinstall_known_extensions = false;", *commands])
    return subprocess.run(
        [installed("duckdb"), "-bail", "-init", os.devnull], input=script, capture_output=True, text=True, cwd=cwd
    )
