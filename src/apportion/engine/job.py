"""A job is all that is known and decided before a row is measured."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from apportion import limits
from apportion.database.templates import render
from apportion.engine.rows import Rows
from apportion.plan import planner
from apportion.plan.layout import Layout, Model
from apportion.plan.plan import Plan
from apportion.plan.profile import Profile, Stretch
from apportion.plan.spec import CALCULATE, EXPORT, FIT, REREAD, Spec, Task
from apportion.source.columns import Column, Source
from apportion.source.request import Request
from apportion.source.timestamps import Timestamps, read_timestamps


@dataclass(frozen=True)
class Job:
    spec: Spec
    task: Task
    request: Request
    source: Source
    layout: Layout
    model: Model
    times: Timestamps | None
    columns: Mapping[str, Column]
    """What the rows have besides the layout's inputs: segments, weight, identifier and, from Spark, their order."""
    plan: Plan = field(default_factory=Plan.plain)

    @property
    def stamps(self) -> tuple[str, ...]:
        if self.times and self.request.spans:
            return "first_ts", "last_ts"
        if not self.times or self.task.purpose == REREAD:
            return ()
        return ("last_ts",) if self.spec.chunking.period else ("first_ts", "last_ts")

    @property
    def watches_outputs(self) -> bool:
        return self.task.purpose in (FIT, CALCULATE)

    @property
    def is_numbered(self) -> bool:
        """The rows have `position`. Rows that are ranked for several classes find each other again by it."""
        layout, by_row = self.layout, self.task.by_row
        by_class = layout.ranking and len(layout.ranking.scores) > 1 and (by_row or self.task.purpose in (FIT, REREAD))
        in_order = by_row and not self.plan.order_by_identifier
        return bool(by_class or in_order or layout.numbered or not self.spec.chunking.period)

    def enforce_limits(self, chunks: int, segments: int, groups: int) -> None:
        limits.enforce("segments", segments)
        limits.enforce("chunks", chunks)
        limits.enforce("result rows", groups * len(self.layout.components))

    def typed_rows(self, more: Mapping[str, str] | None = None) -> Rows:
        source, columns = self.source, {name: column.sql for name, column in self.columns.items()}
        columns |= {"position": source.position} if self.is_numbered else {}
        columns |= {"ts": self.times.sql, "stored_ts": source.raw(str(self.spec.time)).sql} if self.times else {}
        step = render(
            "engine/steps.typed", table=source.table.sql, columns={**columns, **self.layout.columns, **(more or {})}
        )
        segments = tuple(Column(name, one.type) for name, one in self.columns.items() if name.startswith("segment"))
        facts: Model = {"weighted": "w" in columns, "portable": source.portable, "costly": bool(source.table.untyped)}
        return Rows(source.session, self.plan, (step,), "apportion_source", source.row_count, segments, **facts)

    def chunked(self, rows: Rows) -> Rows:
        chunking, times = self.spec.chunking, self.times
        if chunking.period and times:
            return rows.then("engine/chunks.by_period", "chunked", period=chunking.period, time=times.local("ts"))
        size = chunking.size if rows.portable else chunking.size_for(rows.size)
        total = f"(SELECT count(*) FROM {self.source.table.sql})" if rows.portable else rows.size
        sorts = bool(times and not self.plan.in_order)
        ordinal = "ordinal" if "ordinal" in self.columns else "position"
        rows = rows.then(
            "engine/chunks.by_size", "chunked", chunking=chunking, size=size, total=total, sorts=sorts, ordinal=ordinal
        )
        return replace(rows, costly=rows.costly or sorts)

    def rows(self, more: Mapping[str, str] | None = None) -> Rows:
        """Typed rows with their chunk, and `more` columns of the source."""
        spent = (["ts"] if self.plan.pieces_in_place else ["ts", "stored_ts"]) if self.times else []
        columns = dict.fromkeys(self.stamps, "ts") | self.layout.derived
        columns |= {"scored": "CAST(1 AS TINYINT)"} if self.plan.scores_complete else {}
        return replace(self.chunked(self.typed_rows(more)).add("derived", columns, without=spent), stamps=self.stamps)


