import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import EVERY, assert_same, build, long, sample
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, StackingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from test_models import Halving

import apportion
from apportion.calculators.loading import CALCULATORS

SAVED = Path(__file__).parents[1] / "saved"
REFERENCE, ANALYSIS = sample(1, gaps=True), sample(2, gaps=True)


def test_loading_in_a_new_process_changes_no_result_and_needs_no_pickle(tmp_path):
    ANALYSIS.to_parquet(tmp_path / "data.parquet")
    calculators = {case: build(case, segment_by="group").fit(REFERENCE) for case in EVERY}
    for case, calculator in calculators.items():
        calculator.save(tmp_path / f"{case}.apportion")
    code = """import pathlib, pickle, apportion, pyarrow.parquet
pickle.load = pickle.loads = None
for path in pathlib.Path().glob("*.apportion"):
    pyarrow.parquet.write_table(apportion.load(path).calculate("data.parquet").to_arrow(), path.with_suffix(".out"))"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for case, calculator in calculators.items():
        assert_same(
            pd.read_parquet(tmp_path / f"{case}.out"), calculator.calculate(ANALYSIS).to_arrow().to_pandas(), 1e-13
        )


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.apportion")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_files_saved_by_earlier_versions_still_open(path):
    """The domain classifier fits anew on each run, so its values follow scikit-learn's version."""
    recorded = pd.read_parquet(path.parent / "results.parquet").query("case == @path.stem")
    found = apportion.load(path).calculate(path.parent / "analysis.parquet").to_arrow().to_pandas()
    fields = ["chunk_key", "metric", "value", "sampling_error", "lower_threshold", "upper_threshold"]
    assert_same(found[fields], recorded[fields], 0.2 if path.stem == "domain" else 1e-9)


def test_every_calculator_has_a_saved_file():
    saved = {type(apportion.load(path)) for path in SAVED.glob("*/*.apportion")}
    assert saved == set(CALCULATORS.values())


def test_built_in_parts_are_saved_as_data(tmp_path):
    metric = apportion.Metric("cost", total="5 * fp + size * fn", range=(0, None), direction="lower")
    thresholds = {
        "cost": apportion.StandardDeviationThreshold(1, None, np.nanmedian),
        "business_value": apportion.ConstantThreshold(0),
    }
    payoffs = {(0, 0): 1, (0, 1): 0, (1, 0): -2, (1, 1): 3}
    options = {"metrics": [metric, "business_value"], "thresholds": thresholds, "business_value_matrix": payoffs}
    for calculator in (
        build("binary", **options, chunker=apportion.DefaultChunker()),
        build("cbpe", **options).fit(REFERENCE),
    ):
        calculator.save(tmp_path / "a")
        assert_same(
            long(apportion.load(tmp_path / "a").calculate(ANALYSIS), "all"), long(calculator.calculate(ANALYSIS), "all")
        )


@pytest.mark.parametrize(
    ("case", "own"),
    [
        ("cbpe", {"calibrator": Halving()}),
        ("dle", {"model": LinearRegression()}),
        ("avg", {"threshold": apportion.StandardDeviationThreshold(offset_from=lambda values: values[0])}),
    ],
)
def test_a_users_own_code_is_passed_again(case, own, tmp_path):
    calculator = build(case, **own, **({"hyperparameters": None} if case == "dle" else {})).fit(sample(1))
    calculator.save(tmp_path / "a")
    with pytest.raises(apportion.InvalidArgumentsError, match=rf"load\(path, {next(iter(own))}=...\)"):
        apportion.load(tmp_path / "a")
    assert_same(long(apportion.load(tmp_path / "a", **own).calculate(sample(2))), long(calculator.calculate(sample(2))))


def test_damaged_and_newer_files(tmp_path):
    build("cbpe").fit(REFERENCE).save(path := tmp_path / "a")
    whole = path.read_bytes()
    for broken in (b"", whole[: len(whole) // 2], whole[:200] + bytes(50) + whole[250:]):
        path.write_bytes(broken)
        with pytest.raises(apportion.StorageError, match="damaged"):
            apportion.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"version": 99}))
    with pytest.raises(apportion.StorageError, match=r"version 99.*Upgrade"):
        apportion.load(path)
    with pytest.raises(apportion.StorageError, match="No such file"):
        apportion.load(tmp_path / "absent")


class Bagged:
    """A calibrator whose randomness no parameter reaches."""

    def __init__(self, draw):
        self.draw = draw

    def fit(self, scores, truths):
        self.factor = self.draw()

    def calibrate(self, scores):
        return scores * self.factor


