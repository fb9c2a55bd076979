"""Finds the delimiter and header of a CSV file.

DuckDB's own detection can drop rows or round numbers without a word, so it is given the layout and guesses no
type; see docs/data.md.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from apportion.errors import InvalidDataError
from apportion.source.numbers import decimal_evidence
from apportion.source.options import ReadOptions
from apportion.source.table import find_column, fold

Row = list[str]

_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_ROWS = 60
_TAIL_BYTES = 1 << 16
_ENCODING_REMEDY = "Name its encoding with encoding=, such as 'cp1252' or 'utf-16'."


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    skip: int
    columns: tuple[str, ...]
    decimal_hint: str | None = field(compare=False)
    head: list[Row] = field(compare=False)
    """The first rows below the header."""


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(str(path)), encoding=encoding)


def tidy(path: Path, encoding: str | None, copy: Path) -> Path:
    """Copy a text file as UTF-8, with one kind of line end and its blank lines empty."""
    try:
        with (
            open_text(path, encoding or "utf-8") as original,
            copy.open("w", encoding="utf-8", newline="\n") as written,
        ):
            written.writelines("\n" if line.isspace() else line for line in original)
    except UnicodeError:
        raise InvalidDataError(f"{path} is not {encoding or 'UTF-8'} text. {_ENCODING_REMEDY}") from None
    return copy


def _first_lines(path: Path) -> list[str]:
    try:
        with open_text(path, "utf-8-sig") as file:
            lines = list(itertools.islice(file, _SAMPLE_ROWS))
        if not any("\0" in line for line in lines):
            return lines
    except UnicodeError:
        pass
    raise InvalidDataError(f"{path} is not UTF-8 text, or holds NUL characters. {_ENCODING_REMEDY}")


def last_rows(path: Path, layout: CsvLayout) -> list[Row]:
    """Some of the rows that follow `layout.head`, up to the last."""
    with pa.input_stream(str(path)) as file:
        skipped = file.seek(max(file.size() - _TAIL_BYTES, 0)) if file.seekable() else 0
        tail = b""
        while block := file.read(_TAIL_BYTES):
            skipped += max(len(tail) - _TAIL_BYTES, 0)
            tail = tail[-_TAIL_BYTES:] + block
    lines = io.StringIO(tail.decode(errors="replace"), newline=None).readlines()[1 if skipped else _SAMPLE_ROWS :]
    lines = [line for line in lines if line.strip(f"{layout.delimiter} \n")][-_SAMPLE_ROWS:]
    try:  # Line by line, since the first may start within quotes.
        return [[cell.strip() for cell in next(csv.reader([line], delimiter=layout.delimiter))] for line in lines]
    except csv.Error:
        return []


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+", cell) is not None


def _distinct_names(header: list[str], wanted: Collection[str], path: Path) -> tuple[str, ...]:
    names: list[str] = []
    seen: Counter[str] = Counter()
    for number, cell in enumerate(header):
        name = cell or f"column{number}"
        if name in names and any(find_column(want, [name]) for want in wanted):
            raise InvalidDataError(f"{path} has two columns called {name!r}. Rename one of them.")
        names.append(f"{name}_{seen[name.lower()]}" if seen[name.lower()] else name)
        seen[name.lower()] += 1
    return tuple(names)


def find_layout(path: Path, wanted: Collection[str], options: ReadOptions) -> CsvLayout | None:
    """The header is the first row that names the most wanted columns, or else the first as full as the data's rows."""
    lines = _first_lines(path)
    sought = {fold(name) for name in wanted}
    best: tuple[tuple[int, ...], str, int, list[Row]] | None = None
    for delimiter in [options.delimiter] if options.delimiter else _DELIMITERS:
        try:
            rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
        except csv.Error:
            continue
        widths = Counter(len(row) for row in rows if any(row))
        for number, row in enumerate(rows):
            if any(row):
                named = len(sought & {fold(cell) for cell in row})
                fits = widths[len(row)] if len(row) > 1 else 0
                worded = not any(map(_is_number, row))
                rank = (named, worded, fits, sum(map(bool, row)) * 2 > len(row), -number)
                if best is None or rank > best[0]:
                    best = (rank, delimiter, number, rows)
    if best is None:
        return None
    _, delimiter, skip, rows = best
    hint = decimal_evidence([cell for row in rows[skip + 1 :] for cell in row])
    return CsvLayout(delimiter, skip, _distinct_names(rows[skip], wanted, path), hint, rows[skip + 1 :])
