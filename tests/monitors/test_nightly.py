"""Night after night: what a run says, what it sends, and when it fails."""

import email
import email.policy
import http.server
import json
import re
import shlex
import socket
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from aiosmtpd.controller import Controller
from monitored import stored
from streams import START, Stream, during, less_accurate, results_of, shifted

import apportion

STREAM = Stream(rows=600, references=21, periods=45, features=3, monitors=("performance", "average"))
REFERENCE, HEALTHY = (frame.drop(columns=["city", "amount", "guess"]) for frame in STREAM.make(1))
CONFIG = """
data = "days/*.parquet"
reference = "reference.parquet"
output = "results.duckdb"
identifier_column_name = "id"
timestamp_column_name = "ts"
chunk_period = "D"
false_alarms = 0.002
{more}
[monitors.performance]
calculator = "PerformanceCalculator"
problem_type = "classification_binary"
y_true = "y"
y_pred = "p"
y_pred_proba = "s"
metrics = ["roc_auc", "accuracy", "f1"]

[monitors.average]
calculator = "SummaryStatsAvgCalculator"
column_names = ["x0", "x1", "x2"]
"""


def worse(first, last=None, errors=9, data=HEALTHY):
    return less_accurate(data, REFERENCE, during(data, first, last), errors)


class Nights:
    def __init__(self, folder, cli):
        self.folder, self.cli = folder, cli
        (folder / "days").mkdir()
        REFERENCE.to_parquet(folder / "reference.parquet")
        self.configure()

    def configure(self, more="", *changes):
        text = CONFIG.format(more=more)
        for old, new in changes:
            text = text.replace(old, new)
        (self.folder / "monitor.toml").write_text(text)

    def arrive(self, data, day):
        data[data["at"] <= day].to_parquet(self.folder / "days" / "all.parquet")
        return f"run monitor.toml --now {START + pd.Timedelta(days=STREAM.references + day + 1):%Y-%m-%d}"

    def run(self, data, day, options="", code=0):
        """What changed, as (change, severity); `said` keeps the whole answer."""
        printed = self.cli(f"{self.arrive(data, day)} --format json {options}", code)
        self.said, self.printed = json.JSONDecoder().raw_decode(printed)[0], printed
        return [(one["change"], one["severity"]) for one in self.said["incidents"]]

    @property
    def first(self):
        return self.said["incidents"][0]

    def listed(self):
        return json.loads(self.cli("incidents --format json"))


@pytest.fixture
def nights(tmp_path, cli):
    return Nights(tmp_path, cli)


@pytest.mark.matrix
@pytest.mark.parametrize("output", ["results.duckdb", "results"])
def test_an_incident_opens_goes_on_is_acknowledged_worsens_and_closes(output, nights, cli):
    nights.configure("", ("results.duckdb", output))
    data = worse(8, 9, 30, worse(5, 7))
    assert cli(nights.arrive(data, 4) + " --fail-on-alert") == f"No incidents up to {STREAM.key(4)}, in 2 monitors.\n"
    assert nights.run(data, 5, "--fail-on critical", 3) == [("new", "critical")]
    name = nights.first["incident"]
    (line,) = cli(nights.arrive(data, 6) + " --fail-on-alert", 3).splitlines()
    assert line.startswith(f"Ongoing  critical {name}") and f"since {STREAM.key(5)}" in line

    assert "Did you mean" in cli(f"ack {name[:-1]}x", 1)
    cli(f"ack {name.lower()} --note supplier")
    assert nights.run(data, 7, "--fail-on-alert") == [("ongoing", "critical")] and nights.first["note"] == "supplier"
    assert nights.run(data, 8, "--fail-on-alert", 3) == [("worsened", "critical")]
    assert nights.run(data, 11, "--fail-on-alert") == [("closed", "critical")]
    assert nights.run(data, 12, "--fail-on-alert") == []

    (listed,) = nights.listed()
    backfill = apportion.find_incidents(results_of(STREAM.fit(REFERENCE), data[data["at"] <= 12]), false_alarms=0.002)
    fields = ["incident", "opened", "last_seen", "closed", "summary"]
    assert [listed[field] for field in fields] == backfill.to_df()[fields].iloc[0].tolist()
    assert [listed[field] for field in fields[:4]] == [name, *map(STREAM.key, (5, 9, 11))]
    hint = cli(f"incidents monitor.toml {name}").splitlines()[-1]
    assert "The rows that hurt most" in cli(hint.split("apportion ")[1])
    assert cli("incidents --open") == "No open incidents.\n" and name in cli(f"incidents {name} --format csv")


