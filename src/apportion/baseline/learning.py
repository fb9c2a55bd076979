"""Learns thresholds and sampling errors from the reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from apportion.baseline.thresholds import Threshold
from apportion.database.templates import render
from apportion.engine.layout import Layout, Model
from apportion.engine.reduction import Reduction, rank_rows, ranked_metrics
from apportion.engine.rows import Rows
from apportion.metrics.components import Component
from apportion.metrics.shapes import Ranked
from apportion.metrics.sums import Sums

LEARNED = {
    **dict.fromkeys(("lower", "upper", "unit_error", "typical_rows", "typical_coverage"), pa.float64()),
    "had_empty_periods": pa.bool_(),
}
BASELINE = pa.schema(dict.fromkeys(("segment_key", "metric", "column_name"), pa.string()) | LEARNED)


@dataclass(frozen=True)
class Fitted:
    """All that `fit` keeps. It is plain data."""

    types: dict[str, str]
    model: Model
    baseline: pa.Table
    reference: pa.Table


def pool(rows: Rows) -> Rows:
    """All rows as one chunk."""
    return replace(rows.then("steps.pooled", "pooled"), one_chunk=True, groups=rows.groups if rows.segments else 1)


def _batches(numbered: list[tuple[int, Component]]) -> Iterator[tuple[bool, dict[int, Component]]]:
    """The ranked components, and the others a hundred at a time: planning takes the square of their number."""
    for ranked in (False, True):
        alike = [(number, one) for number, one in numbered if isinstance(one.definition, Ranked) == ranked]
        for start in range(0, len(alike), 100):
            yield ranked, dict(alike[start : start + 100])


def unit_errors(rows: Rows, layout: Layout, row_count: int) -> dict[tuple[str, int], float]:
    """The sampling error of one row, by segment and component. An estimate takes its realized metric's."""
    realized = [replace(component, formula=component.realized or component.formula) for component in layout.components]
    numbered = [
        (number, component)
        for number, component in enumerate(realized)
        if component.formula and component.compile(Sums(pooled=True)).unit_error
    ]
    errors: dict[tuple[str, int], float] = {}
    for ranked, chosen in _batches(numbered):
        pooled, components = pool(rows), list(chosen.values())
        if ranked:
            asked = Sums()
            components[0].compile(asked)
            ranking, metrics = next(iter(asked.rankings)), ranked_metrics(components)
            pooled = rank_rows(pooled, ranking, metrics, influence=True, few_scores=layout.few_scores)
        plan = Reduction(pooled, layout, components, row_count, pooled=True)
        query = render("baseline.unit_errors", rows=pooled, plan=plan, ranked=ranked)
        for segment, values in rows.session.fetch(pooled.select(query, *([] if ranked else [plan.steps()]))):
            errors |= {(segment, number): value for number, value in zip(chosen, values, strict=True)}
    return errors


def _clip(limit: float | None, component: Component) -> float | None:
    if limit is None or np.isnan(limit):
        return None
    lowest, highest = component.definition.range
    return min(max(limit, -np.inf if lowest is None else lowest), np.inf if highest is None else highest)


def learn_baseline(
    rows: Rows,
    measured: pa.Table,
    components: list[Component],
    errors: dict[tuple[str, int], float],
    threshold_of: Callable[[Component], Threshold | None],
) -> pa.Table:
    field = "realized" if any(component.realized for component in components) else "value"
    series = rows.session.fetch(render("baseline.series", measured=rows.session.register(measured), field=field))
    records = []
    for segment, number, values, *typical in series:
        component = components[number]
        threshold = threshold_of(component)
        limits = threshold.thresholds(np.array(values or [], dtype=float)) if threshold else (None, None)
        lower, upper = (_clip(limit, component) for limit in limits)
        records.append(
            (segment, component.metric, component.column, lower, upper, errors.get((segment, number)), *typical)
        )
    return pa.table(list(map(list, zip(*records, strict=True))), schema=BASELINE)
