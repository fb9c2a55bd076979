"""`apportion explain`: picks the metric, and prints its slices and worst rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from apportion.cli import display
from apportion.database.progress import progress
from apportion.errors import choose, require
from apportion.explain.change import is_explainable
from apportion.explain.worst import worst_rows
from apportion.results.result import Result
from apportion.tables.privacy import shown_columns
from apportion.tables.summary import all_series


def _segment(result: Result, written: list[str]) -> dict[str, Any] | None:
    """From texts such as `channel=app`. Nothing after the sign is the missing value."""
    segment = {}
    for name, _, text in (one.partition("=") for one in written):
        choose("segment column", name, result.calculator.spec.segments)
        values = {series.segment[name] for series in all_series(result)}
        by_text = {
            "" if value is None else str(value).lower() if isinstance(value, bool) else str(value): value
            for value in values
        }
        choose(f"value of {name}", text, by_text)
        segment[name] = by_text[text]
    return segment or None


def explain_alert(
    results: Mapping[str, Result],
    metric: str | None,
    by: list[str] | None,
    chunks: list[str] | None,
    segments: list[str],
    rows: int,
    format: str | None,
    output: Path | None,
    show_columns: list[str] | bool = False,
) -> None:
    everything = [(name, series) for name, result in results.items() for series in all_series(result)]
    if metric is not None:
        choose("metric", metric, dict.fromkeys(name for _, series in everything for name in series.component.names))
    named = [(name, series) for name, series in everything if metric in (None, *series.component.names)]
    options = [(name, series) for name, series in named if is_explainable(series.component)]
    require(
        options, "explain works for performance, data quality, averages, sums and multivariate drift, and this is none."
    )
    name, series = max(options, key=lambda option: len(option[1].alerts))
    result, component = results[name], series.component
    keys = {row["chunk_key"] for row in series.rows}
    chosen = [int(chunk) if chunk.isdigit() and chunk not in keys else chunk for chunk in chunks or ()] or None
    segment = _segment(result, segments)
    with progress("Explaining"):
        explanation = result.explain(component.label, by, chosen, segment=segment)
    if format:
        display.export(pa.Table.from_pandas(explanation.to_df()), format, output)
        return
    where = f" where {' and '.join(segments)}" * bool(segments)
    display.say(f"Why {series.name} changed{where}, in {name}", "bold")
    display.print_explanation(explanation)
    if rows and explanation.chunks:
        display.say("")
        display.say("The rows that hurt most", "bold")
        shown = shown_columns(results.values(), by, show_columns)
        display.print_rows(worst_rows(result, component, rows, chosen or "alerts", segment, shown))
