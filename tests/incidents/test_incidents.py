"""A seeded slice of the trials, and each rule of docs/incidents.md."""

import numpy as np
import pandas as pd
import pytest
import trials
from samples import EVERY, build, sample
from streams import HEALTHY, STEADY, Stream, during, less_accurate, results_of, shifted

import apportion

SMALL = Stream(rows=800, periods=30, features=8)


@pytest.fixture(scope="module")
def trial():
    return trials.Trial(SMALL, 5)


def found_in(trial, data, monitors=None, **options):
    return apportion.find_incidents(trial.results(data, monitors), **options)


def test_healthy_streams_are_quiet():
    streams = [one.but(features=8, segments=min(one.segments, 5)) for one in HEALTHY.values() if one.features < 200]
    streams = streams[1:12:2] + streams[-1:]
    false = sum(trials.false_incidents(stream, seed) for seed, stream in enumerate(streams))
    assert false <= 0.02 * sum(stream.periods for stream in streams)


def test_faults_are_found_soon_once_and_causally(trial):
    assert [promise for promise, holds in trial.outcomes() if not holds] == []


def test_a_noisy_reference_hides_no_broken_feed():
    assert [promise for promise, holds in trials.blindness(0) if not holds] == []


@pytest.mark.parametrize("case", EVERY)
def test_every_calculator_is_quiet_when_healthy_and_tells_of_a_change(case):
    reference, data = (
        sample(1, 4_200, 14),
        sample(1, 3_000, 10).assign(ts=lambda frame: frame["ts"] + pd.Timedelta(days=14)),
    )
    late = data["ts"] >= "2024-03-24"
    changed = data.assign(
        **{name: data[name].mask(late, data[name] * 3 + 9) for name in ("x", "price", "guess", "size")},
        z=data["z"].mask(late & (data["id"] % 2 == 0)),
        colour=data["colour"].mask(late, data["id"].mod(11).astype(str)),
        p=data["p"].mask(late, 1 - data["p"]),
        said=data["said"].mask(late, data["said"].map({"a": "b", "b": "c", "c": "a"})),
    )
    changed = changed[~late | (changed["id"] % 5 == 0)] if case == "rows" else changed
    found = apportion.find_incidents(build(case).fit(reference).calculate(changed), false_alarms=0.005).to_df()
    assert found[["opened", "status"]].to_numpy().tolist() == [["2024-03-24", "open"]]


@pytest.mark.parametrize(
    "chunking",
    [
        {"chunk_period": "W"},
        {"chunk_size": 800},
        {"chunk_number": 15},
        {"chunk_size": 800, "timestamp_column_name": None},
    ],
)
def test_every_kind_of_chunking(chunking, trial):
    fitted = SMALL.but(monitors=("performance", "drift")).fit(trial.reference, **{"chunk_period": None} | chunking)
    results = results_of(fitted, less_accurate(trial.data, trial.reference, during(trial.data, 21), 15))
    (one,) = apportion.find_incidents(results, false_alarms=0.005).to_df().itertuples()
    chunks = results["performance"].filter(period="analysis").to_df(multilevel=False)
    first = chunks[chunks["chunk_end_index"] > (trial.data["at"] < 21).sum()]["chunk_key"][:2]
    assert one.severity == "critical" and one.opened in list(first)


def test_the_tables_and_the_sentence(trial):
    data = less_accurate(trial.data, trial.reference, during(trial.data, 10, 12), 12)
    found = found_in(trial, data, ["performance"])
    (one,) = found.to_df().itertuples()
    assert (one.severity, one.status) == ("critical", "closed") and one.incident in repr(found)
    assert (one.opened, one.last_seen, one.closed) == tuple(map(SMALL.key, (10, 12, 14)))
    findings = found.findings(one.incident).query("metric == 'accuracy'")
    right = (data["y"] == data["p"]).groupby(data["at"]).mean()
    assert findings["value"].tolist() == pytest.approx(right[10:13].tolist())
    assert findings["expected"].tolist() == pytest.approx([(trial.reference["y"] == trial.reference["p"]).mean()] * 3)
    assert (findings["value"] < findings["lower"]).all() and (findings["lower"] < findings["expected"]).all()
    assert " fell from 0." in one.summary and f"between {SMALL.key(10)} and {SMALL.key(12)}. With it:" in one.summary
    quiet = apportion.find_incidents([result.filter(period="analysis") for result in trial.healthy.values()])
    assert list(quiet.to_df()) == list(found.to_df()) and list(quiet.findings()) == list(found.findings())
    assert (
        not quiet and len(apportion.find_incidents(trial.results(data)["performance"].filter(period="analysis"))) == 1
    )


