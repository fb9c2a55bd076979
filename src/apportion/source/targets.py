"""Joins labels that arrived late."""

from collections.abc import Sequence

from apportion.database.templates import identifier, render
from apportion.errors import InvalidArgumentsError
from apportion.source.columns import Source
from apportion.source.table import POSITION, Table, find_column


def _keys(source: Source, targets: Source, key: str) -> tuple[str, str]:
    left, right = source.exact_key(key, "data"), targets.exact_key(key, "targets")
    # DuckDB compares the widest unsigned integers with signed ones as floats.
    numeric = left.is_numeric and right.is_numeric and "UHUGEINT" not in (left.type, right.type)
    return (left.sql, right.sql) if left.type == right.type or numeric else (left.text, right.text)


def count_matches(source: Source, targets: Source, key: str) -> list[int]:
    """The labels, and those of them that are of one of the source's rows."""
    tables = {"source": source.table.sql, "targets": targets.table.sql}
    return list(source.session.one(render("source/read.matches", **tables, keys=_keys(source, targets, key))))


def join_targets(
    source: Source, targets: Source, key: str, names: Sequence[str], carried: Sequence[str], own_first: bool
) -> Table:
    """The `carried` columns of the source, with a late label in place of its own or, if `own_first`, of none."""
    if not names:
        raise InvalidArgumentsError("targets= holds labels, and this calculator uses none. Leave it out.")
    keys = _keys(source, targets, key)
    source.require_unique(key)
    targets.require_unique(key, "targets")
    types, untyped = dict(source.table.types), set(source.table.untyped)
    late, own = {}, {}
    for name in names:
        column, found = targets.raw(name), find_column(name, types) or name
        as_text = targets.is_untyped(name)
        if source.has(name):
            earlier = source.raw(name)
            alike = earlier.type == column.type or "VARCHAR" not in (earlier.type, column.type)
            as_text |= source.is_untyped(name) or not alike
            own[found] = earlier.text if as_text else earlier.sql
        late[found] = column.text if as_text else column.sql
        untyped = untyped | {found} if as_text else untyped - {found}
    joined = render(
        "source/read.with_targets",
        source=source.table.sql,
        targets=targets.table.sql,
        position=source.position,
        columns=[identifier(name) for name in carried if name not in late and name != POSITION],
        keys=keys,
        own_first=own_first,
        late=late,
        own=own,
    )
    sql = f"({joined})" if source.portable else source.session.store(joined)
    hint = source.table.decimal_hint or targets.table.decimal_hint
    types |= source.session.types(sql)
    return Table(sql, types, frozenset(untyped), hint)