def test_a_warning_fails_a_run_only_when_asked_and_can_be_muted(nights):
    data = shifted(HEALTHY, REFERENCE, during(HEALTHY, 3), 10, "x1")
    assert nights.run(data, 4, "--fail-on critical") == [("new", "warning")]
    nights.run(data, 4, "--fail-on-alert", 3)
    summary = nights.first["summary"]
    nights.configure('[[mute]]\ncolumn = "x1"\nnote = "a new sensor"')
    assert nights.run(data, 5, "--fail-on-alert") == [("closed", "warning")]
    assert nights.run(worse(7, data=data), 7) == [("new", "critical")]
    assert nights.listed()[1]["summary"] == summary
    nights.configure('[[mute]]\ncolumn = "x11"')
    assert "Did you mean 'x1'" in nights.cli("run monitor.toml", 1)


@pytest.mark.parametrize("as_dates", [True, False])
def test_a_moved_reference_is_the_new_normal_and_history_stays_as_it_was_judged(as_dates, nights):
    data = worse(2, 2, 12, shifted(HEALTHY, REFERENCE, during(HEALTHY, 10), 10, "x1"))
    assert nights.run(data, 30) == [("new", "warning"), ("new", "critical")]
    before = {one["incident"]: one for one in nights.listed()}
    if as_dates:
        dates = f"{{ from = {STREAM.key(10)}, to = {STREAM.key(29)} }}"
        nights.configure("", ('"reference.parquet"', dates))
    else:
        data[during(data, 10, 29)].to_parquet("reference.parquet")
    assert nights.run(data, 31, "--fail-on-alert") == [("closed", "warning")]
    assert nights.run(data, 35) == []
    for one in nights.listed():
        assert [one[name] for name in ("opened", "last_seen")] == [
            before[one["incident"]][n] for n in ("opened", "last_seen")
        ]
    assert nights.run(worse(36, data=data), 36) == [("new", "critical")]


def test_a_reference_that_moves_past_no_fault_closes_none_while_labels_are_late(nights, cli):
    data = worse(3).assign(y=lambda frame: frame["y"].mask(frame["at"] > 5))
    assert nights.run(data, 8) == [("new", "critical")] and nights.said["labels_up_to"] == STREAM.key(5)
    REFERENCE[600:].to_parquet("reference.parquet")
    assert nights.run(data, 8) == nights.run(data, 9) == [("ongoing", "critical")]


def test_a_quiet_night_says_where_the_labels_end(nights, cli):
    data = HEALTHY.assign(y=HEALTHY["y"].mask(HEALTHY["at"] > 1))
    assert cli(nights.arrive(data, 9)).endswith(f"The labels end in {STREAM.key(1)}.\n")


def test_a_reference_by_dates_waits_for_data_and_is_not_fitted_anew_on_its_remains(nights):
    dates, whole = ('"reference.parquet"', f"{{ to = {STREAM.key(-1)} }}"), pd.concat([REFERENCE, HEALTHY])
    nights.configure("", dates)
    assert nights.run(whole, -1) == [] and "No data follows" in nights.said["notices"][0]
    assert nights.run(whole, 1) == []
    nights.configure("", dates, ('"f1"', '"recall"'))
    for first in (-3, 0):
        nights.run(whole[whole["at"] >= first], 2, code=1)
        assert (
            f"only {(whole['at'].between(first, -1)).sum():,} of the reference's {len(REFERENCE):,}" in nights.printed
        )


def test_a_warning_that_outlasts_an_acknowledged_incident_stays_acknowledged(nights, cli):
    data = worse(3, 4, data=shifted(HEALTHY, REFERENCE, during(HEALTHY, 3), 10, "x1"))
    assert nights.run(data, 4) == [("new", "critical")]
    cli(f"ack {nights.first['incident']}")
    assert nights.run(data, 20, "--fail-on-alert") == [("new", "warning"), ("closed", "critical")]


def test_a_change_of_settings_keeps_an_open_incident_and_its_acknowledgement(nights, cli):
    nights.run(worse(3), 5)
    cli(f"ack monitor.toml {nights.first['incident']}")
    nights.configure("", ('"f1"', '"recall"'))
    assert nights.run(worse(3), 6, "--fail-on-alert") == [("ongoing", "critical")]


def test_data_that_stops_is_one_incident_until_it_comes_again(nights, cli):
    nights.configure('fresh_within = "36 hours"')
    assert nights.run(HEALTHY[HEALTHY["at"] <= 3], 4) == []
    assert nights.run(HEALTHY[HEALTHY["at"] <= 3], 5, "--fail-on critical", 3) == [("new", "critical")]
    assert nights.first["summary"].startswith("No new data: the newest row is 48 hours old")
    assert nights.run(HEALTHY[HEALTHY["at"] <= 3], 7) == [("ongoing", "critical")]
    assert nights.run(HEALTHY[~during(HEALTHY, 4, 7)], 9) == [("closed", "critical")] and len(nights.listed()) == 1


