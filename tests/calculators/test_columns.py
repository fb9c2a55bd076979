"""Data quality, statistics, univariate drift, distributions and rankers."""

import re

import numpy as np
import pandas as pd
import pytest
from samples import DISTANCES, assert_close, build, long, plan_as_if, sample
from scipy import stats
from scipy.spatial.distance import jensenshannon

import apportion

REFERENCE, ANALYSIS = sample(1, gaps=True), sample(2, gaps=True)
DAYS = ANALYSIS["ts"].dt.date


@pytest.mark.parametrize(("case", "method"), [("avg", "mean"), ("sum", "sum"), ("median", "median"), ("std", "std")])
def test_statistics_equal_pandas(case, method):
    assert_close(long(build(case).calculate(ANALYSIS))["value"], ANALYSIS.groupby(DAYS)[["x", "z"]].agg(method).stack())


def test_quality_equals_pandas():
    analysis = ANALYSIS.assign(x=ANALYSIS["x"] * 2).replace({"z": {4.0: np.inf}})
    numbers, reference = analysis[["x", "z"]], REFERENCE.dropna(subset="z")
    outside = ((numbers < reference[["x", "z"]].min()) | (numbers > reference[["x", "z"]].max())).where(numbers.notna())
    expected = {
        "missing": analysis[["x", "z", "colour"]].isna(),
        "unseen": pd.DataFrame({name: ~analysis[name].isin(reference[name]) for name in ("colour", "z")}),
        "range": outside.astype(float),
    }
    for case, flags in expected.items():
        table = long(build(case).fit(reference).calculate(analysis))
        assert_close(table["value"], flags.groupby(DAYS).mean().stack())
        assert case == "missing" or table["alert"].tolist() == (table["value"] > 0).tolist()


def test_the_median_spills_and_stays_exact(tmp_path):
    values = np.random.default_rng(0).normal(size=4_000_001)
    pd.DataFrame({"x": values}).to_parquet(tmp_path / "big.parquet", row_group_size=50_000)
    with apportion.connect("60MB", threads=1) as small:
        result = apportion.SummaryStatsMedianCalculator("x", chunk_size=4_000_000, connection=small).calculate(
            tmp_path / "big.parquet"
        )
    assert "quantile_cont" not in result.sql
    assert_close(long(result)["value"], [np.median(values[:-1]), values[-1]], 1e-14)


@pytest.mark.parametrize("sampled", ["true", "false", "x_0 > 0.5", "x_0 < -0.5", "position % 9 = 0"])
@pytest.mark.parametrize(("case", "levels"), [("median", [0.5]), ("continuous", [0.25, 0.5, 0.75])])
def test_sorted_quantiles_are_exact_however_their_bounds_are_sampled(case, levels, sampled, monkeypatch, connection):
    plan_as_if(monkeypatch, memory=100_000)
    data = sample(3, 6_003, gaps=True).assign(z=lambda frame: frame["z"].fillna(4))
    data.loc[6_000:, "x"] = [1.0, np.nan, 2.0]
    connection.from_df(data).create("data")
    sql = build(case, chunk_size=2_000, connection=connection).to_sql("data")
    sql, replaced = re.subn(r"random\(\) < [\d.e+]+", sampled, sql)
    expected = data.groupby(data.index // 2_000)[["x", "z"]].quantile(levels).unstack()
    assert replaced == 1
    assert_close(connection.sql(sql).df()["value"], expected.to_numpy().ravel(), 1e-14)


def test_many_columns_take_one_scan(tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 1_000))).add_prefix("x")
    wide.to_parquet(tmp_path / "wide.parquet")
    result = apportion.SummaryStatsAvgCalculator(list(wide), chunk_number=1).calculate(tmp_path / "wide.parquet")
    assert_close(long(result)["value"], wide.mean())
    assert result.sql.count("FROM observations") == 1


def distances(reference, analysis, **options):
    calculator = apportion.UnivariateDriftCalculator("x", **DISTANCES | options, chunk_number=1).fit(
        pd.DataFrame({"x": reference})
    )
    return long(calculator.calculate(pd.DataFrame({"x": analysis}))).set_index("metric"), calculator


