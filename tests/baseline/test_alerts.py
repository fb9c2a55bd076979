"""The `alert` column on short chunks, tiny references and the nights when the clocks change."""

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, build, long, sample

import apportion

REFERENCE = sample(1, 20_000, 20)


def test_a_steady_model_with_few_labels_stays_quiet_and_a_broken_one_does_not():
    data = sample(2, 20_000, 20)
    data["y"] = data["y"].where(np.random.default_rng(0).random(len(data)) < 0.04)
    calculator = build("binary", metrics=["accuracy"]).fit(REFERENCE)
    found, full = long(calculator.calculate(data)), long(calculator.calculate(sample(2, 20_000, 20)))
    beyond = ~found["value"].between(found["lower_threshold"], found["upper_threshold"])
    assert beyond.sum() > 5 and not found["alert"].any() and found["note"].str.contains("rescaled").all()
    assert_close(found["lower_threshold"], full["lower_threshold"])
    assert long(calculator.calculate(data.assign(y=1 - data["y"])))["alert"].all()


@pytest.mark.parametrize("case", ["avg", "drift", "reconstruction"])
def test_a_short_chunk_alerts_only_beyond_thresholds_rescaled_to_its_size(case):
    calculator = build(case, column_names=["x", "z"]).fit(REFERENCE)
    data = sample(2, 6_000, 40)
    result = calculator.calculate(
        data.assign(x=data["x"] * np.linspace(1, 2, len(data)) + np.linspace(0, 1, len(data)))
    )
    found, usual = long(result).query("metric != 'chi2'"), long(result, "reference")
    centres = usual.groupby(["label", "metric"])["value"].mean()
    centre = 0 if case == "drift" else centres.loc[list(zip(found["label"], found["metric"], strict=True))].to_numpy()
    factor = (1_000 / found["rows_used"]) ** np.where(found["metric"] == "psi", 1, 0.5)
    lower, upper = (centre + (found[f"{side}_threshold"] - centre) * factor for side in ("lower", "upper"))
    expected = (found["value"] > upper) | (found["value"] < lower)
    assert found["alert"].tolist() == expected.tolist()
    assert 0 < expected.sum() < (found["value"] > found["upper_threshold"]).sum()


def test_a_smaller_table_does_not_drift():
    calculator = apportion.UnivariateDriftCalculator(["x", "z"], chunk_number=20).fit(REFERENCE)
    found = long(calculator.calculate(sample(2, 2_000)))
    assert (found["value"] > found["upper_threshold"]).mean() > 0.9 and found["alert"].mean() < 0.1


def test_constant_thresholds_and_totals_are_not_rescaled():
    data = sample(2, 400, 20)
    constant = build("avg", threshold=apportion.ConstantThreshold(upper=0.1)).fit(REFERENCE)
    found = long(constant.calculate(data))
    assert found["alert"].tolist() == (found["value"] > 0.1).tolist()
    assert long(build("rows").fit(REFERENCE).calculate(data))["alert"][:-1].all()


@pytest.mark.parametrize("chunks", [1, 2])
def test_with_under_three_reference_chunks_thresholds_come_from_the_sampling_error(chunks):
    found = long(build("avg", chunk_number=chunks).fit(REFERENCE).calculate(sample(2, 20_000))).query("label == 'x'")
    reach = 3 * REFERENCE["x"].std(ddof=0) / np.sqrt(20_000 / chunks)
    assert_close(found["upper_threshold"], REFERENCE["x"].mean() + reach)
    assert_close(found["lower_threshold"], REFERENCE["x"].mean() - reach)
    assert found["note"].str.contains("come from the sampling error").all()
    for case in ("drift", "rows"):
        found = long(build(case, chunk_number=chunks).fit(REFERENCE).calculate(sample(2))).query("metric != 'chi2'")
        assert found["upper_threshold"].isna().all() and found["note"].str.contains("there are no thresholds").all()


@pytest.mark.parametrize("zoned", [True, False])
@pytest.mark.parametrize(
    ("zone", "night"),
    [(zone, night) for zone in ("Europe/Berlin",) for night in ("2024-03-31", "2024-10-27")]
    + [("America/New_York", "2024-11-03"), ("Australia/Sydney", "2024-10-06")],
)
def test_row_counts_do_not_alert_when_the_clocks_change(zone, night, zoned):
    def hours(start):
        times = pd.date_range(pd.Timestamp(start, tz=zone) - pd.Timedelta(hours=24), periods=72 * 60, freq="min")
        times = times[times < pd.Timestamp(start, tz=zone) + pd.DateOffset(days=1)]
        return pd.DataFrame({"ts": times if zoned else times.tz_localize(None)})

    calculator = build("rows", chunk_period="h", timezone=zone)
    for reference in ("2024-01-10", night):
        result = calculator.fit(hours(reference)).calculate(hours(night))
        found = long(result)
        assert set(found["value"]) in ({0, 60}, {60, 120}) and not found["alert"].any()
        assert found["note"].str.contains("the clocks changed").sum() == 1 and not apportion.find_incidents(result)
    assert long(calculator.calculate(hours(night).drop(range(300, 360))))["alert"].sum() == 1
