"""Plans a calculation of a Spark DataFrame, sends it to the executors, and joins their small results."""

import contextlib
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from apportion import limits
from apportion.cluster.executor import FAILURE, PARCELS, Work, at_most
from apportion.database.templates import identifier, render
from apportion.engine.job import Job
from apportion.engine.measuring import Measurement, from_tables, measure, reduction_of
from apportion.engine.reduction import Reduction
from apportion.engine.rows import Rows
from apportion.metrics.components import Component
from apportion.plan import planner
from apportion.plan.layout import Layout
from apportion.plan.profile import Profile
from apportion.plan.spec import CALCULATE
from apportion.recipe import Reading, Recipe
from apportion.source import spark
from apportion.source.columns import Column
from apportion.source.request import Request
from apportion.source.table import ORDINAL, POSITION, find_column

_SAMPLE_ROWS = 2_000
_UNCOUNTED = 10**15
"""The rows to plan for: more than any task's memory holds."""
_MEGABYTE = 2**20


@dataclass(frozen=True)
class ClusterMeasurement(Measurement):
    work: Any = None
    """The `Work`, as Spark has broadcast it."""
    parcels: spark.Frame = None
    """The typed rows, which the executors keep if contributions are wanted."""
    chunks: pa.Table | None = None


def _share_of_a_task(frame: spark.Frame) -> tuple[int, int]:
    """Its bytes and cores. Python's workers live in what an executor has beside its heap."""
    context = frame.sparkSession.sparkContext
    setting, in_bytes = context.getConf().get, context._jvm.org.apache.spark.network.util.JavaUtils.byteStringAsMb
    threads = int(setting("spark.task.cpus", "1"))
    tasks = max(int(setting("spark.executor.cores", "1")) // threads, 1)
    beside = setting("spark.executor.pyspark.memory") or setting("spark.executor.memoryOverhead")
    megabytes = in_bytes(beside) if beside else max(in_bytes(setting("spark.executor.memory", "1g")) // 10, 384)
    return max(megabytes * 2 // 3 // tasks, 200) * _MEGABYTE, threads


def _buckets(frame: spark.Frame) -> int:
    """Enough for every core, and each a fraction of one of the source's partitions, so that it sorts in memory."""
    return max(2 * frame.sparkSession.sparkContext.defaultParallelism, 2 * frame.rdd.getNumPartitions())


def _stand_in(frame: spark.Frame, class_columns: Sequence[str]) -> pa.Table:
    """A few rows that settle how all are read: the first ones, and one for each combination of labels."""
    sample = frame.limit(_SAMPLE_ROWS).toArrow().cast(spark.schema_of(frame))
    names = list(dict.fromkeys(filter(None, (find_column(name, frame.columns) for name in class_columns))))
    if not names or not len(sample):
        return sample
    most = 2 * (limits.LIMITS["classes"][0] + 20) ** 2
    labels = frame.select([spark.column_of(frame, name) for name in names]).distinct().limit(most).toArrow()
    more = sample.take([0] * len(labels))
    for name in names:
        field = sample.schema.field(name)
        more = more.set_column(sample.schema.get_field_index(name), field, labels[name].cast(field.type))
    return pa.concat_tables([sample, more])


def _merged(rows: Rows, reduction: Reduction, parts: str, valued: bool) -> str:
    merges = {"n_rows": "sum", "first_ts": "min", "last_ts": "max"} | reduction.sums.merges
    columns = [(name, merges[name], kind) for name, kind in rows.session.types(parts).items() if name in merges]
    sums = replace(rows, steps=(render("cluster/sums.merged", rows=rows, parts=parts, columns=columns),))
    return sums.then("engine/reduce.chunks", "chunks", sides={}, formulas=reduction.formulas * valued).everything()


@dataclass(frozen=True)
class ClusterReading(Reading):
    """Its source is only a stand-in. The rows stay in Spark."""

    frames: dict[str, spark.Frame] = field(default_factory=dict)

    def job(self, layout: Layout, *, by_row: bool = False) -> Job:
        job, request, spec = self.draft(layout, by_row), self.request, self.recipe.spec
        by_size = not spec.chunking.period
        without_gaps = (by_size and not spec.time) or (by_row and not request.identifier)
        numbering = without_gaps if job.is_numbered else None
        # `on_cluster` has checked the keys of late labels, which takes two shuffles.
        frame = self.recipe.in_spark(request, spec.columns(request.identifier), numbering, check_keys=False)
        if by_row and request.identifier and request.targets is None:
            spark.require_unique(frame, request.identifier, "data")
        source = job.source
        if by_size and spec.time:
            in_order = frame.orderBy(spark.time_of(frame, spec.time)[0], POSITION)
            frame = spark.numbered(in_order, ORDINAL, without_gaps=True)
            job = replace(job, columns={**job.columns, "ordinal": Column(identifier(ORDINAL), "BIGINT")})
        source.row_count = frame.count() if by_size else 0
        self.frames["rows"] = frame
        profile = Profile(_UNCOUNTED, _share_of_a_task(frame)[0], on_cluster=True, in_order=by_size)
        plan = planner.choose_plan(spec, layout, job.task, profile)
        return replace(job, plan=plan)

    def measure(
        self, job: Job, rows: Rows, by_row: Sequence[Component], select: Callable[[Measurement], str]
    ) -> tuple[Measurement, pa.Table]:
        return measure(job, at_most(rows, 0), by_row, select, self._reduce)

    def _reduce(self, job: Job, rows: Rows, by_row: Sequence[Component]) -> Measurement:
        from pyspark import StorageLevel

        frame, reduction = self.frames["rows"], reduction_of(job, rows, by_row)
        work = Work(self.recipe, replace(job, plan=rows.plan), by_row, *_share_of_a_task(frame))
        work = frame.sparkSession.sparkContext.broadcast(work.pickled())

        def through(frame: spark.Frame, step: str, *arguments: Any) -> spark.Frame:
            return frame.mapInArrow(lambda batches: pickle.loads(work.value).run(step, batches, *arguments), PARCELS)

        # A variance about the chunk's mean needs the whole chunk.
        partial, parcels = job.plan.partial_sums and not reduction.sums.centres, None
        if partial and by_row:
            parcels = through(frame, "cut", 1)
        elif not partial:
            parcels = through(frame, "cut", buckets := _buckets(frame)).repartitionById(buckets, "bucket")
        if by_row and parcels is not None:  # So that contributions agree with the values, even if the source changes.
            parcels = parcels.persist(StorageLevel.DISK_ONLY)
        found = defaultdict(list)
        for name, _, content in through(frame if parcels is None else parcels, "reduce", parcels is not None).collect():
            if name == FAILURE:
                raise pickle.loads(content)
            found[name].append(spark.unpacked(content))
        session = rows.session
        tables = {name: session.register(pa.concat_tables(parts)) for name, parts in found.items()}
        if partial:
            tables["chunks"] = session.store(_merged(rows, reduction, tables["chunks"], bool(by_row)))
        chunks, span, segments, groups = session.one(
            replace(rows, steps=(), name=tables["chunks"]).query("engine/chunks.counts")
        )
        job.enforce_limits(
            *((span, segments, span * segments) if job.layout.counts_empty_periods else (chunks, segments, groups))
        )
        joined = from_tables(job, reduction, rows, tables)
        sums = session.arrow(f"SELECT * FROM {tables['chunks']}") if by_row else None
        return ClusterMeasurement(job, reduction, joined.rows, {}, work, parcels, sums)


@contextlib.contextmanager
def on_cluster(recipe: Recipe, request: Request) -> Iterator[Reading]:
    with spark.spark_errors():
        frame = recipe.in_spark(request, recipe.spec.columns(request.identifier), numbering=None)
        sample = _stand_in(frame, recipe.spec.classes)
        for name in (POSITION, ORDINAL):
            sample = sample.append_column(name, pa.array(range(len(sample)), pa.int64()))
        local = replace(request, data=sample, targets=None)
        with recipe.reading(replace(local, since=None, before=None), CALCULATE, also=None) as reading:
            others = dict.fromkeys(spark.frame_of(request.data).columns, "NULL")  # As suggestions for a wrong name.
            reading.source.table = replace(reading.source.table, types=others | reading.source.table.types)
            yield ClusterReading(recipe, request, CALCULATE, reading.source, reading.fitted)
