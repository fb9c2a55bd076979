"""Ordinary values that a calculator could silently get wrong."""

import numpy as np
import pandas as pd
import pytest
from samples import DISTANCES, assert_close, long
from scipy import stats

import apportion


def drift(reference, analysis, **options):
    calculator = apportion.UnivariateDriftCalculator("x", **DISTANCES | {"chunk_size": len(analysis)} | options)
    return calculator.fit(pd.DataFrame({"x": reference})).calculate(pd.DataFrame({"x": analysis}))


@pytest.mark.parametrize(
    ("usual", "now"),
    [([0] + [1] * 19, 0), ([1] + [0] * 19, 1), ([0], 0.4), ([0], -0.4), ([0, 1], 0.01), ([0] * 19 + [9], 0.1)],
)
def test_a_flag_or_a_constant_that_moves_alerts(usual, now):
    reference = np.resize(np.array(usual, dtype=float), 1_000)
    result = drift(reference, np.full(200, float(now)))
    table = long(result).set_index("metric")
    assert table["value"]["psi"] > 1 and table["alert"].all()
    assert now in usual or table["value"]["jensen_shannon"] == pytest.approx(1)
    same = long(drift(reference, reference[:200]))
    assert_close(same["value"], np.zeros(5), 1e-6)
    assert not same["alert"].any()


def test_a_value_in_a_bin_of_its_own_is_drawn_in_doanes():
    reference = np.maximum(np.random.default_rng(0).normal(-0.5, size=1_000), 0)
    drawn = drift(reference, reference, continuous_methods="hellinger").filter("analysis").to_distribution_df()
    counts = np.histogram(reference, "doane")[0]
    assert drawn["count"].tolist() == counts[counts > 0].tolist()
    assert (drawn["density"] * (drawn["bin_end"] - drawn["bin_start"])).sum() == pytest.approx(1)


@pytest.mark.parametrize("method", ["auto", "exact"])
@pytest.mark.parametrize(
    "sentinels",
    [[2.0**63], [-(2.0**63)], [-(2.0**63), 2.0**63], [3.4e38] * 7, [-1e19] * 1_500, [1e15, 1e300]],
    ids=lambda sentinels: f"{len(sentinels)} to {sentinels[-1]:.0e}",
)
def test_wasserstein_beside_sentinels(sentinels, method):
    values = np.random.default_rng(0).random(999)
    result = drift(
        np.append(values, sentinels),
        np.append(values + 0.05, sentinels),
        computation_params={"calculation_method": method},
    )
    found = long(result).set_index("metric")["value"]["wasserstein"]
    assert found == pytest.approx(0.05 * 999 / (999 + len(sentinels)), rel=1e-3 if method == "auto" else 1e-9)


def test_wasserstein_beside_sentinels_in_segments_and_exported_sql(connection):
    rng = np.random.default_rng(0)
    reference, analysis = (
        pd.DataFrame({"x": rng.normal(shift, size=rows), "z": rng.normal(size=rows), "s": np.arange(rows) % 2})
        for shift, rows in ((0, 20_000), (0.3, 2_000))
    )
    reference.loc[:19, "x"] = analysis.loc[:1, "x"] = 2.0**63
    calculator = apportion.UnivariateDriftCalculator(
        ["x", "z"], continuous_methods="wasserstein", segment_by="s", chunk_number=1
    ).fit(reference)
    # The sentinels are a thousandth of each side, so it does not matter where they lie.
    expected = [
        stats.wasserstein_distance(*(frame[name][segment::2].clip(upper=99) for frame in (reference, analysis)))
        for segment in (0, 1)
        for name in "xz"
    ]
    connection.from_df(analysis).create("analysis")
    assert_close(long(calculator.calculate(analysis))["value"], expected, 0.01)
    assert_close(connection.sql(calculator.to_sql("analysis")).df()["value"], expected, 0.01)


def fractions():
    rng = np.random.default_rng(0)
    one = {
        "tenths": np.arange(400) % 11 / 10,
        "thirds": np.arange(400) % 3 / 3 + 0.1,
        "constant": 0.1,
        "mostly": np.where(np.arange(400) % 4, 0.7, rng.random(400)),
        "spread": rng.random(400),
        "s": np.arange(400) // 200,
    }
    return pd.concat([pd.DataFrame(one)] * 3, ignore_index=True)


