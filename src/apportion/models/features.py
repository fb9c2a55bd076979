"""Feature columns: which are categories, and how they become a matrix."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from apportion.engine.layout import Model
from apportion.engine.rows import Rows
from apportion.engine.run import Run

_TREE_LEVELS = 250  # Histogram boosting takes up to 255.


def read_features(
    run: Run, names: Sequence[str], categorical: Collection[str] = (), numerical: Collection[str] = ()
) -> tuple[dict[str, str], Model]:
    """`input_<i>` as text or as a number. The reference's types decide which, once."""
    kinds = run.model.get("categorical") or [
        name in categorical or (name not in numerical and not run.source.natural(name).is_numeric) for name in names
    ]
    columns = {
        f"input_{index}": run.source.natural(name).text if is_category else run.source.number(name)
        for index, (name, is_category) in enumerate(zip(names, kinds, strict=True))
    }
    return columns, {"categorical": kinds}


def count_levels(rows: Rows, value: str, most: int | None = None) -> list[tuple[str, int]]:
    """The values of a column and their counts, the most frequent first."""
    return rows.session.fetch(rows.query("steps.levels", value=value, most=most))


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
