"""The settings that a cursor of ours needs, whatever the user's database has."""

import contextlib

import duckdb

from apportion.database.templates import literal
from apportion.errors import InvalidArgumentsError

# Our SQL or its reader would go wrong under other values.
_NEEDED = {
    "default_collation": "",
    "Calendar": "gregorian",
    "preserve_identifier_case": "preserve_case",
    "arrow_lossless_conversion": False,
    "arrow_output_version": "1.0",
    "arrow_output_list_view": False,
}
# No other value changes what our own SQL gives. These keep a user's expressions and DuckDB's errors the same too.
_PREFERRED = {
    "integer_division": False,
    "ieee_floating_point_ops": True,
    "default_order": "ASCENDING",
    "default_null_order": "NULLS_LAST",
    "errors_as_json": False,
    "python_enable_replacements": False,
    "enable_progress_bar": False,
}


def prefer(cursor: duckdb.DuckDBPyConnection, name: str, value: object) -> bool:
    """Set something for this cursor alone, unless `lock_configuration` forbids it."""
    with contextlib.suppress(duckdb.InvalidInputException):
        cursor.execute(f"SET SESSION {name} = {literal(value)}")
        return True
    return False


def settle(cursor: duckdb.DuckDBPyConnection, is_ours: bool) -> None:
    """Undo, on a new cursor, what it took over from the database. Our own has the defaults."""
    if is_ours:
        cursor.execute("SET SESSION python_enable_replacements = false; SET SESSION enable_progress_bar = false")
        return
    wanted = _NEEDED | _PREFERRED
    (found,) = cursor.execute("SELECT " + ", ".join(f"current_setting('{name}')" for name in wanted)).fetchall()
    for (name, value), current in zip(wanted.items(), found, strict=True):
        if current != value and not prefer(cursor, name, value) and name in _NEEDED:
            raise InvalidArgumentsError(
                f"The connection has {name} = {current!r}, which would change the results, and its configuration is "
                f"locked. Put {name!r} in allowed_configs before locking it, or use another connection."
            )