RNG = np.random.default_rng(0)
SHAPES = {
    "same": (RNG.normal(size=60_000), RNG.normal(size=20_000)),
    "heavy tails": (RNG.standard_cauchy(60_000), RNG.standard_t(1.5, 20_000)),
    "heavy ties": (RNG.poisson(2, 60_000) * (RNG.random(60_000) < 0.4) * 1.0, RNG.poisson(2.1, 9_000) * 1.0),
    "ties and spread": (np.maximum(RNG.normal(size=200_000), 0), np.maximum(RNG.normal(0.02, size=9_000), 0)),
    "an outlier": (np.append(RNG.normal(size=60_000), 1e7), RNG.normal(3, size=9_000)),
    "two far clusters": (
        np.append(RNG.normal(size=30_011), RNG.normal(1e6, size=30_000)),
        np.append(RNG.normal(size=5_001), RNG.normal(1e6, size=5_000)),
    ),
    "a wide range": (RNG.uniform(5e5, 9e9, 60_000), RNG.uniform(5e5, 9e9, 30)),
    "a large mean": (1e9 + RNG.normal(0, 0.01, 60_000), 1e9 + RNG.normal(0.001, 0.01, 9_000)),
    "a small reference": (RNG.normal(size=60), RNG.normal(size=40_000)),
    "a rounded reference": (RNG.normal(size=60).round(1), RNG.normal(size=40_000).round(1)),
    "constant": (np.full(50, 2.0), np.array([1.0, 2, 2, 5])),
    "a flag": (np.repeat([0.0, 1], [50, 950]), np.zeros(1_000)),
    "a flag with a code": (np.repeat([-999.0, 0, 1], [100, 450, 450]), np.repeat([-999.0, 0], [100, 900])),
}


def psi(expected, actual):
    expected, actual = (np.maximum(counts / counts.sum(), 1e-4) for counts in (expected, actual))
    return ((actual - expected) * np.log(actual / expected)).sum()


@pytest.mark.parametrize("shape", SHAPES)
def test_continuous_distances_equal_scipy(shape):
    reference, analysis = SHAPES[shape]
    table, calculator = distances(reference, analysis)
    ks, wasserstein = (
        stats.ks_2samp(reference, analysis, method="asymp").statistic,
        stats.wasserstein_distance(reference, analysis),
    )
    assert table["value"]["kolmogorov_smirnov"] == pytest.approx(ks, abs=2e-4)
    assert table["value"]["wasserstein"] == pytest.approx(wasserstein, rel=0.01, abs=1e-4 * reference.std())
    assert len(calculator.fitted.model["bins"][0]) < 14_000
    exact, _ = distances(reference, analysis, computation_params={"calculation_method": "exact"})
    assert_close(exact["value"][["kolmogorov_smirnov", "wasserstein"]], [ks, wasserstein], 1e-8)

    levels, sizes = np.unique(reference, return_counts=True)
    alone = levels[sizes > len(reference) * (0 if len(levels) == 2 else 0.2 if len(levels) <= 10 else 0.5)]
    both, period = np.concatenate([reference, analysis]), np.repeat([0, 1], [len(reference), len(analysis)])

    def counted(bins):
        return pd.crosstab(period, bins + np.searchsorted(alone, both) + np.searchsorted(alone, both, "right")).values

    edges = np.histogram_bin_edges(reference, "doane")
    p, q = (row / row.sum() for row in counted(np.digitize(both, edges[:-1]) + (both > edges[-1])))
    counts = counted(np.searchsorted(np.quantile(reference, np.arange(1, 10) / 10), both))
    expected = [jensenshannon(p, q, base=2), np.sqrt(((np.sqrt(p) - np.sqrt(q)) ** 2).sum() / 2), psi(*counts)]
    assert_close(table["value"][["jensen_shannon", "hellinger", "psi"]], expected)