def test_a_lasting_drift_hides_no_new_fault_and_a_change_for_the_better_is_a_warning(trial):
    data = shifted(trial.data, trial.reference, during(trial.data, 3), 12)
    data = shifted(
        less_accurate(data, trial.reference, during(data, 20), 12), trial.reference, during(data, 12), 12, "x5"
    )
    data.loc[during(data, 26), "x7"] = np.nan
    found = found_in(trial, data).to_df()
    assert found["opened"].tolist() == list(map(SMALL.key, (3, 12, 20, 26)))
    assert found["severity"].tolist() == ["warning", "warning", "critical", "critical"]
    better = trial.data.assign(y=trial.data["y"].mask(during(trial.data, 5), trial.data["p"]))
    assert found_in(trial, better, ["performance"]).to_df()["severity"].tolist() == ["warning"]


def test_a_critical_incident_takes_in_a_warning_and_lets_it_go_when_it_is_mended(trial):
    data = shifted(trial.data, trial.reference, during(trial.data, 5), 12)
    found = found_in(trial, less_accurate(data, trial.reference, during(data, 6, 8), 12)).to_df()
    assert found[["severity", "status"]].to_numpy().tolist() == [
        ["warning", "closed"],
        ["critical", "closed"],
        ["warning", "open"],
    ]
    assert found["taken_in_by"][:2].tolist() == found["incident"][1:].tolist()


def test_a_threshold_of_the_users_is_a_finding_whenever_it_is_crossed(trial):
    limit = {"accuracy": apportion.ConstantThreshold(lower=0.76)}
    (calculator,) = SMALL.but(monitors=["performance"]).calculators(thresholds=limit).values()
    right = (trial.data["y"] == trial.data["p"]).groupby(trial.data["at"]).mean()
    for result in (calculator.calculate(trial.data), calculator.fit(trial.reference).calculate(trial.data)):
        found = apportion.find_incidents(result)
        crossed = found.findings().query("rule == 'threshold'")["chunk_key"].tolist()
        assert crossed == [SMALL.key(at) for at in right.index[right < 0.76]] != []
        assert "below your threshold of 0.76" in found.to_df()["summary"][0]


def test_a_change_too_small_to_matter_is_no_finding():
    rng = np.random.default_rng(0)

    def rows(shift):
        return pd.DataFrame({"x": rng.standard_normal(3_000_000, np.float32) + shift})

    kinds = (apportion.SummaryStatsAvgCalculator, apportion.UnivariateDriftCalculator)
    fitted = dict(zip("ab", (kind("x", chunk_number=6).fit(rows(0)) for kind in kinds), strict=True))
    small = results_of(fitted, rows(0.012))
    assert small["a"].filter(period="analysis").to_arrow()["alert"].to_numpy().all()
    assert not apportion.find_incidents(small) and apportion.find_incidents(results_of(fitted, rows(0.04)))


def test_a_new_version_is_judged_from_its_first_day_and_the_old_ones_rows_are_not_missed(trial):
    stream = SMALL.but(monitors=("performance", "drift", "volume"))
    fitted = stream.fit(trial.reference.assign(version=1), segment_by="version")
    data = trial.data.assign(version=1 + during(trial.data, 10))
    assert not apportion.find_incidents(results_of(fitted, data), false_alarms=0.005)
    found = apportion.find_incidents(results_of(fitted, less_accurate(data, trial.reference, during(data, 10), 9)))
    assert found.to_df()[["opened", "version"]].to_numpy().tolist() == [[SMALL.key(10), 2]]
    assert set(found.findings()["version"]) == {2} and "where version = 2" in found.to_df()["summary"][0]


