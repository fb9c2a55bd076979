"""`apportion init` drafts a set-up that is right as it stands."""

import datetime
import json
import tomllib

import pandas as pd
import pytest
from samples import sample
from streams import Stream, during

STREAM = Stream(rows=400, periods=8, features=3)
REFERENCE, DATA = (frame.drop(columns=["city", "region", "amount", "guess"]) for frame in STREAM.make(3))
WHOLE = pd.concat([REFERENCE, DATA])


def drafted(tmp_path):
    return tomllib.loads((tmp_path / "monitor.toml").read_text())


def incidents(cli, options=""):
    return json.loads(cli(f"run monitor.toml --format json {options}"))["incidents"]


def test_it_takes_the_columns_that_it_is_told_and_finds_a_dead_model_before_any_label(cli, tmp_path):
    dead = WHOLE.assign(s=WHOLE["s"].mask(during(WHOLE, 6), 0.3), month=WHOLE["ts"].dt.month)
    dead.drop(columns="y").to_parquet("data.parquet")
    REFERENCE[["id", "y"]].rename(columns={"y": "repaid"}).to_parquet("labels.parquet")
    printed = cli("init data.parquet --targets labels.parquet --y-true repaid --y-pred p --y-score s --now 2025-02-11")
    settings = drafted(tmp_path)
    assert settings["reference"] == {"from": datetime.date(2025, 1, 6), "to": datetime.date(2025, 2, 2)}
    assert (settings["chunk_period"], settings["fresh_within"]) == ("D", "2 days")
    assert settings["monitors"]["drift"]["column_names"] == ["x0", "x1", "x2", "channel", "s", "p"]
    assert list(settings["monitors"]) == ["performance", "estimated", "missing", "drift", "volume"]
    assert "One chunk a day" in printed and "bound to the calendar: 'at', 'month'" in printed
    (found,) = incidents(cli, "--now 2025-02-11")
    assert found["opened"] == STREAM.key(6) and found["summary"].startswith("The model is dead")


@pytest.mark.parametrize(
    ("rows", "days", "period"), [(12_000, 30, "D"), (4_000, 120, "W"), (20_000, 2, "h"), (3_000, 700, "M")]
)
def test_the_period_has_enough_rows_and_reference_chunks(rows, days, period, cli, tmp_path):
    sample(1, rows, days)[["ts", "x"]].to_parquet("data.parquet")
    assert "fresh_within is left off" in cli("init data.parquet --reference data.parquet")
    assert drafted(tmp_path)["chunk_period"] == period and "fresh_within" not in drafted(tmp_path)


def test_it_guesses_from_names_and_values(cli, tmp_path):
    names = {"y": "label", "p": "prediction", "s": "score", "x0": 'a "b"'}
    words = {name: {0: "stay", 1: "churn"} for name in ("label", "prediction")}
    for name, frame in (("reference", REFERENCE), ("data", DATA)):
        frame = frame.rename(columns=names).replace(words).drop(columns="at")
        version = "v" + (during(WHOLE.tail(len(frame)), 4) & (name == "data")).astype(int).astype(str).astype(object)
        frame.assign(credit_score=frame["x1"] * 99 + 600, model_version=version).to_csv(f"{name}.csv", index=False)
    assert "as it is scored higher" in cli("init data.csv --reference reference.csv")
    assert "exists" in cli("init data.csv", 1)
    settings = drafted(tmp_path)
    model = settings["monitors"]["estimated"]
    assert (model["pos_label"], model["y_pred_proba"], settings["segment_by"]) == ("churn", "score", ["model_version"])
    assert incidents(cli) == []


@pytest.mark.parametrize(
    ("columns", "options", "monitors"),
    [
        (["price", "guess", "x"], "--y-true price --y-pred guess", ["performance", "missing"]),
        (
            ["ts", "kind", "said", "s_a", "s_b", "s_c"],
            "--y-true kind --y-pred said --y-score a=s_a --y-score b=s_b --y-score c=s_c",
            ["performance", "estimated", "missing", "drift", "volume"],
        ),
        (
            ["ts", "id", "s"],
            "--y-true y --y-score s --targets labels/*.csv",
            ["performance", "estimated", "missing", "drift", "volume"],
        ),
    ],
    ids=["regression without times", "multiclass", "no label yet"],
)
def test_each_kind_of_draft_runs(columns, options, monitors, cli, tmp_path):
    sample(1, 6_000, 20)[columns].to_parquet("data.parquet")
    cli(f"init data.parquet {options}")
    assert list(drafted(tmp_path)["monitors"]) == monitors and incidents(cli) == []


def test_a_misspelt_column_is_an_error(cli):
    DATA.to_parquet("data.parquet")
    assert "Did you mean 'y'" in cli("init data.parquet --y-true yy", 1)
    assert "Did you mean 's'" in cli("init data.parquet --y-score ss", 1)
