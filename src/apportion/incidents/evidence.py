"""All that incidents are found from: the long table, and beside each value what kind of number it is."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from apportion.metrics.components import Component
from apportion.recipe import Recipe
from apportion.tables.names import CHUNK_COLUMNS, VALUE_COLUMNS
from apportion.tables.outcome import Outcome

REALIZED, ESTIMATED, GAP, RATE, STATISTIC, DISTANCE, VOLUME = (
    *("realized", "estimated", "gap"),
    *("rate", "statistic", "distance", "volume"),
)
OF_COMPONENT = {
    **dict.fromkeys(("kind", "direction", "timezone"), pa.string()),
    **dict.fromkeys(("is_total", "is_share", "has_own_threshold", "depends_on_size"), pa.bool_()),
    "null_power": pa.float64(),
}
OF_SERIES = dict.fromkeys(("kurtosis", "spread", "singletons", "bins"), pa.float64())
OF_CHUNK = dict.fromkeys(("elapsed", "score_variety", "prediction_variety"), pa.float64())
EVIDENCE = pa.struct(OF_COMPONENT | OF_SERIES | OF_CHUNK)
_KINDS = dict.fromkeys(("missing_values", "unseen_values", "out_of_range_values"), RATE) | {"rows_count": VOLUME}


def _described(calculator: Recipe, component: Component) -> dict[str, Any]:
    definition = component.definition
    if calculator.spec.labels:
        kind = ESTIMATED if calculator.is_estimator else REALIZED
    else:
        kind = _KINDS.get(component.metric, STATISTIC if definition.null_power is None else DISTANCE)
    given = calculator.given_options()
    return {
        "kind": kind,
        "direction": definition.direction,
        "timezone": calculator.spec.reading.timezone,
        "is_total": definition.is_total and kind != VOLUME,
        "is_share": kind == RATE or definition.name == "confusion_matrix" or definition.range == (0, 1),
        "has_own_threshold": calculator.threshold_of(component) is not None
        and bool(given.get("threshold") or set(component.names) & set(given.get("thresholds") or ())),
        "null_power": definition.null_power,
        "depends_on_size": definition.depends_on_size,
    }


def distinct(table: pa.Table, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each combination of those columns, in order, and each row's combination."""
    code = np.zeros(len(table), np.int64)
    for name in names:
        values = pc.unique(table[name])
        code = code * len(values) + pc.index_in(table[name], values, skip_nulls=False).to_numpy()
    codes = pa.array(code).dictionary_encode().indices.to_numpy()
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)), codes


def _segment_texts(result: Outcome, keys: list[str]) -> list[str | None]:
    names = result.calculator.spec.segments
    values = ([None if part == "\x1e" else part for part in key.split("\x1f", len(names) - 1)] for key in keys)
    return [
        json.dumps(dict(zip(names, parts, strict=True)), ensure_ascii=False, separators=(",", ":")) if names else None
        for parts in values
    ]


def evidence_of(result: Outcome) -> pa.Table:
    """In the columns of the store's history."""
    table, calculator = result.table, result.calculator
    names = ["segment_key", "metric", "column_name"]
    firsts, series = distinct(table, names)
    keys = list(zip(*table.select(names).take(firsts).to_pydict().values(), strict=True))
    described = {(one.metric, one.column): _described(calculator, one) for one in result.components}
    learned, own = {}, {}
    if fitted := calculator.fitted:
        *learned_keys, kurtosis = fitted.baseline.select([*names, "kurtosis"]).to_pydict().values()
        learned = dict(zip(zip(*learned_keys, strict=True), kurtosis, strict=True))
        own = calculator.column_facts(fitted.model)
    # A reference chunk may have a class that the analysis lacks.
    records = [
        described.get((metric, column), {})
        | {"kurtosis": learned.get((segment, metric, column))}
        | own.get((segment, column), own.get((None, column), {}))
        for segment, metric, column in keys
    ]
    facts = pa.Table.from_pylist(records, pa.schema(OF_COMPONENT | OF_SERIES)).take(series)

    def optional(name: str, kind: pa.DataType) -> pa.ChunkedArray:
        return table[name].cast(kind) if name in table.column_names else pa.chunked_array([pa.nulls(len(table), kind)])

    columns = [*facts.columns, *(optional(name, kind) for name, kind in OF_CHUNK.items())]
    labelled = np.round(table["rows"].to_numpy() * (1 - table["targets_missing_rate"].to_numpy()))
    more = {
        "segment": pa.array(_segment_texts(result, [key[0] for key in keys]), pa.string()).take(series),
        "first_time": optional("first_ts", pa.timestamp("us")),
        "last_time": optional("last_ts", pa.timestamp("us")),
        "rows_labelled": pa.array(labelled, from_pandas=True).cast(pa.int64()),
        "evidence": pa.StructArray.from_arrays([column.combine_chunks() for column in columns], fields=list(EVIDENCE)),
    }
    return pa.table({name: table[name] for name in (*CHUNK_COLUMNS, *VALUE_COLUMNS)} | more)
