"""`apportion run`: computes every monitor with the store closed, and then writes them all in one short turn."""

import contextlib
import datetime
import functools
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.chunks import PeriodBasedChunker
from apportion.database.progress import progress
from apportion.database.session import using
from apportion.engine.run import Run
from apportion.errors import ApportionError, InvalidDataError, StorageError, require
from apportion.monitors.config import Monitor
from apportion.monitors.guards import require_apart, require_inputs
from apportion.monitors.monitoring import WAREHOUSE, Fit, Monitoring
from apportion.monitors.store import forms
from apportion.monitors.store.coverage import Extent, Span
from apportion.monitors.store.delivery import Delivery, new_run_id, now, park, parked_runs, unpark
from apportion.monitors.store.locks import LockedError, Patience
from apportion.monitors.store.merging import Kept, deliver
from apportion.monitors.store.tables import HISTORY_ONLY, Store, table_names
from apportion.results.result import Result

_GLANCE = Patience(2)


@dataclass
class Night:
    run_id: str = field(default_factory=new_run_id)
    results: dict[str, Result] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)


@dataclass(frozen=True)
class _Resumable:
    """From where a monitor can be recomputed, as long as its fit is the stored one."""

    digest: str | None
    start: datetime.datetime | None


def _shares_file(monitoring: Monitoring) -> bool:
    config = monitoring.config
    return bool(config.database and config.database.resolve() == config.output.resolve())


@contextlib.contextmanager
def read_store(monitoring: Monitoring, patience: Patience) -> Iterator[Store]:
    shared = WAREHOUSE if _shares_file(monitoring) else None
    with forms.reading(monitoring.connection, monitoring.config.output, patience, shared) as form:
        yield Store(form)


@contextlib.contextmanager
def write_store(monitoring: Monitoring) -> Iterator[Store]:
    connection, path, shared = monitoring.connection, monitoring.config.output, _shares_file(monitoring)
    ours: list[str] = []
    if shared:
        with using(connection):
            connection.execute(f"USE memory; DETACH DATABASE IF EXISTS {WAREHOUSE}")
    try:
        with forms.writing(connection, path, monitoring.patience, WAREHOUSE if shared else "results", ours) as form:
            if monitoring.config.database:
                monitoring.use(WAREHOUSE)
            store = Store(form)
            store.migrate()
            yield store
            store.close()
            ours += store.ours
    except (InvalidDataError, OSError) as error:
        raise StorageError(f"Cannot write to {path}, and the earlier results are unchanged: {error}") from error


def _look_ahead(
    monitoring: Monitoring, monitors: Sequence[Monitor], since: datetime.datetime | None
) -> dict[str, _Resumable] | None:
    """Refuse a clash of names before any work, and find where to resume. A locked store can only be asked later."""
    with contextlib.suppress(LockedError), read_store(monitoring, _GLANCE) as store:
        store.require_free(name for one in monitors for name in table_names(one.name, one.include_instance_metrics))
        return {
            one.name: _Resumable((store.latest_fit(one.name) or {}).get("digest"), store.last_start(one.name, since))
            for one in monitors
            if since and store.owns(f"{one.name}_chunks")
        }
    return None


def _start(
    monitor: Monitor, fit: Fit, since: datetime.datetime | None, stored: dict[str, _Resumable] | None
) -> datetime.datetime | None:
    """Where to recompute from, so that the store ends as a full run would leave it. None is everything."""
    chunker = fit.calculator.chunks
    if since is None or stored is None or not isinstance(chunker, PeriodBasedChunker):
        return None
    if monitor.name not in stored:
        return chunker.start_of(since)
    # Without score columns, a class that appears in one chunk enters every chunk's average.
    options = monitor.options
    open_classes = options.get("problem_type") == "classification_multiclass" and "y_pred_proba" not in options
    return None if open_classes or stored[monitor.name].digest != fit.digest else stored[monitor.name].start


