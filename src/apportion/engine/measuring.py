"""Measures every component in every chunk, and keeps the rows' contributions if they were asked for."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from apportion.chunks import PeriodBasedChunker
from apportion.database.templates import render
from apportion.engine.layout import Layout
from apportion.engine.long_form import LongForm
from apportion.engine.reduction import Reduction, rank_rows, ranked_metrics, share_in_memory
from apportion.engine.rows import Rows
from apportion.engine.run import Run
from apportion.metrics.components import Component

_FIELDS = {"value": "DOUBLE", "rows_used": "BIGINT", "cause": "VARCHAR", "own_error": "DOUBLE", "imprecise": "BOOLEAN"}


@dataclass
class Measurement:
    run: Run
    rows: Rows
    layout: Layout
    ranked_rows: bool = False
    centred: bool = False
    rereads: bool = False

    def __post_init__(self) -> None:
        run, chunker = self.run, self.run.calculator.chunks
        self.period = chunker if isinstance(chunker, PeriodBasedChunker) else None
        empty_periods = None
        if self.period and self.layout.counts_empty_periods:
            empty_periods = run.fitted.baseline["segment_key"].unique().to_pylist() if run.fitted else []
        self.reduction = Reduction(
            self.rows,
            self.layout,
            self.layout.components,
            run.row_count,
            ranked_rows=self.ranked_rows,
            centred=self.centred,
            rereads=self.rereads or self.layout.findings is not None,
            with_realized=True,
            empty_periods=empty_periods,
        )
        self._reduced = self.reduction.steps(run.stamps, valued=self.rereads)

    def _calendar(self) -> str:
        context = {"period": self.period, "timestamps": self.run.timestamps, "stamped": self.run.stamps}
        return render("chunks.calendar", rows=self.rows, zone=self.run.calculator.timezone, **context)

    def _steps(self) -> list[str]:
        findings = self.layout.findings
        plan, long_form = self.reduction, LongForm()
        for name, kind in _FIELDS.items():
            long_form.add(name, [getattr(formula, name) for formula in plan.formulas], kind)
        long_form.add("realized", [formula.value for formula in plan.realized], "DOUBLE")
        measured = render("measure", rows=self.rows, plan=plan, long_form=long_form, findings=findings)
        return [self._reduced, self._calendar(), *([findings.steps(self.rows)] if findings else []), measured]

    def select(self, body: str) -> str:
        """A query over `measured`."""
        return self.rows.select(body, *self._steps())

    def store_chunks(self) -> None:
        """Reduce now, so that later queries of the rows need not."""
        self._stored = self.rows.session.store(self.rows.select("SELECT * FROM chunks", self._reduced))
        tables = {"observations": self.rows.name, "chunks": self._stored}
        self._reduced = ",\n".join(render("steps.named", name=name, table=table) for name, table in tables.items())

    def let_go(self) -> None:
        """Free all but the kept rows and their chunks."""
        for session in {self.run.session, self.rows.session}:
            session.release(keep=(self.rows.name, self._stored) if session is self.rows.session else ())

    def fetch(self, body: str) -> pa.Table:
        return self.rows.session.small_arrow(self.select(body))

    def by_row(self, template: str, components: Sequence[Component], **context: object) -> str:
        """A query over the rows, each beside its chunk's sums."""
        numbers = [self.layout.components.index(component) for component in components]
        columns = [(self.layout.components[at], at, self.reduction.formulas[at]) for at in numbers]
        body = render(template, rows=self.rows, columns=columns, **context)
        return self.rows.select(body, self._reduced, self._calendar())


def _is_worth_holding(run: Run, rows: Rows, layout: Layout) -> bool:
    """One ranking reads its rows twice. A file's times are slow to decode, and without them the rows are small."""
    sorts_once = ranked_metrics(layout.components) and not (layout.ranks_classes or layout.few_scores)
    is_narrow = run.timestamps and not run.stamps and not rows.segments
    return bool(sorts_once and is_narrow) and share_in_memory(rows, 2 * run.row_count) == 1


def prepare(run: Run, rows: Rows, layout: Layout, by_row: Sequence[Component], influence: bool = False) -> Measurement:
    """Rank the rows themselves only if a ranked metric's row values are wanted."""
    ranked = ranked_metrics(layout.components) if ranked_metrics(by_row) else []
    rows = rank_rows(rows, layout.ranking, ranked, influence=influence, few_scores=layout.few_scores)
    if not by_row and _is_worth_holding(run, rows, layout):
        rows = dataclasses.replace(rows, costly=True)
    return Measurement(run, rows, layout, ranked_rows=bool(ranked), rereads=bool(by_row))


def measure(
    measurement: Measurement, body: str = "SELECT * FROM measured", *, keep_rows: bool = False
) -> tuple[Measurement, pa.Table]:
    """Run it. Kept rows outlast the source, so contributions can never disagree with the values."""
    if keep_rows:
        measurement = dataclasses.replace(measurement, rows=_needed_columns(measurement).keep())
    while True:
        if keep_rows:
            measurement.store_chunks()
        measured = measurement.fetch(body)
        if not any(measured["imprecise"].unique().to_pylist()):
            break
        measurement = dataclasses.replace(measurement, centred=True)
    return measurement, measured


def _needed_columns(measurement: Measurement) -> Rows:
    """What only the chunks or the ranking needed is not kept."""
    rows, layout, sums, spent = measurement.rows, measurement.layout, measurement.reduction.sums, []
    if measurement.period and rows.own_times:
        spent += ["ts"] * (not measurement.run.stamps)
    elif measurement.period:
        spent += [name for name in ("first_ts", "last_ts") if name not in measurement.run.stamps]
    if layout.ranking and not sums.rankings and not any("score_" in aggregate for aggregate in sums.aggregates):
        spent += [score for score in layout.ranking.scores if score in layout.columns]
    return rows.add("kept", {}, without=spent)
