"""Tells the columns that name a person or a thing, or hold free text, from those that describe a row."""

import re
from collections.abc import Iterable

from apportion.database.templates import render
from apportion.source.columns import Source

_SAMPLE, _FEWEST_ROWS, _MOST_CATEGORIES, _LONGEST_CATEGORY = 20_000, 20, 500, 50
_FEW_KINDS = 50
_NAMED_SO = re.compile(
    r"(.*[_\W])?(id|uuid|guid|key|e?-?mail|phone|ssn|iban|ip|address|(first|last|full|sur|user)_?name)"
)


def identifying_columns(source: Source, names: Iterable[str]) -> dict[str, str]:
    """Each such column, and what it is: "an identifier" or "free text". The first rows decide."""
    columns = {name: source.natural(name) for name in names}
    columns = {name: column for name, column in columns.items() if column.kind != "BOOLEAN"}
    if not columns:
        return {}
    query = render("source/identifying", table=source.table.sql, columns=columns.values(), sample=_SAMPLE)
    found = {}
    for (name, column), seen in zip(columns.items(), source.session.one(query), strict=True):
        rows, kinds = seen["rows"], seen["kinds"]
        named_so = kinds > _FEW_KINDS and _NAMED_SO.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
        if column.is_numeric:
            # Amounts are seldom all different, and then are spread more thinly than a numbering is.
            numbering = rows >= _FEWEST_ROWS and kinds == rows and (seen["span"] < 3 * rows or seen["least"] >= 1e8)
            if seen["whole"] and (named_so or numbering):
                found[name] = "an identifier"
        elif rows and (named_so or seen["addresses"] or kinds > max(min(_MOST_CATEGORIES, rows / 2), _FEWEST_ROWS)):
            found[name] = "free text" if seen["words"] > 3 else "an identifier"
        elif rows and seen["length"] > _LONGEST_CATEGORY:
            found[name] = "free text"
    return found
