"""What is stored stays stored, in a DuckDB file and in a folder of Parquet files."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from monitored import CONFIG, DAYS, assert_stores_agree, set_up, stored
from samples import installed, needs, sample

both_forms = pytest.mark.parametrize("output", ["results.duckdb", "results"])
DAY = DAYS["ts"].dt.day


def only(folder, rows, output, *changes):
    """The data is now these rows alone, and the settings are changed so."""
    for path in folder.glob("days/*"):
        path.unlink()
    set_up(folder, output, rows)
    text = CONFIG.format(output=output)
    for old, new in changes:
        text = text.replace(old, new)
    (folder / "monitor.toml").write_text(text)


@both_forms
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


@both_forms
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
    assert 'FROM "scored"' in cli("sql monitor.toml --monitor model")


@pytest.mark.matrix
@both_forms
@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (DAYS[DAY == 5].tail(1), "300 rows are stored, and the new data has 1"),
        (DAYS[DAY.isin([4, 9])], "300 rows are stored, and the new data has 0"),
        (DAYS.assign(y=DAYS["y"].mask(DAY == 5)), "300 labels are stored, and the new data has 0"),
        (DAYS.assign(ts=DAYS["ts"].mask(DAY == 5, pd.Timestamp("2024-03-05 23:00"))), "the stored rows run from"),
    ],
    ids=["a late row", "a file that spans it", "expired labels", "as many rows from a part of the day"],
)
def test_a_chunk_that_the_new_data_does_not_cover_stays(later, reason, output, cli, tmp_path):
    set_up(tmp_path, output)
    cli("run monitor.toml")
    before = stored(tmp_path / output)
    only(tmp_path, later, output)
    (line,) = [line for line in cli("run monitor.toml").splitlines() if "Kept 2024-03-05" in line and reason in line]
    assert_stores_agree(stored(tmp_path / output), before)
    assert reason in "".join(stored(tmp_path / output, "apportion_runs")[0]["message"].dropna()), line

    assert "Kept" not in cli("run monitor.toml --replace")
    counts = stored(tmp_path / output)[2].query("chunk_period == 'analysis' and chunk_key == '2024-03-05'")
    assert counts["value"].sum() == (later["ts"].dt.day == 5).sum()


@both_forms
def test_changed_settings_start_a_new_fit_and_earlier_results_stay_queryable(output, cli, tmp_path):
    set_up(tmp_path, output)
    cli("run monitor.toml")
    first = stored(tmp_path / output)[0].query("chunk_period == 'analysis'")
    os.utime("reference.parquet")
    only(tmp_path, DAYS[DAY >= 8], output)
    cli("run monitor.toml --since 2024-03-08")
    only(tmp_path, DAYS[DAY >= 8], output, ('chunk_period = "D"', "chunk_number = 2"))
    cli("run monitor.toml")

    names = ("model_chunks", "model_instances", "apportion_fits", "apportion_runs", "apportion_history")
    chunks, instances, fits, runs, history = stored(tmp_path / output, *names)
    shown = chunks.query("chunk_period == 'analysis'").sort_values("chunk_index")["chunk_key"].unique().tolist()
    assert shown == ["2024-03-04", "2024-03-05", "2024-03-06", "2024-03-07", "[0:299]", "[300:599]"]
    assert sorted(instances["id"]) == DAYS["id"].tolist() and list(chunks) == list(first)
    assert len(fits) == 4 and fits["fitted_at"].notna().all() and runs["run_id"].nunique() == 3
    assert sorted(runs["rows"]) == [600] * 4 + [1_800] * 2 and set(runs["outcome"]) == {"done"}
    assert runs["data"].str.endswith("days/*.parquet").all() and (runs["seconds"] > 0).all()
    earlier = history.query("monitor == 'model' and fit_id == 1 and chunk_period == 'analysis'")
    assert sorted(earlier["value"]) == pytest.approx(sorted(first["value"]))
    (everything,) = stored(tmp_path / output, "apportion_results")
    assert (everything["monitor"] == "model").sum() == len(chunks) and set(everything["monitor"]) == {"model", "volume"}


@both_forms
def test_a_store_without_a_format_version_opens_whole(output, cli, tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "saved" / "stores" / "unnumbered.zip").extractall(tmp_path)
    before = stored(tmp_path / output)
    set_up(tmp_path, output, DAYS[DAY >= 7].assign(id=DAYS["id"] + 10**6))
    cli("run monitor.toml")
    for old, new in zip(before, stored(tmp_path / output), strict=True):
        early = "chunk_period == 'analysis' and chunk_key < '2024-03-07'"
        assert len(old.query(early)) and new["chunk_key"].max() == "2024-03-09"
        assert_stores_agree([old.query(early)], [new.query(early)])
    register, history = stored(tmp_path / output, "apportion_store", "apportion_history")
    assert set(register["format_version"]) == {1}
    assert (history["fit_id"] <= 2).sum() == len(before[0]) + len(before[2])


def test_a_store_from_a_later_release_is_left_alone(cli, tmp_path):
    set_up(tmp_path)
    cli("run monitor.toml")
    with duckdb.connect("results.duckdb") as connection:
        connection.execute("UPDATE apportion_store SET format_version = 99")
    assert "Upgrade apportion" in cli("run monitor.toml", 1)


@pytest.mark.parametrize("released", [False, True])
def test_duckdb_1_4_reads_the_file(released, cli, tmp_path):
    folder = Path(sys.prefix) / "duckdb-1.4"
    needs(folder.exists(), "DuckDB 1.4, which `make .venv/duckdb-1.4` installs")
    if released:
        zipfile.ZipFile(Path(__file__).parents[1] / "saved" / "stores" / "unnumbered.zip").extractall(tmp_path)
    set_up(tmp_path)
    cli("run monitor.toml")
    code = """import duckdb
