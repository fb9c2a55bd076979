"""Tells identifiers and free text from features. Their values point to people, and explain nothing."""

import re
from collections.abc import Sequence

from apportion.database.templates import render
from apportion.source.columns import Source

_ROWS = 20_000
_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|identifier|e?-?mail|phone|name|address|ip|ssn|iban)$)|[a-z](Id|ID)$")
_MOST_UNDER_SUCH_A_NAME = 50  # A store_id with a dozen values is a fair thing to slice by.
_LONG_TEXT = 40


def identifying_columns(source: Source, names: Sequence[str]) -> list[str]:
    """Judged by their names and first rows."""
    columns = {name: source.natural(name) for name in names}
    columns = {name: one for name, one in columns.items() if not one.is_float or _NAME.search(name)}
    if not columns:
        return []
    query = render("slices.profiles", table=source.table.sql, columns=list(columns.values()), most=_ROWS)
    found = []
    for (name, column), profile in zip(columns.items(), source.session.one(query), strict=True):
        values, kinds, span, length, addresses = profile
        if column.is_numeric:
            telling = kinds == values > _MOST_UNDER_SUCH_A_NAME and span < 10 * values  # A counter.
        else:
            telling = addresses or length > _LONG_TEXT or kinds > max(5, values / 2) or kinds > max(100, values / 10)
        if telling or (kinds > _MOST_UNDER_SUCH_A_NAME and _NAME.search(name)):
            found.append(name)
    return found
