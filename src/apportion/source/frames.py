"""Turns pandas, Polars and Arrow objects into Arrow data that DuckDB can scan, with only the needed columns."""

import contextlib
import decimal
import numbers
import re
import sys
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from apportion.errors import InvalidArgumentsError, InvalidDataError
from apportion.source.table import narrow

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# DuckDB does not survive scanning some of these, and would take the user's database with it.
_UNSCANNABLE = r"halffloat|decimal256|decimal\d+\(\d+, -|dictionary<values=(extension|struct|\w*list|map)"


def as_arrow(data: Any, wanted: Collection[str], everything: bool) -> tuple[Any, list[str]]:
    """A table, a dataset or a reader, and the names of all the columns that the data had."""

    def kept(names: list[str]) -> list[str]:
        if not names:
            raise InvalidDataError("The data has 0 columns and 0 rows.")
        for name in narrow(names, wanted) if wanted else ():
            if names.count(name) > 1:
                raise InvalidDataError(f"The data has two columns called {name!r}. Rename one of them.")
        return list(dict.fromkeys(narrow(names, None if everything else wanted)))

    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        names = [str(name) for name in data.columns]
        data = pa.table({name: _from_pandas(data.iloc[:, names.index(name)]) for name in kept(names)})
    elif polars and isinstance(data, polars.DataFrame | polars.LazyFrame):
        names = data.collect_schema().names()
        frame = data.lazy().select(polars.nth([names.index(name) for name in kept(names)])).collect()
        data = frame.with_columns(_from_polars(column) for column in frame if "Int128" in str(column.dtype)).to_arrow()
    else:
        data = _from_arrow(data)
        names = data.schema.names
    places = {}
    for name in kept(data.schema.names):
        kind = data.schema.field(place := data.schema.names.index(name)).type
        if _number_type(kind) or not re.search(_UNSCANNABLE, str(kind)):
            places[name] = place
        elif name in narrow(names, wanted):
            raise InvalidDataError(f"Column {name!r} has categories that are not plain values. Cast it to text.")
    return _scannable(data, places), names


def _from_arrow(data: Any) -> Any:
    if isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    if isinstance(data, pa.Table) or hasattr(data, "scanner"):
        return data
    if not hasattr(data, "__arrow_c_stream__") and not hasattr(data, "to_reader"):
        raise InvalidArgumentsError(
            f"Cannot read a {type(data).__name__}. Pass a path, a DuckDB relation, a table's name, "
            "or a pandas, Polars or Arrow table."
        )
    return data.to_reader() if hasattr(data, "to_reader") else pa.RecordBatchReader.from_stream(data)


def _scannable(data: Any, places: dict[str, int]) -> Any:
    def converted(part: pa.Table | pa.RecordBatch) -> Any:
        return type(part).from_arrays([_as_number(part.column(place)) for place in places.values()], list(places))

    if isinstance(data, pa.Table):
        return converted(data)
    if hasattr(data, "scanner"):
        if not any(re.search(f"{_UNSCANNABLE}|duration", str(kind)) for kind in data.schema.types):
            return data
        data = data.scanner(columns=list(places)).to_reader()
        places = {name: place for place, name in enumerate(places)}
    return pa.RecordBatchReader.from_batches(converted(data.schema.empty_table()).schema, map(converted, data))


def _values_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _number_type(kind: pa.DataType) -> pa.DataType | None:
    """What to read a type of numbers as, if DuckDB lacks it or would cut it."""
    kind = _values_type(kind)
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_decimal(kind) and (pa.types.is_decimal256(kind) or kind.scale < 0):
        return pa.decimal128(38) if kind.scale <= 0 and kind.precision - kind.scale <= 38 else pa.float64()
    return pa.float64() if pa.types.is_duration(kind) else None


def _as_number(column: Any) -> Any:
    if (target := _number_type(column.type)) is None:
        return column
    column = column.cast(_values_type(column.type))
    if not pa.types.is_duration(column.type):
        return column.cast(target)
    import pyarrow.compute as pc

    return pc.divide(column.cast(pa.int64()).cast(target, safe=False), PER_SECOND[column.type.unit])


def _from_polars(column: Any) -> Any:
    """Arrow has no 128-bit integers. A decimal keeps them exact."""
    polars = sys.modules["polars"]
    exact = column.cast(polars.Decimal(38, 0), strict=False)
    return exact if exact.null_count() == column.null_count() else column.cast(polars.Float64)


def _from_pandas(column: Any) -> pa.Array:
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(column.astype("float32") if column.dtype == "float16" else column, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    values = column.astype(object).where(column.notna(), None)
    kinds = set(map(type, values)) - {type(None)}
    if bool not in kinds and all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds):
        with contextlib.suppress(pa.ArrowException):
            if kinds == {int}:
                return pa.array(values, pa.decimal128(38))
        return pa.array(values.astype("float64"), from_pandas=True)
    # Mixed objects, periods and the intervals of pandas.cut are text, as they would be in a file.
    return pa.array(column.astype("string"), from_pandas=True)
