"""An option of the wrong type is an error that names it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from samples import EVERY, assert_same, build, long, sample
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression

import apportion

DATA = sample(rows=60)
NEVER_RIGHT = [object(), [[1], "a"], {1.5: object()}, b"x", np.eye(2, 3), 1j, LinearRegression]


@pytest.mark.parametrize("case", EVERY)
def test_every_option_of_every_calculator(case):
    kind, given = EVERY[case]
    unused = set() if "business_value" in given.get("metrics", ()) else {"business_value_matrix"}
    for name in {field.name for field in dataclasses.fields(kind)} - unused:
        for wrong in NEVER_RIGHT:
            if isinstance(wrong, dict) and name == "business_value_matrix":
                continue  # The classes decide.
            with pytest.raises(apportion.InvalidArgumentsError, match=name):
                build(case, **{name: wrong}).fit(DATA)


@pytest.mark.parametrize(
    ("case", "name", "wrong"),
    [
        ("binary", "decision_threshold", [0.5]),
        ("binary", "decision_threshold", "0.5"),
        ("binary", "decision_threshold", float("nan")),
        ("binary", "sample_weight", ["w"]),
        ("binary", "pos_label", [1]),
        ("binary", "thresholds", {"f1": 0.5}),
        ("regression", "force_finite", "no"),
        ("regression", "y_true", 3),
        ("avg", "chunk_size", 10.0),
        ("avg", "chunk_size", True),
        ("avg", "threshold", 0),
        ("avg", "threshold", apportion.ConstantThreshold),
        ("avg", "timezone", None),
        ("dle", "tune_hyperparameters", "false"),
        ("continuous", "points_per_joy_plot", "50"),
        ("reconstruction", "imputer_continuous", SimpleImputer(strategy="constant", fill_value="none")),
    ],
)
def test_likely_mistakes(case, name, wrong):
    others = {"y_pred": None} if name == "decision_threshold" else {}
    with pytest.raises(apportion.InvalidArgumentsError, match=f"{name} must be"):
        build(case, **{name: wrong}, **others)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("identifier_column_name", lambda: build("avg").calculate(DATA, identifier_column_name=["id"])),
        ("include_instance_metrics", lambda: build("avg").calculate(DATA, include_instance_metrics=2.5)),
        ("delimiter", lambda: build("avg").fit(DATA, delimiter=9)),
        ("n_bins", lambda: build("drift", computation_params={"n_bins": "many"})),
        ("timestamp_column_name", lambda: apportion.SizeBasedChunker(5, timestamp_column_name=["ts"])),
        ("mean", lambda: apportion.Metric("a", mean=lambda row: 1)),
        ("range", lambda: apportion.Metric("a", mean="x", range=1)),
        ("offset_from", lambda: apportion.StandardDeviationThreshold(offset_from="median")),
    ],
)
def test_the_options_of_calls_and_parts(name, call):
    with pytest.raises(apportion.InvalidArgumentsError, match=f"{name} must be"):
        call()


def test_options_are_frozen_so_that_a_calculator_and_its_saved_file_agree():
    scores = {"a": "s_a", "b": "s_b", "c": "s_c"}
    calculator = build("multiclass", y_pred_proba=scores)
    scores.clear()
    with pytest.raises(apportion.InvalidArgumentsError, match=r"replace\(calculator, y_true="):
        calculator.y_true = "said"
    with pytest.raises(apportion.InvalidArgumentsError, match="thresholds="):
        calculator.thresholds["f1"] = apportion.ConstantThreshold(0.5)
    other = dataclasses.replace(calculator, y_true="said", metrics="accuracy")
    assert (long(other.calculate(DATA))["value"] == 1).all() and len(calculator.y_pred_proba) == 3


@pytest.mark.parametrize("collection", [pd.Index, np.array, tuple, iter, lambda names: dict.fromkeys(names).keys()])
def test_any_collection_serves_as_a_list_and_is_saved(collection, tmp_path):
    options = {"column_names": ["x", "z"], "continuous_methods": ["psi", "hellinger"]}
    given = {name: collection(names) for name, names in options.items()}
    build("drift", **given, chunk_size=np.int64(20)).fit(DATA).save(tmp_path / "a")
    expected = build("drift", **options, chunk_size=20).fit(DATA).calculate(DATA)
    assert_same(long(apportion.load(tmp_path / "a").calculate(DATA)), long(expected))
