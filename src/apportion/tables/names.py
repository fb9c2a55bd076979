"""The names of a result's columns."""

from collections.abc import Iterable, Sequence

CHUNK_COLUMNS = ("chunk_period", "chunk_key", "chunk_index", "chunk_start_date", "chunk_end_date")
VALUE_COLUMNS = (
    *("column_name", "metric", "value", "realized", "sampling_error"),
    *("upper_confidence_boundary", "lower_confidence_boundary", "upper_threshold", "lower_threshold"),
    *("alert", "p_value", "rows", "rows_used", "note"),
)
# What the wide table has under "chunk", where the segments stand too.
WIDE_CHUNK_COLUMNS = {
    "key": "chunk_key",
    "chunk_index": "chunk_index",
    "start_index": "start_index",
    "end_index": "end_index",
    "start_date": "chunk_start_date",
    "end_date": "chunk_end_date",
    "period": "chunk_period",
}


def beside(ours: Iterable[str], theirs: Sequence[str]) -> list[str]:
    """The user's column names, with `source_` before any that one of ours has taken."""
    taken = {name.lower() for name in ours}
    names = []
    for name in theirs:
        while name.lower() in taken:
            name = f"source_{name}"
        taken.add(name.lower())
        names.append(name)
    return names


def segment_columns(segments: Sequence[str]) -> list[str]:
    return beside((*CHUNK_COLUMNS, *VALUE_COLUMNS), segments)
