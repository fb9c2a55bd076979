"""Stage 5: puts thresholds, sampling errors, alerts and notes beside the measured values."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa

from apportion.baseline.thresholds import ConstantThreshold, Threshold
from apportion.database.templates import render
from apportion.engine.rows import Rows
from apportion.errors import UndefinedMetricWarning
from apportion.metrics.components import Component

_COMPONENTS = pa.schema(
    {"component": pa.int32(), "metric": pa.string(), "column_name": pa.string()}
    | dict.fromkeys(("is_total", "may_be_infinite"), pa.bool_())
    | dict.fromkeys(("lowest", "highest", "lower", "upper"), pa.float64())
)


def judge(
    rows: Rows,
    measured: str,
    components: list[Component],
    baseline: pa.Table | None,
    threshold_of: Callable[[Component], Threshold | None],
    *,
    period: str,
    shown: dict[str, str] | None = None,
    carried: Sequence[str] = (),
) -> str:
    """The SELECT of the long table. With `shown`, the users' names of the segments, it has the public columns only."""
    records = []
    for number, component in enumerate(components):
        definition, threshold = component.definition, threshold_of(component)
        # A constant needs no reference.
        limits = (threshold.lower, threshold.upper) if isinstance(threshold, ConstantThreshold) else (None, None)
        identity = (number, component.metric, component.column)
        records.append((*identity, definition.is_total, component.may_be_infinite, *definition.range, *limits))
    return render(
        "judge",
        rows=rows,
        measured=measured,
        components=rows.lookup(pa.table(list(map(list, zip(*records, strict=True))), schema=_COMPONENTS)),
        baseline=None if baseline is None else rows.lookup(baseline),
        period=period,
        shown=shown,
        carried=carried,
    )


def warn_of_undefined(table: pa.Table, stacklevel: int) -> None:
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
