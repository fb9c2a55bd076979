"""The monitors of a monitor.toml, on one connection with their store."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from apportion.calculators.base import Calculator
from apportion.database.progress import progress
from apportion.database.session import connect, using
from apportion.errors import (
    ApportionError,
    InvalidDataError,
    NoRowsError,
    NotExportableError,
    StorageError,
    require,
)
from apportion.incidents.incidents import Incidents, find_incidents
from apportion.monitors.config import Config, Monitor
from apportion.monitors.fitting import Fitter, Waiting, quietly
from apportion.monitors.labels import targets_of
from apportion.monitors.ledger import read_incidents
from apportion.monitors.store import forms
from apportion.monitors.store.locks import GLANCE, LockedError, Patience, attach
from apportion.monitors.store.remote import OvertakenError, RemoteStore
from apportion.monitors.store.tables import Store
from apportion.report.writing import write_report
from apportion.results.result import Result
from apportion.source.opening import find_table
from apportion.source.request import Request

WAREHOUSE = "warehouse"
Outcome = TypeVar("Outcome")


class Monitoring:
    def __init__(self, config: Config, resources: dict[str, Any], tell: Callable[[str], None]) -> None:
        self.config, self.patience = config, Patience(config.wait, tell)
        resources = config.resources | {key: value for key, value in resources.items() if value}
        if resources["spill_folder"]:  # A query runs in the folder of monitor.toml.
            resources["spill_folder"] = Path(resources["spill_folder"]).absolute()
        self.connection = connect(**resources)
        self.fit = Fitter(self.connection, config.state).fit
        self._remote = RemoteStore(config.remote_output) if config.remote_output else None
        self._digests: dict[str, str] = {}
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

    @property
    def _shares_file(self) -> bool:
        return bool(self.config.database and self.config.database.resolve() == self.config.output.resolve())

    def store_path(self) -> Path:
        """Where the store can be read now, if there is one."""
        return self._remote.fetch() if self._remote else self.config.output

    @contextlib.contextmanager
    def read_store(self, patience: Patience | None = None) -> Iterator[Store]:
        shared = WAREHOUSE if self._shares_file else None
        with forms.reading(self.connection, self.store_path(), patience or self.patience, shared) as form:
            yield Store(form)

    def change_store(self, change: Callable[[Store], Outcome]) -> Outcome:
        """All of the change is kept, or none. It is made again if another run wrote to a remote store meanwhile."""
        deadline = time.monotonic() + self.patience.seconds
        while True:
            place = self._remote.changing() if self._remote else contextlib.nullcontext(self.config.output)
            try:
                with place as path, self._write_store(path) as store:
                    return change(store)
            except OvertakenError:
                if time.monotonic() >= deadline:
                    raise

    @contextlib.contextmanager
    def _write_store(self, path: Path) -> Iterator[Store]:
        connection, shared = self.connection, self._shares_file
        ours: list[str] = []
        if shared:
            with using(connection):
                connection.execute(f"USE memory; DETACH DATABASE IF EXISTS {WAREHOUSE}")
        try:
            with forms.writing(connection, path, self.patience, WAREHOUSE if shared else "results", ours) as form:
                if self.config.database:
                    self.use(WAREHOUSE)
                store = Store(form)
                store.migrate()
                yield store
                store.close()
                ours += store.ours
        except (InvalidDataError, OSError) as error:
            name = self.config.remote_output or path
            raise StorageError(f"Cannot write to {name}, and the earlier results are unchanged: {error}") from error

    def calculate(
        self, monitor: Monitor, calculator: Calculator, since: datetime.datetime | None = None, storing: bool = False
    ) -> Result:
        if dates := monitor.reference_dates:
            since = max(since or dates[1], dates[1])
        targets = targets_of(monitor, calculator)
        request = Request(monitor.data, targets, monitor.identifier_column_name, since, spans=storing)
        try:
            with progress(f"Calculating {monitor.name}"), quietly():
                return calculator.run(request, storing and monitor.include_instance_metrics)
        except NoRowsError:
            if dates and since == dates[1]:
                raise Waiting("No data follows its reference yet.") from None
            raise

    def results(self, name: str | None = None) -> dict[str, Result]:
        found = {}
        for monitor in self.config.chosen(name):
            with _naming(monitor), contextlib.suppress(*[Waiting] * (name is None)):
                fit = self.fit(monitor)
                found[monitor.name], self._digests[monitor.name] = self.calculate(monitor, fit.calculator), fit.digest
        return found

    def _incidents(self, results: dict[str, Result]) -> Incidents:
        """The stored ones, with their history and notes, unless no run has seen these settings and chunks."""
        config = self.config
        with contextlib.suppress(LockedError), self.read_store(GLANCE) as store:
            if all(store.has_seen(name, self._digests.get(name), one.table) for name, one in results.items()):
                return read_incidents(store, config, with_courses=True)
        return find_incidents(results, false_alarms=config.false_alarms, mute=config.mutes)

    def report(self, results: dict[str, Result], path: Path) -> None:
        config = self.config
        with progress("Writing the report"):
            write_report(
                results,
                path,
                by=config.explain_by,
                show_columns=config.show_columns,
                title=config.title,
                incidents=self._incidents(results),
            )

    def sql(self, name: str | None, instances: bool) -> str:
        """With several monitors, one that cannot be exported is a comment that says why."""
        monitors, statements = self.config.chosen(name), []
        for monitor in monitors:
            try:
                with _naming(monitor), contextlib.chdir(self.config.path.parent):  # A query's paths start there.
                    query = self.fit(monitor).calculator.to_sql(
                        monitor.data,
                        targets=monitor.targets,
                        include_instance_metrics=instances and (monitor.include_instance_metrics or True),
                        identifier_column_name=monitor.identifier_column_name,
                    )
                statements.append(f"-- {monitor.name}\n{query};")
            except NotExportableError as error:
                if len(monitors) == 1:
                    raise
                statements.append(f"-- {error}")
        return "\n\n".join(statements)


@contextlib.contextmanager
def _naming(monitor: Monitor) -> Iterator[None]:
    try:
        yield
    except ApportionError as error:
        raise type(error)(f"In [monitors.{monitor.name}]: {error}") from error
