"""Makes the data, times apportion beside its peers, and rewrites the tables of docs/benchmarks.md."""

import argparse
import functools
import itertools
import json
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import tables
from workloads import SUITES, Data

HERE = Path(__file__).parent
# Where the two sides are not meant to agree to rounding: (relative, absolute).
TOLERANCES = {"DLE": (0.06, 0), "DomainClassifierCalculator": (0, 0.06), "CBPE": (1e-3, 1e-3), None: (1e-7, 1e-9)}


def nannyml_python(folder):
    python = folder / "nannyml" / "bin" / "python"
    if not (folder / "nannyml" / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder / "nannyml"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "nannyml-requirements.txt"], check=True)
        (folder / "nannyml" / "ready").touch()
    return python


@functools.cache
def made(data, folder):
    # In another process: a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(datasets.make, folder, data.kind, data.rows, data.days, data.reference).result()


def resolve(value, folder):
    if isinstance(value, Data):
        return made(value, folder)
    if isinstance(value, dict) and "join" in value:
        return "".join(resolve(part, folder) for part in value["join"])
    return value


def spelled_out(job, folder):
    arguments = {name: resolve(value, folder) for name, value in job.arguments.items() if value is not None}
    return json.dumps([job.function, arguments])


def measure(jobs, folder, known, patience=12):
    """The outcomes of one side's jobs, timed in one process. A job that several rows share is timed once."""
    keys = [spelled_out(job, folder) for job in jobs]
    if new := [key for key in dict.fromkeys(keys) if key not in known]:
        python = nannyml_python(folder) if jobs[0].function == "nannyml" else sys.executable
        command = [python, HERE / "worker.py", str(patience)]
        done = subprocess.run(command, input=f"[{', '.join(new)}]", capture_output=True, text=True)
        failure = [{"error": (done.stderr.strip() or "killed").splitlines()[-1]}] * len(new)
        known.update(zip(new, failure if done.returncode else json.loads(done.stdout.splitlines()[-1]), strict=True))
    return [known[key] for key in keys]


def outcomes(rows, folder, known, batched):
    """The variants' tables show no memory, so there a process takes all of a variant's rows, and fewer runs."""
    batches = itertools.groupby(rows, key=lambda row: row.title.split(" / ")[-1] if batched else row.title)
    for batch in (list(group) for _, group in batches):
        ours, peers = (
            measure(jobs, folder, known, 1 if batched else 8) if jobs[0] else [None]
            for jobs in ([row.ours for row in batch], [row.peer for row in batch])
        )
        for row, one, peer in zip(batch, ours, peers, strict=True):
            comparable = row.compare and peer and "error" not in one | peer
            yield tables.Outcome(
                row, one, peer, disagreements(row, one["answer"], peer["answer"]) if comparable else []
            )


def disagreements(row, ours, peer):
    relative, absolute = TOLERANCES.get(row.ours.arguments.get("name"), TOLERANCES[None])
    # NannyML bins these two coarsely; the tests hold ours to SciPy's.
    shared = [name for name in ours if name in peer and not name.endswith(("kolmogorov_smirnov", "wasserstein"))]
    if ours and not shared:
        return ["nothing to compare"]
    return [
        name
        for name in shared
        if len(ours[name]) != len(peer[name])
        or not np.allclose(np.array(ours[name], float), np.array(peer[name], float), relative, absolute, equal_nan=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default the first three")
    parser.add_argument("--only", default="", help="a pattern for the rows' titles; the docs are then left alone")
    parser.add_argument("--folder", type=Path, default=HERE / "data", help="for the data and NannyML's environment")
    parser.add_argument("--reuse", action="store_true", help="take NannyML's figures from the folder's last runs")
    options = parser.parse_args()
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    peers_file = folder / "nannyml.json"
    peers = json.loads(peers_file.read_text()) if peers_file.exists() else {}

    for suite in options.suites or list(SUITES)[:3]:
        known = dict(peers) if options.reuse else {}  # Afresh, since the machine's speed drifts between suites.
        results, rows = [], [row for row in SUITES[suite]() if re.search(options.only, row.title)]
        for outcome in outcomes(rows, folder, known, batched=suite not in tables.PEERS):
            results.append(outcome)
            print(" | ".join(outcome.cells()), flush=True)
            peers |= {key: value for key, value in known.items() if key.startswith('["nannyml"')}
            peers_file.write_text(json.dumps(peers))
            if not options.only:
                tables.rewrite(HERE.parent / "docs" / "benchmarks.md", suite, results)


if __name__ == "__main__":
    main()
