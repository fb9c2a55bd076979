"""Pools the reference or some chunks, gives each row its effect, and tallies those by slice."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.database.templates import literal, render
from apportion.engine.ranking import rank_rows
from apportion.engine.reduction import Reduction
from apportion.errors import InvalidDataError
from apportion.explain.rereading import narrowed_job, require_fitted_reference, verified, within
from apportion.explain.slices import LEVELS_A_PERIOD, MOST_CODES, Cut, range_edges
from apportion.metrics.components import Component
from apportion.models.features import count_levels
from apportion.recipe import Reading
from apportion.tables.summary import Row

_QUANTILE_SAMPLE = 50_000
_FIRST_CODE, _SECOND_CODE = f">> {MOST_CODES.bit_length() - 1}", f"& {MOST_CODES - 1}"


def _cell(first: str, second: str) -> str:
    return f"CAST({first} * {MOST_CODES} + {second} AS USMALLINT)"


@dataclass
class Period:
    """The pooled rows of the reference or of the chosen chunks."""

    reading: Reading
    component: Component
    by: Sequence[str]
    chosen: list[Row] | None
    in_segments: list[str] | None

    def __post_init__(self) -> None:
        self.job = narrowed_job(self.reading, self.component, by_row=False, numbered=self.chosen is None)
        self.columns = [self.reading.source.natural(name) for name in self.by]

    def read(self, numeric: Sequence[bool]) -> None:
        source = self.reading.source
        more = {
            f"by_{index}": source.sort_key(name) if is_number else column.text
            for index, (name, column, is_number) in enumerate(zip(self.by, self.columns, numeric, strict=True))
        }
        rows = self.job.rows(more)
        self.rows = within(rows, self.chosen) if self.chosen else rows

    def weigh_effects(self, cuts: Sequence[Cut], *, keep: bool) -> None:
        """`keep` stores the effects, which pays when they will be tallied for each pair of columns."""
        job, layout, fitted = self.job, self.job.layout, self.reading.fitted
        codes = [cut.code(self.rows, f"by_{index}") for index, cut in enumerate(cuts)]
        # Two codes share a column, which halves what is stored and sorted, and the passes that tally single columns.
        self._cells = {f"cell_{at // 2}": _cell(codes[at], (*codes, "0")[at + 1]) for at in range(0, len(codes), 2)}
        decoded = {
            f"code_{at}": f"CAST(cell_{at // 2} {_SECOND_CODE if at % 2 else _FIRST_CODE} AS UTINYINT)"
            for at in range(len(codes))
        }
        coded = self.rows.add("coded", self._cells, without=[f"by_{at}" for at in range(len(cuts))])
        rows = self.reading.recipe.score(job, coded).keep()
        if self.chosen:
            verified(job, rows, self.chosen)
        elif fitted:
            require_fitted_reference(job, rows, fitted, self.component)
        (self._chunks,) = (
            rows.session.one(f"SELECT count(DISTINCT chunk) FROM {rows.name}")
            if self.component.definition.depends_on_size
            else (1,)
        )
        if self.in_segments is not None:
            rows = rows.only("in_segments", where=f"{rows.segment_key} IN {literal(self.in_segments)}")
        rows = dataclasses.replace(rows, segments=())
        self.rows = rows.add("decoded", decoded)
        rows = rank_rows(rows.pool(self._chunks), layout.ranking, layout.ranked, influence=True)
        rows = (
            rows.add("unscored", {}, without=layout.ranking.scores).keep() if layout.ranked and layout.ranking else rows
        )
        reduction = Reduction(rows, layout, bool(layout.ranked), pooled=True, totals_as_means=True)
        self.session = rows.session
        chunks = self.session.store(reduction.reduced(rows).everything())
        values = self.session.fetch(f"SELECT value_0 FROM {chunks} WHERE isfinite(value_0)")
        if not values:
            period = "chosen chunks" if self.chosen else "reference"
            raise InvalidDataError(
                f"{self.component.label} is undefined in the {period}, so there is no change to explain."
            )
        self.value: float = values[0][0]
        rows, keys = reduction.observed(rows).add("decoded", decoded), [*self._cells, *decoded]
        effects = render("explain/slices.effects", rows=rows, chunks=chunks, formula=reduction.formulas[0], codes=keys)
        self.effects = self.session.store(rows.select(effects)) if keep else f"({rows.select(effects)})"

    def _tallies(self, groupings: Collection[str], *sizes: int) -> np.ndarray:
        """By grouping, field of the tally and each of the grouping's keys, which `sizes` bound."""
        query = render("explain/slices.tallies", table=self.effects, groupings=groupings, weighted=self.rows.weighted)
        number, *found = (column.fill_null(0).to_numpy() for column in self.session.small_arrow(query).columns)
        tallies = np.zeros((len(groupings), 4, *sizes))
        tallies[(number, slice(None), *found[:-4])] = np.column_stack(found[-4:])
        return tallies

    def single_tallies(self) -> np.ndarray:
        """By column, field of the tally and code."""
        found = self._tallies(self._cells, MOST_CODES**2).reshape(-1, 4, MOST_CODES, MOST_CODES)
        return np.stack([found.sum(axis=3), found.sum(axis=2)], axis=1).reshape(-1, 4, MOST_CODES)[: len(self.by)]

    def pair_tallies(self, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
        return self._tallies([f"code_{first}, code_{second}" for first, second in pairs], MOST_CODES, MOST_CODES)

    def overlaps(self, conditions: Sequence[str]) -> list[tuple[Any, ...]]:
        context = {"conditions": conditions, "weighted": self.rows.weighted}
        return self.session.fetch(render("explain/slices.overlaps", table=self.effects, **context))

    def values_in(self, conditions: Sequence[str]) -> dict[int, float]:
        """The metric of each slice's rows on their own."""
        rows = self.rows.then("explain/slices.as_chunks", "sliced", conditions=conditions)
        reduction = Reduction(rows, self.job.layout, pooled=True, totals_as_means=True)
        valued = reduction.reduced(rows).select("SELECT chunk, value_0 FROM chunks WHERE isfinite(value_0)")
        return dict(self.session.fetch(valued))


def cut_columns(periods: Sequence[Period]) -> list[Cut]:
    reference, analysis = periods
    numeric = [column.is_numeric for column in reference.columns]
    for period in periods:
        period.read(numeric)
    names = [f"by_{index}" for index in range(len(numeric))]
    sample = reference.rows.sample(_QUANTILE_SAMPLE, list(itertools.compress(names, numeric)) or ["1"])
    cuts = []
    for name, alias, column, is_number in zip(analysis.by, names, analysis.columns, numeric, strict=True):
        if is_number:
            cuts.append(
                Cut(name, column, *range_edges(sample[alias].to_numpy().astype(float)), may_hold_nan=column.is_float)
            )
            continue
        counts = [pair for period in periods for pair in count_levels(period.rows, alias, LEVELS_A_PERIOD)]
        cuts.append(Cut(name, column, levels=list(dict.fromkeys(level for level, _ in counts))))
    return cuts
