"""Goes back to the rows behind a result, and makes sure that they are still the ones that it measured."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.baseline.learning import Fitted
from apportion.engine.job import Job
from apportion.engine.measuring import Measurement, measure
from apportion.engine.rows import Rows
from apportion.errors import InvalidDataError, choose, require
from apportion.metrics.components import Component
from apportion.recipe import Reading, Span
from apportion.tables.outcome import Chunks, Outcome
from apportion.tables.summary import Row


def chosen_rows(result: Outcome, component: Component, chunk: Chunks, segment: Any) -> list[Row]:
    """The analysis rows of the long table that `chunk` and `segment` name."""
    rows = [
        row for row in result.table.filter(result.mask([component])).to_pylist() if row["chunk_period"] == "analysis"
    ]
    require(rows, "This result has no analysis chunks. Use the result before it was filtered to the reference.")
    if segment is not None:
        names = result.calculator.spec.segments
        require(names, "segment= needs a calculator with segment_by.")
        for name, value in segment.items() if isinstance(segment, Mapping) else [(names[0], segment)]:
            choose("segment column", name, names)
            column = f"segment_{names.index(name)}"
            choose(f"value of {name}", value, list(dict.fromkeys(row[column] for row in rows)))
            rows = [row for row in rows if row[column] == value]
    if chunk is None:
        return rows
    if isinstance(chunk, str) and chunk == "alerts":
        alerting = {row["chunk"] for row in rows if row["alert"]}
        return [row for row in rows if row["chunk"] in alerting]
    named = [chunk] if isinstance(chunk, str | Integral) else list(chunk)  # type: ignore[arg-type]
    for field, kind in (("chunk_key", str), ("chunk_index", object)):
        known = dict.fromkeys(row[field] for row in rows)
        for name in named:
            if isinstance(name, str) == (kind is str):
                choose(field.replace("_", " "), name, known)
    return [row for row in rows if row["chunk_key"] in named or row["chunk_index"] in named]


def narrowed_job(reading: Reading, component: Component, *, by_row: bool, numbered: bool) -> Job:
    layout, wanted = reading.layout(), (component.metric, component.column)
    same = [one.without_realized() for one in layout.components if (one.metric, one.column) == wanted]
    if not same:
        raise changed()
    return reading.job(
        dataclasses.replace(layout, components=same, numbered=layout.numbered or numbered), by_row=by_row
    )


def span_of(outcome: Outcome, chosen: list[Row] | None) -> Span:
    """The time that chosen periods cover. A chunk of a size depends on all the rows before it."""
    if not chosen or not outcome.calculator.spec.chunking.period:
        return None, None
    # A day more on each side, for the hours that the clocks skip or repeat.
    spare = datetime.timedelta(days=1)
    return min(row["chunk_start_date"] for row in chosen) - spare, max(row["chunk_end_date"] for row in chosen) + spare


def within(rows: Rows, chosen: list[Row]) -> Rows:
    """The rows of the chosen chunks."""
    chunks = sorted({row["chunk"] for row in chosen})
    if chunks[-1] - chunks[0] < len(chunks):  # A long IN list is a join.
        return rows.only("chosen", where=f"chunk BETWEEN {chunks[0]} AND {chunks[-1]}")
    return rows.only("chosen", where=f"chunk IN ({', '.join(map(str, chunks))})")


def changed() -> InvalidDataError:
    return InvalidDataError(
        "The data has changed, or was a stream that is used up, since this result was calculated. Calculate it again."
    )


def _is_same(row: Row, again: Row | None) -> bool:
    if not again or again["n_rows"] != row["rows"]:
        return False
    return row["value"] is None or bool(np.isclose(again["value"] or 0, row["value"], rtol=1e-9, atol=1e-12))


def _by_group(measured: pa.Table) -> dict[tuple[int, str], Row]:
    rows = measured.select(["chunk", "segment_key", "n_rows", "value"]).to_pylist()
    return {(row["chunk"], row["segment_key"]): row for row in rows}


def require_fitted_reference(job: Job, rows: Rows, fitted: Fitted, component: Component) -> None:
    """The rows must give the chunks and values that `fit` found, or their slices would explain some other change."""
    own = fitted.reference.filter(fitted.reference["metric"].to_numpy() == component.metric)
    then = own.select(["chunk", "segment_key", "column_name", "rows", "value"]).to_pylist()
    then, now = [row for row in then if row["column_name"] == component.column], _by_group(measure(job, rows)[1])
    if len(now) != len(then) or not all(_is_same(row, now.get((row["chunk"], row["segment_key"]))) for row in then):
        raise InvalidDataError(
            f"This reference is not the one that the calculator was fitted on, or has changed since: its chunks or "
            f"their {component.metric} differ. Pass the original as reference=, or fit again on this one."
        )


def verified(job: Job, rows: Rows, chosen: list[Row], by_row: Sequence[Component] = ()) -> Measurement:
    """The measurement, once it has given the same values as before. Its rows must be kept, now or already."""
    measurement, measured = measure(job, rows, by_row)
    now = _by_group(measured)
    if not all(_is_same(row, now.get((row["chunk"], row["segment_key"]))) for row in chosen):
        raise changed()
    return measurement


def as_table(chosen: list[Row], **more: Any) -> pa.Table:
    return pa.table(
        {name: [row[name] for row in chosen] for name in ("chunk", "segment_key", "chunk_key", "chunk_index")} | more
    )