def _census(result: Result, spans: Sequence[Span]) -> list[Extent] | None:
    first, last = zip(*spans, strict=True)
    with contextlib.suppress(InvalidDataError), Run(result.calculator, result.request, again=True) as run:
        layout = run.layout()
        table = run.session.register(pa.table({"place": range(len(spans)), "first_time": first, "last_time": last}))
        query = run.rows(layout, by_row=False).query("store.census", spans=table, labelled=layout.labelled)
        return [Extent(*found) for found in run.session.fetch(query)]
    return None


def _for_history(result: Result) -> pa.Table:
    table, public = result.table, result.to_arrow()
    labelled = np.round(table["rows"].to_numpy() * (1 - table["targets_missing_rate"].to_numpy()))
    found: dict[str, Any] = {"rows_labelled": pa.array(labelled, from_pandas=True)}
    if "first_ts" in table.column_names:
        found |= {"first_time": table["first_ts"], "last_time": table["last_ts"]}
    for name in HISTORY_ONLY:
        public = public.append_column(f"apportion_{name}", found.get(name, pa.nulls(len(table))))
    return public


def _compute(
    monitoring: Monitoring, monitor: Monitor, delivery: Delivery, night: Night, since: Any, stored: Any
) -> None:
    fit = monitoring.fit(monitor)
    calculator = fit.calculator
    result = monitoring.calculate(monitor, calculator, _start(monitor, fit, since, stored), storing=True)
    night.results[monitor.name] = result
    delivery.fit = {"fitted_at": fit.time, "calculator": monitor.kind.__name__, "settings": monitor.settings}
    delivery.fit |= {"reference": delivery.run["reference"], "digest": fit.digest}
    delivery.fit["clock"] = f"{calculator.timestamp_column} in {calculator.timezone}"
    delivery.chunks, delivery.census = _for_history(result), functools.partial(_census, result)
    if instances := result.instances:
        delivery.instances = lambda: instances.session.stream(instances.select())
    analysis = result.filter(period="analysis").table
    delivery.run["rows"] = max(analysis["end_index"].to_pylist()) + 1
    fit.save()
    require_inputs(result, labels_too=False)


def run(
    monitoring: Monitoring, since: datetime.datetime | None = None, name: str | None = None, *, replace: bool = False
) -> Night:
    config, night, deliveries = monitoring.config, Night(), []
    monitors = config.chosen(name)
    for monitor in monitors if since else ():
        periodic = isinstance(monitor.calculator(None).chunks, PeriodBasedChunker)
        require(periodic, f"--since needs period chunks, and [monitors.{monitor.name}] has no chunk_period.")
    require_apart(config)
    stored = _look_ahead(monitoring, monitors, since)

    for monitor in monitors:
        started = time.perf_counter()
        sources = {key: getattr(monitor, key) for key in ("data", "reference", "targets")}
        logged = {key: "\n".join(value) if isinstance(value, list) else value for key, value in sources.items()}
        logged |= {"run_id": night.run_id, "monitor": monitor.name, "started_at": now(), "outcome": "done"}
        deliveries.append(delivery := Delivery(logged, replace=replace))
        try:
            _compute(monitoring, monitor, delivery, night, since, stored)
        except Exception as error:  # Whatever went wrong, the other monitors' results are still worth storing.
            message = str(error) if isinstance(error, ApportionError | OSError) else repr(error)
            night.errors.append(f"In [monitors.{monitor.name}]: {message}")
            logged |= {"outcome": "failed", "message": message}
        logged["seconds"] = time.perf_counter() - started

    waiting = config.state / f"waiting-for-{config.output.name}"
    try:
        with progress("Writing results"), write_store(monitoring) as store:
            earlier = parked_runs(waiting)
            for delivery in (*(one for parked in earlier for one in unpark(parked)), *deliveries):
                night.kept += deliver(store, delivery)
    except LockedError as error:
        park(deliveries, waiting)
        night.errors.append(f"{error} This run's results are safe in {waiting}, and the next run will store them.")
        return night
    for parked in earlier:
        with contextlib.suppress(OSError):  # Another run may have stored it too. Its id keeps it from counting twice.
            shutil.rmtree(parked.rename(parked.with_name(f".{parked.name}")))
    return night
