"""The names that NannyML's scripts use."""

import subprocess
import sys

import pandas as pd
import pytest
from samples import EVERY, assert_close, build, long, sample

import apportion as nml

REFERENCE, ANALYSIS = sample(1, 200), sample(2, 200)


def test_columns_and_methods_follow_the_filter():
    calculator = build("drift", continuous_methods=["psi", "wasserstein"], categorical_methods="chi2")
    result = calculator.fit(REFERENCE).calculate(ANALYSIS)
    for one in (calculator, result):
        assert (one.continuous_column_names, one.categorical_column_names) == (["x", "z"], ["colour"])
    assert (result.continuous_method_names, result.categorical_method_names) == (["psi", "wasserstein"], ["chi2"])
    narrowed = result.filter(column_names=result.continuous_column_names[1:], methods=["psi"])
    assert (narrowed.column_names, narrowed.categorical_column_names, narrowed.methods) == (["z"], [], ["psi"])
    assert [key.properties for key in narrowed.keys()] == [("z", "psi")]  # noqa: SIM118
    assert narrowed.sampling_error(narrowed.keys()[0]) is None
    assert build("reconstruction").fit(REFERENCE).calculate(ANALYSIS).column_names == ["x", "z", "colour"]


def test_metrics_data_and_empty():
    result = build("binary", metrics=["f1", "confusion_matrix"]).calculate(ANALYSIS)
    assert result.metrics == [metric.name for metric in result.metrics] == ["f1", "confusion_matrix"]
    assert [len(result.filter(metrics=metric).keys()) for metric in result.metrics] == [1, 4]
    pd.testing.assert_frame_equal(result.data, result.to_df())
    nothing = result.filter(period="reference")
    assert not result.empty and nothing.empty and nothing.data.empty


@pytest.mark.parametrize("case", ["cbpe", "outputs", "missing", "rows", "drift", "continuous"])
def test_each_key_has_its_components_series(case):
    result = build(case).fit(REFERENCE).calculate(ANALYSIS)
    table, keys = long(result, "all"), result.keys()
    assert len(keys) * 6 == len(table)
    for at in (0, len(keys) - 1):
        rows = table[at :: len(keys)]
        assert_close(result.values(keys[at]), rows["value"])
        assert_close(result.upper_thresholds(keys[at]), rows["upper_threshold"])
        assert result.alerts(keys[at]).tolist() == rows["alert"].tolist()
    assert result.chunk_keys.tolist() == ["2024-03-04", "2024-03-05", "2024-03-06"] * 2
    assert result.chunk_periods.tolist() == ["reference"] * 3 + ["analysis"] * 3


def test_thresholds_have_their_defaults_filled_in(tmp_path):
    constant = nml.ConstantThreshold(upper=0.93)
    estimator = build("cbpe", thresholds={"accuracy": constant})
    estimator.save(tmp_path / "a")
    for one in (estimator, nml.load(tmp_path / "a"), build("binary", thresholds=estimator.thresholds)):
        assert (one.thresholds["f1"], one.thresholds["accuracy"]) == (nml.StandardDeviationThreshold(3, 3), constant)
    assert build("drift").thresholds["wasserstein"] == nml.StandardDeviationThreshold(None, 3)
    assert build("drift", threshold=constant).thresholds["psi"] == constant
    assert build("unseen").threshold == nml.ConstantThreshold(upper=0)
    assert not any("threshold" in repr(build(case)) for case in EVERY)


@pytest.mark.parametrize(
    ("chunker", "sizes"),
    [
        (nml.SizeBasedChunker(70), [70, 70, 60]),
        (nml.SizeBasedChunker(70, "drop", "ts"), [70, 70]),
        (nml.CountBasedChunker(3, "append", "ts"), [66, 66, 68]),
        (nml.DefaultChunker(), [20] * 10),
    ],
)
def test_split_by_size(chunker, sizes):
    shuffled = REFERENCE.sample(frac=1, random_state=0).astype({"colour": "category"})
    chunks = chunker.split(shuffled)
    expected = (shuffled.sort_values("ts") if chunker.timestamp_column_name else shuffled).reset_index(drop=True)
    assert list(map(len, chunks)) == sizes
    pd.testing.assert_frame_equal(pd.concat(chunk.data for chunk in chunks), expected[: sum(sizes)])
    assert (chunks[1].key, chunks[1].start_index) == (f"[{sizes[0]}:{2 * sizes[0] - 1}]", sizes[0])


def test_split_by_period_skips_an_empty_one():
    data = REFERENCE[REFERENCE["ts"].dt.day != 5]
    chunks = nml.PeriodBasedChunker("ts", "D").split(data, columns=["x"])
    assert [(chunk.key, chunk.chunk_index) for chunk in chunks] == [("2024-03-04", 0), ("2024-03-06", 1)]
    assert chunks[1].data.to_dict("list") == {"x": data["x"][data["ts"].dt.day == 6].tolist()}
    assert chunks[1].start_datetime == pd.Timestamp("2024-03-06")
    with pytest.raises(nml.InvalidArgumentsError, match="pandas frame"):
        nml.DefaultChunker().split("data.parquet")


@pytest.mark.parametrize(
    "code",
    [
        "import apportion as nml; assert nml.thresholds.ConstantThreshold is nml.ConstantThreshold",
        "from apportion.chunk import SizeBasedChunker; assert SizeBasedChunker(3).chunk_size == 3",
    ],
)
def test_nannymls_modules_need_no_earlier_import(code):
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
