"""Tells which kind of source a string names, and opens it."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apportion.errors import InvalidArgumentsError, require
from apportion.source.files import expand
from apportion.source.kinds import objects
from apportion.source.kinds.base import AbsentError, Address, Reader
from apportion.source.kinds.delta import Delta
from apportion.source.kinds.duck import DatabaseFile, Query
from apportion.source.kinds.excel import Excel
from apportion.source.kinds.iceberg import Iceberg
from apportion.source.kinds.ipc import Ipc
from apportion.source.kinds.local import HiddenPath, StandardInput
from apportion.source.kinds.postgres import Postgres
from apportion.source.kinds.spark_table import SparkTable
from apportion.source.kinds.sqlite import SQLite
from apportion.source.naming import VARIABLE, Named, is_query, is_url

_SCHEMES: dict[str, type[Reader]] = {
    "postgresql": Postgres,
    "postgres": Postgres,
    "iceberg": Iceberg,
    "spark": SparkTable,
    **dict.fromkeys(objects.SCHEMES, objects.Objects),
}
_ENDINGS: dict[str, type[Reader]] = {
    ".metadata.json": Iceberg,
    **dict.fromkeys((".sqlite", ".sqlite3", ".db"), SQLite),
    **dict.fromkeys((".duckdb", ".ddb"), DatabaseFile),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Excel),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), Ipc),
}


def split(text: str) -> tuple[str, str]:
    """The place, and the part that `#` names. In a plain file's name, `#` is a letter."""
    if is_url(text) or text.startswith("-#"):
        return text.partition("#")[::2]
    endings = "|".join(map(re.escape, _ENDINGS))
    found = re.fullmatch(rf"(.*?(?:{endings}))#(.*)", text, re.I | re.S) or re.fullmatch(r"(.*)#(v\d+)", text)
    return (found[1], found[2]) if found and not os.path.exists(text) else (text, "")


@functools.cache
def _held_open(path: str, inode: int) -> int:
    return os.open(path, os.O_RDONLY)


def _head(path: str) -> bytes:
    if os.name == "posix":  # Closing a file there drops every lock that the process has on it, a user's database's too.
        return os.pread(_held_open(os.path.abspath(path), os.stat(path).st_ino), 12, 0)
    with open(path, "rb") as file:
        return file.read(12)


def _local_kind(place: str, part: str) -> type[Reader] | None:
    if place == "-":
        return StandardInput
    if os.path.isdir(path := os.path.expanduser(place)):
        return Delta if part or os.path.isdir(os.path.join(path, "_delta_log")) else None
    kind = next((kind for ending, kind in _ENDINGS.items() if place.lower().endswith(ending)), None)
    if place.lower().endswith(".db") and os.path.isfile(path):
        return DatabaseFile if _head(path)[8:] == b"DUCK" else SQLite
    return kind or (Delta if part else None)


def needs_reader(data: Any) -> bool:
    """Whether it is a string that names neither plain local files nor a table. Nothing is opened."""
    if not isinstance(data, str | os.PathLike):
        return False
    name = Named(os.fspath(data))
    return name.has_secrets or is_url(name) or is_query(name, name.folder) or bool(_local_kind(*split(name)))


def only_source(data: Any) -> Any:
    """A command passes its files as a list, even if there is one."""
    if not isinstance(data, list | tuple) or not any(map(needs_reader, data)):
        return data
    require(len(data) == 1, "A list may hold only local Parquet, CSV and JSON files. Name one source, or a glob.")
    return data[0]


def _address(name: Named) -> tuple[type[Reader], Address]:
    text = name.reveal()
    if is_query(text, name.folder):
        return Query, Address(name, text)
    place, part = split(text)
    if not is_url(place := place.removeprefix("file://")):
        place = place if place == "-" else os.path.join(name.folder, os.path.expanduser(place))
        return _local_kind(place, part) or HiddenPath, Address(name, place, part)
    if (kind := _SCHEMES.get(place.partition(":")[0])) is None:
        schemes = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
        raise InvalidArgumentsError(
            f"Cannot read {name}. Name one of {schemes}, or read it on your own connection and pass the relation."
        )
    if kind is objects.Objects:
        kind = Iceberg if place.endswith(".metadata.json") else Delta if objects.is_delta(place) else kind
    return kind, Address(name, place, part)


@contextlib.contextmanager
def reader_of(data: str | os.PathLike[str]) -> Iterator[Reader]:
    """Whatever fails while it is open is reported under the source's name, without its secrets."""
    name = Named(os.fspath(data))
    with name.guarded(Reader.remedy):
        kind, address = _address(name)
    with name.guarded(kind.remedy), contextlib.ExitStack() as closing:
        yield kind(address, closing)


def is_there(source: str) -> bool:
    """False for files that are still to come."""
    if not needs_reader(source):
        return bool(expand(source))
    with contextlib.suppress(AbsentError), reader_of(source):
        return True
    return False


def local_paths(source: str | os.PathLike[str]) -> list[Path]:
    """What a source may read on this machine, so that nothing is written there."""
    name = Named(os.fspath(source))
    text = VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), name)
    if is_query(text, name.folder):
        places = re.findall(r"'([^'\n]{1,240}\.\w+)'", text)
    else:
        places = [split(text)[0].removeprefix("file://")]
    return [name.folder / os.path.expanduser(place) for place in places if not is_url(place)]
