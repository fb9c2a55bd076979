"""The store's tables: which are ours, and what a delivery does to them."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from apportion.database.templates import identifier, literal, render
from apportion.errors import StorageError
from apportion.monitors.store.delivery import FITS, RUNS, new_run_id, now
from apportion.monitors.store.forms import Form
from apportion.source.columns import Column
from apportion.tables.names import CHUNK_COLUMNS, VALUE_COLUMNS

FORMAT_VERSION = 1
REGISTER, RUN_LOG, FIT_LOG = "apportion_store", "apportion_runs", "apportion_fits"
HISTORY, RESULTS = "apportion_history", "apportion_results"
INCIDENT_LOG, FINDING_LOG, MESSAGE_LOG = "apportion_incidents", "apportion_findings", "apportion_messages"
_SIGNATURES = {"_chunks": {*CHUNK_COLUMNS, *VALUE_COLUMNS}, "_instances": {"chunk_period", "chunk_key", "chunk_index"}}


def earlier_instances(monitor: str) -> str:
    return f"apportion_earlier_{monitor}"


def table_names(monitor: str, with_instances: object) -> list[str]:
    return [f"{monitor}_chunks", *[f"{monitor}_instances", earlier_instances(monitor)] * bool(with_instances)]


class Store:
    def __init__(self, form: Form) -> None:
        self.form, self._session = form, form.session
        self._session.fetch("SET TimeZone = 'UTC'")
        self._is_numbered = "format_version" in form.columns(REGISTER) if form.has(REGISTER) else False
        listed = self.records(REGISTER) if self._is_numbered else []
        if (version := max((row["format_version"] for row in listed), default=0)) > FORMAT_VERSION:
            raise StorageError(
                f"{form.path} has format version {version}, and this apportion reads up to {FORMAT_VERSION}. "
                "Upgrade apportion."
            )
        names = [row["table_name"] for row in listed] if self._is_numbered else self._unnumbered_tables()
        self.ours = [name for name in names if form.has(name) and self._looks_ours(name)]

    def _looks_ours(self, name: str) -> bool:
        signature = next((columns for ending, columns in _SIGNATURES.items() if name.endswith(ending)), set())
        return name.startswith("apportion_") or signature <= self.form.columns(name).keys()

    def _unnumbered_tables(self) -> list[str]:
        """The first stores had no register, so their tables are known by their columns."""
        monitors = [name.removesuffix("_chunks") for name in self.form.names() if name.endswith("_chunks")]
        found = (name for name in monitors if _SIGNATURES["_chunks"] <= self.form.columns(f"{name}_chunks").keys())
        return [f"{monitor}{ending}" for monitor in found for ending in _SIGNATURES]

    def owns(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.ours)

    def require_free(self, names: Iterable[str]) -> None:
        for name in (REGISTER, RUN_LOG, FIT_LOG, HISTORY, RESULTS, INCIDENT_LOG, FINDING_LOG, MESSAGE_LOG, *names):
            if self.form.has(name) and not self.owns(name):
                raise StorageError(
                    f"{self.form.path} has a table called {name} that apportion did not make, and it would be "
                    "overwritten. Rename that table or the monitor, or name another output."
                )

    def claim(self, name: str) -> str:
        if not self.owns(name):
            self.require_free([name])
            self.ours.append(name)
        return name

    def table(self, name: str, where: str = "true") -> pa.Table | None:
        if name != REGISTER and not self.owns(name):
            return None
        return self._session.arrow(f"SELECT * FROM {self.form.source(name)} WHERE {where}")

    def records(self, name: str, where: str = "true") -> list[dict[str, Any]]:
        table = self.table(name, where)
        return [] if table is None else table.to_pylist()

    def replace(self, name: str, table: pa.Table) -> None:
        self.form.replace(self.claim(name), f"SELECT * FROM {self._session.register(table)}")

    def append(self, table: str, records: Sequence[Mapping[str, Any]], schema: pa.Schema) -> None:
        rows = self._session.register(pa.Table.from_pylist(list(records), schema))
        self.form.insert(self.claim(table), f"SELECT * FROM {rows}")

    def latest_fit(self, monitor: str) -> dict[str, Any] | None:
        fits = self.records(FIT_LOG, f"lower(monitor) = lower({literal(monitor)})")
        return max(fits, key=lambda fit: fit["fit_id"], default=None)

    def last_start(self, monitor: str, moment: datetime.datetime) -> datetime.datetime | None:
        """The start of the last stored chunk that has rows and begins no later than the moment."""
        return self.form.run("monitors/store.last_start", chunks=self.form.source(f"{monitor}_chunks"), moment=moment)[
            0
        ][0]

    def fit_id(self, fit: Mapping[str, Any]) -> int:
        latest = self.latest_fit(fit["monitor"])
        if latest and latest["digest"] == fit["digest"]:
            return latest["fit_id"]
        if latest and latest["digest"] and latest["reference_digest"] != fit["reference_digest"]:
            # What was judged by the earlier reference stays so. The merge says which chunks are news to this one.
            fit = {**fit, "judged_from": datetime.datetime(9000, 1, 1)}
        elif latest:
            fit = {**fit, "judged_from": latest["judged_from"]}
        fit_id = 1 + max((earlier["fit_id"] for earlier in self.records(FIT_LOG)), default=0)
        self.append(FIT_LOG, [{**fit, "fit_id": fit_id}], FITS)
        return fit_id

    def has_seen(self, monitor: str, digest: str | None, chunks: pa.Table) -> bool:
        """Whether a run has judged that fit of the monitor, up to the last of those chunks."""
        fit, last = self.latest_fit(monitor), chunks.slice(len(chunks) - 1).to_pylist()[0]
        if not (fit and fit["digest"] == digest and self.owns(INCIDENT_LOG)):
            return False
        same = f"fit_id = {fit['fit_id']} AND chunk_key = {literal(last['chunk_key'])} AND rows >= {last['rows']}"
        return bool(self.records(HISTORY, same))

    def _imported(self, table: str) -> str:
        """An unnumbered store's long table in the columns that all monitors share."""
        types = self._session.types(table)
        names = list(types)
        segments = [
            *names[len(CHUNK_COLUMNS) : names.index(VALUE_COLUMNS[0])],
            *names[names.index(VALUE_COLUMNS[-1]) + 1 :],
        ]
        texts = {name: Column(identifier(name), types[name]).text for name in segments}
        shared = (*CHUNK_COLUMNS, *VALUE_COLUMNS)
        return f"({render('monitors/store.imported', table=table, segments=texts, shared=shared)})"

    def migrate(self) -> None:
        """Enter the tables of an unnumbered store into the history. They stay as they are."""
        for table in [] if self._is_numbered else [name for name in self.ours if name.endswith("_chunks")]:
            run = {"run_id": new_run_id(), "monitor": table.removesuffix("_chunks"), "started_at": now()}
            run["fit_id"] = self.fit_id({"monitor": run["monitor"], "fitted_at": now(), "digest": None})
            imported = render("monitors/store.as_history", table=self._imported(self.form.source(table)), run=run)
            self.form.insert(self.claim(HISTORY), imported)
            self.append(RUN_LOG, [run | {"outcome": "imported"}], RUNS)

    def close(self) -> None:
        if self.owns(HISTORY):
            self.form.view(self.claim(RESULTS), HISTORY, "is_current")
        self.claim(REGISTER)
        self.form.replace(REGISTER, render("monitors/store.register", version=FORMAT_VERSION, tables=self.ours))
