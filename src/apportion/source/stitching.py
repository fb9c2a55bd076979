"""Makes one column of what files hold in different ways: under two spellings, or in a folder's name."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from apportion.database.session import Session
from apportion.database.templates import identifier, render
from apportion.source.columns import Column
from apportion.source.table import Table, fold

FILE = "apportion_file"


def folder_keys(folder: Path) -> tuple[str, ...]:
    return tuple(part.partition("=")[0] for part in folder.parts if "=" in part)


def spellings(names: Iterable[str]) -> dict[str, list[str]]:
    """Names that differ only in letter case or spacing, together."""
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(fold(name), []).append(name)
    return groups


def stitched(
    session: Session,
    read: Callable[[bool], Table],
    files: Sequence[Path],
    wanted: Collection[str],
    columns_of: Callable[[Path], Iterable[str]],
) -> Table:
    """`read(True)` also gives each row's file. `columns_of` is asked only if there is something to stitch."""
    table, sought = read(False), {fold(name) for name in wanted}
    keys = spellings(key for folder in sorted({path.parent for path in files}) for key in folder_keys(folder))
    held = functools.cache(lambda path: {name.lower() for name in columns_of(path)})
    groups, made, untyped = spellings(table.types), {}, set(table.untyped)
    for folded in dict.fromkeys([*groups, *keys]):
        names, key = groups.get(folded, []), keys.get(folded, []) if folded in sought else []
        if len(names) < 2 and not key:
            continue
        counts = {path: sum(name.lower() in held(path) for name in names) if names else 0 for path in files}
        if max(counts.values()) > 1:  # Side by side in one file, they are two columns.
            continue
        columns = [Column(identifier(name), table.types[name]) for name in names]
        alike = len({column.kind or column.type for column in columns}) == 1 and "NULL" not in columns[0].type
        values = [column.sql if alike else column.text for column in columns]
        if key and not all(counts.values()):
            holders = [str(path) for path in files if counts[path]]
            kind = columns[0].type if alike else "VARCHAR"
            values.append(
                render("source/read.folder_value", key="|".join(map(re.escape, key)), holders=holders, type=kind)
            )
        elif len(names) < 2:
            continue
        made[(names or key)[0]] = (values, names)
        untyped |= set() if alike else {(names or key)[0]}
    return _with_columns(session, read(True), made, untyped) if made else table


def _with_columns(
    session: Session, table: Table, made: Mapping[str, tuple[list[str], list[str]]], untyped: set[str]
) -> Table:
    spent = {FILE, *(name for _, names in made.values() for name in names)}
    columns = {name: [identifier(name)] for name in table.types if name not in spent or name in made}
    sql = render(
        "source/read.remade", table=table.sql, columns=columns | {name: pair[0] for name, pair in made.items()}
    )
    types = session.types(sql)
    return dataclasses.replace(table, sql=sql, types=types, untyped=frozenset(untyped & set(types)), parquet_files=0)
