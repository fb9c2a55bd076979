import io
import json
import os
import signal
import subprocess
import sys

import duckdb
import pandas as pd
import pytest
from samples import assert_close, assert_same, build, duckdb_client, installed, long, sample
from test_explain import BROKEN, REFERENCE

from apportion.cli.app import main

CONFIG = """
data = "days/*.parquet"
reference = "reference.parquet"
output = "{output}"
identifier_column_name = "id"
timestamp_column_name = "ts"
chunk_period = "D"
segment_by = "group"

[monitors.model]
calculator = "PerformanceCalculator"
problem_type = "classification_binary"
y_true = "y"
y_pred = "p"
y_pred_proba = "s"
metrics = ["roc_auc", "accuracy", {{ name = "cost", total = "5 * fp + fn" }}]
thresholds = {{ accuracy = {{ lower = 0.1 }}, cost = {{ std_lower_multiplier = false }} }}
include_instance_metrics = true

[monitors.volume]
calculator = "SummaryStatsRowCountCalculator"
"""
DAYS = sample(2, 1_800, 6)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in a fresh folder, and returns its output and error output together."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(command, code=0):
        monkeypatch.setattr(sys, "argv", ["apportion", *command.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capfd.readouterr()
        assert stopped.value.code == code, printed
        return printed.out + printed.err * bool(code)

    return run


def set_up(folder, output="results.duckdb", data=DAYS):
    (folder / "days").mkdir(exist_ok=True)
    if not (folder / "reference.parquet").exists():
        sample(1, 1_800, 6).to_parquet(folder / "reference.parquet")
    for day, rows in data.groupby(data["ts"].dt.day):
        rows.to_parquet(folder / "days" / f"{day:02}.parquet")
    (folder / "monitor.toml").write_text(CONFIG.format(output=output))


def stored(path):
    with duckdb.connect(path, read_only=True) if path.suffix else duckdb.connect() as connection:
        tables = [
            name if path.suffix else f"'{path / name}.parquet'"
            for name in ("model_chunks", "model_instances", "volume_chunks")
        ]
        return [connection.sql(f"FROM {table} ORDER BY ALL").df() for table in tables]


def assert_stores_agree(one, other):
    for ours, theirs in zip(one, other, strict=True):
        assert_same(ours, theirs)


def test_metrics_guesses_the_problem_and_prints_each_format(cli):
    DAYS.to_csv("data.csv", index=False)
    for case, columns in (
        ("binary", "--y-true y --y-pred p --y-score s"),
        ("multiclass", "--y-true kind --y-pred said"),
        ("regression", "--y-true price --y-pred guess"),
    ):
        table = pd.read_csv(io.StringIO(cli(f"metrics data.csv {columns} --period D --format csv")))
        assert_close(table["value"], long(build(case, metrics=list(table["metric"].unique())).calculate(DAYS))["value"])
    command = "metrics data.csv --y-true kind --y-score a=s_a --y-score b=s_b --y-score c=s_c"
    command += " --metric roc_auc --threads 1 --memory-limit 1GB"
    (row,) = json.loads(cli(f"{command} --format json"))
    cli(f"{command} -o out.parquet")
    assert pd.read_parquet("out.parquet")["value"].tolist() == [row["value"]]
    assert f"{row['value']:.4g}" in cli(command)


def test_exit_codes_and_errors_without_a_traceback(cli):
    REFERENCE.to_parquet("reference.parquet")
    BROKEN.to_parquet("data.parquet")
    command = "metrics data.parquet --y-true y --y-pred p --period D --reference reference.parquet"
    assert "! " in cli(command)
    cli(f"{command} --fail-on-alert", 3)
    assert cli("metrics data.parquet --y-true yy --y-pred p", 1).startswith(
        "Error: Unknown column 'yy'. Did you mean 'y'?"
    )
    assert "--pos-label" in cli("metrics data.parquet --y-true group --y-score s", 1)
    assert "is an input" in cli(f"{command} -o data.parquet", 1)
    assert "memory_limit" in cli(f"{command} --memory-limit lots", 1)
    assert "apportion init" in cli("run absent.toml", 1)
    cli("metrics data.parquet", 2)
    for name in ("metrics", "init", "run", "sql", "macros", "explain", "report", "demo"):
        assert "Example" in cli(f"{name} --help")


def test_init_drafts_a_file_that_runs(cli, tmp_path):
    renamed = DAYS[["id", "ts", "x", "colour", "y", "p", "s"]].rename(
        columns={"y": "label", "p": "prediction", "s": "score", "x": 'a "b"'}
    )
    renamed.replace({"label": {0: "no", 1: "yes"}, "prediction": {0: "no", 1: "yes"}}).to_csv("data.csv", index=False)
    cli("init data.csv")
    assert "exists" in cli("init data.csv", 1)
    assert "learned no thresholds" in cli("run monitor.toml")
    cli("init data.csv --reference data.csv --force")
    assert set(pd.read_csv(io.StringIO(cli("run monitor.toml --format csv")))["monitor"]) == {
        "performance",
        "estimated",
        "missing",
        "drift",
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chunk_period", "chunk_perod", "Did you mean 'chunk_period'"),
        ("y_true", "y_ture", r"key in [monitors.model] 'y_ture'"),
        ("lower =", "lowest =", "Did you mean 'lower'"),
        ('identifier_column_name = "id"', "", "need identifier_column_name"),
        ('problem_type = "classification_binary"', "", "needs the keys 'problem_type'"),
        ("SummaryStatsRowCount", "RowCount", "Unknown calculator"),
        ('data = "', "data = ", "not valid TOML"),
    ],
)
def test_mistakes_in_the_file(old, new, message, cli, tmp_path):
    (tmp_path / "monitor.toml").write_text(CONFIG.format(output="out").replace(old, new))
    assert message in cli("run monitor.toml", 1)


@pytest.mark.parametrize("output", ["results.duckdb", "results"])
def test_since_gives_what_a_full_run_gives_and_twice_adds_nothing(output, cli, tmp_path):
    day = DAYS["ts"].dt.day
    set_up(tmp_path, output, DAYS.assign(y=DAYS["y"].where(day < 6))[day <= 6])
    cli("run monitor.toml")
    (state,) = tmp_path.glob("monitor-state/model.*")
    fitted_at = state.stat().st_mtime_ns
    set_up(tmp_path, output, DAYS[(day >= 6) & (day != 8)])
    # Labels that no model has: a run that read this file would fail.
    DAYS[day == 4].assign(y=5).to_parquet(tmp_path / "days" / "04.parquet")
    cli("run monitor.toml --since 2024-03-06")
    cli("run monitor.toml --since 2024-03-08")
    nightly = stored(tmp_path / output)
    assert state.stat().st_mtime_ns == fitted_at and len(nightly[1]) == (day != 8).sum()

    set_up(tmp_path, "full-" + output, DAYS[day != 8])
    for _ in range(2):
        cli("run monitor.toml")
        assert_stores_agree(nightly, stored(tmp_path / f"full-{output}"))


@pytest.mark.parametrize("output", ["results.duckdb", "results"])
def test_history_stays_and_indices_follow_from_the_store(output, cli, tmp_path):
    day = DAYS["ts"].dt.day
    for part in (DAYS[day > 6], DAYS[day <= 6]):
        set_up(tmp_path, output, part)
        cli("run monitor.toml")
        for path in tmp_path.glob("days/*"):
            path.unlink()
    rows = stored(tmp_path / output)[1]
    assert rows["chunk_index"].tolist() == (day - 4).tolist()


def test_a_new_reference_or_setting_is_fitted_anew(cli, tmp_path):
    set_up(tmp_path)
    cli("run monitor.toml")
    before = stored(tmp_path / "results.duckdb")[0]
    sample(5, 1_800, 6).to_parquet("reference.parquet")
    cli("run monitor.toml --since 2024-03-09")
    after = stored(tmp_path / "results.duckdb")[0]
    assert not set(before.query("metric == 'cost'")["upper_threshold"]) & set(after["upper_threshold"])
    (tmp_path / "monitor.toml").write_text(CONFIG.format(output="results.duckdb").replace('"roc_auc"', '"f1"'))
    cli("run monitor.toml")
    assert (
        "f1_contribution" in stored(tmp_path / "results.duckdb")[1]
        and len(list(tmp_path.glob("monitor-state/model.*"))) == 1
    )


def test_tables_of_a_database_as_source_and_output(cli, tmp_path):
    with duckdb.connect("results.duckdb") as connection:
        connection.from_df(DAYS).create("scored")
    text = (
        CONFIG.format(output="results.duckdb")
        .replace("days/*.parquet", "scored")
        .replace("reference.parquet", "scored")
    )
    (tmp_path / "monitor.toml").write_text('database = "results.duckdb"\n' + text)
    cli("run monitor.toml")
    cli("run monitor.toml --since 2024-03-08")
    assert len(stored(tmp_path / "results.duckdb")[1]) == len(DAYS)


KILLED = """import os, signal, sys
from apportion.cli import app
from apportion.monitors import store
stage = store.Store._stage
def die_at_the_second_monitor(self, monitor, result):
    if monitor == "volume":
        os.kill(os.getpid(), signal.SIGKILL)
    return stage(self, monitor, result)
store.Store._stage = die_at_the_second_monitor
sys.argv = ["apportion", "run", "monitor.toml", "--spill-folder", "."]
app.main()"""


@pytest.mark.parametrize("output", ["results.duckdb", "results"])
def test_a_run_that_is_killed_part_way_leaves_the_earlier_results_whole(output, cli, tmp_path):
    set_up(tmp_path, output)
    cli("run monitor.toml")
    before = stored(tmp_path / output)
    set_up(tmp_path, output, sample(3, 2_400, 8))
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    assert_stores_agree(stored(tmp_path / output), before)
    cli("run monitor.toml")
    assert len(stored(tmp_path / output)[1]) == 2_400


def test_a_locked_database_and_the_spill_folder(cli, tmp_path):
    set_up(tmp_path)
    cli("run monitor.toml")
    before = stored(tmp_path / "results.duckdb")
    (tmp_path / "spill").mkdir()
    with duckdb.connect("results.duckdb", read_only=True):
        done = subprocess.run(
            [installed("apportion"), "run", "monitor.toml", "--spill-folder", "spill"], capture_output=True, text=True
        )
    assert done.returncode == 1 and "locked by another program" in done.stderr and "Traceback" not in done.stderr
    assert_stores_agree(stored(tmp_path / "results.duckdb"), before)
    assert not list((tmp_path / "spill").iterdir())


def test_sql_and_macros_run_in_the_client(cli, tmp_path):
    set_up(tmp_path)
    query = cli("sql monitor.toml --monitor model --instances").strip().removesuffix(";")
    done = duckdb_client(cli("macros"), ".mode csv", f"SELECT count(*), accuracy_score(1, 1) FROM ({query}\n);")
    assert done.stdout.split()[-1] == "1800,1.0", done.stderr
    assert cli("sql monitor.toml").count("\nWITH apportion_source") == 2


def test_the_demo_finds_its_fault(cli, tmp_path):
    printed = cli("demo here")
    assert "region = north and channel = mobile" in printed and "The rows that hurt most" in printed
    assert "What alerted" in (tmp_path / "here" / "report.html").read_text(encoding="utf-8")
    slices = json.loads(cli("explain here/monitor.toml --metric accuracy --by region --format json"))
    assert slices[0]["where"] == """"region" = 'north'"""
    cli("report here/monitor.toml -o again.html")
    assert "holds other files" in cli("demo .", 1)


def test_amounts_with_separators_are_not_taken_for_classes(cli, tmp_path):
    (tmp_path / "a.csv").write_text("y;y_pred\n" + "1.250,5;1.000,5\n2.000,5;2.250,5\n" * 10)
    rows = json.loads(cli("metrics a.csv --y-true y --y-pred y_pred --metric mae --format json"))
    assert {row["value"] for row in rows} == {250}


def test_an_ascii_terminal_gets_the_table_too(tmp_path):
    sample().assign(group="Zürich").to_csv(tmp_path / "a.csv", index=False)
    command = [installed("apportion"), "metrics", tmp_path / "a.csv", "--y-true", "y", "--y-pred", "p"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*command, "--segment-by", "group"], capture_output=True, env=environment, check=True)
    assert b"Z?rich" in done.stdout
