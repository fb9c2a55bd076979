"""Calculates the monitors of a monitor.toml, fitting each only when its reference or its settings have changed."""

import contextlib
import datetime
import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apportion.calculators.base import Calculator
from apportion.database.progress import progress
from apportion.database.session import connect, using
from apportion.database.templates import render
from apportion.engine.run import Request
from apportion.errors import ApportionError, InvalidArgumentsError, StorageError, require
from apportion.monitors.config import Config, Monitor
from apportion.monitors.store.delivery import now
from apportion.monitors.store.locks import Patience, attach
from apportion.report.writing import write_report
from apportion.results.result import Result
from apportion.source.files import find_files
from apportion.source.opening import find_table, is_table_name, quote_table_name
from apportion.storage import load

WAREHOUSE = "warehouse"


@dataclass(frozen=True)
class Fit:
    calculator: Calculator
    digest: str
    """Changes with the settings, and with the reference's content."""
    time: datetime.datetime
    state: Path

    def save(self) -> None:
        """Keep the fitted state for the next run, in place of the monitor's earlier one."""
        if not self.state.exists():
            self.state.parent.mkdir(parents=True, exist_ok=True)
            self.calculator.save(self.state)
        for stale in self.state.parent.glob(self.state.name.replace(self.digest, "[0-9a-f]" * len(self.digest))):
            if stale != self.state:
                stale.unlink(missing_ok=True)


class Monitoring:
    def __init__(self, config: Config, resources: dict[str, Any], tell: Callable[[str], None]) -> None:
        self.config, self.patience = config, Patience(config.wait, tell)
        self.connection = connect(**config.resources | {key: value for key, value in resources.items() if value})
        self._fingerprints: dict[str, object] = {}
        if config.database:
            require(config.database.exists(), f"The database {config.database} does not exist.")
            attach(self.connection, config.database, WAREHOUSE, self.patience, read_only=True)
            self.use(WAREHOUSE)
            for name in config.bare_names:
                if (config.path.parent / name).is_dir():
                    find_table(self.connection, name, config.path.parent)  # Refuses a name that is both.

    def use(self, database: str) -> None:
        with using(self.connection):
            self.connection.execute(f"USE {database}")

    def _fingerprint(self, reference: Any) -> object:
        """By content, so that a reference which was only copied or touched starts no new fit."""
        if reference is None:
            return None
        if is_table_name(reference):
            with using(self.connection):
                return self.connection.sql(render("store.fingerprint", table=quote_table_name(reference))).fetchall()
        digests = []
        for path in find_files(reference if isinstance(reference, list) else [reference])[1]:
            with path.open("rb") as file:
                digests.append(
                    ([part for part in path.parts if "=" in part], hashlib.file_digest(file, "sha256").digest())
                )
        return digests

    def fit(self, monitor: Monitor) -> Fit:
        if (reference := str(monitor.reference)) not in self._fingerprints:
            self._fingerprints[reference] = self._fingerprint(monitor.reference)
        made_of = repr((monitor.kind.__name__, monitor.settings, self._fingerprints[reference]))
        digest = hashlib.sha256(made_of.encode()).hexdigest()[:16]
        state = self.config.state / f"{monitor.name}.{digest}.apportion"
        try:
            calculator = load(state, connection=self.connection)
            calculator.reference = monitor.reference and Request(monitor.reference)
        except StorageError:  # Absent or damaged state is only a reason to fit again.
            with contextlib.suppress(OSError):
                state.unlink()
            calculator = monitor.calculator(self.connection)
            if monitor.reference is not None:
                with progress(f"Fitting {monitor.name}"):
                    calculator.fit(monitor.reference)
        return Fit(calculator, digest, now(), state)

    def calculate(
        self, monitor: Monitor, calculator: Calculator, since: datetime.datetime | None = None, storing: bool = False
    ) -> Result:
        request = Request(monitor.data, monitor.targets, monitor.identifier_column_name, since, spans=storing)
        with progress(f"Calculating {monitor.name}"):
            return calculator.run(request, storing and monitor.include_instance_metrics)

    def results(self, name: str | None = None) -> dict[str, Result]:
        found = {}
        for monitor in self.config.chosen(name):
            with _naming(monitor):
                found[monitor.name] = self.calculate(monitor, self.fit(monitor).calculator)
        return found

    def report(self, results: dict[str, Result], path: Path) -> None:
        config = self.config
        with progress("Writing the report"):
            write_report(results, path, by=config.explain_by, show_columns=config.show_columns, title=config.title)

    def sql(self, name: str | None, instances: bool) -> str:
        """With several monitors, one that cannot be exported is a comment that says why."""
        monitors, statements = self.config.chosen(name), []
        for monitor in monitors:
            try:
                with _naming(monitor):
                    query = self.fit(monitor).calculator.to_sql(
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


@contextlib.contextmanager
def _naming(monitor: Monitor) -> Iterator[None]:
    try:
        yield
    except ApportionError as error:
        raise type(error)(f"In [monitors.{monitor.name}]: {error}") from error
