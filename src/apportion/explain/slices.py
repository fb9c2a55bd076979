"""Cuts a column into ranges or categories, and says in words and in SQL what a set of those is."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apportion.database.templates import identifier, literal, render
from apportion.engine.grid import Grid
from apportion.engine.rows import Rows
from apportion.source.columns import Column

MOST_CODES = 2**6
LEVELS_A_PERIOD = 31
_QUANTILES = np.array([1, 2, *range(5, 100, 5), 98, 99]) / 100
_FEW_VALUES = 24
Span = tuple[int, int]
"""The first and last code of a slice. Code 0 is a missing value."""


def _plain(number: float) -> str:
    return np.format_float_positional(number, trim="-") if number == 0 or 1e-6 < abs(number) < 1e15 else repr(number)


def range_edges(sample: np.ndarray) -> tuple[list[float], bool]:
    """Round edges near the reference's quantiles, or all its values if they are few; and which of the two."""
    values = np.sort(sample[np.isfinite(sample)])
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _FEW_VALUES:
        return distinct.tolist(), True
    after_ties = distinct[1:][counts[:-1] > len(values) / 20]
    edges = np.union1d(np.quantile(values, _QUANTILES, method="higher"), after_ties)
    gaps = np.diff(edges, prepend=values[0], append=values[-1])
    nearest = np.minimum(gaps[:-1], gaps[1:])
    rounded = [
        round(edge, 1 - math.floor(math.log10(gap))) if gap else edge
        for edge, gap in zip(edges.tolist(), nearest, strict=True)
    ]
    return sorted({edge for edge in rounded if edge > values[0]}), False


@dataclass(frozen=True)
class Cut:
    name: str
    column: Column
    """In the analysis data."""
    edges: list[float] | None = None
    each_value: bool = False
    """The edges are all the values that the reference has."""
    levels: list[str] | None = None
    may_hold_nan: bool = False

    @property
    def code_count(self) -> int:
        return len(self.edges or self.levels or ()) + 2

    def code(self, rows: Rows, value: str) -> str:
        if self.levels is None:
            edges = np.array(self.edges, dtype=float)
            grid = Grid.over(edges)
            before, steps = grid.edges_by_cell(edges)
            context = {"grid": grid, "firsts": (before + 1).tolist(), "steps": steps}
            return render("explain/slices.range_code", value=value, edges=self.edges, **context)
        codes = list(range(1, len(self.levels) + 1))
        return f"coalesce({rows.encode(value, self.levels, codes, len(codes) + 1)}, 0)"

    @cached_property
    def partition(self) -> list[Span]:
        return [(code, code) for code in range(self.code_count)]

    def spans(self, *, coarse: bool) -> list[Span]:
        """Each code, and each run of ranges short of them all. For pairs: open runs, and those on every other edge."""
        last = self.code_count - 1
        if self.levels is not None:
            return self.partition
        runs = [
            (first, end) for first in range(1, last + 1) for end in range(first, last + 1) if (first, end) != (1, last)
        ]
        if coarse and not self.each_value:
            runs = [(first, end) for first, end in runs if first == 1 or end == last or (first % 2 and not end % 2)]
        return [(0, 0), *runs]

    def _bounds(self, span: Span) -> tuple[float | None, float | None]:
        edges = [None, *(self.edges or ()), None]
        return edges[span[0] - 1], edges[span[1]]

    def label(self, span: Span, only_value: bool) -> str:
        if span == (0, 0):
            return f"{self.name} is missing"
        if self.levels is not None:
            return (
                f"{self.name} = {self.levels[span[0] - 1]}" if span[0] <= len(self.levels) else f"{self.name} is rare"
            )
        low, high = self._bounds(span)
        if low is None:
            return f"{self.name} is not missing" if high is None else f"{self.name} < {_plain(high)}"
        if only_value and span[0] == span[1]:
            return f"{self.name} = {_plain(low)}"
        return f"{self.name} ≥ {_plain(low)}" if high is None else f"{_plain(low)} ≤ {self.name} < {_plain(high)}"

    def where(self, span: Span) -> str:
        value = identifier(self.name)
        if self.may_hold_nan:
            # NaN is missing here, and DuckDB would rank it above every number.
            value = f"({render('values.nan_as_null', value=value)})"
        if span == (0, 0):
            return f"{value} IS NULL"
        if self.levels is not None:
            text = value if self.column.type == "VARCHAR" else Column(value, self.column.type).text
            if span[0] <= len(self.levels):
                return f"{text} = {literal(self.levels[span[0] - 1])}"
            return f"{text} NOT IN ({', '.join(map(literal, self.levels))})" if self.levels else f"{value} IS NOT NULL"
        low, high = self._bounds(span)
        value = f"CAST({value} AS DOUBLE)" if self.column.type == "FLOAT" else value
        limits = [f"{value} {sign} {_bound(edge)}" for sign, edge in ((">=", low), ("<", high)) if edge is not None]
        return " AND ".join(limits) or f"{value} IS NOT NULL"


def _bound(edge: float) -> str:
    """Short decimals read better, and become the same double."""
    return _plain(edge) if len(_plain(edge)) <= 12 else literal(edge)
