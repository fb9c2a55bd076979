"""`apportion run`: computes every monitor with the store closed, and then writes them all in one short turn."""

import contextlib
import dataclasses
import datetime
import functools
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from apportion.database.progress import progress
from apportion.errors import ApportionError, InvalidDataError, StorageError, require
from apportion.incidents.evidence import evidence_of
from apportion.monitors.config import Config, Monitor
from apportion.monitors.fitting import Fit, Waiting
from apportion.monitors.guards import require_apart, require_inputs
from apportion.monitors.labels import arrived, unmatched_labels
from apportion.monitors.ledger import NEW, ONGOING, Change, judge
from apportion.monitors.monitoring import Monitoring
from apportion.monitors.notifying import MESSAGES, message_of, send_all, usable
from apportion.monitors.store.coverage import Extent, Span
from apportion.monitors.store.delivery import Delivery, new_run_id, now, park, parked_runs, unpark
from apportion.monitors.store.locks import GLANCE, LockedError, only_writer
from apportion.monitors.store.merging import Kept, deliver
from apportion.monitors.store.tables import FIT_LOG, MESSAGE_LOG, Store, table_names
from apportion.monitors.vigil import Vigil
from apportion.plan.spec import REREAD
from apportion.results.result import Result


@dataclass
class Night:
    run_id: str = field(default_factory=new_run_id)
    results: dict[str, Result] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    up_to: str | None = None
    """The newest chunk that has been judged."""
    labels_up_to: str | None = None


@dataclass(frozen=True)
class _Resumable:
    """From where a monitor can be recomputed, as long as its fit is the stored one."""

    digest: str | None
    start: datetime.datetime | None


def _look_ahead(
    monitoring: Monitoring, monitors: Sequence[Monitor], since: datetime.datetime | None
) -> dict[str, _Resumable] | None:
    """Refuse a clash of names before any work, and find where to resume. A locked store can only be asked later."""
    with contextlib.suppress(LockedError), monitoring.read_store(GLANCE) as store:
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
    period = fit.calculator.spec.chunking.period
    if since is None or stored is None or not period:
        return None
    if monitor.name not in stored:
        return period.start_of(since)
    # Without score columns, a class that appears in one chunk enters every chunk's average.
    options = monitor.options
    open_classes = options.get("problem_type") == "classification_multiclass" and "y_pred_proba" not in options
    return None if open_classes or stored[monitor.name].digest != fit.digest else stored[monitor.name].start


def _census(result: Result, spans: Sequence[Span]) -> list[Extent] | None:
    first, last = zip(*spans, strict=True)
    with contextlib.suppress(InvalidDataError), result.calculator.reading(result.request, REREAD) as reading:
        job, session = reading.job(reading.layout()), reading.source.session
        table = session.register(pa.table({"place": range(len(spans)), "first_time": first, "last_time": last}))
        query = job.rows().query("monitors/store.census", spans=table, labelled=job.layout.labelled)
        return [Extent(*found) for found in session.fetch(query)]
    return None


def _compute(
    monitoring: Monitoring, monitor: Monitor, delivery: Delivery, night: Night, since: Any, stored: Any
) -> None:
    fit = monitoring.fit(monitor)
    calculator = fit.calculator
    result = monitoring.calculate(monitor, calculator, _start(monitor, fit, since, stored), storing=True)
    night.results[monitor.name] = result
    delivery.fit = {"fitted_at": fit.time, "calculator": monitor.kind.__name__, "settings": monitor.settings}
    delivery.fit |= {"reference": delivery.run["reference"], "digest": fit.digest}
    delivery.fit["clock"] = f"{calculator.spec.time} in {calculator.spec.reading.timezone}"
    delivery.fit["reference_digest"] = fit.reference_digest
    delivery.chunks, delivery.history = result.to_arrow(), evidence_of(result)
    delivery.census = functools.partial(_census, result)
    if instances := result.instances:
        delivery.instances = lambda: instances.session.stream(instances.select())
    analysis = result.filter(period="analysis").table
    delivery.run["rows"] = max(analysis["end_index"].to_pylist()) + 1
    fit.save()
    require_inputs(result, labels_too=False)


def _watch_labels(monitor: Monitor, result: Result, night: Night, unmatched: dict[str, int]) -> None:
    if monitor.targets:
        unmatched[monitor.name] = unmatched_labels(monitor, result.calculator, result.request.since)
        if not arrived(monitor) and (notice := f"No label file matches {monitor.targets} yet.") not in night.notices:
            night.notices.append(notice)


