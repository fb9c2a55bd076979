"""What a Spark task does. Rows and results travel as parcels of Arrow data, which Spark only carries."""

import contextlib
import copy
import io
import itertools
import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from apportion import limits
from apportion.database.session import Batches, Connection, Session, connect
from apportion.engine.job import Job
from apportion.engine.measuring import from_tables, in_pieces
from apportion.engine.rows import Rows
from apportion.errors import ApportionError
from apportion.metrics.components import Component
from apportion.recipe import Recipe
from apportion.source.request import Request, naming_faults
from apportion.source.spark import packed, unpacked
from apportion.tables.instances import Instances

PARCELS = "name string, bucket int, content binary"
FAILURE = "failure"
_SCHEMA = pa.schema({"name": pa.string(), "bucket": pa.int32(), "content": pa.binary()})
_ROWS_SORTED_AT_ONCE = 500_000


def _parcel(name: str, content: bytes, bucket: int = 0) -> pa.RecordBatch:
    return pa.record_batch([[name], [bucket], [content]], schema=_SCHEMA)


def _rows_of(parcels: Batches) -> Batches:
    for parcel in parcels:
        for name, content in zip(parcel["name"].to_pylist(), parcel["content"], strict=True):
            if name == FAILURE:
                raise pickle.loads(content.as_py())  # One that an earlier task of this job raised.
            yield from unpacked(content.as_buffer()).to_batches()


def at_most(rows: Rows, count: int) -> Rows:
    """All tasks must reduce alike. So quantiles are sorted everywhere, however few rows a task has."""
    return replace(rows, size=max(count, (rows.plan.quantile_rows or 0) + 1))


@dataclass(frozen=True)
class Work:
    """All that a task needs to know."""

    recipe: Recipe
    job: Job
    by_row: Sequence[Component]
    memory: int
    threads: int

    def pickled(self) -> bytes:
        """Without connections and rows, wherever they are referred to. A user's own functions and classes travel."""
        from pyspark.cloudpickle import CloudPickler

        class Pickler(CloudPickler):
            def reducer_override(self, value: object) -> Any:
                if isinstance(value, Connection | Session):
                    return type(None), ()
                if isinstance(value, Request):
                    return replace(value, data=None, targets=None).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
                return super().reducer_override(value)

        source = copy.copy(self.job.source)
        vars(source).update(_checks=[])  # A stream cannot be read again for a count of offenders.
        Pickler(file := io.BytesIO()).dump(replace(self, job=replace(self.job, source=source)))
        return file.getvalue()

    @contextlib.contextmanager
    def _opened(self, batches: Batches, are_parcels: bool) -> Iterator[tuple[Job, Rows] | None]:
        """The job over this task's rows, if it has any, on a database that keeps to the task's share."""
        batches = _rows_of(batches) if are_parcels else batches
        if (first := next(batches, None)) is None:
            yield None
            return
        with (
            tempfile.TemporaryDirectory(dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None) as folder,
            connect(f"{self.memory}B", self.threads, folder) as connection,
        ):
            source = copy.copy(self.job.source)
            source.session = session = Session(connection)
            stream = session.piped(first.schema, itertools.chain([first], batches))
            source.table = replace(source.table, sql=stream)
            job = replace(self.job, source=source)
            with naming_faults(source):
                rows = replace(job.rows(), costly=True)
                if are_parcels:  # They were typed and cut before they travelled.
                    rows = replace(rows, steps=(), name=stream).keep()
                    rows = at_most(rows, session.one(f"SELECT count(*) FROM {rows.name}")[0])
                yield job, rows

    def run(self, step: str, batches: Batches, *arguments: Any) -> Batches:
        """A fault in the data goes to the driver as a parcel, since Spark would only try the task again."""
        try:
            yield from getattr(self, step)(batches, *arguments)
        except ApportionError as error:
            yield _parcel(FAILURE, pickle.dumps(error))

    def cut(self, batches: Batches, buckets: int) -> Batches:
        """Typed rows with their chunk. A chunk's rows all go to one bucket."""
        with self._opened(batches, are_parcels=False) as opened:
            for _, rows in filter(None, [opened]):
                for batch in rows.session.batches(rows.everything(), _ROWS_SORTED_AT_ONCE):
                    bucket = batch["chunk"].to_numpy() % buckets
                    batch, ends = batch.take(np.argsort(bucket, kind="stable")), np.bincount(bucket).cumsum()
                    for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
                        yield from [_parcel("rows", packed(batch[start:end]), number)] if end > start else []

    def reduce(self, batches: Batches, are_parcels: bool) -> Batches:
        """The small tables of the task's rows: of whole chunks, or for partial sums of parts of them."""
        with self._opened(batches, are_parcels) as opened:
            for job, rows in filter(None, [opened]):
                rows = self.recipe.score(job, rows)
                tables = in_pieces(job, rows, self.by_row).tables
                for name in tables.keys() - {"kept"}:
                    table = rows.session.arrow(f"SELECT * FROM {tables[name]}")
                    limits.enforce("result rows", len(table) * (len(job.layout.components) if name == "chunks" else 1))
                    yield _parcel(name, packed(table))

    def contributions(
        self, parcels: Batches, chunks: pa.Table, numbers: list[int], shown: dict[str, Any], schema: pa.Schema
    ) -> Batches:
        """Each row beside the sums of its whole chunk, as the driver has them."""
        with self._opened(parcels, are_parcels=True) as opened:
            for job, rows in filter(None, [opened]):
                rows = self.recipe.score(job, rows)
                own = in_pieces(job, rows, self.by_row)
                tables = {"kept": own.tables["kept"], "chunks": rows.session.register(chunks)}
                measurement = from_tables(job, own.reduction, rows, tables)
                instances = Instances(measurement, [job.layout.components[at] for at in numbers], **shown)
                for batch in rows.session.batches(instances.select(with_position=True)):
                    yield batch.cast(schema)
