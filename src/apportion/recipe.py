"""What a calculator says, so that its rows can be measured, and read again to explain a result."""

import contextlib
import dataclasses
import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from apportion.baseline.learning import Fitted
from apportion.baseline.thresholds import StandardDeviationThreshold, Threshold
from apportion.database.session import Connection, Relation, Session, connection_of
from apportion.database.templates import identifier
from apportion.engine.job import Job, draft_job, planned
from apportion.engine.measuring import Measurement, measure
from apportion.engine.rows import Rows
from apportion.errors import NoRowsError, NotExportableError
from apportion.metrics.components import Component
from apportion.plan.layout import Layout, Model
from apportion.plan.spec import EXPORT, FIT, REREAD, Spec, Task
from apportion.source import spark
from apportion.source.columns import Source
from apportion.source.opening import Data, Opener
from apportion.source.request import Request, naming_faults, open_request
from apportion.source.table import POSITION

ColumnFacts = dict[tuple[str | None, str], dict[str, float]]
Span = tuple[datetime.datetime | None, datetime.datetime | None]


class Recipe:
    spec: Spec
    connection: Connection | None = None
    fitted: Fitted | None = None
    reference: Request | None = None
    """What `fit` read, if it did so in this process."""

    is_estimator: ClassVar[bool] = False

    def lay_out(self, source: Source, model: Model) -> Layout:
        """The model is empty unless it has been fitted."""
        raise NotImplementedError

    def learn(self, job: Job, rows: Rows) -> Model:
        return {}

    def score(self, job: Job, rows: Rows) -> Rows:
        """Add the columns that come from the fitted model."""
        return rows

    def threshold_of(self, component: Component) -> Threshold | None:
        return StandardDeviationThreshold()

    def column_facts(self, model: Model) -> ColumnFacts:
        """What the model knows that helps to tell an incident from chance, by segment (None is any) and column."""
        return {}

    def given_options(self) -> dict[str, Any]:
        return {}

    @property
    def feature_columns(self) -> list[str]:
        return []

    def _features_that_are(self, categorical: bool) -> list[str]:
        kinds = self.fitted.model.get("categorical", ()) if self.fitted else ()
        return [name for name, kind in zip(self.feature_columns, kinds, strict=False) if kind == categorical]

    @property
    def continuous_column_names(self) -> list[str]:
        """Known after `fit`, where the calculator tells kinds of columns apart."""
        return self._features_that_are(categorical=False)

    @property
    def categorical_column_names(self) -> list[str]:
        return self._features_that_are(categorical=True)

    @property
    def reference_sources(self) -> list[Data]:
        return [self.reference.data, self.reference.targets] if self.reference else []

    def in_spark(
        self, request: Request, wanted: Sequence[str] | None, numbering: bool | None, *, check_keys: bool = True
    ) -> spark.Frame:
        """The request's rows as a DataFrame. `numbering` is whether positions must have no gaps; None is none."""
        spec, frame = self.spec, spark.narrowed(spark.frame_of(request.data), wanted)
        frame = spark.between(frame, str(spec.time), spec.reading.timezone, request.since, request.before)
        frame = frame if numbering is None else spark.numbered(frame, POSITION, without_gaps=numbering)
        if request.targets is None:
            return frame
        key = request.join_key()
        targets = self.labels_in_spark(frame, request.targets, key)
        return spark.with_targets(frame, targets, key, spec.labels, request.own_labels_first, check_keys=check_keys)

    def labels_in_spark(self, beside: spark.Frame, targets: Data, key: str) -> spark.Frame:
        if spark.is_spark(targets):
            return spark.frame_of(targets)
        session, names, options = Session(self.connection), [key, *self.spec.labels], self.spec.reading
        source = Source(session, Opener(session, options, names).open(targets), options, {})
        columns = ", ".join(f"{source.natural(name, verbatim=True).sql} AS {identifier(name)}" for name in names)
        return beside.sparkSession.createDataFrame(session.arrow(f"SELECT {columns} FROM {source.table.sql}"))

    def _on_driver(self, request: Request, wanted: list[str] | None, span: Span) -> Request:
        """With streams in place of DataFrames. Only the rows of `span` need come."""
        if spark.is_spark(request.data):
            frame = self.in_spark(request, wanted, numbering=True if any(span) or request.targets is not None else None)
            frame = spark.between(frame, str(self.spec.time), self.spec.reading.timezone, *span)
            return Request(spark.to_driver(frame), identifier=request.identifier)
        if spark.is_spark(request.targets):
            targets = spark.narrowed(spark.frame_of(request.targets), [str(request.identifier), *self.spec.labels])
            return dataclasses.replace(request, targets=spark.to_driver(targets))
        return request

    @contextlib.contextmanager
    def reading(
        self, request: Request, purpose: str, also: Sequence[str] | None = (), span: Span = (None, None)
    ) -> Iterator["Reading"]:
        """Open the data. `also` names more columns to read; None is all. Rows outside `span` may be left out."""
        spec, data, fitted = self.spec, request.data, None if purpose == FIT else self.fitted
        session = Session(self.connection or (connection_of(data) if isinstance(data, Relation) else None))
        wanted = [*spec.columns(request.identifier), *(also or ())]
        options = dataclasses.replace(spec.reading, **request.reading)
        if purpose == EXPORT and (spark.is_spark(data) or spark.is_spark(request.targets)):
            raise NotExportableError("The exported SQL is DuckDB's, and cannot name a Spark table. Name its files.")
        with spark.spark_errors():
            local = self._on_driver(request, None if also is None else wanted, span)
        wanted += [POSITION] * spark.is_spark(data)
        opener = Opener(session, options, wanted, everything=also is None, portable=purpose == EXPORT)
        source = open_request(opener, local, spec.time, spec.labels, fitted.types if fitted else {})
        if not source.count_rows(spec.time) and purpose != EXPORT:
            ends = (("from", request.since), ("before", request.before))
            when = "".join(f" {word} {moment}" for word, moment in ends if moment)
            remedy = "It has changed, or was a stream that is now used up."
            remedy = remedy if purpose == REREAD else "Check its path or filter."
            raise NoRowsError(f"The {'reference' if request.is_reference else 'data'} has 0 rows{when}. {remedy}")
        with naming_faults(source):
            yield Reading(self, request, purpose, source, fitted)


@dataclasses.dataclass(frozen=True)
class Reading:
    """One request's data, while it is open."""

    recipe: Recipe
    request: Request
    purpose: str
    source: Source
    fitted: Fitted | None

    @property
    def model(self) -> Model:
        return self.fitted.model if self.fitted else {}

    def layout(self) -> Layout:
        return self.recipe.lay_out(self.source, self.model)

    def draft(self, layout: Layout, by_row: bool) -> Job:
        """The job, still with the plain plan."""
        task = Task(self.purpose, by_row)
        if baseline := self.fitted and self.fitted.baseline:
            segments = tuple(baseline["segment_key"].unique().to_pylist()) if layout.counts_empty_periods else ()
            task = Task(self.purpose, by_row, baseline["typical_rows"][0].as_py() or 1, segments)
        return draft_job(self.recipe.spec, task, self.request, self.source, layout, self.model)

    def job(self, layout: Layout, *, by_row: bool = False) -> Job:
        return planned(self.draft(layout, by_row))

    def measure(
        self, job: Job, rows: Rows, by_row: Sequence[Component], select: Callable[[Measurement], str]
    ) -> tuple[Measurement, pa.Table]:
        return measure(job, self.recipe.score(job, rows), by_row, select)
