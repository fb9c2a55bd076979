"""A result in a few lines of text."""

import datetime
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from apportion.metrics.components import Component
from apportion.tables.outcome import Outcome

Row = dict[str, Any]
_MOST_LINES = 25


def number(value: float | None) -> str:
    if value is None or value != value:
        return "–"  # noqa: RUF001
    return f"{value:,.0f}" if 1_000 <= abs(value) < 1e12 else f"{value:.4g}"


def cell(value: Any) -> str:
    """Any value of a user's table, short."""
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return ""
    shown = number(value) if isinstance(value, float) else str(value)
    return shown[:19] if isinstance(value, datetime.datetime) else shown if len(shown) <= 60 else shown[:59] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Series:
    """One component in one segment, chunk by chunk."""

    component: Component
    segment: dict[str, Any]
    rows: list[Row]

    @property
    def name(self) -> str:
        component = self.component
        return f"{component.metric} of {component.column}" if component.column else component.metric

    @property
    def segment_label(self) -> str:
        return ", ".join(f"{name} = {'missing' if value is None else value}" for name, value in self.segment.items())

    @property
    def title(self) -> str:
        return f"{self.name} ({self.segment_label})" if self.segment else self.name

    def period(self, name: str) -> list[Row]:
        return [row for row in self.rows if row["chunk_period"] == name]

    @property
    def alerts(self) -> list[Row]:
        return [row for row in self.period("analysis") if row["alert"]]


def all_series(result: Outcome) -> list[Series]:
    """In the order of the components, and within each of the segments."""
    grouped: defaultdict[tuple[str, str | None], dict[str, list[Row]]] = defaultdict(dict)
    for row in result.table.to_pylist():
        grouped[row["metric"], row["column_name"]].setdefault(row["segment_key"], []).append(row)
    names = list(enumerate(result.calculator.spec.segments))
    return [
        Series(component, {name: rows[-1][f"segment_{index}"] for index, name in names}, rows)
        for component in result.components
        for _, rows in sorted(grouped[component.metric, component.column].items())
    ]


def describe(result: Outcome) -> str:
    chunks = result.table.group_by(["chunk_period", "chunk"]).aggregate([])["chunk_period"].to_pylist()
    counts = ", ".join(plural(chunks.count(period), f"{period} chunk") for period in ("reference", "analysis"))
    series = sorted(all_series(result), key=lambda one: not one.alerts)
    lines = [("", "latest", "lower", "upper", "alerts")]
    for one in series[:_MOST_LINES]:
        last = one.rows[-1]
        limits = (number(last[field]) for field in ("value", "lower_threshold", "upper_threshold"))
        lines.append((one.title, *limits, str(len(one.alerts))))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = [
        "  ".join([name.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))])
        for name, *cells in lines
    ]
    more = [f"and {len(series) - _MOST_LINES:,} more"] if len(series) > _MOST_LINES else []
    alerts = plural(sum(len(one.alerts) for one in series), "alert")
    return "\n".join([f"{type(result.calculator).__name__} result: {counts}, {alerts}", *table, *more])
