import pyarrow as pa
import pytest
from samples import assert_close, assert_same, build, long, sample

import apportion
from apportion import Metric

PRECISION = Metric("mine", numerator="tp", denominator="TP + fp", range=(0, 1), direction="higher")


@pytest.mark.parametrize("case", ["binary", "multiclass", "cbpe", "cbpe multiclass"])
def test_a_users_precision_is_the_built_in(case):
    calculator = build(case, metrics=["precision", PRECISION], sample_weight="w", segment_by="group").fit(
        sample(1, 3000, 10, gaps=True)
    )
    analysis = sample(2, 900, gaps=True).assign(
        p=lambda frame: 1 - frame["p"], said=lambda frame: frame["said"][::-1].to_numpy()
    )
    result = calculator.calculate(analysis, include_instance_metrics="mine")
    table = long(result, "all")
    built_in, mine = (
        table[table["metric"] == name].drop(columns=["metric", "label"]) for name in ("precision", "mine")
    )
    assert_same(mine, built_in)
    assert mine["alert"].any()
    sums = result.to_instance_df().groupby(["chunk_index", "group"], dropna=False)["mine_contribution"].sum()
    assert_close(sums, mine.loc[mine["chunk_period"] == "analysis", "value"])


def test_means_totals_and_ratios_of_a_users_columns():
    data = sample(3, gaps=True).rename(columns={"size": "lot size", "z": "end"})
    metrics = [
        Metric("near", mean="abs(price - guess) < 0.1 * PRICE"),
        Metric("red", total="""CASE WHEN colour = 'red' THEN "lot size" WHEN colour <> 'price' THEN "end" END"""),
        Metric("wape", numerator="abs(price - guess)", denominator="abs(price)"),
    ]
    both = data.dropna(subset=["price", "guess"])
    error = (both["price"] - both["guess"]).abs()
    red = data["lot size"].where(data["colour"] == "red", data["end"].where(data["colour"].notna()))
    table = long(build("regression", metrics=metrics, chunk_number=1).calculate(data))
    assert_close(table["value"], [(error < 0.1 * both["price"]).mean(), red.sum(), error.sum() / both["price"].sum()])
    assert table["rows_used"].tolist() == [len(both), red.count(), len(both)]


def test_cbpe_takes_the_expectation_of_any_expression():
    linear, cased = Metric("a", total="fp * size"), Metric("b", total="CASE WHEN fp = 1 THEN size ELSE 0 END")
    table = long(build("cbpe", metrics=[linear, cased]).fit(sample(1)).estimate(sample(2)))
    assert_close(*(table.loc[table["metric"] == name, "value"] for name in "ab"))
    assert (table["value"] > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": "price +"}, "syntax error"),
        ({"mean": "prize - guess"}, "Did you mean 'price'"),
        ({"mean": "nonesuch(price)"}, "nonesuch does not exist"),
        ({"mean": "sum(price)"}, "aggregate"),
        ({"mean": "colour + 1"}, "No function matches"),
        ({"mean": "lag(price) OVER ()"}, "no window"),
        ({"mean": "price", "total": "price"}, "exactly one"),
        ({"numerator": "price"}, "exactly one"),
    ],
)
def test_a_bad_expression_names_its_metric_and_the_reason(options, message):
    with pytest.raises(apportion.InvalidArgumentsError, match=f"(?s)Metric 'odd'.*{message}"):
        build("regression", metrics=[Metric("odd", **options)]).calculate(sample())


def test_cbpe_refuses_what_needs_the_label():
    with pytest.raises(apportion.InvalidArgumentsError, match="cannot estimate 'hit'"):
        build("cbpe", metrics=[Metric("hit", mean="y = p")])


@pytest.mark.parametrize(
    ("kind", "y", "p", "expression", "expected"),
    [
        (pa.uint8(), [3, 200], [19, 10], "abs(y - p)", 103),
        (pa.uint64(), [3, 200], [19, 10], "abs(coalesce(y, 0) - coalesce(p, 0))", 103),
        (pa.int8(), [100, -128], [-100, 127], "abs(y - p)", 227.5),
        (pa.int64(), [2**62], [-(2**62)], "(y - p) * y", 2.0**125),
        (pa.int64(), [2**60 + 1], [2], "y % p + (y & 1) + 7 // p", 5),
        (pa.uint8(), [3, 200], [1, 2], "length(repeat('ab', p)) - y", 3 - 101.5),
        (pa.float32(), [2.0**24], [1], "y + p - y", 1),
        (pa.float32(), [0.7, 0.6], [0.1, 0.1], "y >= 0.7 AND p IN (0.1) AND p BETWEEN 0 AND 0.1", 0.5),
        (pa.decimal128(18, 2), [10**15], [10**15], "y * p * y", 1e45),
    ],
)
def test_arithmetic_does_not_depend_on_how_a_number_is_stored(kind, y, p, expression, expected):
    data = pa.table({"y": pa.array(y, kind), "p": pa.array(p, kind)})
    calculator = build("regression", metrics=[Metric("own", mean=expression)], y_true="y", y_pred="p", chunk_number=1)
    assert_close(long(calculator.calculate(data))["value"], [expected])
