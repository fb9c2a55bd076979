"""Measures the promises of docs/incidents.md on made-up streams. `make trials` prints its tables.

python tests/trials.py [SEEDS] [FIRST_SEED]
"""

import os
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pyarrow as pa
from streams import HEALTHY, STEADY, during, less_accurate, results_of, shifted

import apportion

FAULT = 12
"""The period in which each fault begins."""
FAULTY = {
    "Steady": STEADY.but(periods=40),
    "5,000 rows, a weekly season": STEADY.but(periods=40, rows=5_000, features=8, season=0.05),
    "A fifth of the labels": STEADY.but(periods=40, rows=2_000, labelled=0.2),
    "10 reference days": STEADY.but(periods=40, references=10),
}
NOISY = STEADY.but(periods=20, wobble=0.5, memory=0.5, features=8)


def false_incidents(stream, seed):
    reference, data = map(pa.table, stream.make(seed))
    return len(apportion.find_incidents(results_of(stream.fit(reference), data)))


def unit_changed(data, where):
    """A feature of the model's is sent in another unit, so that its scores and its performance move too."""
    logit = np.log(data["s"] / (1 - data["s"])) + 1.3 * where * (2 * data["x0"] + 2)
    score = 1 / (1 + np.exp(-logit))
    return data.assign(x0=data["x0"].mask(where, 3 * data["x0"] + 2), s=score, p=(score > 0.5) * 1)


class Trial:
    """One stream, into which faults are planted. Only the monitors that a fault can reach are run again."""

    def __init__(self, stream, seed):
        self.stream, (self.reference, self.data) = stream, stream.make(seed)
        self.fitted = stream.fit(self.reference)
        self.healthy = results_of(self.fitted, self.data)
        self.false = set(apportion.find_incidents(self.healthy).to_df()["incident"])
        self.places = {stream.key(at): at - FAULT for at in range(stream.periods)}

    def results(self, data, monitors=None):
        return self.healthy | results_of({name: self.fitted[name] for name in monitors or self.fitted}, data)

    def delay(self, data, monitors, series):
        """The periods until the series has a finding, and the incidents that the fault adds."""
        found = apportion.find_incidents(self.results(data, monitors))
        delays = found.findings().query(series)["chunk_key"].map(self.places)
        added = found.to_df().query("incident not in @self.false")
        return delays[delays >= 0].min(), added

    def outcomes(self):
        data, reference, lasting = self.data, self.reference, during(self.data, FAULT)
        for name, plant, monitors, series in (
            ("Accuracy", less_accurate, ["performance", "estimate"], "monitor == 'performance'"),
            ("A column's mean", shifted, ["average", "drift"], "column_name == 'x7'"),
        ):
            for errors, within in ((6, 1), (2.5, 7)):
                delay, added = self.delay(plant(data, reference, lasting, errors), monitors, series)
                yield f"Sharp: {name.lower()}, {errors} standard errors, within {within}", delay < within
                if len(added):
                    yield f"Once: {name.lower()}, {errors} standard errors", len(added) == 1
        changed = unit_changed(data, lasting)
        added = self.delay(changed, None, "column_name == 'x0'")[1]
        yield "Once: a change of unit that moves every monitor", len(added) == 1
        added = self.delay(unit_changed(data, during(data, FAULT, FAULT)), None, "column_name == 'x0'")[1]
        yield "Once: a bad day, which closes", added["status"].tolist() == ["closed"]

        weak = shifted(less_accurate(data, reference, during(data, FAULT + 6), 2.5), reference, lasting, 3)
        whole = apportion.find_incidents(self.results(weak)).to_df()
        early = apportion.find_incidents(self.results(weak[weak["at"] <= FAULT + 10])).to_df()
        fields = ["incident", "severity", "opened"]
        known = whole[whole["opened"] <= self.stream.key(FAULT + 10)]
        yield (
            "Causal: a night's run equals the backfill",
            known[fields].to_numpy().tolist() == early[fields].to_numpy().tolist(),
        )


def blindness(seed):
    """On a reference whose days differ by half of the rows' standard deviation."""
    trial = Trial(NOISY, seed)
    data, lasting = trial.data, during(trial.data, FAULT)
    faults = {
        "constant scores": data.assign(s=data["s"].mask(lasting, 0.3), p=data["p"].mask(lasting, 0)),
        "constant predictions, no labels": data.assign(p=data["p"].mask(lasting, 1), y=data["y"].mask(lasting)),
        "a column that empties": data.assign(x7=data["x7"].mask(lasting)),
        "a feed that stops for three days": data[~during(data, FAULT, FAULT + 2)],
    }
    was_empty = trial.reference["x7"].isna().groupby(trial.reference["at"]).all().any()
    for name, faulty in faults.items():
        found = apportion.find_incidents(trial.results(faulty)).findings()
        found = found[found["rule"].isin(["dead model", "empty", "collapse"])]["chunk_key"].map(trial.places)
        if name == "a column that empties" and was_empty:
            yield f"Never blind: {name}, though it had empty days before, within 8", found.between(0, 7).any()
        else:
            yield f"Never blind: {name}", (found == 0).any()


def _one(job):
    warnings.simplefilter("ignore", apportion.UndefinedMetricWarning)
    kind, name, seed = job
    if kind == "quiet":
        return false_incidents(HEALTHY[name], seed)
    return list(Trial(FAULTY[name], seed).outcomes() if kind == "faults" else blindness(seed))


def main(seeds=20, first=1_000):
    groups = [("quiet", name) for name in HEALTHY] + [("faults", name) for name in FAULTY] + [("blind", "Steady")]
    jobs = [(*group, first + 1_000 * at + seed) for at, group in enumerate(groups) for seed in range(seeds)]
    quiet, kept = defaultdict(list), defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor() as pool:
        for (kind, name, _), found in zip(jobs, pool.map(_one, jobs), strict=True):
            if kind == "quiet":
                quiet[name].append(100 * found / HEALTHY[name].periods)
            for promise, holds in found if kind != "quiet" else ():
                kept[promise][name].append(holds)
    print("| Healthy stream | False incidents in 100 periods |\n| --- | --- |")
    for name, rates in quiet.items():
        print(f"| {name} | {np.mean(rates):.1f} ± {np.std(rates) / np.sqrt(len(rates)):.1f} |")
    print(f"\n| Trials that keep the promise | {' | '.join(FAULTY)} |\n|{' --- |' * (len(FAULTY) + 1)}")
    for promise, streams in kept.items():
        print(f"| {promise} | {' | '.join(f'{np.mean(streams[n]):.0%}' if n in streams else '' for n in FAULTY)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
