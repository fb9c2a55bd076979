"""Seeded benchmark data, written once into a folder and reused."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

PART_ROWS = 1_000_000


def _pick(rng, names, rows):
    shares = 1 / np.arange(1, len(names) + 1)
    return pa.array(names).take(rng.choice(len(names), rows, p=shares / shares.sum()))


def _predictions(rng, ids, kind):
    rows = len(ids)
    x = rng.normal(size=(6, rows))
    x[1] += 0.6 * x[0]
    x[4] = np.exp(x[4])
    signal = x[0] + 0.5 * x[1] - 0.5 * x[2]
    logit = signal - 5.6 * (kind == "rare")
    score = 1 / (1 + np.exp(-1.3 * logit))
    truth, predicted = rng.random(rows) < 1 / (1 + np.exp(-logit)), score >= (0.05 if kind == "rare" else 0.5)
    expected = np.exp(3 + 0.3 * signal)
    columns = {
        "y": truth.astype(np.int64),
        "p": predicted.astype(np.int64),
        "score": score,
        "rounded": score.round(3),
        "amount": expected * np.exp(0.2 * rng.normal(size=rows)),
        "expected": expected,
        "weight": rng.gamma(2, size=rows),
        **{f"x{index}": values for index, values in enumerate(x)},
        "channel": _pick(rng, ["web", "branch", "phone", "partner"], rows),
        "product": _pick(rng, [f"product {index}" for index in range(12)], rows),
    }
    if kind == "text":
        words = pa.array(["stay", "churn"])
        columns |= {"y": words.take(columns["y"]), "p": words.take(columns["p"])}
        columns["id"] = pa.array((ids * 2654435761) % 2**40).cast(pa.string())
    return columns


def _classes(rng, rows, count):
    logits = rng.normal(size=(count, rows)) * 1.5
    scores = np.exp(1.2 * logits) / np.exp(1.2 * logits).sum(axis=0)
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    return {"y": truth, "p": scores.argmax(axis=0), **{f"score{index}": row for index, row in enumerate(scores)}}


def _part(rng, ids, kind):
    rows = len(ids)
    if kind.startswith("classes"):
        return _classes(rng, rows, int(kind.removeprefix("classes")))
    if kind.startswith("columns"):
        return {f"x{index}": rng.normal(size=rows) for index in range(int(kind.removeprefix("columns")))}
    if kind == "outputs":
        truths = rng.normal(5, 2, size=(4, rows))
        guesses = truths + rng.normal(size=truths.shape)
        return {f"{name}{k}": values[k] for name, values in (("y", truths), ("guess", guesses)) for k in range(4)}
    return _predictions(rng, ids, kind)


def _delta(path, source, by_channel):
    from deltalake import write_deltalake

    draft, file = path.with_name("draft-" + path.name), pq.ParquetFile(source)
    rows = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
    write_deltalake(draft, rows, partition_by=["channel"] if by_channel else None)
    return str(draft.rename(path))


def make(folder, kind, rows, days, reference=False):
    """The path of a data set. `kind` is plain, a variant, classes<n>, columns<n>, outputs, files or delta."""
    if kind.endswith(" parts"):  # The files of a Delta table without its log.
        table = Path(make(folder, kind.removesuffix(" parts"), rows, days, reference))
        if not (parts := table.with_name(f"{table.name}-parts")).exists():
            shutil.copytree(table, parts, ignore=shutil.ignore_patterns("_delta_log"), copy_function=os.link)
        return str(parts)
    name = f"{kind}-{rows}-{days}-{'reference' if reference else 'analysis'}"
    path = Path(folder) / (name + {"csv": ".csv", "files": "", "delta": ""}.get(kind.split("-")[0], ".parquet"))
    if path.exists():
        return str(path)
    if kind.startswith("delta"):
        return _delta(path, make(folder, "plain", rows, days, reference), kind == "delta-partitioned")
    draft = path.with_name("draft-" + path.name)
    rng = np.random.default_rng([rows, reference])
    order = rng.permutation(rows) if kind == "shuffled" else None
    start = np.datetime64("2024-06-01", "us") - np.timedelta64(days * reference, "D")
    step = rows // 5_000 if kind == "files" else PART_ROWS
    writer = None
    for first in range(0, rows, step):
        ids = np.arange(first, min(first + step, rows)) if order is None else order[first : first + step]
        times = pa.array(start + (ids * (days * 86_400e6 / rows)).astype("timedelta64[us]"))
        times = times.cast(pa.timestamp("us", "UTC")) if kind == "zoned" else times
        table = pa.table({"id": ids, "ts": times} | _part(rng, ids, kind))
        if kind == "files":
            draft.mkdir(exist_ok=True)
            pq.write_table(table, draft / f"{first:012}.parquet")
            continue
        writer = writer or (pyarrow.csv.CSVWriter if kind == "csv" else pq.ParquetWriter)(draft, table.schema)
        writer.write_table(table)
    if writer:
        writer.close()
    return str(draft.rename(path))
