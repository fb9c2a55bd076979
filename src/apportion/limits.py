"""Sizes past which a job is refused: they mean a wrong column far more often than a real need."""

from apportion.errors import InvalidDataError

# What is counted: (the most that is accepted, what to do about more).
LIMITS = {
    "classes": (200, "Check that the column holds class labels, or use problem_type='regression'."),
    "segments": (100_000, "Give segment_by coarser columns; an identifier or a measurement is not a segment."),
    "chunks": (200_000, "Use larger chunks, and look for timestamps far from the rest."),
    "columns": (5_000, "Spread the columns over several calculators."),
    "result rows": (50_000_000, "There is one for each chunk, segment and metric: use fewer of one of them."),
}


def enforce(what: str, count: int) -> None:
    most, remedy = LIMITS[what]
    if count > most:
        raise InvalidDataError(f"Found {count:,} {what}, and the limit is {most:,}. {remedy}")
