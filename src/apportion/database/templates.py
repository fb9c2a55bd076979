"""Renders the templates of sql/. Identifiers and literals are quoted here and nowhere else."""

import datetime
import functools
import json
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the templates inside the package; a checkout holds them at its top.
SQL_FOLDER = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parents[1] / "sql"
BRANCHES = 16
"""DuckDB plans all of a step again for each step that reads it, so many columns are split among at most this many."""


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Integral):
        return str(value) if int(value) >= 0 else f"({value})"
    if isinstance(value, numbers.Real):
        # Without an exponent DuckDB would read a DECIMAL.
        text = repr(float(value))
        if not math.isfinite(value):
            return f"CAST('{text}' AS DOUBLE)"
        text += "" if "e" in text else "e0"
        return f"({text})" if text.startswith("-") else text
    if isinstance(value, datetime.datetime):
        return f"TIMESTAMP{'TZ' if value.tzinfo else ''} '{value.isoformat(' ')}'"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(literal, value)) + "]"
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def list_literal(values: Sequence[Any], element_type: str) -> str:
    """A long list as one string, which DuckDB plans far faster than one literal an element."""
    if element_type == "VARCHAR" and 0 < len(values) <= 16:
        return f"CAST({literal(list(values))} AS VARCHAR[])"
    if element_type == "VARCHAR":
        return f"from_json({literal(json.dumps(list(values), ensure_ascii=False))}, '[\"VARCHAR\"]')"
    text = ", ".join("NULL" if value is None else str(value) for value in values)
    return f"CAST('[{text}]' AS {element_type}[])"


def add(terms: Iterable[str]) -> str:
    """The sum of expressions, nested so that thousands stay within DuckDB's expression depth."""
    parts = list(terms)
    while len(parts) > 32:
        parts = [add(parts[start : start + 32]) for start in range(0, len(parts), 32)]
    return "(" + " + ".join(parts or ["0"]) + ")"


def each(items: Iterable[Any] | Mapping[Any, Any], pattern: str, between: str = ", ", **more: Any) -> str:
    """The pattern for each item, in which {0} and {1} are the item or its parts, and {i} its place from 0."""
    listed = items.items() if isinstance(items, Mapping) else items
    parts = (item if isinstance(item, tuple) else (item,) for item in listed)
    return between.join(pattern.format(*part, i=place, **more) for place, part in enumerate(parts))


def numbered(numbers: Iterable[int], prefix: str) -> list[tuple[int, str]]:
    return [(number, f"{prefix}{number}") for number in numbers]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SQL_FOLDER),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        identifier=identifier, literal=literal, list_literal=list_literal, add=add, each=each, numbered=numbered
    )
    environment.filters["numbered_items"] = lambda items: list(enumerate(items))
    environment.globals["BRANCHES"] = BRANCHES
    return environment


def render(template: str, /, **context: Any) -> str:
    """Render `folder/file`, or the macro `folder/file.macro`, of sql/."""
    file, _, macro = template.partition(".")
    loaded = _environment().get_template(f"{file}.sql.jinja")
    return str(getattr(loaded.module, macro)(**context) if macro else loaded.render(**context)).strip()
