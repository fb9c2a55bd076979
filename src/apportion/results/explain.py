"""Which slices of the data account for the change from the reference to some chunks."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from apportion.baseline.learning import pool
from apportion.database.templates import literal, render
from apportion.engine.layout import Layout
from apportion.engine.measuring import Measurement
from apportion.engine.reduction import Reduction, rank_rows, ranked_metrics
from apportion.engine.rows import Rows
from apportion.engine.run import Request, Run
from apportion.errors import InvalidDataError, NotFittedError, require
from apportion.metrics.components import Component
from apportion.models.features import count_levels
from apportion.results import search
from apportion.results.explanation import Explanation, Slice
from apportion.results.rereading import chosen_rows, narrowed_layout, verified, within
from apportion.results.slices import LEVELS_A_PERIOD, MOST_CODES, Cut, range_edges
from apportion.results.summary import Row
from apportion.results.worst import has_effects
from apportion.source.opening import Data

if TYPE_CHECKING:
    from apportion.results.result import Chunks, Result

_QUANTILE_SAMPLE = 50_000
_MOST_PAIRED = 30
_MOST_SLICES = 10
Pair = tuple[int, int | None]


def is_explainable(component: Component) -> bool:
    return has_effects(component) and component.metric != "std"


@dataclass
class _Period:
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
        found = self.session.arrow(render("slices.tallies", table=self.effects, pairs=pairs, stride=MOST_CODES))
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


def _cut(periods: Sequence[_Period]) -> list[Cut]:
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
        counts = [
            pair
            for period in periods
            for pair in count_levels(period.rows, alias, 2 * LEVELS_A_PERIOD)[:LEVELS_A_PERIOD]
        ]
        cuts.append(Cut(name, column, levels=list(dict.fromkeys(level for level, _ in counts))))
    return cuts


def _find(
    periods: Sequence[_Period], cuts: Sequence[Cut], singles: Sequence[np.ndarray], sign: float, pairs: bool
) -> list[search.Candidate]:
    whole = singles[0].sum(axis=2)
    candidates, likeliest = search.single_candidates(cuts, singles, whole, sign)
    paired = sorted(likeliest[:_MOST_PAIRED])
    if pairs and (wanted := list(itertools.combinations(paired, 2))):
        found = np.stack([period.tallies(wanted) for period in periods], axis=1).reshape(
            -1, 2, 4, MOST_CODES, MOST_CODES
        )
        tallies = {
            (a, b): tally[..., : cuts[a].code_count, : cuts[b].code_count]
            for (a, b), tally in zip(wanted, found, strict=True)
        }
        candidates += search.pair_candidates(cuts, tallies, whole, sign)
    candidates = sorted(candidates, key=lambda candidate: -candidate.strength)[: search.MOST_CANDIDATES]
    if len(candidates) < 2:
        return candidates
    rows = [
        (at, *row) for at, period in enumerate(periods) for row in period.overlaps([c.condition for c in candidates])
    ]
    tally = np.zeros((2, 4, len(rows)))
    for index, (at, _, *fields) in enumerate(rows):
        tally[at, :, index] = fields
    return search.distinct(candidates, np.array([row[1] for row in rows], dtype=np.int64), tally, sign)[:_MOST_SLICES]


def _describe(
    parts: Sequence[tuple[int, tuple[int, int]]],
    tally: np.ndarray,
    cuts: Sequence[Cut],
    singles: Sequence[np.ndarray],
    values: np.ndarray,
    own: Sequence[float | None] = (None, None),
) -> Slice:
    whole = singles[0].sum(axis=2)
    share = tally[:, search.WEIGHT] / whole[:, search.WEIGHT]
    with np.errstate(divide="ignore", invalid="ignore"):
        level = values + tally[:, search.EFFECT] / share
    level = np.where(share > 0, level, level[::-1])
    rate = share.mean() * (level[1] - level[0])
    mix = (share[1] - share[0]) * (level.mean() - values.mean())
    excess, z = search.excess_and_z(tally, whole)
    labels = [cuts[at].label(span, cuts[at].each_value and not cuts[at].column.is_float) for at, span in parts]
    wheres = [cuts[at].where(span) for at, span in parts]
    return Slice(
        slice=" and ".join(labels),
        where=" AND ".join(wheres),
        share_reference=float(share[0]),
        share_analysis=float(share[1]),
        value_reference=own[0],
        value_analysis=own[1],
        impact=float(rate + mix),
        mix=float(mix),
        rate=float(rate),
        excess=float(excess),
        z=float(z),
    )


def _default_columns(result: "Result", runs: Sequence[Run]) -> list[str]:
    """Every column of both periods but the time, the identifier, the weight and what the metric itself is made of."""
    calculator = result.calculator
    spent = {calculator.timestamp_column, calculator.weight_column, result.request.identifier}
    if not hasattr(calculator, "treat_as_categorical"):
        spent |= set(calculator.columns_read())
    spent |= set(calculator.target_columns())
    reference, analysis = (run.source for run in runs)
    usable = [
        name
        for name in analysis.names
        if not any(mark in analysis.table.types[name] for mark in ("[", "STRUCT", "MAP", "BLOB"))
    ]
    return [name for name in usable if reference.has(name) and name.lower() not in {str(one).lower() for one in spent}]


def explain(
    result: "Result",
    component: Component,
    by: list[str] | None,
    chunk: "Chunks",
    segment: Any,
    reference: Data,
    pairs: bool,
) -> Explanation:
    require(
        is_explainable(component),
        f"{component.metric} cannot be split among slices. explain works for realized and estimated performance, "
        "data quality, averages, sums and multivariate drift.",
    )
    calculator = result.calculator
    request = calculator.reference if reference is None else Request(reference, reading=result.request.reading)
    if request is None:
        raise NotFittedError(
            "explain compares with the reference's rows, and this calculator has none. Pass reference=."
        )
    name = f"{component.metric} of {component.column}" if component.column else component.metric
    chosen = chosen_rows(result, component, "alerts" if chunk is None else chunk, segment)
    if not chosen:
        return Explanation(name)
    in_segments = None if segment is None else sorted({row["segment_key"] for row in chosen})

    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(Run(calculator, one, also=by, again=True)) for one in (request, result.request)]
        runs[0].on_reference = True
        by = list(dict.fromkeys(by or _default_columns(result, runs)))
        require(by, "The data has no other columns to slice by. Name some with by=.")
        periods = [
            _Period(run, component, by, rows, in_segments) for run, rows in zip(runs, (None, chosen), strict=True)
        ]
        cuts = _cut(periods)
        for period in periods:
            period.weigh_effects(cuts)
        values = np.array([period.value for period in periods])
        found = np.stack([period.tallies([(index, None) for index in range(len(cuts))]) for period in periods], axis=1)
        singles = [tally[..., : cut.code_count] for cut, tally in zip(cuts, found, strict=True)]
        sign = 1.0 if values[1] > values[0] else -1.0
        candidates = _find(periods, cuts, singles, sign, pairs)
        own = [period.values_in([c.condition for c in candidates]) for period in periods] if candidates else []

    slices = [
        _describe(candidate.parts, candidate.tally, cuts, singles, values, [found.get(at) for found in own])
        for at, candidate in enumerate(candidates)
    ]
    partitions = {
        cut.name: [
            _describe([(at, span)], tally[..., span[0]], cuts, singles, values)
            for span in cut.partition
            if tally[:, search.WEIGHT, span[0]].any()
        ]
        for at, (cut, tally) in enumerate(zip(cuts, singles, strict=True))
    }
    keys = list(dict.fromkeys(row["chunk_key"] for row in chosen))
    ranked = sorted(slices, key=lambda one: -sign * one.excess)
    return Explanation(name, keys, float(values[0]), float(values[1]), ranked, partitions)
