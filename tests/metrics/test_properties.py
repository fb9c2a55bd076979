"""What holds for every metric of the catalogue."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import EVERY, SHARED_MODELS, WEIGHTED, WITH_ROWS, assert_close, assert_same, build, long, sample, with_nan

from apportion.metrics import catalogue

REFERENCE, ANALYSIS = sample(1, 900, gaps=True), sample(2, 900, gaps=True)


def test_the_cases_cover_the_catalogue():
    covered = {c.definition.name for case in EVERY for c in build(case).fit(REFERENCE).calculate(ANALYSIS).components}
    groups = [group for name, group in vars(catalogue).items() if name.isupper() and isinstance(group, dict)]
    assert covered == {name for group in groups for name in group}


def reduced(case, metric, rows, weights):
    """A chunk's value from its contributions, by the rules of docs/contributions.md."""
    used = rows.notna()
    rows, weights = rows[used], weights[used]
    is_shared = getattr(catalogue.CLASSIFICATION.get(metric), "shares", False)
    summed = is_shared or metric in ("sum", "rows_count") or metric.startswith(("true_", "false_"))
    if (
        summed
        or case == "missing count"
        or ("multiclass" in case and metric in ("precision", "recall", "specificity", "f1"))
    ):
        return rows.sum()
    if metric == "median":
        return rows.median()
    if metric == "std":
        return np.sqrt(rows.sum() / (len(rows) - 1))
    mean = np.average(rows, weights=weights)
    return np.sqrt(mean) if metric in ("rmse", "rmsle") else 2 * mean / (1 + mean) if metric == "f1" else mean


@pytest.mark.parametrize(
    ("case", "weighted"), [(case, False) for case in WITH_ROWS] + [(case, True) for case in WEIGHTED]
)
def test_contributions_reduce_to_the_value_and_change_nothing(case, weighted):
    calculator = build(case, segment_by="group", **({"sample_weight": "w"} if weighted else {})).fit(REFERENCE)
    result = calculator.calculate(ANALYSIS, include_instance_metrics=True, identifier_column_name="id")
    assert_same(long(result), long(calculator.calculate(ANALYSIS)), 1e-11)
    rows = result.to_instance_df()
    assert rows["id"].tolist() == ANALYSIS["id"].tolist()
    rows["weight"] = ANALYSIS["w"] if weighted else 1
    chunks = dict(iter(rows.groupby(["chunk_key", rows["group"].fillna("none")])))
    checked = long(result).fillna({"group": "none"})
    if case == "cbpe":
        checked = checked[~checked["metric"].isin(["recall", "specificity", "f1"])]
    assert checked["value"].notna().all()
    for row in checked.itertuples():
        chunk = chunks[row.chunk_key, row.group]
        contributions = chunk[f"{row.label}_contribution"]
        assert reduced(case, row.metric, contributions, chunk["weight"]) == pytest.approx(
            row.value, rel=1e-9, abs=1e-11
        ), row.label
        assert contributions.count() <= row.rows_used <= row.rows == len(chunk)


@pytest.mark.parametrize("case", [case for case in EVERY if case != "domain"])
def test_row_order_does_not_matter(case):
    calculator = build(case).fit(REFERENCE)
    asked = {"include_instance_metrics": case in WITH_ROWS, "identifier_column_name": "id"}
    one, other = (calculator.calculate(data, **asked) for data in (ANALYSIS, ANALYSIS.sample(frac=1, random_state=0)))
    assert_same(long(one), long(other))
    if case in WITH_ROWS:
        assert_same(one.to_instance_df(), other.to_instance_df().sort_values("id"))


@pytest.mark.parametrize("case", WEIGHTED)
def test_integer_weights_equal_repeated_rows(case):
    calculator = build(case, sample_weight="w").fit(REFERENCE)
    repeated = ANALYSIS.loc[ANALYSIS.index.repeat(ANALYSIS["w"])].assign(w=1)
    weighted, plain = (long(calculator.calculate(data))[["value", "realized"]] for data in (ANALYSIS, repeated))
    assert_same(weighted, plain)
    if case not in SHARED_MODELS:
        assert_close(weighted["value"], long(build(case).calculate(repeated))["value"])


@pytest.mark.parametrize("case", [case for case in EVERY if case not in SHARED_MODELS])
def test_a_segment_equals_its_rows_run_alone(case):
    together = long(build(case, segment_by="group").fit(REFERENCE).calculate(ANALYSIS), "all")
    for chosen in (lambda frame: frame["group"] == "east", lambda frame: frame["group"].isna()):
        alone = build(case).fit(REFERENCE[chosen(REFERENCE)]).calculate(ANALYSIS[chosen(ANALYSIS)])
        assert_same(together[chosen(together)].drop(columns="group"), long(alone, "all"))


@pytest.mark.parametrize("case", [case for case in SHARED_MODELS if case != "domain"])
def test_segments_share_a_model_and_have_their_own_values(case):
    together = long(build(case, segment_by="group").fit(REFERENCE).calculate(ANALYSIS))
    alone = long(build(case).fit(REFERENCE).calculate(ANALYSIS[ANALYSIS["group"] == "east"]))
    assert_close(together.loc[together["group"] == "east", "value"], alone["value"])


