"""CBPE, DLE, reconstruction error and the domain classifier."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, assert_close, assert_same, build, long, sample
from sklearn import metrics as sk
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

import apportion
from apportion.models.forest import Forest, export_trees


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [1, 12])
def test_cbpe_equals_scikit_learn_given_each_row_twice(decimals, weighted):
    reference, analysis = (sample(seed, 4_000, decimals=decimals) for seed in (1, 2))
    weights = [frame["w"] if weighted else np.ones(len(frame)) for frame in (reference, analysis)]
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(reference["s"], reference["y"], sample_weight=weights[0])
    t, p, w = isotonic.predict(analysis["s"]), analysis["p"], weights[1]
    calculator = build("cbpe", chunk_number=1, sample_weight="w" if weighted else None).fit(reference)
    result = calculator.estimate(analysis, include_instance_metrics=True)
    truth, twice = np.repeat([1, 0], len(t)), {"sample_weight": np.concatenate([w * t, w * (1 - t)])}
    inputs = {"roc_auc": "s", "average_precision": "s", "accuracy": "p", "precision": "p", "recall": "p", "f1": "p"}
    for table in (long(result).set_index("metric"), long(calculator.estimate(analysis)).set_index("metric")):
        for name, column in inputs.items():
            function = getattr(sk, f"{name}_score")
            assert_close(table["value"][name], function(truth, np.tile(analysis[column], 2), **twice))
            assert_close(table["realized"][name], function(analysis["y"], analysis[column], sample_weight=w))
    rows = result.to_instance_df()
    for name, signed in {
        "recall": t * p - t * (1 - p),
        "f1": t * p - t * (1 - p),
        "specificity": (1 - t) * (1 - 2 * p),
    }.items():
        assert_close(rows[f"{name}_contribution"], signed)


def test_estimated_average_precision_is_unbiased_with_one_decimal():
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 11, 200_000) / 10
    data = pd.DataFrame({"s": scores, "y": (rng.random(len(scores)) < scores).astype(int)})
    result = build("cbpe", metrics=["average_precision"], chunk_size=5_000).fit(data[:100_000]).estimate(data[100_000:])
    table = long(result, "all")
    assert abs((table["value"] - table["realized"]).mean()) < 0.002
    assert not table["alert"].any()


def test_cbpe_leaves_scores_alone_when_calibration_cannot_help():
    separable = sample(1).assign(s=lambda frame: 0.3 + 0.4 * frame["y"], p=1)
    for reference in (separable, separable.assign(y=1)):
        result = build("cbpe", metrics=["precision"]).fit(reference).estimate(separable)
        assert_close(long(result)["value"], separable.groupby(separable["ts"].dt.date)["s"].mean())


def test_cbpe_without_labels_with_some_and_with_no_predicted_positive():
    calculator, analysis = build("cbpe").fit(sample(1)), sample(2)
    whole, without = long(calculator.estimate(analysis)), long(calculator.estimate(analysis.drop(columns="y")))
    partly = analysis.assign(y=analysis["y"].where(analysis["x"] < 1))
    assert_close(without["value"], whole["value"])
    assert without["realized"].isna().all()
    assert_close(long(calculator.estimate(partly))["value"], whole["value"])
    assert_close(
        long(calculator.estimate(partly))["realized"],
        long(build("binary", metrics=calculator.metrics).calculate(partly))["value"],
    )
    none = calculator.estimate(analysis.assign(p=0), include_instance_metrics="precision").filter(metrics="precision")
    assert (long(none)["value"] == 0).all() and (none.to_instance_df()["precision_contribution"] == 0).all()


def test_cbpe_refuses_logits_and_needs_fit():
    with pytest.raises(apportion.InvalidDataError, match=r"'s' has a score outside \[0, 1\]"):
        build("cbpe").fit(sample().assign(s=lambda frame: frame["x"]))
    with pytest.raises(apportion.NotFittedError):
        build("cbpe").estimate(sample())


class Halving:
    def fit(self, scores, truths):
        self.rows = len(scores)

    def calibrate(self, scores):
        return scores / 2


def test_a_calibrator_of_the_users_own():
    analysis = sample(2, gaps=True).assign(p=1)
    result = (
        build("cbpe", metrics=["precision", "roc_auc"], chunk_number=1, calibrator=Halving())
        .fit(sample(1))
        .estimate(analysis)
    )
    assert_close(long(result)["value"][0], analysis["s"].mean() / 2)


def test_an_error_in_a_users_model_reaches_them_as_it_is():
    class Broken(Halving):
        def calibrate(self, scores):
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        build("cbpe", calibrator=Broken()).fit(sample(1))


@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 90, "min_samples_leaf": 2}, {"loss": "poisson"}])
def test_saved_trees_predict_as_scikit_learn_does(options):
    rng = np.random.default_rng(0)
    features = np.column_stack(
        [rng.normal(size=3_000), rng.integers(0, 40, 3_000), rng.normal(size=3_000), rng.integers(0, 3, 3_000)]
    )
    target = np.abs(features[:, 0] + features[:, 1] % 3 + features[:, 2] * features[:, 3])
    features[rng.random(features.shape) < 0.1] = np.nan
    seen = features[:, 1] % 7 != 0
    model = HistGradientBoostingRegressor(categorical_features=[1, 3], max_iter=15, **options).fit(
        features[seen], target[seen]
    )
    assert_close(
        Forest(export_trees([model, model], [None, 41, None, 4])).predict(features)[:, 1],
        model.predict(features),
        1e-12,
    )


def test_dle_tracks_a_shift_and_clips_at_zero():
    reference, analysis = sample(1, 20_000), sample(2, 30_000).query("z > 6")
    result = build("dle", hyperparameters=None).fit(reference).estimate(analysis)
    table = long(result)
    assert_close(table["value"], table["realized"], 0.2)
    assert table.loc[table["metric"] == "mape", "alert"].all()
    linear = build("dle", metrics=["mse"], model=LinearRegression(), hyperparameters=None).fit(reference)
    rows = linear.estimate(analysis.assign(z=-90), include_instance_metrics=True).to_instance_df()
    assert rows["mse_contribution"].min() == 0


def test_dle_does_not_depend_on_the_units():
    reference, analysis = sample(1, 3_000), sample(2).query("z > 6")
    plain, tiny = (
        long(
            build("dle", metrics=["mse"], hyperparameters=None)
            .fit(reference.assign(price=reference["price"] * unit, guess=reference["guess"] * unit))
            .estimate(analysis.assign(guess=analysis["guess"] * unit))
        )["value"]
        / unit**2
        for unit in (1, 1e-3)
    )
    assert_close(plain, tiny, 0.05)


@pytest.mark.parametrize(
    ("case", "booster", "at_fit", "at_calculate"),
    [("dle", HistGradientBoostingRegressor, 4, 0), ("domain", HistGradientBoostingClassifier, 6, 6)],
)
def test_contributions_fit_no_further_model_and_two_runs_agree(case, booster, at_fit, at_calculate, monkeypatch):
    fits, fit = [], booster.fit
    monkeypatch.setattr(booster, "fit", lambda *arguments, **options: fits.append(1) or fit(*arguments, **options))
    calculator = build(case).fit(sample(1))
    assert len(fits) == at_fit
    result = calculator.calculate(sample(2), include_instance_metrics=True)
    rows = result.to_instance_df()
    assert len(fits) == at_fit + at_calculate
    again = build(case).fit(sample(1)).calculate(sample(2), include_instance_metrics=True)
    assert_same(long(result, "all"), long(again, "all"), 1e-13)
    assert_same(rows, again.to_instance_df(), 1e-13)


@pytest.mark.parametrize("case", ["dle", "domain"])
def test_lightgbm_tuning_hyperparameters_and_many_levels(case):
    import lightgbm

    reference, analysis = (
        sample(seed, 1_500, 2, gaps=True).assign(colour=lambda frame: "c" + (frame["id"] % 700).astype(str))
        for seed in (1, 2)
    )
    own = (lightgbm.LGBMRegressor if case == "dle" else lightgbm.LGBMClassifier)(n_estimators=5, verbose=-1)
    tuned = {"tune_hyperparameters": True, "hyperparameter_tuning_config": {"n_iter": 2}}
    choices = [
        {},
        {"model": own, "hyperparameters": {"num_leaves": 4}},
        tuned,
        {"hyperparameters": {"n_estimators": 1}},
    ]
    found = [long(build(case, **options).fit(reference).calculate(analysis))["value"] for options in choices]
    assert all(values.notna().all() for values in found)
    assert len({values[0] for values in found}) == len(choices)
    with pytest.raises(apportion.InvalidArgumentsError, match="Did you mean 'max_depth'"):
        build(case, hyperparameters={"max_dept": 2}).fit(reference)


@pytest.mark.parametrize(
    ("width", "n_components", "strategy"),
    [(4, 0.65, "mean"), (4, 2, "median"), (4, 1, "most_frequent"), (4, 0.5, "constant"), (200, 0.65, "mean")],
)
def test_reconstruction_equals_scikit_learn(width, n_components, strategy, connection):
    rng = np.random.default_rng(width)
    mixing, names = rng.normal(size=(width, width)), [f"x{index}" for index in range(width)]
    reference, analysis = (
        pd.DataFrame((rng.normal(size=(500, width)) @ mixing).round(1), columns=names).mask(
            rng.random((500, width)) < 0.05
        )
        for _ in range(2)
    )
    imputer, scaler = SimpleImputer(strategy=strategy, fill_value=3), StandardScaler()
    pca = PCA(n_components, svd_solver="full").fit(scaler.fit_transform(imputer.fit_transform(reference)))
    scaled = scaler.transform(imputer.transform(analysis))
    errors = np.linalg.norm(scaled - pca.inverse_transform(pca.transform(scaled)), axis=1)
    connection.from_df(analysis).create("analysis")
    calculator = apportion.DataReconstructionDriftCalculator(
        names, n_components=n_components, imputer_continuous=imputer
    ).fit(reference)
    assert_close(calculator.calculate(analysis, include_instance_metrics=True).to_instance_df().iloc[:, -1], errors)
    assert_close(
        connection.sql(calculator.to_sql("analysis", include_instance_metrics=True))
        .order("row_index")
        .df()
        .iloc[:, -1],
        errors,
    )


def test_the_categorical_imputer_can_make_missing_a_category():
    reference, analysis = sample(1, gaps=True), sample(2, gaps=True)
    imputer = SimpleImputer(strategy="constant", fill_value="none")
    ours = build("reconstruction", imputer_categorical=imputer).fit(reference).calculate(analysis)
    filled = (
        build("reconstruction").fit(reference.fillna({"colour": "none"})).calculate(analysis.fillna({"colour": "none"}))
    )
    assert_same(long(ours), long(filled))


@pytest.mark.parametrize("case", ["reconstruction", "domain"])
def test_planted_rows_come_out_on_top(case):
    reference, analysis = (
        sample(seed, 3_000, 2).assign(z=lambda frame: frame["x"] + frame["size"] / 40, colour="red") for seed in (1, 2)
    )
    planted = analysis.index % 20 == 0
    analysis.loc[planted, "z"] += 4
    options = {"hyperparameters": None, "cv_folds_num": 3} if case == "domain" else {}
    rows = build(case, **options).fit(reference).calculate(analysis, include_instance_metrics=True).to_instance_df()
    assert planted[rows.iloc[:, -1].nlargest(planted.sum()).index].mean() > 0.85


class Remembering(LogisticRegression):
    """Knows its training rows, and refuses to score them."""

    sizes: ClassVar = []

    def fit(self, features, target):
        self.seen_ = set(features[:, 0])
        self.sizes.append(len(features))
        return super().fit(features, target)

    def predict_proba(self, features):
        assert self.seen_.isdisjoint(features[:, 0])
        return super().predict_proba(features)


def test_domain_scores_are_out_of_fold_from_a_bounded_sample():
    reference, analysis = sample(1, 50_000, 2), sample(2, 90_000, 1).assign(x=lambda frame: frame["x"] + 1)
    calculator = build("domain", model=Remembering(), hyperparameters=None, feature_column_names=["x"]).fit(reference)
    result = calculator.calculate(analysis, include_instance_metrics=True)
    assert max(Remembering.sizes) <= 10_000
    assert result.to_instance_df().iloc[:, -1].notna().all()
    expected = sk.roc_auc_score(
        np.repeat([0, 1], [len(reference), len(analysis)]), np.concatenate([reference["x"], analysis["x"]])
    )
    assert long(result)["value"][0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("case", ["dle", "reconstruction", "avg", "median", "std", "regression"])
def test_infinity_spoils_its_own_chunk_and_is_left_out_of_the_fit(case):
    def spoilt(frame):
        return frame.assign(**{name: frame[name].mask(frame.index == 5, np.inf) for name in (*FEATURES[:2], "guess")})

    table = long(build(case).fit(spoilt(sample(1))).calculate(spoilt(sample(2))))
    first = table["chunk_index"] == 0
    assert table.loc[first, "note"].str.contains("infinite").all() and table.loc[first, "value"].isna().all()
    assert np.isfinite(table.loc[~first, ["value", "sampling_error", "upper_threshold"]]).all(axis=None)


@pytest.mark.matrix
@pytest.mark.parametrize("values", [0, 1, 2])
@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("case", ["dle", "domain"])
def test_the_trees_fit_without_a_feature_that_is_empty_or_nearly(case, tuned, values):
    options = {"metrics": "mae"} if case == "dle" else {}
    options |= {"tune_hyperparameters": tuned, "hyperparameter_tuning_config": {"n_iter": 1}, "chunk_number": 2}
    # Among this many, some have all their values in the rows that are held out for early stopping or tuning.
    rng, rare = np.random.default_rng(0), [f"rare_{index}" for index in range(30)]
    reference, analysis = (
        sample(seed, 1_200).assign(**{name: np.where(rng.permutation(1_200) < values, 1.0, np.nan) for name in rare})
        for seed in (1, 2)
    )
    found, without = (
        long(build(case, feature_column_names=names, **options).fit(reference).calculate(analysis))["value"]
        for names in ([*FEATURES, *rare], FEATURES)
    )
    assert_close(found, without)


def test_a_users_model_never_sees_a_feature_that_the_reference_lacked():
    options = {"model": LinearRegression(), "hyperparameters": None, "metrics": "mae"}
    reference, analysis = sample(1).assign(z=np.nan), sample(2).assign(z=lambda frame: frame["z"].mask(frame["x"] > 0))
    found, without = (
        long(build("dle", feature_column_names=names, **options).fit(reference).estimate(analysis))["value"]
        for names in (["x", "z"], ["x"])
    )
    assert_close(found, without)


@pytest.mark.parametrize("categorical", [None, [1], [1, 2], [2], [False, True, False, False]])
def test_dle_estimates_what_its_booster_predicts_whichever_features_are_categories(categorical, tmp_path):
    reference, analysis = sample(1, 900).assign(colour=lambda frame: np.where(frame["z"] > 2, "a", "b")), sample(2)
    analysis["colour"] = np.where(analysis["z"] > 6, "a", "b")
    before, now = (
        frame[[*FEATURES, "guess"]].assign(colour=frame["colour"] == "b").to_numpy(float)
        for frame in (reference, analysis)
    )
    given = {"categorical_features": categorical, "max_iter": 8}
    booster = HistGradientBoostingRegressor(**given).fit(before, (reference["price"] - reference["guess"]).abs())
    calculator = build("dle", metrics="mae", hyperparameters=given, chunk_number=1).fit(reference)
    calculator.save(tmp_path / "a")
    for one in (calculator, apportion.load(tmp_path / "a")):
        assert_close(long(one.estimate(analysis))["value"], [booster.predict(now).mean()])
    assert ("trees" in calculator.fitted.model) == (categorical == [2])


@pytest.mark.parametrize("fault", ["changed", "gone"])
def test_trees_that_export_wrongly_are_left_to_scikit_learn(fault, monkeypatch):
    expected = long(build("dle").fit(sample(1)).estimate(sample(2)))

    def export(boosters, code_counts):
        return export_trees(boosters[::-1] if fault == "changed" else [object()], code_counts)

    monkeypatch.setattr("apportion.models.forest.export_trees", export)
    assert_same(long(build("dle").fit(sample(1)).estimate(sample(2))), expected)


@pytest.mark.parametrize("nothing", [None, np.nan])
def test_reconstruction_leaves_out_a_column_that_the_reference_lacks(nothing):
    found, without = (
        long(build("reconstruction", column_names=names).fit(sample(1).assign(size=nothing)).calculate(sample(2)))
        for names in ([*FEATURES, "size"], FEATURES)
    )
    assert_close(found["value"], without["value"])


@pytest.mark.parametrize("case", ["cbpe", "dle", "domain"])
def test_a_fit_does_not_depend_on_how_the_reference_lies(case):
    reference, data = sample(1, 1_500), sample(2, 300)
    options = {"metrics": "accuracy"} if case == "cbpe" else {}
    if case == "cbpe":  # Calibrated scores make it a close call whether to calibrate.
        reference["y"] = (np.random.default_rng(0).random(len(reference)) < reference["s"]).astype(int)
    orders = [reference, *(reference.sample(frac=1, random_state=seed) for seed in range(4 if case == "cbpe" else 1))]
    first, *others = (long(build(case, **options).fit(one).calculate(data))["value"] for one in orders)
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-9)
