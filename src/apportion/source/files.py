"""Finds the files that paths, globs and folders name."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from apportion.database.templates import literal
from apportion.errors import InvalidDataError, listing

Pattern = str | os.PathLike[str]

_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
# What Hadoop's and Spark's writers leave beside the data. A glob, or a shell's expansion of one, takes these in.
_BY_PRODUCT = re.compile(
    r"_(SUCCESS|temporary|(task_)?tmp\..*|(common_|spark_)?metadata|(started|committed)_.*|impala_insert_staging)"
    r"|.*_\$folder\$"
)
_TABLE_FORMATS = {
    "Delta": ("_delta_log", "the table's own folder, and nothing else,"),
    "Iceberg": ("metadata/*.metadata.json*", "iceberg://catalog/namespace.table or its newest metadata file"),
    "Hudi": (".hoodie", "the Arrow table that the hudi package reads"),
}


def format_of(path: Path) -> str | None:
    return _FORMATS.get(Path(re.sub(r"\.(gz|zst)$", "", path.name.lower())).suffix)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def is_bare(path: Path) -> bool:
    return re.fullmatch(r"[^.]+(\.c?\d+)*(\.snappy|\.)?", path.name) is not None


def is_named_as_part(path: Path) -> bool:
    return re.match(r"\d+_\d|part-", path.name) is not None


def _is_bare_part(path: Path) -> bool:
    """Hive and Trino write parts with no ending. One that is named like a part counts even if it is damaged."""
    return is_bare(path) and path.stat().st_size > 0 and (is_named_as_part(path) or _is_parquet(path))


def _in_folder(folder: Path) -> list[Path]:
    # Warehouses leave markers and half-written parts under names that start with a dot or an underscore.
    found = [
        path
        for path in sorted(folder.rglob("*"), key=str)
        if not any(re.fullmatch(r"\..*|_[^=]*", part) for part in path.relative_to(folder).parts)
        and path.is_file()
        and (format_of(path) or _is_bare_part(path))
    ]
    return [path for path in found if path.suffix.lower() != ".txt"] or found


def matches(pattern: Pattern) -> list[Path]:
    """The files and folders that a pattern itself names. One whose name looks like a glob is itself."""
    text = os.path.expanduser(pattern)
    if os.path.exists(text):
        return [Path(text)]
    spelt = set(Path(text).parts)
    found = map(Path, sorted(glob.glob(text, recursive=True)))
    return [path for path in found if not any(map(_BY_PRODUCT.fullmatch, set(path.parts) - spelt))]


def expand(pattern: Pattern) -> list[Path]:
    """The files that a path, a folder or a glob names."""
    found = (_in_folder(path) if path.is_dir() else [path] for path in matches(pattern))
    return list(dict.fromkeys(path.absolute() for paths in found for path in paths))


def refuse_table_formats(files: Sequence[Path], shown: Callable[[Path], str] = str) -> None:
    """Such a table keeps the files of removed rows, and only its log tells them from the rest."""
    folders = {folder.resolve() for folder in {path.parent for path in files}}
    for folder in sorted(folders.union(*(folder.parents for folder in folders))):
        for name, (mark, reader) in _TABLE_FORMATS.items():
            if glob.glob(mark, root_dir=folder):
                raise InvalidDataError(
                    f"{shown(folder)} is a table in the {name} format, whose files still hold rows that were deleted "
                    f"or overwritten. Export its current rows to Parquet, or pass {reader} as the data."
                )


def find_files(patterns: Sequence[Pattern]) -> tuple[str, list[Path]]:
    """The one format, and the files in reading order."""
    files: list[Path] = []
    for pattern in without_by_products(patterns):
        if not (found := expand(pattern)):
            may_be_table = Path(pattern).name == str(pattern)
            raise InvalidDataError(
                f"No data file matches {str(pattern)!r}. Check the path."
                + " For a table or view, pass connection= too, or write spark://name." * may_be_table
            )
        files += found
    files = list(dict.fromkeys(files))
    if len(patterns) > 1 or not os.path.isfile(os.path.expanduser(patterns[0])):  # One file means just that file.
        refuse_table_formats(files)
    formats = {format_of(path) or _format_by_content(path) for path in files}
    if len(formats) != 1:
        raise InvalidDataError(f"The files mix formats ({listing(sorted(formats))}). Name files of one format.")
    return formats.pop(), files


def without_by_products(patterns: Sequence[Pattern]) -> Sequence[Pattern]:
    return [pattern for pattern in patterns if not _BY_PRODUCT.fullmatch(Path(pattern).name)] or patterns


def _format_by_content(path: Path) -> str:
    if _is_parquet(path):
        return "parquet"
    raise InvalidDataError(f"Cannot read {path}. Save it as Parquet, CSV or JSON lines, with the matching ending.")


def path_list(files: Sequence[Path]) -> str:
    """The files as a SQL list."""
    return literal([glob.escape(str(path)) for path in files])