def _groups(job: Job) -> int | None:
    """Counted, and held to the limits, unless they are days or longer: those are few, and counting costs a scan."""
    period, segments, typed = job.spec.chunking.period, 1, job.typed_rows()
    if period and job.times:
        if period.fewest_days and not (typed.segments or job.layout.counts_empty_periods):
            return None if job.times.days is None else job.times.days // period.fewest_days + 2
        chunks, span, segments, groups = typed.session.one(job.chunked(typed).query("engine/chunks.counts"))
        chunks, groups = (span, span * segments) if job.layout.counts_empty_periods else (chunks, groups)
    else:
        chunks = -(-typed.size // job.spec.chunking.size_for(typed.size))
        if typed.segments:
            (segments,) = typed.session.one(typed.query("engine/chunks.segment_count"))
        groups = min(chunks * segments, typed.size)
    job.enforce_limits(chunks, segments, groups)
    return groups


def _stretches(job: Job, in_order: bool) -> tuple[tuple[Stretch, ...], bool]:
    """Each chunk, and whether they come one after another. Rows that stray over one neighbour do no harm."""
    source = job.source
    if not job.spec.chunking.period:
        size = job.spec.chunking.size_for(source.row_count)
        return tuple(Stretch(at, at, size) for at in range(-(-source.row_count // size))), in_order
    rows = job.chunked(job.typed_rows({"place": source.position}))
    # Only Parquet's statistics let a query skip to a stretch of time.
    kind = source.raw(str(job.spec.time)).type if job.times and job.times.days is not None else None
    found = source.session.fetch(rows.query("engine/chunks.stretches", type=kind))
    return tuple(Stretch(*one[:-1]) for one in found), sum(one[-1] for one in found) <= 3 * source.row_count


def _look(job: Job) -> Profile:
    source, layout, times = job.source, job.layout, job.times
    facts: Model = {"rows": source.row_count}
    facts["parquet_files"] = source.table.parquet_files * source.table.has_statistics
    if source.row_count > planner.LOOK_FROM:
        facts["memory"] = source.session.memory_limit()
    scores = [layout.columns[name] for name in layout.ranking.scores] if layout.ranked and layout.ranking else []
    if len(scores) == 1 and layout.cell_keys is not None and source.row_count > planner.MANY_ROWS:
        facts["distinct_scores"] = source.inspect("distinct_share", column=scores[0])[0][0]
    if job.task.purpose == EXPORT:  # It will run on other rows, so only what cannot make it wrong is kept.
        return Profile(**facts)
    facts["groups"] = _groups(job)
    if len(scores) > 1 and layout.ranking and not layout.ranking.estimated:
        lacking = f"{render('values.scored', scores=scores)} IS DISTINCT FROM 1"
        facts["scores_complete"] = not source.inspect("any_row", condition=lacking)
    if times and not job.spec.chunking.period and not source.is_reordered:
        facts["in_order"] = not source.inspect("first_not_rising", column=times.sql, strictly=False)
    if "id" in job.columns and job.request.targets is None:
        facts["identifiers_rise"] = source.require_unique(str(job.request.identifier)) and not source.is_reordered
    if source.row_count > planner.rows_at_once(layout, job.task, facts.get("memory", float("inf"))):
        facts["chunks"], facts["in_order"] = _stretches(job, facts.get("in_order", not times))
    return Profile(**facts)


def draft_job(spec: Spec, task: Task, request: Request, source: Source, layout: Layout, model: Model) -> Job:
    times = read_timestamps(source, spec.time) if spec.time else None
    columns = {f"segment_{at}": source.natural(name, verbatim=True) for at, name in enumerate(spec.segments)}
    if spec.weight:
        problem = f"The weight {spec.weight!r} is negative, infinite or missing"
        remedy = "Correct those rows; a weight of 0 leaves a row out."
        columns["w"] = Column(
            source.bounded(spec.weight, 0, sys.float_info.max, problem, remedy, needed=True), "DOUBLE"
        )
    if request.identifier and task.purpose in (CALCULATE, EXPORT):
        source.raw(request.identifier)
        columns |= {"id": source.natural(request.identifier, verbatim=True)} if task.by_row else {}
    return Job(spec, task, request, source, layout, model | layout.facts, times, columns)


def planned(job: Job) -> Job:
    return replace(job, plan=planner.choose_plan(job.spec, job.layout, job.task, _look(job)))