COLUMNS = ["tenths", "thirds", "constant", "mostly", "spread"]
UNMOVED = {
    "drift": (apportion.UnivariateDriftCalculator, DISTANCES),
    "exact": (
        apportion.UnivariateDriftCalculator,
        DISTANCES | {"computation_params": {"calculation_method": "exact"}},
    ),
    "binned": (apportion.UnivariateDriftCalculator, {"continuous_methods": ["jensen_shannon", "psi"]}),
    "categories": (apportion.UnivariateDriftCalculator, DISTANCES | {"treat_as_categorical": COLUMNS}),
    "unseen": (apportion.UnseenValuesCalculator, {}),
    "range": (apportion.NumericalRangeCalculator, {}),
    "avg": (apportion.SummaryStatsAvgCalculator, {}),
    "sum": (apportion.SummaryStatsSumCalculator, {}),
    "median": (apportion.SummaryStatsMedianCalculator, {}),
    "reconstruction": (apportion.DataReconstructionDriftCalculator, {"treat_as_categorical": "thirds"}),
    "domain": (
        apportion.DomainClassifierCalculator,
        {"treat_as_categorical": "thirds", "cv_folds_num": 2, "hyperparameters": {"max_iter": 4}},
    ),
}


@pytest.mark.parametrize(("before", "now"), [("float64", "float32"), ("float32", "float64")])
@pytest.mark.parametrize("case", UNMOVED)
def test_32_bits_in_one_period_and_64_in_the_other_is_no_change(case, before, now):
    kind, options = UNMOVED[case]
    reference, analysis = (fractions().astype(dict.fromkeys(COLUMNS, bits)) for bits in (before, now))
    segments = {"segment_by": "s"} if case in ("drift", "unseen", "range") else {}
    columns = ["constant"] if case in ("avg", "sum", "median") else COLUMNS
    calculator = kind(columns, chunk_size=300 if case == "reconstruction" else 400, **options, **segments).fit(
        reference
    )
    found, expected = (long(calculator.calculate(data)) for data in (analysis, reference))
    np.testing.assert_allclose(found["value"], expected["value"], atol=0.03 if case == "domain" else 1e-7)
    assert found["alert"].tolist() == expected["alert"].tolist(), found[found["alert"]][["metric", "value"]]


def test_32_bits_still_show_what_is_new_also_in_exported_sql(connection):
    analysis = pd.DataFrame({"x": np.float32([1 / 3, 0.1, 0.7, 0.70001, 0.09999])})
    connection.from_df(analysis).create("analysis")
    for kind in (apportion.UnseenValuesCalculator, apportion.NumericalRangeCalculator):
        calculator = kind("x", chunk_number=1, connection=connection).fit(pd.DataFrame({"x": [0.1, 1 / 3, 0.7]}))
        rows = connection.sql(calculator.to_sql("analysis", include_instance_metrics=True)).order("row_index").df()
        assert rows["x_contribution"].tolist() == [0, 0, 0, 1, 1]


def signups(year, seed):
    seconds = np.random.default_rng(seed).integers(0, 300 * 86_400, 600)
    return pd.Series(pd.Timestamp(year, 1, 1) + pd.to_timedelta(seconds, unit="s"))


SPELLINGS = {
    "plain": lambda times: times,
    "nanoseconds": lambda times: times.astype("datetime64[ns]"),
    "zoned": lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "dates": lambda times: times.dt.date,
    "text": lambda times: times.astype(str),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_domain_classifier_tells_times_apart(spelling):
    reference, same, later = (
        SPELLINGS[spelling](signups(year, seed)).to_frame("x") for seed, year in enumerate([2020, 2020, 2025])
    )
    calculator = apportion.DomainClassifierCalculator(
        "x", chunk_size=600, cv_folds_num=2, hyperparameters={"max_iter": 4}
    ).fit(reference)
    values = long(calculator.calculate(pd.concat([same, later])))["value"]
    assert values[0] < 0.6 and values[1] > 0.99


def test_times_drift_as_seconds_from_any_source(tmp_path):
    reference, analysis = signups(2020, 0), signups(2021, 1)
    seconds = [(times - pd.Timestamp(0)).dt.total_seconds() for times in (reference, analysis)]
    analysis.to_frame("x").to_csv(tmp_path / "a.csv", index=False)
    calculator = apportion.UnivariateDriftCalculator("x", continuous_methods="wasserstein", chunk_number=1)
    calculator.fit(reference.to_frame("x")).save(tmp_path / "saved")
    found = long(apportion.load(tmp_path / "saved").calculate(tmp_path / "a.csv"))["value"]
    assert_close(found, [stats.wasserstein_distance(*seconds)], 1e-3)
    with pytest.raises(apportion.InvalidDataError, match=r"held times.*'soon'"):
        calculator.calculate(pd.DataFrame({"x": ["2020-01-01", "soon"]}))
    assert "chi2" in long(drift(reference, analysis, treat_as_categorical="x"))["metric"].tolist()
