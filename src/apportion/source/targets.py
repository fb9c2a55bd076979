"""Joins labels that arrived late."""

from collections.abc import Sequence

from apportion.database.templates import identifier, render
from apportion.errors import InvalidArgumentsError
from apportion.source.columns import Source
from apportion.source.table import POSITION, Table, find_column


def join_targets(source: Source, targets: Source, key: str, names: Sequence[str], carried: Sequence[str]) -> Table:
    """The `carried` columns of the source, with a late label in place of its own wherever there is one."""
    if not names:
        raise InvalidArgumentsError("targets= holds labels, and this calculator uses none. Leave it out.")
    left, right = source.exact_key(key, "data"), targets.exact_key(key, "targets")
    source.require_unique(key)
    targets.require_unique(key, "targets")
    # DuckDB compares the widest unsigned integers with signed ones as floats.
    numeric = left.is_numeric and right.is_numeric and "UHUGEINT" not in (left.type, right.type)
    comparable = left.type == right.type or numeric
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
        "read.with_targets",
        source=source.table.sql,
        targets=targets.table.sql,
        position=source.position,
        columns=[identifier(name) for name in carried if name not in late and name != POSITION],
        keys=(left.sql, right.sql) if comparable else (left.text, right.text),
        late=late,
        own=own,
    )
    sql = f"({joined})" if source.portable else source.session.store(joined)
    hint = source.table.decimal_hint or targets.table.decimal_hint
    types |= source.session.types(sql)
    return Table(sql, types, frozenset(untyped), hint)
