"""NannyML's wide layout: one row a chunk and segment, and a group of columns a component."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from apportion.metrics.catalogue import UNIVARIATE
from apportion.metrics.components import Component
from apportion.tables.names import WIDE_CHUNK_COLUMNS, beside
from apportion.tables.outcome import Outcome

_LIMITS = ["upper_threshold", "lower_threshold", "alert"]


def _is_univariate(component: Component) -> bool:
    return component.definition is UNIVARIATE.get(component.metric)


def _fields(component: Component, estimated: bool) -> list[str]:
    if _is_univariate(component):
        return ["value", *_LIMITS] + ["p_value"] * (component.metric == "chi2")
    band = ["upper_confidence_boundary", "lower_confidence_boundary"]
    return ["value", "sampling_error", *["realized"] * estimated, *band, *_LIMITS]


def stems(components: Sequence[Component]) -> list[tuple[str, ...]]:
    """Components that one name cannot tell apart get a level for the column and one for the metric."""
    deep = len({one.label for one in components}) < len(components) or any(map(_is_univariate, components))
    return [(one.label, one.metric) if deep else (one.label,) for one in components]


def wide_frame(result: Outcome, multilevel: bool) -> Any:
    import pandas as pd

    long = result.table.to_pandas()
    groups = long.groupby(["chunk_period", "chunk", "segment_key"], sort=False).ngroup().to_numpy()
    chunks = long.iloc[np.unique(groups, return_index=True)[1]].reset_index(drop=True)
    described = dict(WIDE_CHUNK_COLUMNS)
    if result.calculator.spec.labels:
        described["targets_missing_rate"] = "targets_missing_rate"
    segments = beside(["index", *described], result.calculator.spec.segments)
    described |= {name: f"segment_{index}" for index, name in enumerate(segments)}

    names = stems(result.components)
    columns = {("chunk",) * len(names[0]) + (name,): chunks[source] for name, source in described.items()}
    rows_of = long.groupby(["metric", long["column_name"].fillna("")], sort=False).indices
    values = {field: long[field].to_numpy() for field in long.columns if long[field].dtype.kind in "fb"}
    for component, stem in zip(result.components, names, strict=True):
        rows = rows_of.get((component.metric, component.column or ""), np.empty(0, dtype=int))
        for field in _fields(component, result.calculator.is_estimator):
            column = np.full(len(chunks), False if field == "alert" else np.nan)
            column[groups[rows]] = values[field][rows]
            columns[(*stem, field)] = column

    frame = pd.DataFrame(dict(enumerate(columns.values())))
    if multilevel:
        frame.columns = pd.MultiIndex.from_tuples(list(columns))
    else:
        described_count = len(described)
        flat = [f"chunk_{name}" if name != "chunk_index" else name for name in described]
        frame.columns = flat + ["_".join(key) for key in list(columns)[described_count:]]
    return frame
