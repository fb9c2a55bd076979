"""Calculators by name, and from a saved file."""

import dataclasses
import os
import zipfile
import zlib
from typing import Any

import pyarrow as pa

from apportion.calculators import (
    archive,
    cbpe,
    distributions,
    dle,
    multivariate,
    performance,
    quality,
    statistics,
    univariate,
)
from apportion.calculators.base import Calculator
from apportion.database.session import Connection
from apportion.errors import ApportionError, InvalidArgumentsError, StorageError, choose, listing

CALCULATORS: dict[str, type[Calculator]] = {
    name: kind
    for module in (cbpe, distributions, dle, multivariate, performance, quality, statistics, univariate)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Calculator) and kind.__module__ == module.__name__ and name[0] != "_"
}


def calculator_named(name: str) -> type[Calculator]:
    choose("calculator", name, CALCULATORS)
    return CALCULATORS[name]


def load(path: str | os.PathLike[str], *, connection: Connection | None = None, **supplied: Any) -> Any:
    """Open a saved calculator. No code runs from the file, so what was your own code is passed again by its option's
    name: `model=`, `calibrator=`, or a `threshold=` or `thresholds=` with a function of yours."""
    try:
        name, options, needed, fitted = archive.read(path)
        kind = CALCULATORS[name]
    except StorageError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise StorageError(f"Cannot open {path}: {error.strerror}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        pa.ArrowException,
        ApportionError,
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise StorageError(
            f"{path} is damaged, or is not a saved calculator ({error}). Restore it from a copy, or fit and save again."
        ) from error
    if absent := [name for name in needed if supplied.get(name) is None]:
        raise InvalidArgumentsError(
            f"{path} was saved with your own {' and '.join(absent)}, and code is never saved. "
            f"Pass it again: load(path, {absent[0]}=...)."
        )
    if extra := supplied.keys() - set(needed):
        raise InvalidArgumentsError(f"{path} holds its own {listing(sorted(extra))}. Leave it out, or fit anew.")
    calculator = kind(**options, **supplied, connection=connection)
    if fitted:
        calculator.fitted = dataclasses.replace(fitted, model=fitted.model | calculator.restore(fitted.model))
    return calculator