connection = duckdb.connect("results.duckdb", read_only=True)
counts = {name: len(connection.sql(f"FROM {name}").fetchall()) for name, in connection.sql("SHOW TABLES").fetchall()}
print(duckdb.__version__[:3], counts["model_instances"], counts["apportion_results"] > 0)"""
    done = subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(folder)}, capture_output=True, text=True)
    assert done.stdout.split() == ["1.4", "1800", "True"], done.stderr


def test_a_dashboard_that_holds_the_file_costs_no_results(cli, tmp_path):
    set_up(tmp_path, data=DAYS[DAY < 6])
    cli("run monitor.toml")
    (tmp_path / "spill").mkdir()
    command = [installed("apportion"), "run", "monitor.toml", "--spill-folder", "spill"]
    only(tmp_path, DAYS[DAY == 6], "results.duckdb")
    with duckdb.connect("results.duckdb", read_only=True):
        done = subprocess.run([*command, "--wait", "0"], capture_output=True, text=True)
    assert done.returncode == 1 and "the next run will store them" in done.stderr and "Traceback" not in done.stderr

    only(tmp_path, DAYS[DAY > 6], "results.duckdb")
    with duckdb.connect("results.duckdb", read_only=True) as dashboard:
        waiting = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "Waiting up to 60 s" in waiting.stderr.readline()
        dashboard.close()
    assert waiting.wait() == 0 and not list((tmp_path / "spill").iterdir())
    assert sorted(stored(tmp_path / "results.duckdb")[1]["id"]) == DAYS["id"].tolist()


def test_readers_are_let_in_while_a_run_computes(cli, tmp_path, monkeypatch):
    from apportion.monitors.monitoring import Monitoring

    set_up(tmp_path)
    cli("run monitor.toml")
    calculate, seen = Monitoring.calculate, []
    code = "import duckdb; print(duckdb.connect('results.duckdb', read_only=True).sql('FROM volume_chunks').shape[0])"

    def watched(*arguments, **options):
        seen.append(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip())
        return calculate(*arguments, **options)

    monkeypatch.setattr(Monitoring, "calculate", watched)
    cli("run monitor.toml")
    assert seen == ["36", "36"]


@both_forms
def test_one_monitors_failure_does_not_stop_the_others(output, cli, tmp_path):
    set_up(tmp_path, output, DAYS.drop(columns="s"))
    assert "In [monitors.model]: Unknown column 's'" in cli("run monitor.toml", 1)
    volume, runs = stored(tmp_path / output, "volume_chunks", "apportion_runs")
    assert volume.query("chunk_period == 'analysis'")["value"].sum() == len(DAYS)
    assert dict(zip(runs["monitor"], runs["outcome"], strict=True)) == {"model": "failed", "volume": "done"}


@both_forms
@pytest.mark.parametrize("name", ["model_chunks", "model_instances", "apportion_runs"])
def test_a_users_table_of_one_of_our_names_is_refused_before_any_work(name, output, cli, tmp_path):
    set_up(tmp_path, output)
    if output == "results":
        (tmp_path / output).mkdir()
        DAYS.to_parquet(tmp_path / output / f"{name}.parquet")
    else:
        with duckdb.connect(output) as connection:
            connection.from_df(DAYS).create(name)
    assert f"a table called {name} that apportion did not make" in cli("run monitor.toml", 1)
    assert len(stored(tmp_path / output, name)[0]) == len(DAYS) and not (tmp_path / "monitor-state").exists()


@pytest.mark.parametrize("output", ["days", "reference.parquet"])
def test_results_are_never_put_among_the_data(output, cli, tmp_path):
    set_up(tmp_path, output)
    assert "output" in cli("run monitor.toml", 1) and len(list(tmp_path.glob("days/*"))) == 6
