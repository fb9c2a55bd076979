"""Puts thresholds, sampling errors, alerts and notes beside the measured values."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from apportion.baseline.learning import LEARNED
from apportion.baseline.thresholds import ConstantThreshold, StandardDeviationThreshold, Threshold
from apportion.database.templates import list_literal, literal, render
from apportion.engine.measuring import Measurement
from apportion.errors import UndefinedMetricWarning, listing
from apportion.metrics.components import Component

_NUMBERS = ("lowest", "highest", "widening", *(name for name, kind in LEARNED.items() if kind == pa.float64()))
_UNKNOWN = (
    dict.fromkeys(_NUMBERS, "CAST(NULL AS DOUBLE)")
    | dict.fromkeys(("may_be_infinite", "is_total", "is_distance", "is_new", "too_few_chunks"), "false")
    | {"column_name": "CAST(NULL AS VARCHAR)", "had_empty_periods": "CAST(NULL AS BOOLEAN)"}
)


def _declared(component: Component) -> dict[str, Any]:
    lowest, highest = component.definition.range
    return {
        "metric": component.metric,
        "column_name": component.column,
        "lowest": lowest,
        "highest": highest,
        "is_total": component.definition.is_total,
        "error_power": component.definition.error_power,
        "may_be_infinite": component.may_be_infinite,
        # Means and sums are exact, and may sit far from 0; other values carry the rounding of a long sum.
        "noise": 1e-13 if lowest is None and highest is None else 1e-10,
    }


def _rescaling(component: Component, threshold: Threshold | None) -> dict[str, Any]:
    """How learned thresholds widen as a chunk shrinks. A distance widens from 0, and others from their centre."""
    definition = component.definition
    if not isinstance(threshold, StandardDeviationThreshold) or definition.is_total:
        return {}
    return {"widening": definition.null_power or 0.5, "is_distance": bool(definition.null_power) or None}


def _constant_limits(threshold: Threshold | None) -> dict[str, Any]:
    """A constant needs no reference."""
    return {"lower": threshold.lower, "upper": threshold.upper} if isinstance(threshold, ConstantThreshold) else {}


def _by_component(records: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Each field that some record has, as SQL over `component`. A join would take longer to plan."""
    facts = {}
    for name in dict.fromkeys(name for record in records for name, value in record.items() if value is not None):
        values = [record.get(name) for record in records]
        kind = {str: "VARCHAR", bool: "BOOLEAN"}.get(next(type(one) for one in values if one is not None), "DOUBLE")
        if len(set(values)) > 1:
            facts[name] = f"{list_literal(values, kind)}[component + 1]"
        else:
            facts[name] = literal(float(values[0]) if kind == "DOUBLE" else values[0])  # type: ignore[arg-type]
    return facts


def judge(
    measurement: Measurement,
    measured: str,
    baseline: pa.Table | None,
    threshold_of: Callable[[Component], Threshold | None],
    *,
    period: str,
    shown: dict[str, str] | None = None,
) -> str:
    """The SELECT of the long table. With `shown`, the users' names of the segments, it has the public columns only."""
    rows, layout = measurement.rows, measurement.job.layout
    components, joined = layout.components, None
    facts = _by_component([_declared(component) for component in components])
    if baseline is None:
        facts |= _by_component([_constant_limits(threshold_of(component)) for component in components])
        facts["typical_coverage"] = render("baseline/learning.own_coverage")
    elif rows.segments:
        joined = rows.lookup(baseline)
        facts |= {name: f"baseline.{name}" for name in LEARNED} | {"is_new": "baseline.metric IS NULL"}
    else:
        keys = zip(baseline["metric"].to_pylist(), baseline["column_name"].to_pylist(), strict=True)
        learned = dict(zip(keys, baseline.select(list(LEARNED)).to_pylist(), strict=True))
        facts |= _by_component([learned.get((one.metric, one.column), {"is_new": True}) for one in components])
    if baseline is not None:
        facts |= _by_component([_rescaling(component, threshold_of(component)) for component in components])
    carried = [name for name in ("degrees", "histogram") if layout.own_steps and name in layout.own_steps.columns]
    carried += rows.stamps if measurement.job.request.spans else ()
    carried += [name for name in measurement.reduction.facts if name != "weightless"]
    context = {
        "facts": _UNKNOWN | facts,
        "baseline": joined,
        "period": period,
        "shown": shown,
        "carried": carried,
    }
    return render("baseline/judging.long_table", rows=rows, measured=measured, **context)


def _warn_of_lookalikes(table: pa.Table, stacklevel: int) -> None:
    spellings: dict[tuple[str, ...], list[str]] = {}
    for key in table["segment_key"].unique().to_pylist():
        parts = key.split("\x1f")
        plain = (unicodedata.normalize("NFKC", part).strip(" \t").rstrip(".").casefold() for part in parts)
        spellings.setdefault(tuple(plain), []).append(", ".join(parts))
    if alike := next((found for found in spellings.values() if len(found) > 1), None):
        warnings.warn(
            f"The segments {listing(alike)} differ only in letter case or padding, a final point or Unicode form, "
            "and are kept apart. If they are one, give them one spelling in the data.",
            stacklevel=stacklevel + 1,
        )


def warn_of_undefined(table: pa.Table, stacklevel: int) -> None:
    _warn_of_lookalikes(table, stacklevel)
    if not table["value"].null_count:
        return
    undefined = table.filter(table["value"].is_null())
    notes = (note.split("; ")[0].removeprefix("undefined: ") for note in undefined["note"].to_pylist())
    causes = Counter(zip(undefined["metric"].to_pylist(), notes, strict=True))
    shown = "; ".join(f"{metric} in {count:,} ({cause})" for (metric, cause), count in causes.most_common(5))
    more = "" if len(causes) <= 5 else f"; and {len(causes) - 5:,} more"
    warnings.warn(
        f"Some chunks have undefined values: {shown}{more}. The note column of to_arrow() gives each cause.",
        UndefinedMetricWarning,
        stacklevel=stacklevel,
    )
