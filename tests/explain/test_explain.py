"""Worst rows, and the slices behind a change."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import WITH_ROWS, assert_close, build, long, sample, with_nan
from sklearn import metrics as sk

import apportion

IRRELEVANT = [f"n{index}" for index in range(12)] + [f"c{index}" for index in range(8)]
PLANTS = [
    lambda frame: frame["shop"] == "shop 3",
    lambda frame: frame["age"] > 1.85,
    lambda frame: (frame["plan"] == "b") & (frame["age"] < -1.28),
    lambda frame: (frame["plan"] == "a") & (frame["city"] == "c"),
]
TRIALS = {"accuracy": "binary", "roc_auc": "binary", "rmse": "regression", "estimated accuracy": "cbpe"}


def trial_data(seed, planted=None, rows=12_000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: rng.normal(size=rows) if name[0] == "n" else rng.choice(list("uvwxyz"), rows) for name in IRRELEVANT}
    )
    frame["shop"] = np.char.add("shop ", rng.integers(0, 45, rows).astype(str))
    frame = frame.assign(
        age=rng.normal(size=rows), plan=rng.choice(list("abcd"), rows), city=rng.choice(list("abcdefghij"), rows)
    )
    bad = planted(frame).to_numpy() if planted else np.zeros(rows, bool)
    # In the planted slice the model knows nothing, and its scores say so.
    chance = np.where(bad, rng.uniform(0.4, 0.6, rows), 1 / (1 + np.exp(-rng.normal(0, 5, rows))))
    truth = np.where(bad, chance < 0.5, rng.random(rows) < chance)
    scores = {
        "y": truth * 1,
        "s": chance,
        "p": (chance >= 0.5) * 1,
        "sure": np.where(bad, rng.random(rows) * 0.4 + 0.6 * ~truth, chance),
    }
    return frame.assign(**scores, guess=10.0, price=10 + rng.normal(size=rows) * np.where(bad, 2.5, 1)), bad


def explained(name, seed, planted):
    (reference, _), (analysis, bad) = trial_data(2 * seed), trial_data(2 * seed + 1, planted)
    scores = {"y_pred_proba": "sure"} if name == "roc_auc" else {}
    result = (
        build(TRIALS[name], metrics=[name.split()[-1]], chunk_number=1, **scores).fit(reference).calculate(analysis)
    )
    return result.explain(by=[*IRRELEVANT, "shop", "age", "plan", "city"], chunk=0), analysis, bad


@pytest.mark.matrix
@pytest.mark.parametrize("name", TRIALS)
def test_a_planted_slice_ranks_first(name, connection, trials):
    found = 0
    # Each metric starts at another trial, so that even two of each try every plant.
    for seed in np.roll(range(max(trials, 4)), 2 * list(TRIALS).index(name))[:trials]:
        explanation, analysis, bad = explained(name, seed, PLANTS[seed % 4])
        if explanation:
            inside = connection.from_df(analysis).project(explanation.slices[0].where).df().iloc[:, 0].to_numpy(bool)
            found += (inside & bad).sum() / (inside | bad).sum() > 0.6
    assert found / trials >= 19 / 20


@pytest.mark.matrix
@pytest.mark.parametrize("name", TRIALS)
def test_with_nothing_planted_nothing_stands_out(name, trials):
    explanations = [explained(name, 100 + seed, None)[0] for seed in range(trials)]
    assert sum("Nothing stands out" in repr(explanation) for explanation in explanations) / trials >= 19 / 20


def broken(seed):
    data = sample(seed, 6_000, gaps=True)
    bad = (data["colour"] == "blue") & (data["z"] >= 5)
    worse = {"p": 1 - data["y"], "s": 1 - data["s"], "said": "a", "price": data["price"] * 2, "x": data["x"] + 3}
    return data.assign(**{name: data[name].mask(bad, value) for name, value in worse.items()})


REFERENCE, BROKEN = sample(1, 12_000, 12, gaps=True), broken(2)
BY = ["colour", "z", "size", "group"]


@pytest.mark.parametrize(
    ("case", "metric"),
    [
        *(
            ("binary", "f1"),
            ("binary", "average_precision"),
            ("binary", "false_positive"),
            ("multiclass", "roc_auc"),
            ("multiclass", "precision"),
        ),
        *(
            ("regression", "r2"),
            ("outputs", "rmse"),
            ("cbpe", "recall"),
            ("dle", "mae"),
            ("missing count", "x"),
            ("unseen", "colour"),
        ),
        *(("range", "x"), ("avg", "x"), ("sum", "x"), ("reconstruction", None), ("domain", None)),
    ],
)
def test_impacts_add_up_and_each_clause_selects_its_slice(case, metric, connection):
    explanation = build(case).fit(REFERENCE).calculate(with_nan(BROKEN)).explain(metric, BY, chunk=[0, 1, 2])
    for column in BY:
        slices = explanation.breakdown(column)
        assert_close(
            [slices["impact"].sum(), slices["share_analysis"].sum(), slices["excess"].sum() + 1],
            [explanation.change, 1, 1],
            1e-7,
        )
        assert_close(slices["mix"] + slices["rate"], slices["impact"])
    if case == "missing count":  # It uses every row, so shares are plain counts.
        rows = connection.from_arrow(with_nan(BROKEN))
        for one in pd.concat(explanation.breakdown(column) for column in BY).itertuples():
            assert len(rows.filter(one.where)) == round(one.share_analysis * len(BROKEN)), one.where


def test_an_explanation_names_the_slice_and_its_own_values():
    result = build("binary", sample_weight="w").fit(REFERENCE).calculate(BROKEN)
    explanation = result.explain("f1", BY, chunk=[0, 1, 2])
    top = explanation.slices[0]
    assert (top.slice, top.where) == (
        "colour = blue and z ≥ 5",
        """"colour" = 'blue' AND "z" >= 5""",
    )
    assert len(explanation) == 1 and top.slice in repr(explanation)
    for frame, pooled, own in (
        (REFERENCE, explanation.value_reference, top.value_reference),
        (BROKEN, explanation.value_analysis, top.value_analysis),
    ):
        used = frame.dropna(subset=["y", "p"])
        inside = used.query("colour == 'blue' and z >= 5")
        assert_close(
            [pooled, own], [sk.f1_score(part["y"], part["p"], sample_weight=part["w"]) for part in (used, inside)]
        )


def test_a_slice_that_grew_is_mix():
    def weak_in_blue(frame):
        return frame.assign(x=frame["x"] + 5 * (frame["colour"] == "blue"))

    analysis = weak_in_blue(sample(2, 6_000))
    grown = pd.concat([analysis, analysis[analysis["colour"] == "blue"]])
    top = build("avg").fit(weak_in_blue(sample(1, 12_000, 12))).calculate(grown).explain("x", BY).slices[0]
    assert top.slice == "colour = blue" and top.mix > 10 * abs(top.rate)


def test_segments_loaded_calculators_and_refusals(tmp_path):
    calculator = build("binary", segment_by="group").fit(REFERENCE)
    assert (
        calculator.calculate(BROKEN)
        .explain("accuracy", BY[:3], segment="east")
        .slices[0]
        .slice.startswith("colour = blue")
    )
    assert "No chunk alerts" in repr(
        build("avg", threshold=apportion.ConstantThreshold()).fit(REFERENCE).calculate(BROKEN).explain("x")
    )
    calculator.save(tmp_path / "a")
    result = apportion.load(tmp_path / "a").calculate(BROKEN)
    with pytest.raises(apportion.NotFittedError, match="reference="):
        result.explain("accuracy", BY)
    assert result.explain("accuracy", BY, reference=REFERENCE)
    for case in ("median", "std", "drift", "rows"):
        result = build(case).fit(REFERENCE).calculate(BROKEN)
        with pytest.raises(apportion.InvalidArgumentsError, match="cannot be split among slices"):
            result.filter(metrics=result.components[0].metric).explain(result.components[0].label, BY)


def test_worst_rows_are_those_whose_removal_helps_most():
    data = sample(3, 80, 2).assign(w=lambda frame: frame["w"] * 1.37 + frame["size"] / 100)
    calculator = build("binary", metrics=["precision"], sample_weight="w")
    worst = calculator.calculate(data).worst_rows(n=3, chunk="2024-03-05")
    day = data[40:]
    gains = pd.Series({row: long(calculator.calculate(day.drop(row)))["value"][0] for row in day.query("p == 1").index})
    assert worst["row_index"].tolist() == gains.nlargest(3).index.tolist()
    assert list(worst)[5:] == list(data) and worst["id"].tolist() == data.loc[worst["row_index"], "id"].tolist()


@pytest.mark.parametrize(
    ("case", "metric", "shift", "extreme"),
    [("regression", "rmse", 900, "max"), ("avg", "price", 900, "max"), ("avg", "price", -900, "min")],
)
def test_worst_rows_follow_the_direction(case, metric, shift, extreme, tmp_path):
    data = sample(2).assign(price=lambda frame: frame["price"] + shift * (frame.index == 333))
    data.to_csv(tmp_path / "a.csv", index=False)
    calculator = build(case, **({"column_names": "price"} if case == "avg" else {})).fit(sample(1))
    worst = calculator.calculate(tmp_path / "a.csv").worst_rows(metric, 1, chunk="alerts")
    assert worst["row_index"][0] == 333 and worst["price"][0] == pytest.approx(data["price"].agg(extreme))


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=4_000).round(2),
        np.exp(np.random.default_rng(1).normal(size=4_000) * 9),
        np.repeat([-1e300, 0, 1e-300, 2e-300, 1, 1e300], 700),
        np.full(4_000, 3.0),
        np.random.default_rng(2).normal(size=4_000).astype(np.float32),
    ],
    ids=["on the edges", "heavy tail", "crowded", "constant", "32 bits"],
)
def test_each_range_holds_the_rows_that_its_clause_selects(values, connection, tmp_path):
    reference = pd.DataFrame({"x": np.append(values, [np.inf, -np.inf, np.nan]).astype(values.dtype), "amount": 1.0})
    calculator = apportion.SummaryStatsAvgCalculator("amount", chunk_number=1).fit(reference)
    analysis, path = reference.assign(amount=2.0), tmp_path / "hides its NaN.parquet"
    pq.write_table(with_nan(finite := analysis[~np.isinf(analysis["x"])]), path)
    for data, frame in ((analysis, analysis), (path, finite)):
        ranges = calculator.calculate(data).explain(by="x", chunk=0).breakdown("x")
        selected = [len(connection.from_df(frame).filter(where)) for where in ranges["where"]]
        assert_close(ranges["share_analysis"] * len(frame), selected)
        assert sum(selected) == len(frame)


OTHER_REFERENCES = {
    "other rows": lambda frame: sample(9, len(frame), frame["ts"].dt.date.nunique()),
    "other values": lambda frame: frame.assign(p=1 - frame["p"], x=frame["x"] * 2, guess=frame["guess"] + 1),
    "fewer chunks": lambda frame: frame[frame["ts"] >= "2024-03-05"],
    "more chunks": lambda frame: pd.concat([frame, frame.assign(ts=frame["ts"] + pd.Timedelta(days=99))]),
}


@pytest.mark.parametrize("other", OTHER_REFERENCES)
@pytest.mark.parametrize(
    ("case", "metric"), [("binary", "accuracy"), ("cbpe", "f1"), ("regression", "r2"), ("avg", "x")]
)
def test_a_reference_that_is_not_the_fitted_one_is_refused(case, metric, other, tmp_path):
    reference, path = sample(1), tmp_path / "reference.parquet"
    reference.to_parquet(path)
    result = build(case).fit(path).calculate(sample(2)).filter(period="analysis")
    OTHER_REFERENCES[other](reference).to_parquet(path)
    for given in (None, pd.read_parquet(path)):
        with pytest.raises(apportion.InvalidDataError, match="not the one that the calculator was fitted on"):
            result.explain(metric, "colour", 0, reference=given)


@pytest.mark.parametrize("case", [case for case in WITH_ROWS if case not in ("median", "std", "rows")])
def test_the_fitted_reference_is_accepted_with_more_columns(case):
    reference, analysis = sample(1, 400, gaps=True), sample(2, 400, gaps=True).assign(shop="a")
    chunker = apportion.SizeBasedChunker(150, "drop", "ts")
    result = build(case, chunker=chunker, segment_by="group").fit(reference).calculate(analysis)
    explanation = result.explain(result.components[0].label, "shop", 0, reference=reference.assign(shop="a"))
    assert explanation.breakdown("shop")["share_reference"].tolist() == [1]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_identifiers_and_free_text_are_sliced_by_only_on_request(ending, tmp_path):
    paths = [tmp_path / f"{seed}.{ending}" for seed in (1, 2)]
    for seed, path in enumerate(paths):
        frame = sample(seed, 3_000)[["id", "ts", "x", "z", "colour", "size"]].rename(columns={"id": "number"})
        people, rng = frame.index % 300, np.random.default_rng(seed)
        frame = frame.assign(
            contact=[f"person{at % 9}@example.com" for at in people],
            token=[f"t{at:x}" for at in rng.integers(0, 2**40, 3_000)],
            remark=[f"The customer rang again about invoice {at % 4}, and was not pleased." for at in people],
            customerId=people * 1_000,
            last_name=[f"Name{at}" for at in people],
            store_id=people % 12,
            town=[f"town {at % 80}" for at in people],
            paid=rng.integers(0, 10**7, 3_000),
        )
        getattr(frame, f"to_{ending}")(path, index=False)
    result = build("avg", column_names="x").fit(paths[0]).calculate(paths[1])
    assert list(result.explain(chunk=0, pairs=False).partitions) == ["z", "colour", "size", "store_id", "town", "paid"]
    assert "contact = person1@example.com" in result.explain(by="contact", chunk=0).breakdown("contact")["slice"].values
