"""Everything that apportion raises on purpose."""

import difflib
import importlib
import re
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any


class ApportionError(Exception):
    """The root of all of apportion's errors."""


class InvalidArgumentsError(ApportionError, ValueError):
    """An argument is unknown, out of range, or at odds with another."""


class InvalidDataError(ApportionError, ValueError):
    """The data cannot be read, or does not mean what the arguments say."""


class NotExportableError(InvalidArgumentsError):
    """What was asked for has no form in SQL, or no rows' contributions."""


class QueryError(InvalidDataError):
    """DuckDB stopped a query."""


class NoRowsError(InvalidDataError):
    """The data, or the stretch of it that was asked for, is empty."""


class NotFittedError(ApportionError):
    """The calculator needs reference data first."""


class UndefinedMetricError(ApportionError, ValueError):
    """A metric has no value, and `zero_division="raise"` asked to be told."""


class StorageError(ApportionError):
    """A file could not be written, or a saved one could not be opened."""


class UndefinedMetricWarning(UserWarning):
    """Some chunks have no value for some metrics; the result's `note` says why."""


def printable(text: str, keep: str = "") -> str:
    """Text in which a terminal's escape codes take no effect."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: match[0] if match[0] in keep else " ", text)


def listing(values: Collection[object], most: int = 12) -> str:
    shown = ", ".join(repr(value) for value in islice(values, most))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def unknown(kind: str, name: object, known: Iterable[object]) -> InvalidArgumentsError:
    """The error for a misspelt name, with the nearest ones."""
    options = list(dict.fromkeys(known))
    by_text = {str(option).lower(): option for option in options}
    nearest = [by_text[match] for match in difflib.get_close_matches(str(name).lower(), by_text)]
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    return InvalidArgumentsError(f"Unknown {kind} {name!r}.{hint} Choose from: {listing(options, 30)}.")


def choose(kind: str, value: object, known: Collection[object]) -> None:
    if value not in list(known):
        raise unknown(kind, value, known)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgumentsError(message)


def library(module: str, extra: str) -> Any:
    """A module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InvalidArgumentsError(
            f"This needs {module.split('.')[0]}. Install it: pip install 'apportion[{extra}]'"
        ) from None
