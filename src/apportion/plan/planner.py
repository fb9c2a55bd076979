"""Chooses the plan. It reads no data, and each choice comes with its reason."""

from collections.abc import Iterator
from typing import Any

from apportion.database.templates import BRANCHES
from apportion.metrics.shapes import Distance, Quantile, StandardDeviation, VarianceShare
from apportion.plan.layout import CATEGORIES, PROJECTION, PYTHON, Layout
from apportion.plan.plan import LABELS, SCORES, SCORES_ALONE, Plan
from apportion.plan.profile import Profile, Stretch
from apportion.plan.spec import CALCULATE, EXPORT, FIT, REREAD, Spec, Task

LOOK_FROM = 100_000
"""Fewer rows fit in any memory, and are not worth a closer look."""
MANY_ROWS, LARGE_CHUNK = 200_000, 2_000
_BYTES_A_VALUE = 32
Choices = Iterator[tuple[str, Any, str]]


def rows_at_once(layout: Layout, task: Task, memory: float) -> float:
    """How many rows half of the memory holds while they are sorted. Sums hold none."""
    classes = len(layout.ranking.scores) if layout.ranking and layout.ranked else 0
    values = layout.count(Quantile) + 2 * min(len(layout.columns), BRANCHES) * bool(layout.count(Distance))
    values += 5 * classes if task.by_row else bool(classes) + classes
    return memory / 2 / _BYTES_A_VALUE / values if values and task.purpose in (FIT, CALCULATE) else float("inf")


def _pieces(chunks: tuple[Stretch, ...], most: float) -> tuple[Stretch, ...]:
    pieces = list(chunks[:1])
    for chunk in chunks[1:]:
        if (rows := pieces[-1].rows + chunk.rows) <= most:
            pieces[-1] = pieces[-1]._replace(last=chunk.last, rows=rows, latest=chunk.latest)
        else:
            pieces.append(chunk)
    return tuple(pieces)


def _reading(spec: Spec, layout: Layout, task: Task, profile: Profile) -> Choices:
    pieces = _pieces(profile.chunks, rows_at_once(layout, task, profile.memory))
    if len(pieces) > 1:
        yield "pieces", pieces, f"{profile.rows:,} rows do not fit in memory at once, so whole chunks go in turn"
        if profile.in_order and pieces[0].earliest and PYTHON not in layout.scoring:
            yield "pieces_in_place", True, "each piece lies together in the file, so it is read there and not copied"
    if profile.on_cluster and all(metric.is_sum_of_parts for metric in layout.metrics) and not layout.numbered:
        yield "partial_sums", True, "each partition sends its sums, so no row is shuffled"
    if profile.in_order:
        yield "in_order", True, "the rows come in order, so they need no sort to be cut"
    if profile.identifiers_rise:
        yield "order_by_identifier", True, "the identifiers rise, and numbering the rows would take a single thread"
    if task.purpose == FIT and len(layout.columns) > 40:
        yield "copy_rows", True, "the fit asks about each of many columns, and each query would plan them all"
    elif task.purpose == FIT and profile.parquet_files == 1 and MANY_ROWS < profile.rows < 2_000_000:
        yield "copy_rows", True, "the file is likely one row group, which one thread would read several times"


def _reducing(spec: Spec, layout: Layout, task: Task, profile: Profile) -> Choices:
    one_score = layout.ranked and layout.ranking and len(layout.ranking.scores) == 1
    if layout.cell_keys is not None and not (one_score and profile.distinct_scores < 0.15):
        yield "cells", LABELS, "rows that the metrics cannot tell apart are counted first"
    elif layout.cell_keys is not None:
        alone = layout.labels_complete and len(layout.ranked) == len(layout.components)
        yield "cells", SCORES_ALONE if alone else SCORES, "few scores differ, so equal rows are ranked once"
    if layout.count(VarianceShare) + layout.count(StandardDeviation) and task.purpose != EXPORT:
        yield "quick_variance", True, "one scan tries plain sums, and a second centres them if four digits were lost"
    quantiles, first = layout.count(Quantile), layout.components[0]
    large = profile.rows >= MANY_ROWS and (task.reference_rows or 0) >= LARGE_CHUNK
    if sorts := profile.rows * quantiles * _BYTES_A_VALUE > profile.memory:
        fitting = int(profile.memory / _BYTES_A_VALUE / quantiles)
        yield "quantile_rows", fitting, "more rows than these are sorted, since quantile_cont cannot spill"
    if large and quantiles and quantiles == len(layout.columns) and not spec.segments:
        yield "bracket_medians", True, "large chunks' medians are first sought near the reference's"
    elif not sorts and all(
        one.definition is first.definition and one.column and one.formula for one in layout.components
    ):
        yield "one_formula", True, "the columns share a formula, which is planned once"


def _ranking(spec: Spec, layout: Layout, task: Task, profile: Profile, cells: str | None) -> Choices:
    period, groups = spec.chunking.period, profile.groups
    if (groups or 65_000) < 65_000 or (groups is None and period and period.fewest_days and not spec.segments):
        yield "part_type", "USMALLINT", "a short number for each chunk and segment sorts faster"
    estimated = any(component.realized for component in layout.components)
    is_dense = (groups or 65_000) < 65_000 and not spec.segments and (not period or period.fewest_days)
    if is_dense and cells in (None, LABELS) and not task.by_row:
        yield "chunk_is_part", True, "a chunk's own number serves the sort, which needs no join and shares its read"
    if layout.labels_complete:
        yield "labels_complete", True, "every row has a label, so the ranking need not leave any out"
    if profile.scores_complete:
        yield "scores_complete", True, "every row has all its scores, so each class is ranked without the others"
    if spec.weight or cells in (SCORES, SCORES_ALONE):
        return
    yield "count_ranks", True, "without weights, rank() counts the rows above with no running sum"
    if (groups or 0) <= 256:
        yield "integer_sums", True, "in up to 256 groups, running sums of integers are three times as fast"
    if all(metric.positives_only for metric in layout.ranked) and (task.by_row == estimated):
        yield "positives_only", True, "only the positives add to the totals, and ranking them again counts them"


def _scoring(spec: Spec, layout: Layout, task: Task, profile: Profile) -> Choices:
    if len(layout.batches) > 1 and task.purpose != EXPORT and not profile.on_cluster:
        yield "column_batches", True, f"{BRANCHES} columns a query bound its memory"
    if layout.count(Distance):
        bins = 10**9 if task.purpose == EXPORT and not spec.segments else profile.rows // 10
        yield "grid_bins", bins, "up to so many bins are found by a hash join on a grid, and more by an ASOF join"
    if CATEGORIES in layout.scoring or task.purpose == REREAD:
        yield "listed_levels", 16, "up to so many categories are looked up in a list, and more by a join"
    if PROJECTION in layout.scoring:
        yield "spelled_products", 400, "up to so many products a row are spelled out in SQL, and more go to NumPy"


def choose_plan(spec: Spec, layout: Layout, task: Task, profile: Profile) -> Plan:
    choices = [choice for part in (_reading, _reducing, _scoring) for choice in part(spec, layout, task, profile)]
    if layout.ranked:
        cells = next((value for name, value, _ in choices if name == "cells"), None)
        choices += _ranking(spec, layout, task, profile, cells)
    return Plan(**{name: value for name, value, _ in choices}, why={name: why for name, _, why in choices})