def labels_by(data, day, folder, first=0):
    """Each label takes up to 30 days to come."""
    due = data["at"] + np.random.default_rng(0).integers(1, 31, len(data))
    (folder / "labels").mkdir(exist_ok=True)
    data.loc[due.between(first, day), ["id", "y"]].to_parquet(folder / "labels" / f"{first:02}.parquet")


def test_labels_that_take_a_month_raise_no_false_incident_and_one_true_one(nights, tmp_path):
    nights.configure('targets = "labels/*.parquet"')
    data, changes = worse(20, errors=14), []
    assert nights.run(data.drop(columns="y"), 0) == [] and "No label file matches" in nights.said["notices"][0]
    for day in (3, 10, 19, 24, 28, 29, 30, 31, 44):
        labels_by(data, day, tmp_path)
        changes += [(day, change) for change, _ in nights.run(data.drop(columns="y"), day) if change != "ongoing"]
    assert [change for _, change in changes] == ["new"] and 20 < changes[0][0] <= 29
    chunks = stored(tmp_path / "results.duckdb", "performance_chunks")[0].query(f"chunk_key == '{STREAM.key(0)}'")
    assert (chunks["rows_used"] == chunks["rows"]).all()


def test_labels_that_match_no_prediction_are_an_incident(nights, tmp_path):
    nights.configure('targets = "labels/*.parquet"')
    labels_by(HEALTHY, 9, tmp_path)
    assert nights.run(HEALTHY.drop(columns="y"), 9) == []
    labels_by(HEALTHY.assign(id=HEALTHY["id"] + 10**7), 10, tmp_path, first=10)
    assert nights.run(HEALTHY.drop(columns="y"), 10) == [("new", "critical")]
    assert "labels matches a prediction" in nights.first["summary"]
    labels_by(HEALTHY, 11, tmp_path, first=10)
    assert nights.run(HEALTHY.drop(columns="y"), 11) == [("closed", "critical")]


def test_a_reference_by_dates_takes_late_labels_and_outlasts_its_files(nights, tmp_path):
    estimator = (
        CONFIG.split("[monitors.performance]")[1].split("[monitors.")[0].replace("PerformanceCalculator", "CBPE")
    )
    dates = f"{{ to = {STREAM.key(-1)} }}"
    more = f'targets = "labels/*.parquet"\n[monitors.estimate]{estimator}'
    nights.configure(more, ('"reference.parquet"', dates))
    whole = pd.concat([REFERENCE, HEALTHY])
    assert nights.run(whole.drop(columns="y"), 1) == [] and "estimate waits" in nights.printed
    labels_by(whole, 44, tmp_path, first=-21)
    assert nights.run(whole.drop(columns="y"), 2) == []
    assert nights.run(whole[whole["at"] > -5].drop(columns="y"), 3) == nights.run(HEALTHY.drop(columns="y"), 4) == []
    chunks, fits = stored(tmp_path / "results.duckdb", "estimate_chunks", "apportion_fits")
    expected = apportion.CBPE(**STREAM.but(monitors=["estimate"]).calculators()["estimate"].given_options())
    expected = expected.fit(REFERENCE).estimate(HEALTHY[HEALTHY["at"] <= 4]).to_arrow().to_pandas()
    assert sorted(chunks["value"]) == pytest.approx(sorted(expected["value"])) and len(fits) == 4


