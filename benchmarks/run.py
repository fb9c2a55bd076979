"""Makes the data, times apportion beside its peers, and rewrites the tables of docs/benchmarks.md."""

import argparse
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


def resolve(value, folder):
    if isinstance(value, Data):
        # In another process: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(datasets.make, folder, value.kind, value.rows, value.days, value.reference).result()
    if isinstance(value, dict) and "join" in value:
        return "".join(resolve(part, folder) for part in value["join"])
    return value


def measure(job, folder, known):
    """A job that several rows share is timed once."""
    arguments = json.dumps({name: resolve(value, folder) for name, value in job.arguments.items() if value is not None})
    key = f"{job.function} {arguments}"
    if key not in known:
        python = nannyml_python(folder) if job.function == "nannyml" else sys.executable
        done = subprocess.run([python, HERE / "worker.py", job.function, arguments], capture_output=True, text=True)
        known[key] = (
            {"error": (done.stderr.strip() or "killed").splitlines()[-1]}
            if done.returncode
            else json.loads(done.stdout.splitlines()[-1])
        )
        if done.returncode:
            print(done.stderr[-1500:], file=sys.stderr)
    return known[key]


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
    known = dict(peers) if options.reuse else {}

    for suite in options.suites or list(SUITES)[:3]:
        results = []
        for row in SUITES[suite]():
            if not re.search(options.only, row.title):
                continue
            ours, peer = measure(row.ours, folder, known), row.peer and measure(row.peer, folder, known)
            comparable = row.compare and peer and "error" not in ours | peer
            differing = disagreements(row, ours["answer"], peer["answer"]) if comparable else []
            results.append(tables.Outcome(row, ours, peer, differing))
            print(" | ".join(results[-1].cells()), flush=True)
            peers |= {key: value for key, value in known.items() if key.startswith("nannyml ")}
            peers_file.write_text(json.dumps(peers))
        if not options.only:
            tables.rewrite(HERE.parent / "docs" / "benchmarks.md", suite, results)


if __name__ == "__main__":
    main()
