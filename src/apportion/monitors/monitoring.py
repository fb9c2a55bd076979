"""Runs the monitors of a monitor.toml, fitting each only when its reference or its settings have changed."""

import contextlib
import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apportion.calculators.base import Calculator
from apportion.chunks import PeriodBasedChunker
from apportion.database.progress import progress
from apportion.database.session import Session, connect
from apportion.database.templates import render
from apportion.engine.run import Request
from apportion.errors import ApportionError, InvalidArgumentsError, StorageError, require
from apportion.monitors.config import Config, Monitor
from apportion.monitors.store import Store, attach, open_store
from apportion.results.report import write_report
from apportion.results.result import Result
from apportion.source.files import find_files
from apportion.source.opening import is_table_name, quote_table_name
from apportion.storage import load


@dataclass(frozen=True)
class _Ready:
    calculator: Calculator
    state: Path
    reused: bool


class Monitoring:
    def __init__(self, config: Config, resources: dict[str, Any], *, writing: bool = False) -> None:
        self.config = config
        self.connection = connect(**config.resources | {key: value for key, value in resources.items() if value})
        self._shares_file = bool(config.database and config.database.resolve() == config.output.resolve())
        if config.database:
            require(config.database.exists(), f"The database {config.database} does not exist.")
            attach(self.connection, config.database, "warehouse", read_only=not (writing and self._shares_file))
            self.connection.execute("USE warehouse")

    def _fingerprint(self, reference: Any) -> object:
        if reference is None:
            return None
        if is_table_name(reference):
            return Session(self.connection).one(
                render("store.fingerprint", table=f"warehouse.{quote_table_name(reference)}")
            )
        files = find_files(reference if isinstance(reference, list) else [reference])[1]
        return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]

    def ready(self, monitor: Monitor) -> _Ready:
        digest = monitor.digest(self._fingerprint(monitor.reference), self.config.output)
        state = self.config.state / f"{monitor.name}.{digest}.apportion"
        with contextlib.suppress(StorageError):  # Absent or damaged state is only a reason to fit again.
            calculator = load(state, connection=self.connection)
            calculator.reference = monitor.reference and Request(monitor.reference)
            return _Ready(calculator, state, reused=True)
        calculator = monitor.calculator(self.connection)
        if monitor.reference is not None:
            with progress(f"Fitting {monitor.name}"):
                calculator.fit(monitor.reference)
        return _Ready(calculator, state, reused=False)

    def calculate(
        self, monitor: Monitor, calculator: Calculator, since: datetime.datetime | None = None, rows: bool = False
    ) -> Result:
        request = Request(monitor.data, monitor.targets, monitor.identifier_column_name, since)
        with progress(f"Calculating {monitor.name}"):
            return calculator.run(request, rows and monitor.include_instance_metrics)

    def results(self, name: str | None = None) -> dict[str, Result]:
        found = {}
        for monitor in self.config.chosen(name):
            with _naming(monitor):
                found[monitor.name] = self.calculate(monitor, self.ready(monitor).calculator)
        return found

    def report(self, results: dict[str, Result], path: Path) -> None:
        with progress("Writing the report"):
            write_report(results, path, by=self.config.explain_by, title=self.config.title)

    def sql(self, name: str | None, instances: bool) -> str:
        """With several monitors, one that cannot be exported is a comment that says why."""
        monitors, statements = self.config.chosen(name), []
        for monitor in monitors:
            try:
                with _naming(monitor):
                    query = self.ready(monitor).calculator.to_sql(
                        monitor.data,
                        targets=monitor.targets,
                        include_instance_metrics=instances and (monitor.include_instance_metrics or True),
                        identifier_column_name=monitor.identifier_column_name,
                    )
                statements.append(f"-- {monitor.name}\n{query};")
            except InvalidArgumentsError as error:
                if len(monitors) == 1 or not re.search("needs Python|has no contributions", str(error)):
                    raise
                statements.append(f"-- {error}")
        return "\n\n".join(statements)

    def _start(
        self, monitor: Monitor, ready: _Ready, store: Store, since: datetime.datetime
    ) -> datetime.datetime | None:
        """Where to recompute from, so that the store ends as a full run would leave it. None is everything."""
        chunker = ready.calculator.chunks
        assert isinstance(chunker, PeriodBasedChunker)
        if not store.has(f"{monitor.name}_chunks"):
            return chunker.start_of(since)
        # Without score columns, a class that appears in one chunk enters every chunk's average.
        open_classes = (
            monitor.options.get("problem_type") == "classification_multiclass" and "y_pred_proba" not in monitor.options
        )
        return None if open_classes or not ready.reused else store.last_start(monitor.name, since)

    def run(self, since: datetime.datetime | None, name: str | None = None) -> dict[str, Result]:
        monitors = self.config.chosen(name)
        for monitor in monitors if since else ():
            periodic = isinstance(monitor.calculator(None).chunks, PeriodBasedChunker)
            require(periodic, f"--since needs period chunks, and [monitors.{monitor.name}] has no chunk_period.")
        store = open_store(self.connection, self.config.output, "warehouse" if self._shares_file else None)
        results, fitted = {}, {}
        for monitor in monitors:
            with _naming(monitor):
                fitted[monitor.name] = ready = self.ready(monitor)
                start = since and self._start(monitor, ready, store, since)
                results[monitor.name] = self.calculate(monitor, ready.calculator, start, rows=True)
        with progress("Writing results"):
            store.write(results)
        # Saved last, so that saved state always means that the store was written with it.
        for monitor_name, ready in fitted.items():
            if not ready.reused:
                self.config.state.mkdir(parents=True, exist_ok=True)
                ready.calculator.save(ready.state)
                for stale in set(self.config.state.glob(f"{monitor_name}.*.apportion")) - {ready.state}:
                    stale.unlink()
        return results


@contextlib.contextmanager
def _naming(monitor: Monitor) -> Iterator[None]:
    try:
        yield
    except ApportionError as error:
        raise type(error)(f"In [monitors.{monitor.name}]: {error}") from error
