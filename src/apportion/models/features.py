"""Feature columns: which are categories, and how they become a matrix."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.database.templates import render
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.models.precision import as_in_reference
from apportion.plan.layout import Model
from apportion.source.columns import Column, Source
from apportion.source.numbers import MISSING_WORDS

_TREE_LEVELS = 250  # Histogram boosting takes up to 255.


def _holds_times(source: Source, column: Column) -> bool:
    """By its type, or as ISO text, which is all that a CSV file can hold."""
    if column.type != "VARCHAR":
        return column.type.startswith(("TIMESTAMP", "DATE"))
    stated = render("values.is_stated", text=column.sql, words=MISSING_WORDS)
    parsed = render("values.parse_iso", text=column.sql, zone="UTC")
    return not source.inspect("any_row", condition=f"{parsed} IS NULL AND {stated}") and bool(
        source.inspect("any_row", condition=stated)
    )


def _seconds(source: Source, name: str) -> str:
    """Since 1970, in UTC."""
    column = source.raw(name)
    if column.type.startswith(("TIMESTAMP", "DATE")):
        return f"epoch({render('values.timestamp', value=column.sql, type=column.type, zoned=column.is_zoned)})"
    return source.present(
        f"epoch({render('values.parse_iso', text=column.text, zone='UTC')})",
        column.text,
        f"Column {name!r} held times in the reference, and has something else",
        "Write them as 2024-03-04 10:00, or leave the cell empty.",
        needed=render("values.is_stated", text=column.text, words=MISSING_WORDS),
    )


def read_features(
    source: Source,
    model: Model,
    names: Sequence[str],
    categorical: Collection[str] = (),
    numerical: Collection[str] = (),
) -> tuple[dict[str, str], Model]:
    """`input_<i>` as text or as a number. The reference's types decide which, once."""
    kinds, times = model.get("categorical"), model.get("times", [])
    natural = functools.cache(source.natural)  # It may scan a text file.
    if not kinds:
        times = [name for name in names if name not in categorical and _holds_times(source, natural(name))]
        numerical = {*numerical, *times}
        kinds = [name in categorical or (name not in numerical and not natural(name).is_numeric) for name in names]

    def read(name: str, is_category: bool) -> str:
        if is_category:
            return natural(name).text
        return _seconds(source, name) if name in times else source.number(name)

    columns = {f"input_{index}": read(*feature) for index, feature in enumerate(zip(names, kinds, strict=True))}
    return columns, {"categorical": kinds, "times": times}


def inputs_as_in_reference(
    job: Job, rows: Rows, names: Sequence[str], known: Callable[[int], Sequence[Any] | None]
) -> Rows:
    """`known` gives the reference's values of the feature at a place, where the model tells them from their like."""
    inputs = {f"input_{at}": at for at in range(len(names)) if f"input_{at}" in job.layout.columns}
    texts = [alias for alias, at in inputs.items() if job.model["categorical"][at]]
    named = {alias: names[at] for alias, at in inputs.items()}
    return as_in_reference(job.source, rows, named, texts, lambda alias: known(inputs[alias]) or ())


def count_levels(rows: Rows, value: str, most: int | None = None) -> list[tuple[str, int]]:
    """The values of a column and their counts, the most frequent first."""
    return rows.session.fetch(rows.query("models/features.levels", value=value, most=most))


def learn_codes(rows: Rows, kinds: Sequence[bool]) -> Model:
    return {
        "levels": [
            [level for level, _ in count_levels(rows, f"input_{index}", _TREE_LEVELS)] if is_category else None
            for index, is_category in enumerate(kinds)
        ]
    }


def with_codes(rows: Rows, levels: Sequence[Sequence[str] | None]) -> Rows:
    """Replace the inputs with numbers `feature_<i>`. Rare and unseen categories share the last code."""
    features = {
        f"feature_{index}": f"input_{index}"
        if known is None
        else rows.encode(f"input_{index}", known, [float(code) for code in range(len(known))], float(len(known)))
        for index, known in enumerate(levels)
    }
    return rows.add("encoded", features, without=[f"input_{index}" for index in range(len(levels))])


def feature_names(count: int) -> list[str]:
    return [f"feature_{index}" for index in range(count)]


def matrix(data: pa.Table | pa.RecordBatch, names: Sequence[str]) -> np.ndarray:
    """Rows by columns, with NaN for NULL, laid out column by column."""
    return np.array([data[name].to_numpy(zero_copy_only=False) for name in names], dtype=float).T
