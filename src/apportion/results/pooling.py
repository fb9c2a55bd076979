"""Pools the reference or some chunks, gives each row its effect, and tallies those by slice."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.baseline.learning import pool
from apportion.database.templates import literal, render
from apportion.engine.layout import Layout
from apportion.engine.measuring import Measurement
from apportion.engine.reduction import Reduction, rank_rows, ranked_metrics
from apportion.engine.rows import Rows
from apportion.engine.run import Run
from apportion.errors import InvalidDataError
from apportion.metrics.components import Component
from apportion.models.features import count_levels
from apportion.results.rereading import narrowed_layout, verified, within
from apportion.results.slices import LEVELS_A_PERIOD, MOST_CODES, Cut, range_edges
from apportion.results.summary import Row

_QUANTILE_SAMPLE = 50_000
Pair = tuple[int, int | None]


@dataclass
class Period:
    """The pooled rows of the reference or of the chosen chunks."""

    run: Run
    component: Component
    by: Sequence[str]
    chosen: list[Row] | None
    in_segments: list[str] | None

    def __post_init__(self) -> None:
        self.layout: Layout = narrowed_layout(self.run, self.component)
        self.columns = [self.run.source.natural(name) for name in self.by]

    def read(self, numeric: Sequence[bool]) -> None:
        source = self.run.source
        more = {
            f"by_{index}": source.number(name) if is_number else column.text
            for index, (name, column, is_number) in enumerate(zip(self.by, self.columns, numeric, strict=True))
        }
        numbered = self.chosen is None or self.layout.ranks_classes
        rows = self.run.rows(self.layout, numbered=numbered, more=more)
        self.rows = within(rows, self.chosen) if self.chosen else rows

    def weigh_effects(self, cuts: Sequence[Cut]) -> None:
        run, layout = self.run, self.layout
        codes = {f"code_{index}": cut.code(self.rows, f"by_{index}") for index, cut in enumerate(cuts)}
        rows = run.calculator.score(
            run, self.rows.add("coded", codes, without=[f"by_{i}" for i in range(len(cuts))]), layout
        )
        rows = verified(Measurement(run, rows, layout), self.chosen).rows if self.chosen else rows.keep()
        if self.in_segments is not None:
            rows = rows.only("in_segments", where=f"{rows.segment_key} IN {literal(self.in_segments)}")
        self.rows = dataclasses.replace(rows, segments=())
        ranked = ranked_metrics(layout.components)
        rows = rank_rows(pool(self.rows), layout.ranking, ranked, influence=True)
        rows = rows.keep() if ranked else rows
        plan = self._plan(rows, ranked_rows=bool(ranked))
        self.session = rows.session
        chunks = self.session.store(rows.select("SELECT * FROM chunks", plan.steps()))
        values = self.session.fetch(f"SELECT value_0 FROM {chunks} WHERE isfinite(value_0)")
        if not values:
            period = "chosen chunks" if self.chosen else "reference"
            raise InvalidDataError(
                f"{self.component.label} is undefined in the {period}, so there is no change to explain."
            )
        self.value: float = values[0][0]
        effects = render("slices.effects", rows=rows, chunks=chunks, formula=plan.formulas[0], codes=list(codes))
        self.effects = self.session.store(rows.select(effects))

    def _plan(self, rows: Rows, ranked_rows: bool = False) -> Reduction:
        layout = self.layout
        return Reduction(rows, layout, layout.components, 0, ranked_rows=ranked_rows, pooled=True, totals_as_means=True)

    def tallies(self, pairs: Sequence[Pair]) -> np.ndarray:
        """By pair, field of the tally and code; and by second code."""
        found = self.session.small_arrow(render("slices.tallies", table=self.effects, pairs=pairs, stride=MOST_CODES))
        pair, cell, *fields = (column.to_numpy() for column in found.columns)
        tallies = np.zeros((len(pairs), 4, MOST_CODES**2))
        tallies[pair, :, cell] = np.column_stack(fields)
        return tallies

    def overlaps(self, conditions: Sequence[str]) -> list[tuple[Any, ...]]:
        return self.session.fetch(render("slices.overlaps", table=self.effects, conditions=conditions))

    def values_in(self, conditions: Sequence[str]) -> dict[int, float]:
        """The metric of each slice's rows on their own."""
        rows = self.rows.then("slices.as_chunks", "sliced", conditions=conditions)
        return dict(
            self.session.fetch(
                rows.select("SELECT chunk, value_0 FROM chunks WHERE isfinite(value_0)", self._plan(rows).steps())
            )
        )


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
            has_nan = any(period.run.source.has_nan(name) for period in periods)
            cuts.append(Cut(name, column, *range_edges(sample[alias].to_numpy()), has_nan=has_nan))
            continue
        counts = [pair for period in periods for pair in count_levels(period.rows, alias, LEVELS_A_PERIOD)]
        cuts.append(Cut(name, column, levels=list(dict.fromkeys(level for level, _ in counts))))
    return cuts
