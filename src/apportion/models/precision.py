"""A value that has 32 bits in one period and 64 in the other is still the same value."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.database.templates import render
from apportion.engine.rows import Rows
from apportion.source.columns import Column, Source
from apportion.source.numbers import may_be_number

_WHOLE = 2**24  # Whole numbers up to this are the same, and spelt the same, in 32 bits.


def is_narrowed(source: Source, name: str) -> bool:
    """The column has 32 bits now, and had more in the reference."""
    return source.types_read.get(name) == "FLOAT" and source.reference_types.get(name, "FLOAT") != "FLOAT"


def _is_widened(source: Source, name: str) -> bool:
    now = Column(name, source.types_read.get(name, "FLOAT"))
    return source.reference_types.get(name) == "FLOAT" and now.type != "FLOAT" and now.is_numeric


def rounded(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        short = values.astype(np.float32)
    return np.where(np.isinf(short), values, short)


def _originals(known: Sequence[Any], is_text: bool) -> pa.Table:
    """What each 32-bit value stands for. Of known values that round alike, the first."""
    import pandas as pd

    known = [level for level in known if not is_text or may_be_number(level)]
    values = np.asarray(pd.to_numeric(known, errors="coerce"), dtype=float)
    short, first = np.unique(rounded(values), return_index=True)
    changed = (short != values[first]) | (is_text & ((short != np.round(short)) | (np.abs(short) > _WHOLE)))
    changed &= np.isfinite(short)
    return pa.table({"short": short[changed], "original": pa.array([known[at] for at in first[changed]])})


def as_in_reference(
    source: Source,
    rows: Rows,
    names: dict[str, str],
    texts: Sequence[str] = (),
    known: Callable[[str], Sequence[Any]] = lambda alias: (),
) -> Rows:
    """Round the columns that had 32 bits in the reference, and in those that have 32 now, restore the `known` values.

    `names` has the source's column for each of the rows' own, and `texts` those of the latter that are categories.
    """
    columns = {}
    for alias, name in names.items():
        short = Column(f"TRY_CAST({alias} AS FLOAT)", "FLOAT")
        if _is_widened(source, name):
            columns[alias] = f"coalesce({short.text if alias in texts else short.sql}, {alias})"
        elif is_narrowed(source, name) and len(originals := _originals(known(alias), alias in texts)):
            columns[alias] = render(
                "models/precision.restored", value=alias, short=short.sql, table=rows.lookup(originals)
            )
    return rows.then("models/precision.replaced", "precise", columns=columns) if columns else rows
