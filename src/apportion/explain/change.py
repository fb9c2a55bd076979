"""Which slices of the data account for the change from the reference to some chunks."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from apportion.errors import NotFittedError, require
from apportion.explain import search
from apportion.explain.explanation import Explanation, Slice
from apportion.explain.pooling import Period, cut_columns
from apportion.explain.rereading import chosen_rows, span_of
from apportion.explain.slices import Cut
from apportion.explain.worst import has_effects
from apportion.metrics.components import Component
from apportion.plan.spec import REREAD
from apportion.recipe import Reading
from apportion.source.identifying import identifying_columns
from apportion.source.opening import Data
from apportion.source.request import Request
from apportion.source.table import with_date_parts
from apportion.tables.outcome import Chunks, Outcome

_MOST_PAIRED = 30
_MOST_SLICES = 10


def is_explainable(component: Component) -> bool:
    return has_effects(component) and component.metric != "std"


def _find(
    periods: Sequence[Period], cuts: Sequence[Cut], singles: Sequence[np.ndarray], sign: float, pairs: bool
) -> list[search.Candidate]:
    whole = singles[0].sum(axis=2)
    candidates, likeliest = search.single_candidates(cuts, singles, whole, sign)
    paired = sorted(likeliest[:_MOST_PAIRED])
    if pairs and (wanted := list(itertools.combinations(paired, 2))):
        found = [period.pair_tallies(wanted) for period in periods]
        tallies = {
            (a, b): np.stack([tally[at, :, : cuts[a].code_count, : cuts[b].code_count] for tally in found])
            for at, (a, b) in enumerate(wanted)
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


def _default_columns(result: Outcome, readings: Sequence[Reading]) -> list[str]:
    """Every column of both periods but the time, the weight, what the metric is made of, identifiers and free text."""
    calculator = result.calculator
    spent = {*with_date_parts([calculator.spec.time or ""]), calculator.spec.weight, result.request.identifier}
    if not hasattr(calculator, "treat_as_categorical"):
        spent |= set(calculator.spec.inputs)
    spent |= set(calculator.spec.labels)
    reference, analysis = (reading.source for reading in readings)
    usable = [
        name
        for name in analysis.names
        if not any(mark in analysis.table.types[name] for mark in ("[", "STRUCT", "MAP", "BLOB"))
    ]
    names = [name for name in usable if reference.has(name) and name.lower() not in {str(one).lower() for one in spent}]
    private = {name for source in (reference, analysis) for name in identifying_columns(source, names)}
    return [name for name in names if name not in private]


def explain(
    result: Outcome,
    component: Component,
    by: list[str] | None,
    chunk: Chunks,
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
        requests = ((replace(request, is_reference=True), None), (result.request, chosen))
        readings = [
            stack.enter_context(calculator.reading(one, REREAD, by, span_of(result, rows))) for one, rows in requests
        ]
        by = list(dict.fromkeys(by or _default_columns(result, readings)))
        require(by, "The data has no other columns to slice by, but for identifiers and free text. Name some with by=.")
        periods = [
            Period(reading, component, by, rows, in_segments)
            for reading, rows in zip(readings, (None, chosen), strict=True)
        ]
        cuts = cut_columns(periods)
        for period in periods:
            period.weigh_effects(cuts, keep=pairs and len(cuts) > 1)
        values = np.array([period.value for period in periods])
        found = np.stack([period.single_tallies() for period in periods], axis=1)
        singles = [tally[..., : cut.code_count] for cut, tally in zip(cuts, found, strict=True)]
        sign = 1.0 if values[1] > values[0] else -1.0
        candidates = _find(periods, cuts, singles, sign, pairs)
        own = [period.values_in([c.condition for c in candidates]) for period in periods] if candidates else []
        # Proving a column free of NaN takes a scan, and spares its clauses a guard.
        for at in {at for candidate in candidates for at, _ in candidate.parts if cuts[at].may_hold_nan}:
            cuts[at] = replace(cuts[at], may_hold_nan=any(reading.source.has_nan(by[at]) for reading in readings))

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
