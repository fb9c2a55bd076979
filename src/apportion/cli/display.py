"""Tables for a terminal, and files for other programs."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from apportion.database.output import replacing
from apportion.database.session import Session
from apportion.errors import printable, require
from apportion.explain.explanation import Explanation
from apportion.monitors.store.merging import Kept
from apportion.results.result import Result
from apportion.tables.summary import all_series, cell, number

_MOST_KEPT = 12


def _text(value: object, style: str = "") -> Text:
    """Neither Rich's markup nor a terminal's escape codes in a user's text take effect."""
    return value if isinstance(value, Text) else Text(printable(str(value)), style=style)


def say(message: str, style: str = "") -> None:
    Console().print(_text(message, style), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], words: int = 1) -> None:
    """The first `words` columns are text. A table wider than the terminal is printed whole, never cut."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(header):
        table.add_column(_text(name), justify="left" if index < words else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(_text, row))
    Console(width=100_000).print(table)


def print_chunks(result: Result) -> None:
    """One line a chunk and segment, with a mark on each value that alerts."""
    lines: dict[tuple[int, str], dict[str, Any]] = {}
    for series in all_series(result):
        for row in series.period("analysis"):
            described = {
                "chunk": row["chunk_key"],
                **{f" {k}": cell(v) for k, v in series.segment.items()},
                "rows": f"{row['rows']:,}",
            }
            value = _text(f"! {number(row['value'])}", "bold red") if row["alert"] else number(row["value"])
            lines.setdefault((row["chunk"], row["segment_key"]), described)[series.component.label] = value
    header = list(next(iter(lines.values())))
    ordered = [line.values() for _, line in sorted(lines.items(), key=lambda item: item[0])]
    print_table([name.strip() for name in header], map(list, ordered), 1 + len(result.calculator.spec.segments))
    if count_alerts({"": result}):
        say("! is beyond a threshold.")


def count_alerts(results: Mapping[str, Result]) -> int:
    return sum(sum(result.filter(period="analysis").table["alert"].to_pylist()) for result in results.values())


def kept_lines(kept: Sequence[Kept]) -> list[str]:
    """Monitors that kept a chunk for the same reason share a line."""
    monitors: dict[tuple[str, str], list[str]] = {}
    for one in kept:
        monitors.setdefault((one.chunk_key, one.reason), []).append(one.monitor)
    lines = [f"Kept {key} in {', '.join(dict.fromkeys(names))}: {why}." for (key, why), names in monitors.items()]
    if len(lines) > _MOST_KEPT:
        lines[_MOST_KEPT:] = [f"And {len(lines) - _MOST_KEPT:,} more, which the table apportion_runs lists."]
    advice = "Give `data` all the rows of those chunks, or use --replace if the smaller data is the truth."
    return [*lines, advice] if lines else []


def print_explanation(explanation: Explanation) -> None:
    say(explanation.summary)
    lines = [
        (
            one.slice,
            f"{one.share_reference:.1%} → {one.share_analysis:.1%}",
            f"{number(one.value_reference)} → {number(one.value_analysis)}",
            *map(number, (one.impact, one.rate, one.mix)),
        )
        for one in explanation
    ]
    if lines:
        print_table(["slice", "share of rows", "its own value", "impact", "rate", "mix"], lines)
        say(f"WHERE {explanation.slices[0].where}")


def print_rows(frame: Any) -> None:
    frame = frame.drop(columns=["row_index", "chunk_index", "chunk_key"])
    print_table(
        list(frame.columns), ([cell(value) for value in row] for row in frame.itertuples(index=False, name=None)), 0
    )


def stacked(results: Mapping[str, Result]) -> pa.Table:
    """The long tables of several monitors as one."""
    tables = [result.to_arrow() for result in results.values()]
    named = [
        table.add_column(0, "monitor", pa.repeat(name, len(table))) for name, table in zip(results, tables, strict=True)
    ]
    return pa.concat_tables(named, promote_options="permissive")


def export(table: pa.Table, format: str, output: Path | None) -> None:
    """To a file, whole or not at all, or to standard output."""
    session = Session()
    query = f"SELECT * FROM {session.register(table)}"
    if output is not None:
        with replacing(output) as draft:
            session.write(query, formatted := draft.with_name(f"table.{format}"), in_order=True)
            formatted.replace(draft)
        return
    require(format != "parquet" or not sys.stdout.isatty(), "Parquet is not text. Name a file with --output.")
    with tempfile.TemporaryDirectory(prefix="apportion-") as folder:
        session.write(query, path := Path(folder) / f"table.{format}", in_order=True)
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
