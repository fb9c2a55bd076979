"""The rows that hurt a metric most."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.database.templates import render
from apportion.errors import InvalidDataError, require
from apportion.explain.rereading import as_table, chosen_rows, narrowed_job, span_of, verified, within
from apportion.metrics.components import Component
from apportion.metrics.sums import Sums
from apportion.plan.spec import REREAD
from apportion.source.columns import Source
from apportion.source.table import narrow
from apportion.tables.names import beside
from apportion.tables.outcome import Chunks, Outcome
from apportion.tables.summary import Row


def has_effects(component: Component) -> bool:
    """Rows differ in how they move it."""
    return component.metric != "rows_count" and bool(component.formula and component.compile(Sums()).influence)


def _harmful_signs(result: Outcome, component: Component, chosen: list[Row]) -> list[float | None]:
    """Where neither direction is better, harm is what pushes a chunk further from its reference."""
    if direction := component.definition.direction:
        return [-1.0 if direction == "higher" else 1.0] * len(chosen)
    usual = defaultdict(list)
    if result.calculator.fitted:
        for row in result.calculator.fitted.reference.to_pylist():
            if (row["metric"], row["column_name"]) == (component.metric, component.column) and row["value"] is not None:
                usual[row["segment_key"]].append(row["value"])
    return [
        float(np.sign(row["value"] - np.mean(values))) or None
        if (values := usual[row["segment_key"]]) and row["value"] is not None
        else None
        for row in chosen
    ]


def _shown(source: Source, name: str, verbatim: bool) -> str:
    with contextlib.suppress(InvalidDataError):  # A column that is only shown need not be readable as numbers.
        return source.natural(name, verbatim=verbatim).sql
    return source.raw(name).sql


def worst_rows(
    result: Outcome, component: Component, n: int, chunk: Chunks, segment: Any, shown: Sequence[str] | None = None
) -> Any:
    """With those of the columns `shown` that the data has, or with all."""
    require(has_effects(component), f"{component.metric} has no worst rows: no row has an effect of its own on it.")
    require(isinstance(n, Integral) and n >= 1, f"n must be a whole number of at least 1, not {n!r}.")
    chosen = chosen_rows(result, component, chunk, segment)
    require(chosen, f"No chunk alerts for {component.label}. Name chunks with chunk=, or leave it out for all.")
    calculator, identifier = result.calculator, result.request.identifier
    with calculator.reading(result.request, REREAD, shown, span_of(result, chosen)) as reading:
        job = narrowed_job(reading, component, by_row=True, numbered=True)
        layout, source = job.layout, job.source
        measurement = verified(job, calculator.score(job, within(job.rows(), chosen)), chosen, layout.components)
        session = measurement.rows.session
        signs = as_table(chosen, harm=pa.array(_harmful_signs(result, component, chosen), pa.float64()))
        worst = session.arrow(
            measurement.by_row("explain/worst.worst", layout.components, signs=session.register(signs), n=n)
        )
        names = narrow(
            source.names, None if shown is None else [*calculator.spec.columns(result.request.identifier), *shown]
        )
        columns = [_shown(source, name, name in (identifier, *calculator.spec.segments)) for name in names]
        context = {"position": source.position, "columns": columns, "positions": source.session.register(worst)}
        theirs = source.session.arrow(render("explain/worst.at_positions", table=source.table.sql, **context))

    theirs = theirs.take(np.argsort(theirs[0].to_numpy())[np.argsort(np.argsort(worst["position"].to_numpy()))])
    ours = ["row_index", "chunk_key", "chunk_index", component.contribution_column, "effect"]
    return pa.table([*worst.columns, *theirs.columns[1:]], names=[*ours, *beside(ours, names)]).to_pandas()
