"""What a metric asks of the rows, and the SQL that it gets back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.database.templates import literal, render

_WORD_OR_STRING = re.compile(r"'(?:[^']|'')*'|\b\w+\b")


def any_imprecise(formulas: Sequence["Formula"]) -> str:
    return " OR ".join(dict.fromkeys(formula.imprecise for formula in formulas))


def square(value: str) -> str:
    """A product: pow() costs several times as much."""
    return f"(({value}) * ({value}))"


@dataclass(frozen=True)
class Inputs:
    """The SQL behind the names that a metric's formula uses, for one class, output or column."""

    names: Mapping[str, str]
    witness: str
    """NULL in exactly the rows that lack an input, and not finite where an input is not."""
    estimated: bool = False
    always_finite: bool = False
    means: tuple[str, ...] = ()
    """Columns that the formula is linear in, so that their mean can stand for a cell's rows."""

    def bind(self, expression: str) -> str:
        return "(" + _WORD_OR_STRING.sub(lambda word: self.names.get(word[0], word[0]), expression) + ")"


@dataclass(frozen=True)
class Ranking:
    """A truth and a score column for each class."""

    truths: tuple[str, ...]
    scores: tuple[str, ...]
    witness: str
    estimated: bool = False
    means: tuple[str, ...] = ()


@dataclass(frozen=True)
class Formula:
    """One component as SQL. Chunk-level parts read sums; row-level parts read a row beside its chunk's sums."""

    value: str
    rows_used: str
    cause: str
    """Why the value is undefined, given that it is and that there are rows."""
    contribution: str | None = None
    influence: str | None = None
    """The derivative of the value by the row's weight."""
    unit_error: str | None = None
    """An aggregate over the reference: the sampling error of a chunk of one row."""
    spread: str | None = None
    """What a row adds to the sampling error, if that is not its influence."""
    own_error: str | None = None
    weight: str = "NULL"
    witness: str = "NULL"
    imprecise: str = "false"
    """Whether rounding has spoiled the value, so that it must be computed again, centred."""


class Deviation(NamedTuple):
    row: str
    """A row's squared distance from its chunk's mean."""
    total: str
    imprecise: str = "false"


@dataclass
class Sums:
    """Collects the aggregates that formulas need, each once, under short names."""

    weighted: bool = False
    grouped: bool = False
    """The rows are cells: each stands for `n` equal rows of total weight `w` and total squared weight `w2`."""
    centred: bool = False
    """Find each chunk's mean first, so that a variance survives a mean that dwarfs the spread."""
    pooled: bool = False
    """Leave out rows with infinite inputs, where otherwise they make the value undefined."""
    chunks: int = 1
    """How many chunks are pooled as one."""
    totals_as_means: bool = False
    portable: bool = False
    row_ranking: Ranking | None = None
    """The ranking whose row values the rows already carry."""
    sorts_quantiles: bool = False
    """The values would not fit in memory."""
    median_brackets: Mapping[str, Sequence[float]] = field(default_factory=dict)
    aggregates: dict[str, str] = field(default_factory=dict)
    merges: dict[str, str] = field(default_factory=dict)
    asked: dict[str, None] = field(default_factory=dict)
    """The aggregates that were asked for since this was last cleared."""
    centres: dict[str, str] = field(default_factory=dict)
    quantiles: dict[str, dict[float, str]] = field(default_factory=dict)
    quantile_counts: dict[str, str] = field(default_factory=dict)
    bracketed: dict[str, str] = field(default_factory=dict)
    rankings: list[Ranking] = field(default_factory=list)
    groupings: dict[str, dict[str, str]] = field(default_factory=dict)
    means: dict[str, None] = field(default_factory=dict)

    def aggregate(self, sql: str, merge: str = "sum") -> str:
        """`merge` is the aggregate that makes the whole from its parts."""
        self.asked[name := self.aggregates.setdefault(sql, f"sum_{len(self.aggregates)}")] = None
        self.merges[name] = merge
        return name

    def weigh(self, value: str) -> str:
        """A row's value times its weight."""
        return f"w * {value}" if self.weighted else value

    def total(self, value: str, compensated: bool = False) -> str:
        if self.grouped:
            return self.aggregate(f"fsum(w * {value})")
        return self.aggregate(
            f"fsum({self.weigh(value)})" if compensated else f"CAST(sum({self.weigh(value)}) AS DOUBLE)"
        )

    def count(self, witness: str) -> str:
        if self.grouped:
            return self.aggregate(f"CAST(sum(CASE WHEN {witness} IS NULL THEN 0 ELSE n END) AS BIGINT)")
        return self.aggregate("count(*)" if witness == "1" else f"count({witness})")

    def weight(self, witness: str) -> str:
        if not self.weighted:
            return self.count(witness)
        return self.aggregate(f"fsum(CASE WHEN {witness} IS NOT NULL THEN w END)")

    def deviation(self, value: str, weight: str) -> Deviation:
        if self.centred:
            centre = self.centres.setdefault(value, f"centre_{len(self.centres)}")
            value = f"({value} - {centre})"
        first, second = self.total(value), self.total(f"{value} * {value}")
        total = f"({second} - {first} * {first} / {weight})"
        lost_four_digits = "false" if self.centred else f"{second} > 1e4 * {total}"
        return Deviation(square(f"{value} - {first} / {weight}"), total, lost_four_digits)

    def quantile(self, value: str, level: float) -> str:
        if not self.sorts_quantiles and value not in self.median_brackets:
            return self.aggregate(f"quantile_cont({value}, {literal(level)})")
        self.quantile_counts[value] = self.count(value)
        levels = self.quantiles.setdefault(value, {})
        by_sorting = levels.setdefault(level, f"quantile_{sum(map(len, self.quantiles.values()))}")
        if self.sorts_quantiles:
            return by_sorting
        low, high = map(literal, self.median_brackets[value])
        self.bracketed[value] = self.aggregate(
            render("engine/quantiles.bracketed_median", value=value, low=low, high=high)
        )
        return f"coalesce({self.bracketed[value]}, {by_sorting})"

    def ranked(self, metric: str, ranking: Ranking) -> str:
        self.rankings += [ranking] * (ranking not in self.rankings)
        self.linear_in(ranking.means)
        return f"{metric}_{self.rankings.index(ranking)}"

    def of_group(self, key: str, value: str) -> str:
        """Beside each row, the total over the rows of its chunk that share its key."""
        count = sum(map(len, self.groupings.values()))
        return self.groupings.setdefault(key, {}).setdefault(f"sum({self.weigh(value)})", f"group_sum_{count}")

    def linear_in(self, columns: Sequence[str]) -> None:
        self.means |= dict.fromkeys(columns)

    def unit_error(self, influence: str, rows: str, total: str | None = None) -> str:
        """The spread of the rows' effects: about zero for a ratio, and about their mean for a total."""
        squares = f"{'w2 * ' if self.grouped else self.weigh(self.weigh(''))}{square(influence)}"
        if total is None:
            return f"sqrt(sum({squares} * {rows}))"
        mean = f"({total} / {rows})"
        if self.grouped:
            return f"sqrt(greatest(sum(({squares} - 2 * w * {influence} * {mean} + n * pow({mean}, 2)) / {rows}), 0))"
        return f"sqrt(sum(pow({self.weigh(influence)} - {mean}, 2) / {rows}))"
