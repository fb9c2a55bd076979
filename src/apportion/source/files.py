"""Turns paths, globs and folders into tables."""

import glob
import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from apportion.database.session import Session
from apportion.database.templates import literal, render
from apportion.errors import InvalidDataError, listing
from apportion.source.delimited import find_layout
from apportion.source.options import ReadOptions
from apportion.source.table import Table, find_column

_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}


def format_of(path: Path) -> str | None:
    return _FORMATS.get(Path(re.sub(r"\.(gz|zst)$", "", path.name.lower())).suffix)


def _in_folder(folder: Path) -> list[Path]:
    # Warehouses leave markers and half-written parts under names that start with a dot or an underscore.
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if format_of(path) and path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    return [path for path in found if path.suffix.lower() != ".txt"] or found


def expand(pattern: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a folder or a glob names. A file whose name looks like a glob is itself."""
    text = os.path.expanduser(pattern)
    matches = [text] if os.path.exists(text) else sorted(glob.glob(text, recursive=True))
    found = (_in_folder(path) if path.is_dir() else [path] for path in map(Path, matches))
    return list(dict.fromkeys(path.absolute() for path in itertools.chain.from_iterable(found)))


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> tuple[str, list[Path]]:
    """The one format, and the files in reading order."""
    files: list[Path] = []
    for pattern in patterns:
        if re.match(r"\w{2,}://", str(pattern)):
            raise InvalidDataError(f"{pattern} is remote. Read it on your own DuckDB connection and pass the relation.")
        if not (found := expand(pattern)):
            raise InvalidDataError(
                f"No data file matches {str(pattern)!r}. Check the path; for a table or view, pass connection= too."
            )
        files += found
    files = list(dict.fromkeys(files))
    formats = {format_of(path) or _format_by_content(path) for path in files}
    if len(formats) != 1:
        raise InvalidDataError(f"The files mix formats ({listing(sorted(formats))}). Name files of one format.")
    return formats.pop(), files


def _format_by_content(path: Path) -> str:
    """Some warehouses write Parquet parts without an ending."""
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            return "parquet"
    raise InvalidDataError(f"Cannot read {path}. Save it as Parquet, CSV or JSON lines, with the matching ending.")


def path_list(files: Sequence[Path], patterns: Sequence[str | os.PathLike[str]] = ()) -> str:
    """The files as a SQL list. Given their patterns it keeps those, so that a saved query sees tomorrow's files."""
    if not patterns:
        return literal([glob.escape(str(path)) for path in files])
    kept = []
    for path in (Path(pattern).expanduser().absolute() for pattern in patterns):
        ending = f"/**/[!._]*{files[0].suffix}" if path.is_dir() else ""
        kept.append(glob.escape(str(path)) + ending if path.exists() else str(path))
    return literal(kept)


def parquet_table(session: Session, files: Sequence[Path], paths: str, wanted: Collection[str]) -> Table:
    def read(partitioned: bool) -> Table:
        sql = render("read.parquet", paths=paths, several=len(files) > 1 or "*" in paths, partitioned=partitioned)
        return Table(sql, session.types(sql), parquet_files=len(files))

    table = read(partitioned=False)
    keys = [part.partition("=")[0] for part in files[0].parent.parts if "=" in part]
    # A folder such as region=north supplies a column that the files lack, and never overwrites one that they have.
    if any(find_column(name, keys) for name in wanted) and not any(find_column(key, table.types) for key in keys):
        return read(partitioned=True)
    return table


def _text_table(sql: str, types: dict[str, str], decimal_hint: str | None) -> Table:
    return Table(f"({sql})", types, frozenset(name for name in types if types[name] == "VARCHAR"), decimal_hint)


def csv_table(
    files: Sequence[Path], paths: str | None, wanted: Collection[str], options: ReadOptions, numbers: Collection[str]
) -> Table:
    """Every column is text but the `numbers`, where a cell that is not plainly a number fails the read."""
    layouts = [(layout, path) for path in files if (layout := find_layout(path, wanted, options))]
    if not layouts:
        raise InvalidDataError(f"{files[0]} is empty: it has 0 rows and no header.")
    runs = [
        (layout, path_list([path for _, path in run]))
        for layout, run in itertools.groupby(layouts, key=lambda pair: pair[0])
    ]
    if paths and len(runs) == 1:
        runs = [(runs[0][0], paths)]
    columns = {name.lower(): name for layout, _ in reversed(runs) for name in layout.columns}
    hints = {layout.decimal_hint for layout, _ in layouts} - {None}
    hint = hints.pop() if len(hints) == 1 else None
    plain = () if (options.decimal_separator or hint) == "," else numbers
    typed = {found.lower() for name in plain if (found := find_column(name, columns.values()))}
    types = {name: "DOUBLE" if key in typed else "VARCHAR" for key, name in columns.items()}
    return _text_table(render("read.csv", runs=runs, numbers=typed), types, hint)


def json_table(session: Session, paths: str) -> Table:
    keys = [key for (key,) in session.fetch(render("read.json_keys", paths=paths))]
    if not keys:
        raise InvalidDataError(f"Found no JSON objects in {paths}. Each line must hold one object.")
    return _text_table(render("read.json", paths=paths, keys=keys), dict.fromkeys(keys, "VARCHAR"), ".")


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