@pytest.mark.parametrize(
    ("reference", "analysis"),
    [
        ("aaabbbbcd", "aabeeeef"),
        ("aaab", "abbbbb"),
        ("aaaaaab", "b"),
        ("aabbbbbbbbbbcccc", "abc"),
        ("aaaabbbc", "aac"),
        ("aa", "aaa"),
        ("aabb", "ab"),
        ("ab", "cd"),
        ("aaa", "aab"),
    ],
)
def test_categorical_distances_equal_scipy(reference, analysis):
    counts = np.array(
        [[text.count(level) for level in sorted({*reference, *analysis})] for text in (reference, analysis)]
    )
    p, q = counts / counts.sum(axis=1, keepdims=True)
    chi2 = stats.chi2_contingency(counts)
    table, _ = distances(list(reference), [*analysis, None])
    assert_close(
        table["value"],
        [
            chi2.statistic,
            np.abs(p - q).max(),
            jensenshannon(p, q, base=2),
            np.sqrt(((np.sqrt(p) - np.sqrt(q)) ** 2).sum() / 2),
            psi(*counts),
        ],
    )
    assert_close(table["p_value"]["chi2"], chi2.pvalue)
    assert table["alert"]["chi2"] == (chi2.pvalue < 0.05)


def test_the_type_decides_the_kind():
    assert "wasserstein" in distances([0.0, 1.0] * 9, [1.0])[0].index
    assert "chi2" in distances([0.0, 1.0] * 9, [1], treat_as_categorical="x")[0].index
    assert distances(["1", "2"], ["3"], treat_as_numerical="x")[0]["value"]["wasserstein"] == 1.5
    many = [f"level {index}" for index in range(100_000)]
    assert distances(many, many[:50_000])[0]["value"]["l_infinity"] == pytest.approx(1e-5)


def test_infinity_is_out_of_range_and_an_empty_reference_has_a_note():
    table, _ = distances([1.0, 2, 3, 4, np.inf], [np.inf, -np.inf, np.nan])
    assert table["value"][["jensen_shannon", "kolmogorov_smirnov"]].tolist() == [1, 0.5]
    assert table["note"]["wasserstein"] == "undefined: an input is infinite"
    assert (distances([np.nan] * 4, [1.0])[0]["note"] == "undefined: the reference has no values").all()


@pytest.mark.parametrize("case", ["drift", "continuous", "categorical"])
def test_contributions_are_refused_before_any_data_is_read(case):
    for calculator in (build(case), build(case).fit(REFERENCE)):
        with pytest.raises(apportion.InvalidArgumentsError, match="leave-one-out"):
            calculator.calculate("no such file.parquet", include_instance_metrics=True)


def test_distributions():
    result = build("continuous", column_names="x").calculate(ANALYSIS)
    assert_close(long(result)["value"], ANALYSIS.groupby(DAYS)["x"].quantile([0.25, 0.5, 0.75]))
    first = result.to_distribution_df().query("chunk_index == 0")
    values = ANALYSIS.loc[DAYS[0] == DAYS, "x"].dropna()
    assert first["count"].tolist() == [
        values.between(row.bin_start, row.bin_end, "left").sum() for row in first.itertuples()
    ]
    assert (first["density"] * (first["bin_end"] - first["bin_start"])).sum() == pytest.approx(1)

    shares = build("categorical", column_names="colour").calculate(ANALYSIS).to_distribution_df()
    expected = ANALYSIS.groupby(DAYS.astype(str))["colour"].value_counts(normalize=True)
    assert shares.set_index(["chunk_key", "category"])["share"].to_dict() == pytest.approx(expected.to_dict())


