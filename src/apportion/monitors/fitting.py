"""Fits a monitor only when its settings or its reference have changed, and keeps the fitted state between runs."""

import contextlib
import datetime
import hashlib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apportion.calculators.base import Calculator
from apportion.calculators.loading import load
from apportion.database.progress import progress
from apportion.database.session import Connection, using
from apportion.database.templates import render
from apportion.errors import InvalidDataError, NoRowsError, StorageError, UndefinedMetricWarning
from apportion.monitors.config import Monitor
from apportion.monitors.labels import open_source, targets_of
from apportion.monitors.store.delivery import now
from apportion.plan.spec import FIT
from apportion.source.files import find_files
from apportion.source.kinds.choosing import needs_reader, reader_of
from apportion.source.opening import is_table_name
from apportion.source.request import Request
from apportion.source.table import quote_table_name

_SHARED = 8
"""So many of a digest's characters are the same for all fits on one reference."""


class Waiting(InvalidDataError):
    """What the monitor needs is still to come: data after its reference, or an estimator's labels."""


@dataclass(frozen=True)
class Fit:
    calculator: Calculator
    digest: str
    """Changes with the settings, and with the reference's content."""
    reference_digest: str
    """Changes when the user moves the reference, but not when late rows or labels join it."""
    time: datetime.datetime
    state: Path

    def save(self) -> None:
        """Keep the fitted state for the next run, in place of the monitor's earlier one."""
        if not self.state.exists():
            self.state.parent.mkdir(parents=True, exist_ok=True)
            self.calculator.save(self.state)
        for stale in self.state.parent.glob(f"{self.state.name.split('.')[0]}.{'[0-9a-f]' * 16}*.apportion"):
            if stale != self.state:
                stale.unlink(missing_ok=True)


def quietly() -> warnings.catch_warnings:
    """Chunks that await their labels are usual in a monitor, and each has its note."""
    return warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _extent(calculator: Calculator, request: Request) -> tuple[int, int]:
    """The reference's rows, and how many of them have a label."""
    with calculator.reading(request, FIT) as reading:
        source = reading.source
        labels = [source.natural(name).sql for name in calculator.spec.labels[:1]]
        counted = source.session.one(render("monitors/store.count", table=source.table.sql, value=(*labels, "NULL")[0]))
        return source.row_count, counted[0]


class Fitter:
    def __init__(self, connection: Connection, folder: Path) -> None:
        self.connection, self.folder = connection, folder
        self._fingerprints: dict[str, object] = {"None": None}

    def _fingerprint(self, reference: Any, calculator: Calculator) -> object:
        """By content, so that a reference which was only copied or touched starts no new fit."""
        if is_table_name(reference):
            with using(self.connection):
                return self.connection.sql(
                    render("monitors/store.fingerprint", table=quote_table_name(reference))
                ).fetchall()
        if needs_reader(reference):
            with reader_of(reference) as reader:
                if (known := reader.fingerprint()) is not None:
                    return known
            source = open_source(calculator, reference, None)
            return source.session.fetch(render("monitors/store.fingerprint", table=source.table.sql))
        digests = []
        for path in find_files(reference if isinstance(reference, list) else [reference])[1]:
            with path.open("rb") as file:
                keys = [part for part in path.parts if "=" in part]
                digests.append((keys, hashlib.file_digest(file, "sha256").digest()))
        return digests

    def _request(self, monitor: Monitor, calculator: Calculator) -> Request | None:
        key, targets = monitor.identifier_column_name, targets_of(monitor, calculator)
        if dates := monitor.reference_dates:
            return Request(monitor.data, targets, key, since=dates[0], before=dates[1])
        if monitor.reference and monitor.targets and key:
            names = calculator.spec.labels
            source = open_source(calculator, monitor.reference, [key, *names])
            absent = (
                not source.has(name) or source.inspect("any_row", condition=f"{source.natural(name).sql} IS NULL")
                for name in names
            )
            if source.has(key) and any(absent):
                return Request(monitor.reference, targets, key, own_labels_first=True)
        return monitor.reference and Request(monitor.reference, identifier=key)

    def _extents(self, stem: str) -> list[tuple[int, ...]]:
        names = (path.suffixes[-2][1:] for path in self.folder.glob(f"{stem}.*-*.apportion"))
        return [tuple(map(int, name.split("-"))) for name in names]

    def _fullest(self, name: str, digest: str, calculator: Calculator, request: Request) -> str:
        """A reference that late rows or labels can join is fitted anew as it grows, but not as its files expire."""
        saved, under_any_settings = self._extents(f"{name}.{digest}"), self._extents(f"*.{digest[:_SHARED]}*")
        try:
            extent: tuple[int, ...] = _extent(calculator, request)
        except InvalidDataError as error:
            if not (saved or (under_any_settings and isinstance(error, NoRowsError))):
                raise InvalidDataError(f"In the reference: {error}") from error
            extent = (0, 0)
        if saved and min(new - old for new, old in zip(extent, max(saved), strict=True)) < 0:
            extent = max(saved)
        if not saved and under_any_settings and extent[0] < 0.75 * max(under_any_settings)[0]:
            raise InvalidDataError(
                f"New settings need a new fit, and only {extent[0]:,} of the reference's "
                f"{max(under_any_settings)[0]:,} rows are left. Move `reference` to dates that the data still has, "
                "or undo the change."
            )
        if calculator.is_estimator and not extent[1]:
            raise Waiting("No row of its reference has a label yet.")
        return f".{extent[0]}-{extent[1]}"

    def fit(self, monitor: Monitor) -> Fit:
        calculator = monitor.calculator(self.connection)
        if (reference := str(monitor.reference)) not in self._fingerprints:
            self._fingerprints[reference] = self._fingerprint(monitor.reference, calculator)
        reference_digest = _digest(self._fingerprints[reference], monitor.reference_dates)
        digest = _digest(reference_digest, monitor.data if monitor.reference_dates else None)[:_SHARED]
        digest += _digest(monitor.kind.__name__, monitor.settings)[_SHARED:]
        request = self._request(monitor, calculator)
        if request and (request.before or request.targets is not None):
            digest += self._fullest(monitor.name, digest, calculator, request)
        state = self.folder / f"{monitor.name}.{digest}.apportion"
        try:
            calculator = load(state, connection=self.connection)
            calculator.reference = request
        except StorageError:  # Absent or damaged state is only a reason to fit again.
            with contextlib.suppress(OSError):
                state.unlink()
            if request:
                with progress(f"Fitting {monitor.name}"), quietly():
                    calculator.fit_request(request)
        return Fit(calculator, digest, reference_digest, now(), state)
