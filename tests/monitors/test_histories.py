"""Random histories of nightly runs lose nothing, and keep chunks and instances in step."""

import itertools
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from monitored import CONFIG, stored
from samples import installed, sample
from sklearn.metrics import accuracy_score

WORLD = sample(4, 1_600, 40).set_index("id", drop=False).rename_axis(None)
DAY = (WORLD["ts"] - WORLD["ts"].min()).dt.days
CHUNKINGS = ['chunk_period = "D"', 'chunk_period = "W"', "chunk_number = 3", "chunk_size = 70"]
# Dies at the so-manieth statement or change of a file, counted from when the store is opened for writing.
KILLED = """import os, signal, sys
from apportion.cli import app
from apportion.database.session import Session
from apportion.monitors.store.tables import Store
left, counting, files_only = int(sys.argv[1]), False, sys.argv[2] == "files"
def step():
    global left
    left -= counting
    if left < 0:
        os.kill(os.getpid(), signal.SIGKILL)
def start(store, migrate=Store.migrate):
    global counting
    counting = True
    migrate(store)
def fetch(session, *arguments, fetch=Session.fetch):
    files_only or step()
    return fetch(session, *arguments)
Store.migrate, Session.fetch = start, fetch
sys.addaudithook(lambda event, _: event in ("os.rename", "os.link", "os.symlink", "shutil.rmtree") and step())
sys.argv = ["apportion", "run", "monitor.toml", "--spill-folder", "."]
app.main()"""


def ids_in_step(path):
    """The stored rows, once each chunk is seen to be made of exactly those that its instances name."""
    chunks, instances, history = stored(path, "model_chunks", "model_instances", "apportion_results")
    chunks = chunks.query("chunk_period == 'analysis' and metric == 'accuracy'")
    shown = history.query("monitor == 'model' and chunk_period == 'analysis' and metric == 'accuracy'")
    assert sorted(shown["chunk_index"]) == sorted(chunks["chunk_index"])
    assert set(chunks["chunk_index"]) == set(instances["chunk_index"]) == set(range(chunks["chunk_index"].max() + 1))
    for index, segments in chunks.groupby("chunk_index"):
        mine = instances[instances["chunk_index"] == index]
        rows = WORLD.loc[mine["id"]]
        assert set(mine["chunk_key"]) == set(segments["chunk_key"]) and len(rows) == segments["rows"].sum()
        pooled = np.average(segments["value"], weights=segments["rows"])
        assert pooled == pytest.approx(accuracy_score(rows["y"], rows["p"]))
    return set(instances["id"])


class History:
    def __init__(self, folder, output, seed):
        self.folder, self.output, self.rng = folder, output, np.random.default_rng(seed)
        self.unsent, self.today, self.names = WORLD, 0, itertools.count()
        self.chunking, self.metric = CHUNKINGS[seed % 2], "roc_auc"
        (folder / "days").mkdir()
        sample(1, 400, 10).to_parquet(folder / "reference.parquet")
        self.configure()

    def configure(self, name="monitor.toml", data="days/*.parquet"):
        text = CONFIG.format(output=self.output).replace(CHUNKINGS[0], self.chunking).replace("roc_auc", self.metric)
        (self.folder / name).write_text(text.replace("days/*.parquet", data))

    def files(self):
        return sorted(self.folder.glob("days/*"))

    def send(self, rows):
        if len(rows):
            self.unsent = self.unsent.drop(rows.index)
            rows.to_parquet(self.folder / "days" / f"{next(self.names):03}.parquet")

    def new_days(self):
        """They end part-way through a day, and a few rows are held back."""
        self.today += self.rng.uniform(0.5, 3)
        due = self.unsent[self.unsent["ts"] < WORLD["ts"].min() + pd.Timedelta(days=self.today)]
        self.send(due[self.rng.random(len(due)) > 0.05])

    def late_rows(self):
        self.send(self.unsent[DAY[self.unsent.index] < int(self.today)].head(2))

    def expire(self):
        for path in self.files()[: -self.rng.integers(1, 3)]:
            path.unlink()

    def export_again(self):
        """One file takes the place of all, and starts in the middle of a period."""
        rows = pd.concat(map(pd.read_parquet, self.files())).sort_values("ts")
        for path in self.files():
            path.unlink()
        rows.iloc[len(rows) // 3 :].to_parquet(self.folder / "days" / f"{next(self.names):03}.parquet")

    def change_settings(self):
        self.chunking, self.metric = self.rng.choice(CHUNKINGS), self.rng.choice(["roc_auc", "f1"])
        self.configure()

    def change_reference(self):
        sample(int(self.rng.integers(100)), 400, 10).to_parquet(self.folder / "reference.parquet")

    def run_killed(self):
        arguments = (str(self.rng.integers(40)), self.rng.choice(["files", "all"]) if self.output == "results" else "")
        assert subprocess.run([sys.executable, "-c", KILLED, *arguments]).returncode in (0, -signal.SIGKILL)

    def run_twice_at_once(self):
        self.configure("other.toml", f"days/{self.files()[-1].name}")
        runs = [subprocess.Popen([installed("apportion"), "run", name]) for name in ("monitor.toml", "other.toml")]
        assert [run.wait() for run in runs] == [0, 0]


@pytest.mark.parametrize("output", ["results.duckdb", "results"])
def test_nothing_is_lost(output, seed, cli, tmp_path):
    history, path = History(tmp_path, output, 2 * seed + (output == "results")), tmp_path / output
    rng, known, runs = history.rng, set(), 0
    troubles = ["late_rows", "expire", "export_again", "change_settings", "change_reference"]
    endings = ["run", *rng.permutation(["run"] * 4 + ["since", "run_killed", "run_twice_at_once"])]
    for ending in endings:
        history.new_days()
        for trouble in rng.choice(troubles, 2):
            getattr(history, trouble)()
        if ending.startswith("run_"):
            getattr(history, ending)()
        else:
            since = WORLD["ts"].min() + pd.Timedelta(days=history.today - 2)
            cli(
                "run monitor.toml" + f" --since {since:%Y-%m-%d}" * (ending == "since" and "period" in history.chunking)
            )
        found, runs = ids_in_step(path), runs + {"run_killed": 0, "run_twice_at_once": 2}.get(ending, 1)
        assert known <= found, ending
        known = found
    assert stored(path, "apportion_runs")[0]["run_id"].nunique() >= runs

    history.send(history.unsent)
    for file in history.files():
        file.unlink()
    WORLD.to_parquet(tmp_path / "days" / "all.parquet")
    assert "Kept" not in cli("run monitor.toml")
    assert ids_in_step(path) == set(WORLD["id"]) and len(stored(path)[1]) == len(WORLD)


def test_a_parquet_store_is_whole_wherever_its_commit_is_cut(cli, tmp_path, trials):
    history, path = History(tmp_path, "results", 0), tmp_path / "results"
    history.new_days()
    cli("run monitor.toml")
    for step in np.linspace(0, 36, 2 * trials, dtype=int):
        known = ids_in_step(path)
        history.new_days()
        subprocess.run([sys.executable, "-c", KILLED, str(step), "files"])
        assert known <= ids_in_step(path), step
    cli("run monitor.toml")
    assert ids_in_step(path) == set(WORLD.index) - set(history.unsent.index)
    assert not [file for file in path.iterdir() if file.is_symlink()]
