"""Holds each option to its annotation, so that a wrong type is an error that names the option."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import duckdb
import numpy as np

from apportion.errors import InvalidArgumentsError

_WORDS: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    types.NoneType: "None",
    duckdb.DuckDBPyConnection: "a DuckDB connection",
}
annotations: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value


def _alternatives(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if typing.get_origin(kind) in (types.UnionType, typing.Union) else (kind,)


def _describe(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Sequence, tuple):
        return f"a list (each {_describe(parts[0])})"
    if origin is Mapping:
        return "a dict" if parts[1] is Any else f"a dict (each value {_describe(parts[1])})"
    if parts:
        return " or ".join(map(_describe, parts))
    return _WORDS.get(kind) or getattr(kind, "described_as", f"a {kind.__name__}")


def _fits(value: object, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Sequence, tuple):
        return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(all(map(_fits, pair, parts)) for pair in value.items())
    if parts:
        return any(_fits(value, part) for part in parts)
    if kind is bool:
        return isinstance(value, Integral) and value in (0, 1)
    if kind in (int, float):
        return isinstance(value, Integral if kind is int else Real | Decimal) and not isinstance(value, bool)
    return kind is Any or isinstance(value, kind)


def checked(option: str, value: Any, kind: Any) -> Any:
    """The value as plain data: where a list is meant, an array, a pandas index or the like becomes one."""
    found = _plain(value)
    takes_lists = any(typing.get_origin(one) in (Sequence, tuple) for one in _alternatives(kind))
    if takes_lists and isinstance(found, Iterable) and not isinstance(found, str | bytes | Mapping):
        found = (tuple if isinstance(found, tuple) else list)(map(_plain, found))
    if not _fits(found, kind):
        raise InvalidArgumentsError(f"{option} must be {_describe(kind)}, not {value!r:.200}.")
    return dict(found) if type(found) is dict else found  # The caller may go on changing theirs.


def check_options(owner: Any) -> None:
    """Of a dataclass."""
    kinds = annotations(type(owner))
    for field in dataclasses.fields(owner):
        object.__setattr__(owner, field.name, checked(field.name, getattr(owner, field.name), kinds[field.name]))