@pytest.mark.matrix
@pytest.mark.parametrize("case", EVERY)
def test_a_new_segment_has_values_and_no_thresholds(case):
    table = long(
        build(case, segment_by="group").fit(REFERENCE).calculate(ANALYSIS.replace({"group": {"west": "north"}}))
    )
    new = table[table["group"] == "north"]
    assert len(new) and new["value"].notna().all()
    assert new[["lower_threshold", "upper_threshold"]].isna().all(axis=None)
    assert new["note"].str.contains("not in the reference").all()


@pytest.mark.parametrize("case", EVERY)
def test_one_row_and_empty_columns_give_notes_and_no_crash(case):
    calculator = build(case).fit(REFERENCE)
    blank = ANALYSIS.assign(**dict.fromkeys(ANALYSIS.columns.difference(["id", "ts", "w"]), None))
    for data in (ANALYSIS.head(1), blank):
        result = calculator.calculate(data, include_instance_metrics=case in WITH_ROWS)
        table = long(result)
        assert table.loc[table["value"].isna(), "note"].str.startswith("undefined: ").all()
        assert not table.loc[table["value"].isna(), "alert"].any()
        assert case not in WITH_ROWS or len(result.to_instance_df()) == len(data)


BOOTSTRAPPED = [case for case in WITH_ROWS if case not in (*SHARED_MODELS, "unseen", "range", "rows")]


@pytest.mark.parametrize(
    ("case", "weighted"), [(case, False) for case in BOOTSTRAPPED] + [("binary", True), ("regression", True)]
)
def test_sampling_errors_are_within_a_tenth_of_a_bootstrap(case, weighted):
    reference = sample(3, 8_000, gaps=case.startswith("missing")).assign(z=lambda frame: frame["z"] + frame["size"])
    size, draws = 500, 800
    calculator = build(case, chunk_size=size, **({"sample_weight": "w"} if weighted else {})).fit(reference)
    drawn = reference[[name for name in reference if name in (*calculator.columns_read(), "w")]]
    table = (
        calculator.calculate(drawn.sample(size * draws, replace=True, random_state=0))
        .filter(period="analysis")
        .to_arrow()
        .to_pandas()
    )
    by_component = table.groupby(["metric", "column_name"], dropna=False)
    ratio = by_component["sampling_error"].mean() / by_component["value"].std()
    assert ratio.between(0.9, 1.1).all(), ratio


@pytest.mark.parametrize("case", ["binary", "multiclass", "outputs", "by variance", "binary true"])
def test_effects_are_the_derivatives_by_weight(case):
    data = sample(4, 120, days=1).assign(w=lambda frame: frame["w"] + 1.0)
    calculator, step, row = build(case, sample_weight="w"), 1e-5, 17
    nudged = [data.assign(w=data["w"] * np.where(data.index == row, 1 + sign * step, 1)) for sign in (1, -1)]
    up, down = (long(calculator.calculate(frame)).set_index("label")["value"] for frame in nudged)
    result = calculator.calculate(data)
    labels = [label for label in up.index if "_pred_" not in label and not label.endswith(("_price", "_size"))]
    # At a cut, an effect goes by the rows around it, and not by the one row that happens to be last.
    labels = [label for label in labels if not getattr(result.component(label).definition, "counts_rows", False)]
    effects = pd.Series(
        {label: result.worst_rows(label, n=120).set_index("row_index")["effect"][row] for label in labels}
    )
    np.testing.assert_allclose(effects, ((up - down) / (2 * step))[labels], rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("name", [n for n, one in catalogue.CLASSIFICATION.items() if getattr(one, "counts_rows", 0)])
def test_effects_at_a_cut_foretell_a_shift_of_weight(name):
    data = sample(4, 1_000, days=1, decimals=9).assign(w=1.0)
    calculator = build("binary", metrics=name, sample_weight="w")
    effects = calculator.calculate(data).worst_rows(n=1_000).sort_values("row_index")["effect"].to_numpy()
    shift = 0.15 * (data["y"] - data["y"].mean())
    up, down = (long(calculator.calculate(data.assign(w=1 + sign * shift)))["value"][0] for sign in (1, -1))
    assert effects.sum() == pytest.approx(0, abs=1e-9) and effects @ shift == pytest.approx((up - down) / 2, rel=0.25)


@pytest.mark.parametrize("case", ["binary", "multiclass", "cbpe"])
def test_a_chunk_among_hundreds_equals_itself_among_few(case):
    data = sample(2, 9_000, gaps=True, decimals=1)
    calculator = build(case, metrics=["roc_auc", "average_precision"], chunk_period=None, chunk_size=30).fit(sample(1))
    for with_rows in (False, True):
        many, few = (calculator.calculate(rows, include_instance_metrics=with_rows) for rows in (data, data[:600]))
        assert_same(long(many)[:40].drop(columns="note"), long(few).drop(columns="note"))
    assert_same(many.to_instance_df()[:600], few.to_instance_df())


@pytest.mark.parametrize("days", [248, 300])
@pytest.mark.parametrize("case", ["binary", "multiclass"])
def test_chunks_known_from_statistics_are_ranked_as_any_others(case, days, tmp_path):
    data = sample(2, 20 * days, days, gaps=True)
    data.loc[[5, 700], ["s", "s_a"]] = np.inf
    pq.write_table(with_nan(data), tmp_path / "a.parquet")
    calculator = build(case, metrics=["roc_auc", "average_precision"])
    known, unknown = calculator.calculate(tmp_path / "a.parquet"), calculator.calculate(data)
    assert known.plan.integer_sums == (days < 256) and unknown.plan.integer_sums
    assert_same(long(known), long(unknown))
