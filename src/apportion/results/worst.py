"""The rows that hurt a metric most."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from apportion.database.templates import render
from apportion.engine.measuring import prepare
from apportion.engine.run import Run, columns_named
from apportion.errors import InvalidDataError, require
from apportion.metrics.components import Component
from apportion.metrics.sums import Sums
from apportion.results.names import beside
from apportion.results.rereading import as_table, chosen_rows, narrowed_layout, verified, within
from apportion.results.summary import Row
from apportion.source.columns import Source
from apportion.source.table import narrow

if TYPE_CHECKING:
    from apportion.results.result import Chunks, Result


def has_effects(component: Component) -> bool:
    """Rows differ in how they move it."""
    return component.metric != "rows_count" and bool(component.formula and component.compile(Sums()).influence)


def _harmful_signs(result: "Result", component: Component, chosen: list[Row]) -> list[float | None]:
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
    result: "Result", component: Component, n: int, chunk: "Chunks", segment: Any, shown: Sequence[str] | None = None
) -> Any:
    """With those of the columns `shown` that the data has, or with all."""
    require(has_effects(component), f"{component.metric} has no worst rows: no row has an effect of its own on it.")
    require(isinstance(n, Integral) and n >= 1, f"n must be a whole number of at least 1, not {n!r}.")
    chosen = chosen_rows(result, component, chunk, segment)
    require(chosen, f"No chunk alerts for {component.label}. Name chunks with chunk=, or leave it out for all.")
    calculator, identifier = result.calculator, result.request.identifier
    with Run(calculator, result.request, also=shown, again=True) as run:
        layout = narrowed_layout(run, component)
        rows = calculator.score(run, within(run.rows(layout, numbered=True), chosen), layout)
        measurement = verified(prepare(run, rows, layout, layout.components, influence=True), chosen, keep_rows=True)
        session, source = measurement.rows.session, run.source
        signs = as_table(chosen, harm=pa.array(_harmful_signs(result, component, chosen), pa.float64()))
        worst = session.arrow(
            measurement.by_row("instances.worst", layout.components, signs=session.register(signs), n=n)
        )
        names = narrow(source.names, None if shown is None else [*columns_named(calculator, result.request), *shown])
        columns = [_shown(source, name, name in (identifier, *calculator.segments)) for name in names]
        context = {"position": source.position, "columns": columns, "positions": run.session.register(worst)}
        theirs = run.session.arrow(render("instances.at_positions", table=source.table.sql, **context))

    theirs = theirs.take(np.argsort(theirs[0].to_numpy())[np.argsort(np.argsort(worst["position"].to_numpy()))])
    ours = ["row_index", "chunk_key", "chunk_index", component.contribution_column, "effect"]
    return pa.table([*worst.columns, *theirs.columns[1:]], names=[*ours, *beside(ours, names)]).to_pandas()
