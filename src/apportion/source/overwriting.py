"""We overwrite only what we made, and never what we read."""

import contextlib
import fnmatch
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa

from apportion.errors import require
from apportion.source.files import expand
from apportion.source.kinds.choosing import local_paths

_HEAD_BYTES = 65_536
Recognise = Callable[[Path], bool]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def is_report(path: Path) -> bool:
    return b"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:" in _head(path)


def is_saved_calculator(path: Path) -> bool:
    """A damaged one still starts as ours do."""
    if not _head(path).startswith(b"PK\x03\x04") or b"manifest.json" not in _head(path)[:64]:
        return False
    try:
        with zipfile.ZipFile(path) as archive, archive.open("manifest.json") as manifest:
            return b'"format": "apportion"' in manifest.read(64)
    except (zipfile.BadZipFile, zlib.error, KeyError):
        return True


def is_exported_table(path: Path) -> bool:
    import pyarrow.parquet as pq

    start = _head(path)
    with contextlib.suppress(pa.ArrowException):
        start = " ".join(pq.read_schema(path).names).encode()
    return start.strip(b"[] \t\r\n") == b"" or any(
        all(name in start for name in names)
        for names in ((b"chunk_key", b"chunk_index"), (b"share_reference", b"excess"))
    )


def _is_part_of_a_store(path: Path) -> bool:
    if _head(path)[8:12] == b"DUCK":
        return True
    named_so = path.name.startswith("apportion_") or path.name.endswith(("_chunks.parquet", "_instances.parquet"))
    return named_so and path.with_name("apportion_store.parquet").exists()


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a glob names the file, or a folder that is read down to it."""
    if not pattern or not parts:
        return not pattern and not any(part[0] in "._" for part in parts)
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return (parts[0] == pattern[0] or fnmatch.fnmatch(parts[0], pattern[0])) and _matches(parts[1:], pattern[1:])


def would_be_read(path: Path, sources: Iterable[object]) -> bool:
    """Whether any of the sources names the file, which need not exist yet."""
    for source in sources:
        if isinstance(source, list | tuple) and would_be_read(path, source):
            return True
        for pattern in local_paths(source) if isinstance(source, str | os.PathLike) else ():
            if _matches(path.resolve().parts, pattern.resolve().parts):
                return True
            # A glob or a folder may lead to it through a link, or in another letter case.
            if path.exists() and any(found.samefile(path) for found in expand(pattern)):
                return True
    return False


def require_replaceable(
    path: str | os.PathLike[str], sources: Iterable[object], ours: Recognise | None, remedy: str = "Delete it"
) -> None:
    """Without `ours`, the user has asked for whatever is there to go. Even so, not an input or a store."""
    require(isinstance(path, str | os.PathLike), f"Give the path of the file to write, not {path!r}.")
    target = Path(path).expanduser()
    if not target.is_file():
        return
    require(not would_be_read(target, sources), f"{path} is an input, and would be overwritten. Name another file.")
    require(
        not _is_part_of_a_store(target),
        f"{path} holds stored results or tables, which would be lost. Name another file.",
    )
    require(
        ours is None or not target.stat().st_size or ours(target),
        f"{path} would be overwritten, and apportion did not make it. {remedy}, or name another file.",
    )
