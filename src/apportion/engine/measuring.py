"""Measures every component in every chunk, and keeps the rows' contributions if they were asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from apportion.engine.job import Job
from apportion.engine.pieces import pieces
from apportion.engine.ranking import rank_rows
from apportion.engine.reduction import Reduction, precisely
from apportion.engine.rows import Rows
from apportion.errors import UndefinedMetricError
from apportion.metrics.classification import needing
from apportion.metrics.components import Component
from apportion.metrics.ranked import Ranked
from apportion.metrics.shapes import PROBABILITIES, VarianceShare
from apportion.plan.spec import REREAD

_FIELDS = {"value": "DOUBLE", "rows_used": "BIGINT", "cause": "VARCHAR", "own_error": "DOUBLE", "imprecise": "BOOLEAN"}


@dataclass(frozen=True)
class Measurement:
    job: Job
    reduction: Reduction
    rows: Rows
    """Their steps have `observations` and `chunks`, and `found` if the layout has steps of its own."""
    tables: Mapping[str, str] = field(default_factory=dict)
    """What those steps read, once they have run: `chunks`, `found` and the `kept` rows."""

    def _dated(self) -> Rows:
        job, rows, period = self.job, self.rows, self.job.spec.chunking.period
        if period and job.layout.counts_empty_periods:
            known = job.task.reference_segments
            rows = rows.then("engine/chunks.every_period", "every_period", sums=self.reduction.sums, known=known)
        return rows.then(
            "engine/chunks.calendar", "calendar", period=period, times=job.times, zone=job.spec.reading.timezone
        )

    def select(self, body: str = "SELECT * FROM measured") -> str:
        """A query over `measured`, which has one row a chunk, segment and component."""
        reduction, own = self.reduction, self.job.layout.own_steps
        found = own.columns if own else ()
        parts = {name: [getattr(one, name) or "NULL" for one in reduction.formulas] for name in _FIELDS}
        parts["realized"] = [formula.value for formula in reduction.realized]
        lists = {
            name: (sql or ["NULL"], _FIELDS.get(name, "DOUBLE")) for name, sql in parts.items() if name not in found
        }
        shared = {}
        if self.job.plan.one_formula:  # Each component's sums take the names of the first one's.
            shared = {name: f"CAST({sql[0]} AS {kind})" for name, (sql, kind) in lists.items()}
            lists = {names[0]: (list(names), "") for names in zip(*reduction.sums_read, strict=True)}
        context = {"reduction": reduction, "lists": lists, "shared": shared, "found": found}
        return self._dated().then("engine/measure.long_form", "measured", **context).select(body)

    def by_row(self, template: str, components: Sequence[Component], **context: object) -> str:
        """A query over the rows, each beside its chunk's sums."""
        numbers = [self.job.layout.components.index(component) for component in components]
        columns = [(self.job.layout.components[at], at, self.reduction.formulas[at]) for at in numbers]
        return self._dated().query(template, columns=columns, **context)

    def let_go(self) -> None:
        """Free all but the kept rows and their chunks."""
        for session in {self.job.source.session, self.rows.session}:
            session.release(keep=tuple(self.tables.values()) if session is self.rows.session else ())


def _ranks_rows(by_row: Sequence[Component]) -> bool:
    return any(isinstance(component.definition, Ranked) for component in by_row)


def reduction_of(job: Job, rows: Rows, by_row: Sequence[Component]) -> Reduction:
    brackets = dict(zip(job.layout.columns, job.model["brackets"], strict=True)) if job.plan.bracket_medians else {}
    return Reduction(rows, job.layout, _ranks_rows(by_row), watches_outputs=job.watches_outputs, brackets=brackets)


def _reduced(job: Job, reduction: Reduction, rows: Rows, by_row: Sequence[Component]) -> Rows:
    own = job.layout.own_steps
    rows = reduction.reduced(rows, rereads=bool(by_row or own), valued=bool(by_row))
    return replace(rows, steps=(*rows.steps, own.render(rows, job.model))) if own else rows


def as_one_query(job: Job, rows: Rows, by_row: Sequence[Component] = ()) -> Measurement:
    """Nothing runs yet. The rows themselves are ranked only if a ranked metric's row values are wanted."""
    rows = rank_rows(rows, job.layout.ranking, job.layout.ranked if _ranks_rows(by_row) else [])
    reduction = reduction_of(job, rows, by_row)
    return Measurement(job, reduction, _reduced(job, reduction, rows, by_row))


def in_pieces(job: Job, rows: Rows, by_row: Sequence[Component]) -> Measurement:
    """Reduce each piece now, and join their small results.

    Rows that are wanted are kept, and outlast the source, so contributions can never disagree with the values.
    """
    layout, size = job.layout, max((one.rows for one in job.plan.pieces), default=rows.size)
    reduction, session = reduction_of(job, replace(rows, size=size), by_row), rows.session
    tables: dict[str, str] = {}
    ranked = layout.ranked if _ranks_rows(by_row) else []
    spent = [
        *rows.stamps,
        *(layout.ranking.scores if layout.ranking and not needing(PROBABILITIES, layout.metrics) else ()),
    ]
    for piece in pieces(rows, "Measuring"):
        if by_row:
            piece = rank_rows(piece, layout.ranking, ranked, influence=job.task.purpose == REREAD).keep()
        reduced = _reduced(job, reduction, piece, by_row)
        for name in ["found"] * bool(layout.own_steps) + ["chunks"]:
            tables[name] = session.store(reduced.select(f"SELECT * FROM {name}"), tables.get(name))
        if by_row and job.plan.pieces:  # They will spill, so what only the sums needed is left behind.
            tables["kept"] = piece.add("needed", {}, without=spent).keep(table=tables.get("kept")).name
            session.drop(piece.name)
        elif by_row:
            tables["kept"] = piece.name
    return from_tables(job, reduction, rows, tables)


def from_tables(job: Job, reduction: Reduction, rows: Rows, tables: Mapping[str, str]) -> Measurement:
    joined = replace(rows, steps=(), costly=False)
    for name, table in sorted(tables.items(), reverse=True):
        joined = replace(joined, name=table)
        joined = reduction.observed(joined) if name == "kept" else joined.only(name)
    return Measurement(job, reduction, joined, tables)


def _require_enough_rows(components: Sequence[Component], table: pa.Table) -> None:
    for at, definition in enumerate(component.definition for component in components):
        is_strict = isinstance(definition, VarianceShare) and definition.zero_division == "raise"
        if is_strict and len(table.filter((pc.field("component") == at) & (pc.field("rows_used") < 2))):
            raise UndefinedMetricError(getattr(definition, "too_few_rows"))  # noqa: B009


def _here(job: Job, rows: Rows, by_row: Sequence[Component]) -> Measurement:
    return in_pieces(job, rows, by_row) if by_row or job.plan.pieces else as_one_query(job, rows)


def measure(
    job: Job,
    rows: Rows,
    by_row: Sequence[Component] = (),
    select: Callable[[Measurement], str] = Measurement.select,
    reduce: Callable[[Job, Rows, Sequence[Component]], Measurement] = _here,
) -> tuple[Measurement, pa.Table]:
    """Run it, and keep the rows if some components are wanted `by_row`."""

    def attempt(rows: Rows) -> tuple[Measurement, pa.Table]:
        measurement = reduce(job, rows, by_row)
        return measurement, rows.session.small_arrow(select(measurement))

    measurement, table = precisely(rows, attempt)
    _require_enough_rows(job.layout.components, table)
    return measurement, table
