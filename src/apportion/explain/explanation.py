"""What `Result.explain` returns."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apportion.errors import choose
from apportion.tables.summary import number, plural


@dataclass(frozen=True)
class Slice:
    slice: str
    where: str
    share_reference: float
    share_analysis: float
    value_reference: float | None
    value_analysis: float | None
    impact: float
    mix: float
    rate: float
    excess: float
    z: float


def _frame(slices: Sequence[Slice]) -> Any:
    import pandas as pd

    return pd.DataFrame(map(dataclasses.astuple, slices), columns=[field.name for field in dataclasses.fields(Slice)])


@dataclass(frozen=True, repr=False)
class Explanation:
    """The slices that stand out, the one that accounts for most first. It is empty when none does."""

    metric: str
    chunks: Sequence[str] = ()
    value_reference: float | None = None
    value_analysis: float | None = None
    slices: Sequence[Slice] = ()
    partitions: Mapping[str, Sequence[Slice]] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.slices)

    def __iter__(self) -> Iterator[Slice]:
        return iter(self.slices)

    @property
    def change(self) -> float:
        return (self.value_analysis or 0) - (self.value_reference or 0)

    @property
    def summary(self) -> str:
        if not self.chunks:
            return f"No chunk alerts for {self.metric}, so nothing stands out. Name chunks with chunk= to explain them."
        moved = (
            f"{self.metric} went from {number(self.value_reference)} in the reference to {number(self.value_analysis)} "
            f"in {self.chunks[0] if len(self.chunks) == 1 else plural(len(self.chunks), 'chunk')}."
        )
        if not self.slices:
            return f"{moved} Nothing stands out: no slice of these columns changed more than the rest."
        return f"{moved} The slice that accounts for most of it is {self.slices[0].slice}."

    def __repr__(self) -> str:
        if not self.slices:
            return self.summary
        shown = self.to_df().drop(columns=["where", "excess", "z"])
        return f"{self.summary}\n{shown.to_string(index=False, float_format=number)}"

    def to_df(self) -> Any:
        return _frame(self.slices)

    def breakdown(self, column: str) -> Any:
        """All of one column's slices, whether they stand out or not. Their impacts add up to the change."""
        choose("column", column, self.partitions)
        return _frame(self.partitions[column]).drop(columns=["value_reference", "value_analysis"])

    def plot(self) -> Any:
        from apportion.plots.slices import plot_explanation  # Plotly takes 0.3 s to import.

        return plot_explanation(self)