def _delivery(monitoring: Monitoring, monitor: Monitor, night: Night, vigil: Vigil, **options: Any) -> Delivery:
    started = time.perf_counter()
    sources = {key: getattr(monitor, key) for key in ("data", "reference", "targets")}
    if dates := monitor.reference_dates:
        sources["reference"] = f"the data from {dates[0] or 'its start'} to before {dates[1]}"
    logged = {key: "\n".join(value) if isinstance(value, list) else value for key, value in sources.items()}
    logged |= {"run_id": night.run_id, "monitor": monitor.name, "started_at": now(), "outcome": "done"}
    delivery = Delivery(logged, replace=options.pop("replace"))
    try:
        _compute(monitoring, monitor, delivery, night, **options)
        _watch_labels(monitor, night.results[monitor.name], night, vigil.unmatched)
    except Waiting as error:
        night.notices.append(f"{monitor.name} waits: {error}")
        logged |= {"outcome": "waiting", "message": str(error)}
    except Exception as error:  # Whatever went wrong, the other monitors' results are still worth storing.
        night.errors.append(f"In [monitors.{monitor.name}]: {_worded(error)}")
        logged |= {"outcome": "failed", "message": _worded(error)}
    logged["seconds"] = time.perf_counter() - started
    return delivery


def _worded(error: Exception) -> str:
    return str(error) if isinstance(error, ApportionError | OSError) else repr(error)


def _judge(store: Store, config: Config, night: Night, vigil: Vigil, names: set[str], backfill: bool) -> None:
    """`names` are the monitors of this run. A first run's incidents that closed long ago are worth no message."""
    try:
        judgement = judge(store, config, vigil, night.run_id)
    except Exception as error:  # The results are stored all the same, and the next run judges them.
        night.errors.append(f"The results could not be judged: {_worded(error)}")
        return
    if judgement:
        judgement.keep(store)
        night.up_to, night.labels_up_to = judgement.up_to, judgement.labels_up_to
        night.changes = [one for one in judgement.changes if one.change != ONGOING or names & {*one.record["monitors"]}]
        told = [one for one in night.changes if one.change != ONGOING and config.notify]
        told = [one for one in told if not (backfill and one.change == NEW and one.record["closed"])]
        written = {"run_id": night.run_id, "written_at": now()}
        if messages := [message_of(config.title, one.change, one.record) | written for one in told]:
            store.append(MESSAGE_LOG, messages, MESSAGES)


def _notify(monitoring: Monitoring, night: Night, pending: bool) -> None:
    """The store is closed while messages travel. A lock of its own keeps two runs from sending the same one."""
    config = monitoring.config
    addresses, errors = usable(config.notify)
    night.errors += errors
    if not (pending and addresses):
        return
    with only_writer(config.output, config.output.with_name(f".{config.output.name}.sending"), monitoring.patience):
        with monitoring.read_store() as store:
            waiting = store.records(MESSAGE_LOG, "delivered_at IS NULL")
        waiting.sort(key=lambda message: (message["written_at"], message["severity"]))
        night.errors += send_all(waiting, addresses)
        for message in waiting:
            if not errors and all(address.mark in message["delivered_to"] for address in addresses):
                message["delivered_at"] = now()

        def note_sent(store: Store) -> None:
            sent = {(message["run_id"], message["incident"]): message for message in waiting}
            messages = [sent.get((one["run_id"], one["incident"]), one) for one in store.records(MESSAGE_LOG)]
            store.replace(MESSAGE_LOG, pa.Table.from_pylist(messages, MESSAGES))

        monitoring.change_store(note_sent)


def run(
    monitoring: Monitoring,
    since: datetime.datetime | None = None,
    name: str | None = None,
    *,
    replace: bool = False,
    as_of: datetime.datetime | None = None,
) -> Night:
    config, night = monitoring.config, Night()
    monitors, vigil = config.chosen(name), Vigil(as_of or now(), config.fresh_within, config.mutes)
    for monitor in monitors if since else ():
        periodic = monitor.calculator(None).spec.chunking.period
        require(periodic, f"--since needs period chunks, and [monitors.{monitor.name}] has no chunk_period.")
    require_apart(config)
    options = {"since": since, "stored": _look_ahead(monitoring, monitors, since), "replace": replace}
    deliveries = [_delivery(monitoring, monitor, night, vigil, **options) for monitor in monitors]

    waiting = config.state / f"waiting-for-{config.output.name}"

    def write(store: Store) -> tuple[Night, list[Path], bool]:
        """It works on copies, since what it notes is true only if the store keeps the change."""
        noted = dataclasses.replace(night, errors=list(night.errors), kept=[])
        own = [dataclasses.replace(one, run=dict(one.run)) for one in deliveries]
        earlier, fits = parked_runs(waiting), len(store.records(FIT_LOG))
        for delivery in (*(one for parked in earlier for one in unpark(parked)), *own):
            noted.kept += deliver(store, delivery)
        _judge(store, config, noted, vigil, {one.name for one in monitors}, len(store.records(FIT_LOG)) > fits)
        return noted, earlier, bool(store.records(MESSAGE_LOG, "delivered_at IS NULL"))

    try:
        with progress("Writing results"):
            night, earlier, pending = monitoring.change_store(write)
    except LockedError as error:
        park(deliveries, waiting)
        night.errors.append(f"{error} This run's results are safe in {waiting}, and the next run will store them.")
        return night
    for parked in earlier:
        with contextlib.suppress(OSError):  # Another run may have stored it too. Its id keeps it from counting twice.
            shutil.rmtree(parked.rename(parked.with_name(f".{parked.name}")))
    try:
        _notify(monitoring, night, pending)
    except StorageError as error:
        night.errors.append(f"{error} The next run will send what is not noted as delivered.")
    return night