def forest(kind):
    return make_pipeline(SimpleImputer(), kind(n_estimators=3))


UNSEEDED = {
    "pipeline": ("dle", "model", lambda: forest(RandomForestRegressor)),
    "folds": (
        "dle",
        "model",
        lambda: StackingRegressor(
            [("forest", forest(RandomForestRegressor))], LinearRegression(), cv=KFold(2, shuffle=True)
        ),
    ),
    "domain": ("domain", "model", lambda: forest(RandomForestClassifier)),
    "numpy": ("cbpe", "calibrator", lambda: Bagged(lambda: np.random.random())),
    "python": ("cbpe", "calibrator", lambda: Bagged(lambda: random.random())),
}


@pytest.mark.parametrize("name", UNSEEDED)
def test_an_unseeded_model_estimates_the_same_after_loading(name, tmp_path):
    case, option, new = UNSEEDED[name]
    before = random.getstate(), np.random.get_state()[1].tolist()
    calculator = build(case, **{option: new()} | ({"hyperparameters": None} if option == "model" else {}))
    calculator.fit(REFERENCE).save(tmp_path / "a")
    loaded = apportion.load(tmp_path / "a", **{option: new()})
    assert_same(long(loaded.calculate(ANALYSIS)), long(calculator.calculate(ANALYSIS)), 1e-13)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_a_model_that_comes_out_otherwise_is_refused(tmp_path):
    build("dle", model=LinearRegression(), hyperparameters=None).fit(sample(1)).save(tmp_path / "a")
    with pytest.raises(apportion.InvalidArgumentsError, match="Pass the same model"):
        apportion.load(tmp_path / "a", model=LinearRegression(fit_intercept=False))
    calibrator = Bagged(lambda: np.random.default_rng().random())
    build("cbpe", calibrator=calibrator).fit(sample(1)).save(tmp_path / "a")
    with pytest.raises(apportion.InvalidArgumentsError, match="randomness seeded"):
        apportion.load(tmp_path / "a", calibrator=calibrator)


def test_trees_that_were_saved_misread_are_refused(tmp_path):
    calculator = apportion.load(SAVED / "1" / "dle.apportion")
    calculator.hyperparameters["categorical_features"] = [1]
    calculator.save(tmp_path / "a")
    with pytest.raises(apportion.StorageError, match="categorical_features"):
        apportion.load(tmp_path / "a")


@pytest.mark.parametrize("name", ["drift", "unseen", "range", "median", "reconstruction"])
def test_files_of_the_first_release_read_32_bits(name):
    calculator, data = apportion.load(SAVED / "1" / f"{name}.apportion"), pd.read_parquet(SAVED / "1/analysis.parquet")
    narrow = data.astype({"x": "float32", "z": "float32"})
    assert_same(long(calculator.calculate(narrow)), long(calculator.calculate(data)), 1e-5)


def test_only_what_we_wrote_is_overwritten(tmp_path):
    reference, data, labels = (tmp_path / f"{name}.parquet" for name in ("reference", "data", "labels"))
    # An input may well look like an export of ours.
    exported = {"chunk_key": "a", "chunk_index": 0}
    REFERENCE.assign(**exported).to_parquet(reference)
    ANALYSIS.assign(**exported).to_parquet(data)
    ANALYSIS[["id", "y"]].assign(**exported).to_parquet(labels)
    ANALYSIS.to_csv(tmp_path / "mine.csv")
    ANALYSIS.to_parquet(tmp_path / "mine.parquet")
    for name, member in (("mine.zip", "a.txt"), ("extension.zip", "manifest.json")):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, '{"name": "mine"}')
    (tmp_path / "cut.zip").write_bytes((tmp_path / "mine.zip").read_bytes()[:-30])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    calculator = build("binary", metrics="accuracy").fit(reference)
    result = calculator.calculate(
        tmp_path / "dat*.parquet", targets=labels, identifier_column_name="id", include_instance_metrics=True
    )
    for path in before:
        for write in (calculator.save, result.write_instances):
            with pytest.raises(apportion.InvalidArgumentsError, match="would be overwritten"):
                write(path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}

    build("avg").save(tmp_path / "saved")
    calculator.save(tmp_path / "saved")
    assert apportion.load(tmp_path / "saved").metrics == "accuracy"
    for name, read in (("a.parquet", pd.read_parquet), ("a.csv", pd.read_csv)):
        result.filter(period="reference").write_instances(tmp_path / name)
        result.write_instances(tmp_path / name)
        assert len(read(tmp_path / name)) == len(ANALYSIS)
