"""Learns thresholds and sampling errors from the reference."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.baseline.thresholds import Limits, StandardDeviationThreshold, Threshold
from apportion.database.templates import render
from apportion.engine.ranking import rank_rows
from apportion.engine.reduction import Reduction
from apportion.engine.rows import Rows
from apportion.metrics.components import Component
from apportion.metrics.ranked import Ranked
from apportion.metrics.shapes import Definition
from apportion.metrics.sums import Formula, Sums
from apportion.plan.layout import Layout, Model

LEARNED = {
    **dict.fromkeys(("lower", "upper", "centre", "unit_error", "typical_rows", "typical_coverage"), pa.float64()),
    **dict.fromkeys(("had_empty_periods", "too_few_chunks"), pa.bool_()),
}
BASELINE = pa.schema(
    dict.fromkeys(("segment_key", "metric", "column_name"), pa.string()) | LEARNED | {"kurtosis": pa.float64()}
)
_FEWEST_CHUNKS = 3
Errors = dict[tuple[str, int], tuple[float | None, float | None]]


@dataclass(frozen=True)
class Fitted:
    """All that `fit` keeps. It is plain data."""

    types: dict[str, str]
    model: Model
    baseline: pa.Table
    reference: pa.Table


def _batches(numbered: list[tuple[int, Component]]) -> Iterator[tuple[bool, dict[int, Component]]]:
    """The ranked components, and the others a hundred at a time: planning takes the square of their number."""
    for ranked in (False, True):
        alike = [(number, one) for number, one in numbered if isinstance(one.definition, Ranked) == ranked]
        for start in range(0, len(alike), 100):
            yield ranked, dict(alike[start : start + 100])


def _kurtosis(component: Component, formula: Formula, sums: Sums) -> str:
    """Of the rows' effects, for a metric that one row can move by any amount."""
    if component.definition.range == (0, 1) or not formula.influence:
        return "NULL"
    effect = f"w / n * {formula.influence}" if sums.grouped else sums.weigh(formula.influence)
    about = f" - {formula.value} / {formula.rows_used}" if component.definition.is_total else ""
    fourth, second = (f"sum({'n * ' * sums.grouped}pow({effect}{about}, {power}))" for power in (4, 2))
    return f"{fourth} * any_value({formula.rows_used}) / nullif(pow({second}, 2), 0)"


def unit_errors(rows: Rows, layout: Layout, chunks: int) -> Errors:
    """By segment and component, the sampling error of one row and the kurtosis of the rows' effects.

    An estimate takes its realized metric's.
    """
    realized = [replace(one, formula=one.realized or one.formula, realized=None) for one in layout.components]
    numbered = [
        (number, component)
        for number, component in enumerate(realized)
        if component.formula and component.compile(Sums(pooled=True)).unit_error
    ]
    errors: Errors = {}
    for ranked, chosen in _batches(numbered):
        pooled, part = rows.pool(chunks), replace(layout, components=list(chosen.values()))
        if ranked:
            part.components[0].compile(asked := Sums())
            pooled = rank_rows(pooled, asked.rankings[0], part.ranked, influence=True)
        reduction = Reduction(pooled, part, pooled=True)
        tails = [_kurtosis(*pair, reduction.sums) for pair in zip(part.components, reduction.formulas, strict=True)]
        context = {"formulas": reduction.formulas, "tails": tails, "ranked": ranked, "cells": reduction.sums.grouped}
        query = (pooled if ranked else reduction.reduced(pooled)).query("baseline/learning.unit_errors", **context)
        for segment, *found in rows.session.fetch(query):
            errors |= {(segment, number): (unit, tail) for number, unit, tail in zip(chosen, *found, strict=True)}
    return errors


def _clip(limit: float | None, component: Component) -> float | None:
    if limit is None or np.isnan(limit):
        return None
    lowest, highest = component.definition.range
    return min(max(limit, -np.inf if lowest is None else lowest), np.inf if highest is None else highest)


def _from_sampling_error(
    threshold: StandardDeviationThreshold, values: np.ndarray, unit: float | None, rows: float, metric: Definition
) -> Limits:
    """A count of rows has no sampling error, though it does vary."""
    if unit is None or not np.isfinite(unit) or (metric.is_total and not unit and values.any()):
        return None, None
    return threshold.around(values, unit * rows**metric.error_power)


def learn_baseline(
    rows: Rows,
    measured: pa.Table,
    components: list[Component],
    errors: Errors,
    threshold_of: Callable[[Component], Threshold | None],
) -> pa.Table:
    field = "realized" if any(component.realized for component in components) else "value"
    series = rows.session.fetch(
        render("baseline/learning.series", measured=rows.session.register(measured), field=field)
    )
    records = []
    for segment, number, listed, own_unit, typical_rows, coverage, had_empty_periods in series:
        component, values = components[number], np.array(listed or [], dtype=float)
        threshold, (unit, kurtosis) = threshold_of(component), errors.get((segment, number), (None, None))
        limits = threshold.thresholds(values) if threshold else (None, None)
        too_few = None
        if isinstance(threshold, StandardDeviationThreshold) and 0 < len(values) < _FEWEST_CHUNKS:
            too_few = True
            limits = _from_sampling_error(threshold, values, own_unit or unit, typical_rows or 1, component.definition)
        centre = values.mean() if len(values) else None
        learned = (centre, unit, typical_rows, coverage, had_empty_periods, too_few, kurtosis)
        records.append((segment, component.metric, component.column, *(_clip(x, component) for x in limits), *learned))
    return pa.table(list(map(list, zip(*records, strict=True))), schema=BASELINE)


def upgraded_baseline(baseline: pa.Table, reference: pa.Table) -> pa.Table:
    """Format 1 kept no centres, and sized its chunks by all their rows. Its thresholds stay as they were learned."""
    chunks: defaultdict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    key = operator.itemgetter("segment_key", "metric", "column_name")
    for row in reference.select(["segment_key", "metric", "column_name", "value", "rows_used"]).to_pylist():
        if row["value"] is not None and row["rows_used"]:
            chunks[key(row)].append(row)
    records = baseline.to_pylist()
    for record in records:
        if found := chunks[key(record)]:
            record["centre"] = np.mean([row["value"] for row in found])
            record["typical_rows"] = np.median([row["rows_used"] for row in found])
    return pa.Table.from_pylist(records, BASELINE)