def test_rankers():
    reference, analysis = sample(1, 6_000, 10), sample(2, 6_000, 10)
    late = analysis["ts"] >= "2024-03-10"
    analysis.loc[late, "size"] += 20
    analysis.loc[late, "p"] = 0
    drift = build("drift", column_names=["x", "size"]).fit(reference).calculate(analysis)
    with pytest.raises(apportion.InvalidArgumentsError, match="Filter the result to one"):
        apportion.AlertCountRanker().rank(drift)
    drift = drift.filter(methods=["wasserstein"])
    counted = apportion.AlertCountRanker().rank(drift, only_drifting=True)
    alerts = long(drift, "all").query("column_name == 'size'")["alert"].sum()
    assert alerts >= 4 and counted.iloc[0].to_dict() == {"number_of_alerts": alerts, "column_name": "size", "rank": 1}

    performance = build("binary", metrics=["accuracy"]).fit(reference).calculate(analysis)
    ranker = apportion.CorrelationRanker().fit(performance.filter(period="reference"))
    ranked = ranker.rank(drift, performance)
    accuracy = long(performance, "all")["value"]
    expected = stats.pearsonr(
        long(drift.filter(column_names="size"), "all")["value"], (accuracy - accuracy[:10].mean()).abs()
    )
    assert ranked.iloc[0].tolist() == [
        "size",
        pytest.approx(expected.statistic),
        pytest.approx(expected.pvalue),
        True,
        1,
    ]
    with pytest.raises(apportion.InvalidArgumentsError, match="different chunks"):
        ranker.rank(drift.filter(period="analysis"), performance)


@pytest.mark.parametrize("case", ["drift", "continuous", "categorical", "median"])
def test_a_column_among_many_equals_itself_alone(case):
    rng = np.random.default_rng(0)
    reference, analysis = (pd.DataFrame(rng.normal(size=(200, 90)).round(1)).add_prefix("x") for _ in range(2))
    options = {"chunk_number": 2} | ({"treat_as_categorical": list(reference)[::2]} if case == "drift" else {})
    together = long(build(case, column_names=list(reference), **options).fit(reference).calculate(analysis))
    assert together["chunk_index"].is_monotonic_increasing
    assert together["column_name"].unique().tolist() == list(reference)
    for name in ("x88", "x89"):
        options |= {"treat_as_categorical": [name] * (name == "x88")} if case == "drift" else {}
        alone = long(build(case, column_names=name, **options).fit(reference).calculate(analysis))
        for field in ("value", "upper_threshold", "p_value"):
            assert_close(together.loc[together["column_name"] == name, field], alone[field])


def test_medians_are_exact_whether_or_not_they_stay_near_the_reference():
    rng = np.random.default_rng(0)
    reference, analysis = (
        pd.DataFrame({"x": rng.normal(size=rows), "z": rng.poisson(3, rows)}) for rows in (50_000, 200_003)
    )
    analysis.loc[100_000:, "x"] += np.linspace(0, 0.3, 100_003)
    analysis = analysis.mask(rng.random(analysis.shape) < 0.01)
    result = build("median", chunk_size=10_000).fit(reference).calculate(analysis)
    assert "list_median" in result.sql
    assert_close(long(result)["value"], analysis.groupby(analysis.index // 10_000).median().stack(), 1e-14)


def test_drift_of_large_and_unlike_segments_equals_scipy():
    rng = np.random.default_rng(5)

    def frame(rows, shift, segments):
        segment = rng.choice(segments, rows)
        x = np.where(segment == "wide", 1e3 * rng.standard_t(3, rows), rng.normal(900, 100, rows))
        return pd.DataFrame({"segment": segment, "x": x * shift})

    # The rows outnumber the bins, so that they are placed on each segment's grid.
    reference, analysis = frame(1_000, 1, ["wide", "narrow"]), frame(100_000, 1.01, ["wide", "narrow", "new"])
    methods = ["kolmogorov_smirnov", "wasserstein"]
    calculator = apportion.UnivariateDriftCalculator(
        "x", continuous_methods=methods, segment_by="segment", chunk_number=1
    )
    result = calculator.fit(reference).calculate(analysis)
    assert "ASOF" not in result.sql
    found = long(result).set_index(["segment", "metric"])["value"]
    for segment, rows in analysis.groupby("segment"):
        before = reference["x"] if segment == "new" else reference["x"][reference["segment"] == segment]
        assert found[segment, methods[0]] == pytest.approx(stats.ks_2samp(before, rows["x"]).statistic, abs=2e-4)
        assert found[segment, methods[1]] == pytest.approx(stats.wasserstein_distance(before, rows["x"]), rel=0.01)
