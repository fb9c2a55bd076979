"""Realized values against scikit-learn, and ranked contributions against pairs counted one by one."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import (
    BINARY,
    CLASSES,
    MULTICLASS,
    OUTPUTS,
    PAYOFFS,
    REGRESSION,
    assert_close,
    build,
    long,
    plan_as_if,
    sample,
    with_nan,
)
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import apportion

REGRESSORS = {
    "mae": sk.mean_absolute_error,
    "mape": sk.mean_absolute_percentage_error,
    "mse": sk.mean_squared_error,
    "msle": sk.mean_squared_log_error,
    "rmse": sk.root_mean_squared_error,
    "rmsle": sk.root_mean_squared_log_error,
    "r2": sk.r2_score,
    "explained_variance": sk.explained_variance_score,
}


def one_chunk(data, metrics, problem, rows=False, **options):
    calculator = apportion.PerformanceCalculator(metrics, **problem | options, chunk_number=1)
    return calculator.calculate(pd.DataFrame(data), include_instance_metrics=rows)


def by_label(result, field="value"):
    return long(result).set_index("label")[field].to_dict()


def precision_among_top(k, truth, scores, weight):
    """Ties at the cut share what room is left."""
    room, hits = (taken := min(k, weight.sum())), 0
    for score in np.unique(scores)[::-1]:
        tied = weight[scores == score]
        share = min(room / tied.sum(), 1) if tied.sum() else 0
        hits, room = hits + share * (tied * truth[scores == score]).sum(), room - share * tied.sum()
    return hits / taken


def calibration_error(truth, scores, weight):
    bins = np.searchsorted(np.linspace(0, 1, 11)[1:-1], scores)
    return np.abs(np.bincount(bins, weight * (truth - scores))).sum() / weight.sum()


def classifier_answers(truth, predicted, scores, classes, weight):
    weighted, binary = {"sample_weight": weight}, len(classes) == 2
    average = {"average": "binary" if binary else "macro", **weighted}
    one_hot = np.array([truth == label for label in classes[-1 if binary else 0 :]]).T
    scores = np.reshape(scores, one_hot.shape)
    matrix = sk.confusion_matrix(truth, predicted, labels=classes, **weighted)
    per_class = sk.multilabel_confusion_matrix(truth, predicted, labels=classes[-1 if binary else 0 :], **weighted)
    cells = ["true_negative", "false_positive", "false_negative", "true_positive"]
    cells = cells if binary else [f"true_{a}_pred_{b}" for a in classes for b in classes]
    each = [
        (*pair, np.ones(len(truth)) if weight is None else np.array(weight))
        for pair in zip(one_hot.T, scores.T, strict=True)
    ]
    return {
        "precision@200": np.mean([precision_among_top(200, *one) for one in each]),
        "calibration_error": np.mean([calibration_error(*one) for one in each]),
        "roc_auc": sk.roc_auc_score(one_hot.squeeze(), scores.squeeze(), **weighted),
        "average_precision": sk.average_precision_score(one_hot.squeeze(), scores.squeeze(), **weighted),
        "accuracy": sk.accuracy_score(truth, predicted, **weighted),
        "precision": sk.precision_score(truth, predicted, **average),
        "recall": sk.recall_score(truth, predicted, **average),
        "specificity": np.mean(per_class[:, 0, 0] / per_class[:, 0].sum(axis=1)),
        "f1": sk.f1_score(truth, predicted, **average),
        "business_value": (matrix * PAYOFFS[len(classes)]).sum(),
        "log_loss": sk.log_loss(truth, scores.squeeze(), **weighted),
        "brier_score": np.average(((one_hot - scores) ** 2).sum(axis=1), weights=weight),
        **dict(zip(cells, matrix.ravel(), strict=True)),
    }


@pytest.mark.filterwarnings("ignore:.*do not sum to one")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("case", ["binary", "multiclass"])
def test_classifiers_equal_scikit_learn(case, decimals, weighted):
    data = sample(5, decimals=decimals).assign(w=lambda frame: frame["w"] * 0.37)
    ours = by_label(build(case, chunk_number=1, sample_weight="w" if weighted else None).calculate(data))
    inputs = (data["y"], data["p"], data["s"], [0, 1])
    inputs = inputs if case == "binary" else (data["kind"], data["said"], data[["s_a", "s_b", "s_c"]], CLASSES)
    assert ours == pytest.approx(classifier_answers(*inputs, data["w"] if weighted else None), rel=1e-10)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_plan_for_few_distinct_scores_equals_scikit_learn(weighted):
    data = sample(6, 210_000, decimals=2)[["y", "p", "s", "w"]]
    result = one_chunk(data, ["roc_auc", "average_precision"], BINARY, sample_weight="w" if weighted else None)
    assert "scores" in result.plan.cells
    expected = [
        f(data["y"], data["s"], sample_weight=data["w"] if weighted else None)
        for f in (sk.roc_auc_score, sk.average_precision_score)
    ]
    assert_close(long(result)["value"], expected)


@pytest.mark.parametrize("distinct", [1, 0], ids=["rows ranked", "equal scores counted"])
@pytest.mark.parametrize("width", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [0, 1], ids=["constant", "varied"])
def test_scores_with_nan_that_parquet_statistics_leave_out(spread, width, distinct, monkeypatch, tmp_path):
    plan_as_if(monkeypatch, distinct_scores=distinct)
    data = sample(3)[["ts", "y", "p", "x"]]
    data["s"] = (data["x"].round(1) * spread).mask(data.index % 7 == 0).astype(width)  # It has 0.0 and -0.0.
    pq.write_table(with_nan(data), path := tmp_path / "scored.parquet")
    calculator = build("binary", metrics=["roc_auc", "average_precision"]).fit(sample())
    days = [day for _, day in data.dropna().groupby(data["ts"].dt.day)]
    expected = [f(day["y"], day["s"]) for day in days for f in (sk.roc_auc_score, sk.average_precision_score)]
    for with_rows in (False, True):
        result = calculator.calculate(path, include_instance_metrics=with_rows)
        assert_close(long(result)["value"], expected)
        assert long(result)["rows_used"][::2].tolist() == [len(day) for day in days]
    assert result.to_instance_df()["roc_auc_contribution"].isna().tolist() == data["s"].isna().tolist()


def test_the_calibration_error_is_the_mean_gap_of_scikit_learns_curve():
    data = sample(5, decimals=1)
    rates, means = calibration_curve(data["y"], data["s"], n_bins=10)
    rows = data.groupby(np.ceil(data["s"] * 10)).size()
    assert_close(
        long(one_chunk(data, "calibration_error", BINARY))["value"], np.average(abs(rates - means), weights=rows)
    )


def test_a_number_in_a_metrics_name(tmp_path):
    data, names = sample(5, decimals=1), ["precision@1", "precision@37", "precision@5000"]
    expected = [precision_among_top(k, data["y"], data["s"], np.ones(600)) for k in (1, 37, 5000)]
    limit = {"precision@37": apportion.ConstantThreshold(upper=0.5)}
    build("binary", metrics=names, thresholds=limit, chunk_number=1).fit(data).save(tmp_path / "saved")
    result = apportion.load(tmp_path / "saved").calculate(data, include_instance_metrics=["precision@37"])
    assert_close(long(result)["value"], expected)
    assert long(result)["alert"].tolist() == [False, True, False]
    assert_close(result.to_instance_df()["precision@37_contribution"].sum(), expected[1])
    assert long(one_chunk(data.assign(y=0), names, BINARY))["value"].tolist() == [0, 0, 0]
    for wrong, message in (("precision@0", "at least 1"), ("precision@2.5", "whole"), ("precision@k", "precision@200")):
        with pytest.raises(apportion.InvalidArgumentsError, match=message):
            one_chunk(data, wrong, BINARY)


def test_finite_scores_whose_sum_is_not():
    data = sample(4)
    lowest = data.assign(**{f"s_{name}": data[f"s_{name}"].mask(data["x"] > 1, -1e308) for name in CLASSES})
    expected = np.mean([sk.roc_auc_score(lowest["kind"] == name, lowest[f"s_{name}"]) for name in CLASSES])
    assert_close(long(one_chunk(lowest, "roc_auc", MULTICLASS))["value"], [expected])


@pytest.mark.parametrize("normalize", ["all", "true", "pred"])
def test_normalized_confusion_matrices(normalize):
    data = sample(7)
    ours = long(one_chunk(data, ["confusion_matrix"], MULTICLASS, normalize_confusion_matrix=normalize))["value"]
    assert_close(ours, sk.confusion_matrix(data["kind"], data["said"], normalize=normalize).ravel())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("multioutput", ["uniform_average", [1, 4], "raw_values", "variance_weighted"])
def test_regressors_equal_scikit_learn(multioutput, weighted):
    data, names = sample(8), list(REGRESSORS)[-2 if multioutput == "variance_weighted" else 0 :]
    ours = by_label(one_chunk(data, names, OUTPUTS, multioutput=multioutput, sample_weight="w" if weighted else None))
    expected = {}
    for name in names:
        inputs, weight = (data[OUTPUTS["y_true"]], data[OUTPUTS["y_pred"]]), data["w"] if weighted else None
        each = REGRESSORS[name](*inputs, sample_weight=weight, multioutput="raw_values")
        expected |= {f"{name}_price": each[0], f"{name}_size": each[1]}
        if multioutput != "raw_values":
            expected[name] = REGRESSORS[name](*inputs, sample_weight=weight, multioutput=multioutput)
    assert ours == pytest.approx(expected, rel=1e-10)


def test_the_worked_example():
    data = {"y": [1, 0, 1, 1, 0, 0], "s": [0.9, 0.8, 0.8, 0.4, 0.3, 0.1], "p": [1, 1, 1, 0, 0, 0]}
    expected = {
        "roc_auc": [1, 1 / 2, 5 / 6, 2 / 3, 1, 1],
        "average_precision": [1 / 3, -7 / 72, 5 / 18, 7 / 24, 0, 0],
        "precision": [1, 0, 1, None, None, None],
        "recall": [1, None, 1, 0, None, None],
        "specificity": [None, 0, None, None, 1, 1],
        "f1": [1, 0, 1, 0, None, None],
    }
    result = one_chunk(data, list(expected), BINARY, rows=True)
    rows = result.to_instance_df()
    assert list(rows) == [
        "row_index",
        "chunk_period",
        "chunk_key",
        "chunk_index",
        *(f"{name}_contribution" for name in expected),
    ]
    for name, contributions in expected.items():
        assert_close(rows[f"{name}_contribution"], contributions, 1e-14)
    assert_close(long(result)["value"], [5 / 6, 29 / 36, 2 / 3, 2 / 3, 2 / 3, 2 / 3], 1e-14)


def pairwise(t, s, w):
    above, tied = s[None, :] > s[:, None], s[None, :] == s[:, None]
    positive, negative = w * t, w * (1 - t)
    beaten = (above.T + tied / 2) @ negative / negative.sum()
    beaten_by = (above + tied / 2) @ positive / positive.sum()
    at_or_above = (above | tied) @ w
    precision = (above | tied) @ positive / at_or_above
    penalty = ~above @ (positive / at_or_above)
    return t * beaten + (1 - t) * beaten_by, w / positive.sum() * (t * (1 + precision) - (1 - t) * penalty) / 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("problem", [BINARY, MULTICLASS])
def test_ranked_contributions_equal_a_pairwise_count(problem, weighted):
    data = sample(9, 300, gaps=True, decimals=1).assign(w=lambda frame: frame["w"] + 0.5 if weighted else 1.0)
    result = one_chunk(
        data, ["roc_auc", "average_precision"], problem, rows=True, sample_weight="w" if weighted else None
    )
    scores = {1: "s"} if problem is BINARY else problem["y_pred_proba"]
    used = data.dropna(subset=[problem["y_true"], *scores.values()])
    truths = {label: (used[problem["y_true"]] == label).to_numpy(float) for label in scores}
    expected = np.mean(
        [pairwise(truths[label], used[name].to_numpy(), used["w"].to_numpy()) for label, name in scores.items()], axis=0
    )
    rows = result.to_instance_df()[["roc_auc_contribution", "average_precision_contribution"]]
    assert_close(rows.loc[used.index].T, expected)
    assert rows.drop(used.index).isna().all(axis=None)


def test_one_class_in_a_chunk():
    with pytest.warns(apportion.UndefinedMetricWarning, match="roc_auc in 1") as warned:
        result = one_chunk(
            {"y": [0, 0], "p": [0, 0], "s": [0.1, 0.2]},
            ["roc_auc", "accuracy", "recall", "confusion_matrix"],
            BINARY,
            rows=True,
        )
    assert len(warned) == 1 and warned[0].filename == __file__
    found = by_label(result)
    assert (found["true_negative"], found["accuracy"]) == (2, 1) and np.isnan(found["roc_auc"])
    assert by_label(result, "note")["roc_auc"] == "undefined: a class has no rows"
    assert result.to_instance_df()["roc_auc_contribution"].isna().all()


def test_a_model_that_predicts_0_everywhere_alerts():
    table = long(build("binary", metrics=["recall", "f1"]).fit(sample(1, 3000)).calculate(sample(2).assign(p=0)))
    assert (table["value"] == 0).all() and table["alert"].all()


def test_tied_scores_logits_and_a_decision_threshold():
    data = sample(10)
    assert by_label(one_chunk(data.assign(s=0.3), ["roc_auc"], BINARY)) == {"roc_auc": 0.5}
    logits = data.assign(s=data["x"] * 40)
    assert by_label(one_chunk(logits, "roc_auc", BINARY))["roc_auc"] == pytest.approx(
        sk.roc_auc_score(data["y"], data["x"])
    )
    with pytest.raises(apportion.InvalidDataError, match=r"outside \[0, 1\] in 5\d\d rows"):
        one_chunk(logits, ["log_loss"], BINARY)
    derived = one_chunk(data, ["f1"], BINARY, y_pred=None, decision_threshold=0.25)
    assert by_label(derived)["f1"] == pytest.approx(sk.f1_score(data["y"], data["s"] >= 0.25))


def test_scores_are_needed_only_by_metrics_that_use_them():
    data = sample(11).drop(columns="s")
    assert by_label(one_chunk(data, ["accuracy"], BINARY))["accuracy"] == pytest.approx((data["y"] == data["p"]).mean())
    with pytest.raises(apportion.InvalidArgumentsError, match="y_pred_proba is needed for 'roc_auc'"):
        one_chunk(data, ["roc_auc"], BINARY, y_pred_proba=None)


def test_without_scores_the_classes_are_those_of_both_periods():
    reference = sample(1).query("kind != 'c' and said != 'c'")
    calculator = build("multiclass", metrics=["recall", "confusion_matrix"], y_pred_proba=None, chunk_number=1).fit(
        reference
    )
    analysis = sample(2).query("kind != 'a' and said != 'a'")
    result = calculator.calculate(analysis)
    recall = sk.recall_score(analysis["kind"], analysis["said"], labels=CLASSES, average="macro", zero_division=0)
    before = sk.recall_score(reference["kind"], reference["said"], average="macro")
    assert_close(result.to_df()["recall", "value"], [before, recall])
    assert result.to_df()["true_c_pred_c", "value"].isna().tolist() == [True, False]
    notes = result.filter("analysis").to_arrow().to_pandas().set_index("metric")["note"].dropna()
    new = notes.index[notes.str.contains("not in the reference")]
    assert sorted(new) == sorted(f"true_{a}_pred_{b}" for a in CLASSES for b in CLASSES if "c" in (a, b))


def test_payoffs_by_label_and_per_prediction():
    data = sample(12).replace({"y": {0: "stay", 1: "churn"}, "p": {0: "stay", 1: "churn"}})
    nested = {"churn": {"churn": 4, "stay": -5}, "stay": {"churn": -2, "stay": 1}}
    paired = {(true, said): value for true, row in nested.items() for said, value in row.items()}
    found = [
        by_label(one_chunk(data, ["business_value"], BINARY, pos_label="churn", business_value_matrix=m))
        for m in (nested, paired, PAYOFFS[2])
    ]
    assert found[0] == found[1] == found[2]
    each = {"business_value_matrix": np.ones((2, 2)), "normalize_business_value": "per_prediction"}
    assert by_label(one_chunk(sample(12), ["business_value"], BINARY, **each)) == {"business_value": 1}
    with pytest.raises(apportion.InvalidArgumentsError, match="3 rows of 3"):
        one_chunk(sample(12), ["business_value"], MULTICLASS, business_value_matrix=PAYOFFS[2])


@pytest.mark.parametrize(
    ("data", "metric", "options", "expected"),
    [
        ({"price": [1, 2], "guess": [2, 2]}, "mse", {}, 0.5),
        ({"price": [0.1] * 3, "guess": [0.2] * 3}, "r2", {}, 0),
        ({"price": [0.1] * 3, "guess": [0.1] * 3}, "r2", {}, 1),
        ({"price": [0.1] * 3, "guess": [0.2] * 3}, "explained_variance", {}, 1),
        ({"price": [0.1] * 3, "guess": [0.2] * 3}, "r2", {"force_finite": False}, -np.inf),
        ({"price": [0.1] * 3, "guess": [0.1] * 3}, "r2", {"force_finite": False}, np.nan),
        ({"price": [0.1, 0.1, 7], "guess": [0.2, 0.3, 1], "w": [1, 2, 0]}, "r2", {"sample_weight": "w"}, 0),
        ({"price": [1.0], "guess": [2.0]}, "r2", {}, np.nan),
        ({"price": [1.0], "guess": [2.0]}, "r2", {"zero_division": 1}, 1),
        ({"price": [1.0, 2], "guess": [2.0, np.inf]}, "r2", {"force_finite": False}, np.nan),
        ({"price": [1.0, 2], "guess": [2.0, np.inf]}, "mae", {}, np.nan),
        ({"price": [1.0, -2], "guess": [2.0, -3]}, "msle", {}, np.nan),
        ({"price": [1.0, -1], "guess": [2.0, 3]}, "rmsle", {}, np.nan),
        ({"price": [1, 2, 4], "guess": [1, 3, 3], "w": [1, 1, 4]}, "r2", {"sample_weight": "w"}, 0.433962),
    ],
)
def test_regression_corners(data, metric, options, expected):
    result = one_chunk(data, [metric], REGRESSION, rows=True, **options)
    assert by_label(result)[metric] == pytest.approx(expected, abs=1e-6, nan_ok=True)
    if expected != 0.433962 and metric != "mse":
        assert_close(result.to_instance_df()[f"{metric}_contribution"], [expected] * len(data["price"]))
    assert isinstance(by_label(result, "note")[metric], str) == np.isnan(expected)


def test_zero_division_can_raise():
    with pytest.raises(apportion.UndefinedMetricError, match="fewer than two rows"):
        one_chunk({"price": [1.0], "guess": [2.0]}, ["r2"], REGRESSION, zero_division="raise")


def test_a_mean_that_dwarfs_the_spread():
    truth, error = np.random.default_rng(0).normal(size=(2, 2_000)) * 0.01
    data = pd.DataFrame({"price": 1e9 + truth, "guess": 1e9 + truth + error / 2})
    small = data - 1e9
    ours = by_label(one_chunk(data, ["r2"], REGRESSION))["r2"]
    assert ours == pytest.approx(sk.r2_score(small["price"], small["guess"]), rel=1e-9)
    spread = apportion.SummaryStatsStdCalculator("price", chunk_number=1).calculate(data)
    assert long(spread)["value"][0] == pytest.approx(small["price"].std(), rel=1e-9)


def test_each_output_has_its_own_thresholds_and_alerts():
    worse = sample(2, 3000, 6).assign(size_guess=lambda frame: frame["size_guess"] + 9)
    result = (
        build("outputs", metrics=["r2"]).fit(sample(1, 6000, 12)).calculate(worse, include_instance_metrics="r2_size")
    )
    assert long(result).groupby("label")["alert"].all().to_dict() == {"r2": True, "r2_price": False, "r2_size": True}
    assert list(result.to_instance_df())[4:] == ["r2_size_contribution"]
