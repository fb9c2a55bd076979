"""What one look at the data found. A fact that no choice could turn on is not looked for."""

from dataclasses import dataclass
from typing import NamedTuple


class Stretch(NamedTuple):
    """Whole chunks: the numbers of the first and last, their rows and, as SQL, their earliest and latest time."""

    first: int
    last: int
    rows: int
    earliest: str | None = None
    latest: str | None = None


@dataclass(frozen=True)
class Profile:
    rows: int = 0
    memory: float = float("inf")
    """DuckDB's limit, in bytes."""
    on_cluster: bool = False
    parquet_files: int = 0
    """How many, if they are few and are read as they are."""
    groups: int | None = None
    """About how many combinations of a chunk and a segment there are."""
    in_order: bool = False
    """A scan meets the chunks one after another, or nearly so if they are periods."""
    identifiers_rise: bool = False
    scores_complete: bool = False
    """Every row has a finite score for each of several classes."""
    distinct_scores: float = 1.0
    """As a share of the first rows."""
    chunks: tuple[Stretch, ...] = ()
    """Each, if the rows do not fit in memory at once."""