def test_one_segments_feed_stops():
    stream = SMALL.but(segments=3, monitors=["average"])
    reference, data = stream.make(0)
    results = results_of(stream.fit(reference), data[~(during(data, 9) & (data["region"] == 2))])
    found = apportion.find_incidents(results, false_alarms=0.005).to_df()
    assert found[["severity", "opened", "region"]].to_numpy().tolist() == [["critical", SMALL.key(9), 2]]


def test_days_that_are_always_empty_are_no_stop(trial):
    reference, data = (frame[frame["ts"].dt.day_of_week < 5] for frame in (trial.reference, trial.data))
    fitted = SMALL.but(monitors=("average", "volume")).fit(reference)
    assert not apportion.find_incidents(results_of(fitted, data), false_alarms=0.005)
    found = apportion.find_incidents(results_of(fitted, data[data["at"] != 9]), false_alarms=0.005).to_df()
    assert found[["severity", "opened"]].to_numpy().tolist() == [["critical", SMALL.key(9)]]


def test_an_unfinished_period_opens_only_a_gross_fault_and_is_provisional(trial):
    def by_hour(frame):
        morning = frame["ts"].dt.hour < 12
        return less_accurate(frame.assign(x7=frame["x7"] + morning), trial.reference, morning.to_numpy(), 6)

    fitted, data = SMALL.fit(by_hour(trial.reference)), by_hour(trial.data)
    data = data[(data["at"] < 5) | ((data["at"] == 5) & (data["ts"].dt.hour < 10))]
    assert not apportion.find_incidents(results_of(fitted, data))
    for broken in (
        data.assign(y=data["y"].mask(during(data, 5), 1 - data["y"])),
        data.assign(x1=data["x1"].mask(during(data, 5))),
    ):
        found = apportion.find_incidents(results_of(fitted, broken)).to_df()
        assert found[["severity", "provisional"]].to_numpy().tolist() == [["critical", True]]


def test_an_estimate_that_parts_from_the_labels(trial):
    data = less_accurate(trial.data, trial.reference, during(trial.data, 10), 12)
    found = apportion.find_incidents(trial.fitted["estimate"].estimate(data))
    assert set(found.findings()["kind"]) == {"realized", "gap"} and found.to_df()["severity"].tolist() == ["critical"]


def test_mutes(trial):
    results = trial.results(shifted(trial.data, trial.reference, during(trial.data, 10), 12), ["average", "drift"])

    def spans(**mute):
        found = apportion.find_incidents(results, mute=[mute]).to_df()
        return found[["opened", "status"]].to_numpy().tolist()

    assert spans(column="x7") == [] and spans(column="x6") == [[SMALL.key(10), "open"]]
    assert spans(to=SMALL.key(14)) == [[SMALL.key(15), "open"]]
    assert spans(**{"from": SMALL.key(15)}) == [[SMALL.key(10), "closed"]]


def test_a_larger_allowance_finds_more(trial):
    assert len(apportion.find_incidents(trial.healthy, false_alarms=0.5)) > len(trial.false) + 1


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ({}, {}, "no results"),
        ("results.duckdb", {}, "what calculate or estimate returns"),
        (None, {"false_alarms": 2}, "above 0 and below 1"),
        (None, {"mute": [{"colum": "x"}]}, "Did you mean 'column'"),
    ],
)
def test_mistakes(results, options, message, trial):
    with pytest.raises(apportion.InvalidArgumentsError, match=message):
        apportion.find_incidents(trial.healthy if results is None else results, **options)


@pytest.mark.parametrize("references", [1, 2, 3])
def test_a_tiny_reference_still_shows_a_gross_fault(references):
    stream = STEADY.but(references=references, periods=12, features=4, monitors=("performance", "drift", "volume"))
    reference, data = stream.make(0)
    found = apportion.find_incidents(
        results_of(stream.fit(reference), less_accurate(data, reference, during(data, 8), 35))
    )
    assert found.to_df()["opened"].tolist() == [stream.key(8)]
