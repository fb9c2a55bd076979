"""Turns CSV and JSON files into tables of text."""

import functools
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from apportion.database.session import Session
from apportion.database.templates import render
from apportion.errors import InvalidDataError
from apportion.source import strays
from apportion.source.delimited import find_layout
from apportion.source.files import path_list
from apportion.source.options import ReadOptions
from apportion.source.stitching import spellings, stitched
from apportion.source.table import Table, find_column


def _text_table(sql: str, types: dict[str, str], decimal_hint: str | None) -> Table:
    return Table(f"({sql})", types, frozenset(name for name in types if types[name] == "VARCHAR"), decimal_hint)


def csv_table(
    session: Session,
    files: Sequence[Path],
    paths: str | None,
    wanted: Collection[str],
    options: ReadOptions,
    numbers: Collection[str],
) -> Table:
    """Every column is text but the `numbers`, where a cell that is not plainly a number fails the read."""
    layouts = {path: layout for path in files if (layout := find_layout(path, wanted, options))}
    if not layouts:
        raise InvalidDataError(f"{files[0]} is empty: it has 0 rows and no header.")
    for path, layout in layouts.items():
        strays.refuse_at_edges(session, path, layout, options.decimal_separator or layout.decimal_hint or ".")
    runs = [(layout, path_list(list(run))) for layout, run in itertools.groupby(layouts, key=layouts.__getitem__)]
    if paths and len(runs) == 1:
        runs = [(runs[0][0], paths)]
    columns = {name.lower(): name for layout, _ in reversed(runs) for name in layout.columns}
    hints = {layout.decimal_hint for layout in layouts.values()} - {None}
    hint = hints.pop() if len(hints) == 1 else None
    plain = () if (options.decimal_separator or hint) == "," or len(spellings(columns)) < len(columns) else numbers
    typed = {found.lower() for name in plain if (found := find_column(name, columns.values()))}
    types = {name: "DOUBLE" if key in typed else "VARCHAR" for key, name in columns.items()}
    guard = strays.guard(list(layouts.values()), typed)

    def read(named: bool) -> Table:
        return _text_table(render("source/read.csv", runs=runs, numbers=typed, named=named, guard=guard), types, hint)

    return stitched(session, read, list(layouts), wanted, lambda path: layouts[path].columns)


def json_table(session: Session, files: Sequence[Path], paths: str, wanted: Collection[str]) -> Table:
    @functools.cache
    def keys(paths: str) -> list[str]:
        return [key for (key,) in session.fetch(render("source/read.json_keys", paths=paths))]

    def read(named: bool) -> Table:
        sql = render("source/read.json", paths=paths, keys=keys(paths), named=named)
        return _text_table(sql, dict.fromkeys(keys(paths), "VARCHAR"), ".")

    if not keys(paths):
        raise InvalidDataError(f"Found no JSON objects in {files[0]}. Each line must hold one object.")
    return stitched(session, read, files, wanted, lambda path: keys(path_list([path])))


def explain_text_error(error: InvalidDataError, originals: Mapping[Path, Path]) -> InvalidDataError:
    """Name the user's file and not our copy. DuckDB's advice is about its own options: keep its facts and give ours."""
    message = str(error)
    if error.__cause__:
        facts = " ".join(re.split(r"\n+Possible |\s+Try ", message)[0].removeprefix("Invalid Input Error: ").split())
        file = re.search(r"file = (.*)", message)
        remedy = "Mend or remove that line" + ", or name the separator with delimiter=" * bool(file)
        message = f"{file[1] + ': ' if file else ''}{facts.rstrip('.')}. {remedy}."
    for copy, original in originals.items():
        message = message.replace(str(copy), str(original))
    return InvalidDataError(message)
