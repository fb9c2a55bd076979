"""The example that replays real flights: each planted fault is one incident and one message, on time."""

import importlib
from pathlib import Path

import pandas as pd
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "flights"
TELLING_NIGHTS = ["05-08", "05-09", "05-10", "05-15", "05-16", "05-18", "05-29", "05-31", "06-02", "06-07"]
EXPECTED = {
    "a dead model": ("critical", "The model is dead", 0),
    "distance in kilometres": ("warning", "Drift in distance", 0),
    "wrong labels at LaGuardia": ("critical", "roc_auc", 1),  # The first labels come a day after the flight.
}


@pytest.mark.at_length
def test_the_replay(tmp_path, monkeypatch, trials):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    replay = importlib.import_module("replay")
    nights = pd.date_range(replay.FIRST_NIGHT, replay.LAST_NIGHT)
    # A run also judges the days that were skipped before it.
    nights = nights if trials > 2 else nights[nights.strftime("%m-%d").isin(TELLING_NIGHTS)]
    told = pd.DataFrame(replay.replay(nights))
    planted = set()
    for fault, (first, last) in replay.FAULTS.items():
        severity, words, delay = EXPECTED[fault]
        (name,) = told["incident"][told["opened"].between(first, last)].unique()
        opening, closing = told[told["incident"] == name].itertuples()
        assert (opening.change, opening.severity, opening.opened, closing.change) == ("new", severity, first, "closed")
        assert words in opening.summary and pd.Timestamp(opening.night) == pd.Timestamp(first) + pd.Timedelta(
            days=delay
        )
        planted.add(name)
    assert told.query("night > @replay.FIRST_NIGHT and change != 'closed'")["incident"].isin(planted).all()
    replay.apportion("report monitor.toml")
    assert "origin = LGA" in (tmp_path / "report.html").read_text(encoding="utf-8")