def test_targets_fill_a_references_gaps_but_never_replace_its_labels(nights, tmp_path):
    nights.configure('targets = "labels.parquet"')
    known = REFERENCE["id"] % 2 == 0
    REFERENCE.assign(y=REFERENCE["y"].where(known)).to_parquet("reference.parquet")
    pd.concat([REFERENCE.assign(y=REFERENCE["y"].mask(known, 0)), HEALTHY])[["id", "y"]].to_parquet("labels.parquet")
    nights.run(HEALTHY.drop(columns="y"), 2)
    chunks = stored(tmp_path / "results.duckdb", "performance_chunks")[0]
    found = chunks.query("chunk_period == 'reference' and metric == 'accuracy'")["value"]
    assert found.tolist() == pytest.approx((REFERENCE["y"] == REFERENCE["p"]).groupby(REFERENCE["at"]).mean().tolist())


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received += [body] * (self.server.status == 200)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.received, server.status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mailbox():
    class Box(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    controller = Controller(Box(), hostname="127.0.0.1", port=port)
    controller.start()
    yield controller
    controller.stop()


def test_each_change_is_sent_once_to_each_address_and_tried_again(nights, hook, mailbox, monkeypatch, tmp_path):
    monkeypatch.setenv("HOOK", f"json://127.0.0.1:{hook.server_port}/s3cret-token")
    mail = f"mailto://127.0.0.1:{mailbox.port}?from=s3cret@example.org&to=team@example.org&mode=insecure"
    nights.configure(f'notify = ["${{HOOK}}", "{mail}"]')
    data = worse(1, 1, data=worse(8, 9))
    assert nights.run(data, 7) == [("new", "critical")] and not hook.received
    hook.status = 500
    nights.run(data, 8, code=1)
    assert "Could not deliver 1 message to address 1" in nights.printed and "s3cret" not in nights.printed
    summary, hook.status = nights.first["summary"], 200
    for day in (9, 9, 11, 12):
        nights.run(data, day)
    assert [one["type"] for one in hook.received] == ["failure", "success"] and summary in hook.received[0]["message"]
    assert [one["Subject"] for one in mailbox.handler] == [one["title"] for one in hook.received]
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "monitor.toml"]
    tables = stored(tmp_path / "results.duckdb", "apportion_messages", "apportion_fits", "apportion_runs")
    assert not any(b"s3cret" in path.read_bytes() for path in written) and tables[0]["delivered_at"].notna().all()
    assert not any("s3cret" in table.to_csv() for table in tables)


@pytest.mark.parametrize(
    ("address", "message"),
    [("${UNSET_HOOK}", "variable UNSET_HOOK"), ("nothing://s3cret", "not one that Apprise knows")],
)
def test_a_wrong_address_shows_on_a_quiet_night_and_costs_no_message(address, message, nights, hook):
    nights.configure(f'notify = ["{address}"]')
    nights.run(HEALTHY, 2, code=1)
    assert message in nights.printed and "s3cret" not in nights.printed
    nights.run(worse(3), 3, code=1)
    nights.configure(f'notify = ["json://127.0.0.1:{hook.server_port}"]')
    nights.run(worse(3), 4)
    assert len(hook.received) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fresh_within = 2", "a length of time"),
        ("notify = [1]", "list of addresses"),
        ("[[mute]]\nnote = 'a'", "A mute needs"),
        ("[[mute]]\nfrom = 'soon'", "must be a date"),
        ("[[mute]]\nfrom = 2025-02-02\nto = 2025-02-01", "before its `from`"),
    ],
)
def test_mistakes_in_the_settings(line, message, nights):
    nights.configure(line)
    assert message in nights.cli("run monitor.toml", 1)


@pytest.mark.parametrize("values", [("app", "web"), (True, False), (None, 7)])
def test_an_incidents_command_explains_its_own_segment(values, cli):
    rng, rows = np.random.default_rng(0), np.arange(8_000)
    data = pd.DataFrame({"ts": START + pd.to_timedelta(rows // 400, "D"), "x": rng.normal(size=len(rows))})
    data = data.assign(channel=pd.array([*values] * 4_000), shop=rng.integers(3, size=len(rows)))
    data["x"] += 5 * ((rows >= 7_600) & (rows % 2 == 0))
    data[:6_000].to_parquet("reference.parquet")
    data[6_000:].to_parquet("data.parquet")
    Path("monitor.toml").write_text(
        'data = "data.parquet"\nreference = "reference.parquet"\ntimestamp_column_name = "ts"\nchunk_period = "D"\n'
        '[monitors.mean]\ncalculator = "SummaryStatsAvgCalculator"\ncolumn_names = ["x"]\nsegment_by = "channel"'
    )
    (incident,) = re.findall(r"I-\w+", cli("run monitor.toml"))
    command = re.search(r"apportion (explain .*)", cli(f"incidents monitor.toml {incident}"))[1]
    said = re.search(r"in the reference to ([\d.]+)", cli(shlex.split(command)))[1]
    assert float(said) == pytest.approx(data["x"][7_600::2].mean(), abs=1e-3)
    assert "value of channel" in cli("explain monitor.toml --segment channel=post", 1)


def test_a_fault_that_stops_several_monitors_is_told_once(cli):
    monitors = (f'[monitors.{name}]\ncalculator = "SummaryStatsRowCountCalculator"\n' for name in "ab")
    Path("monitor.toml").write_text(f'data = "events/"\n{"".join(monitors)}')
    said = cli("run monitor.toml", 1)
    assert "In [monitors.a], [monitors.b]: No data file" in said and said.count("No data file") == 1
