"""What one run of one monitor hands to the store, and where it waits while the store is locked."""

import datetime
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from apportion.database.output import flush
from apportion.monitors.store.coverage import Census

_TEXT, _TIME, _COUNT = pa.string(), pa.timestamp("us"), pa.int64()
_TABLES = ("chunks", "history")
RUNS = pa.schema(
    {"run_id": _TEXT, "monitor": _TEXT, "fit_id": _COUNT, "started_at": _TIME, "seconds": pa.float64()}
    | dict.fromkeys(("data", "reference", "targets"), _TEXT)
    | dict.fromkeys(("rows", "chunks_stored", "chunks_kept"), _COUNT)
    | dict.fromkeys(("outcome", "message"), _TEXT)
)
FITS = pa.schema(
    {"fit_id": _COUNT, "monitor": _TEXT, "fitted_at": _TIME}
    | dict.fromkeys(("calculator", "settings", "reference", "digest", "reference_digest", "clock"), _TEXT)
    | {"judged_from": _TIME}
)


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)


def new_run_id() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


@dataclass
class Delivery:
    run: dict
    """Its row of the run log, which the store completes."""
    fit: dict | None = None
    chunks: pa.Table | None = None
    """The public long table. None if the monitor failed."""
    history: pa.Table | None = None
    """The same rows, in the columns that all monitors share."""
    instances: Callable[[], pa.RecordBatchReader] | None = None
    replace: bool = False
    census: Census = lambda spans: None


def park(deliveries: Sequence[Delivery], folder: Path) -> None:
    """Keep a run's results for the next run to store. They appear whole or not at all."""
    draft = folder / f".{deliveries[0].run['run_id']}"
    draft.mkdir(parents=True)
    try:
        for at, delivery in enumerate(deliveries):
            for name in _TABLES if delivery.chunks is not None else ():
                pq.write_table(getattr(delivery, name), draft / f"{at}.{name}")
            if delivery.instances:
                with (rows := delivery.instances()), pq.ParquetWriter(draft / f"{at}.instances", rows.schema) as writer:
                    for batch in rows:
                        writer.write_batch(batch)
        described = [{name: getattr(delivery, name) for name in ("run", "fit", "replace")} for delivery in deliveries]
        (draft / "run.json").write_text(json.dumps(described, default=str), encoding="utf-8")
        for file in draft.iterdir():
            flush(file)
        draft.rename(folder / draft.name[1:])
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def parked_runs(folder: Path) -> list[Path]:
    """The oldest first."""
    runs = (file.parent for file in folder.glob("[0-9]*/run.json"))
    return sorted(runs, key=lambda run: (run.name[:15], run.stat().st_mtime_ns))


def _reader(path: Path) -> Callable[[], pa.RecordBatchReader]:
    file = pq.ParquetFile(path)
    return lambda: pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())


def unpark(run: Path) -> Iterator[Delivery]:
    for at, described in enumerate(json.loads((run / "run.json").read_text(encoding="utf-8"))):
        for record, name in ((described["run"], "started_at"), (described["fit"], "fitted_at")):
            if record:
                record[name] = datetime.datetime.fromisoformat(record[name])
        tables = {name: pq.ParquetFile(file).read() for name in _TABLES if (file := run / f"{at}.{name}").exists()}
        instances = run / f"{at}.instances"
        yield Delivery(**described, **tables, instances=_reader(instances) if instances.exists() else None)
