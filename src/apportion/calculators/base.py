"""The one lifecycle: fit on a reference, then calculate, export or save."""

import copy
import dataclasses
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from apportion.arguments import Names, as_names
from apportion.baseline.judging import judge, warn_of_undefined
from apportion.baseline.learning import Fitted, learn_baseline, unit_errors
from apportion.baseline.thresholds import Threshold
from apportion.calculators import archive
from apportion.calculators.chunkers import Chunker, choose_chunker
from apportion.cluster.driver import on_cluster
from apportion.cluster.instances import ClusterInstances
from apportion.database.session import Connection
from apportion.engine.job import Job
from apportion.engine.measuring import Measurement, as_one_query, measure
from apportion.engine.rows import Rows
from apportion.errors import InvalidArgumentsError, NotExportableError, NotFittedError, choose, unknown
from apportion.metrics.components import Component, select_components
from apportion.options import annotations, check_options, checked
from apportion.plan.layout import Model
from apportion.plan.spec import CALCULATE, EXPORT, FIT
from apportion.recipe import Reading, Recipe
from apportion.results.result import Result
from apportion.source.opening import Data
from apportion.source.options import ReadOptions
from apportion.source.overwriting import is_saved_calculator, require_replaceable
from apportion.source.request import Request
from apportion.source.spark import is_spark
from apportion.tables.instances import Instances
from apportion.tables.names import segment_columns

_PER_CALL_OPTIONS = ("timestamp_format", "encoding", "delimiter", "decimal_separator")


def _frozen(option: str) -> InvalidArgumentsError:
    return InvalidArgumentsError(
        f"A calculator's options cannot change. Make another: dataclasses.replace(calculator, {option}=...)."
    )


class Thresholds(ChainMap[str, Threshold]):
    """Each metric's threshold: the one that was given, or else its default."""

    @classmethod
    def of(cls, given: Mapping[str, Threshold] | None, defaults: dict[str, Threshold]) -> Self:
        own = dict(given.maps[0] if isinstance(given, Thresholds) else given or {})
        return cls(own, defaults)

    def __setitem__(self, name: str, threshold: Threshold) -> None:
        raise _frozen("thresholds")


@dataclass(kw_only=True, eq=False, repr=False)
class Calculator(Recipe):
    """Options that every calculator takes. A subclass names its columns and lays out its components."""

    timestamp_column_name: str | None = None
    chunk_size: int | None = None
    chunk_number: int | None = None
    chunk_period: str | None = None
    chunker: Chunker | None = None
    segment_by: Names | None = None
    timezone: str = "UTC"
    timestamp_format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal_separator: str | None = None
    connection: Connection | None = None

    needs_reference: ClassVar[bool] = False
    learns_unfitted: ClassVar[bool] = False
    """Without a reference, it learns its model from the data itself."""
    why_no_contributions: ClassVar[str | None] = None

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            choose(f"option of {cls.__name__}", name, known)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_options(self)
        chunker = choose_chunker(self.chunk_size, self.chunk_number, self.chunk_period, self.chunker)
        reading = ReadOptions(self.timezone, *(getattr(self, name) for name in _PER_CALL_OPTIONS))
        spec = replace(
            chunker.spec(self.timestamp_column_name), segments=tuple(as_names(self.segment_by, "segment_by"))
        )
        self.check()
        inputs, labels = tuple(self.columns_read()), tuple(self.target_columns())
        self.spec = replace(
            spec,
            inputs=inputs,
            labels=labels,
            classes=tuple(self.class_columns()),
            weight=self.weight_column,
            reading=reading,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if "spec" in vars(self) and name in self.__dataclass_fields__:
            raise _frozen(name)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        options = self.given_options()
        given = (f"{f.name}={options[f.name]!r}" for f in dataclasses.fields(self) if options[f.name] is not f.default)
        return f"{type(self).__name__}({', '.join(given)})"

    def given_options(self) -> dict[str, Any]:
        """The options, without the default thresholds that were filled in."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: one.maps[0] or None if isinstance(one, Thresholds) else one for name, one in options.items()}

    # What a subclass says, besides its recipe.

    def check(self) -> None:
        """Hold the options to each other, before they are frozen."""

    @property
    def weight_column(self) -> str | None:
        return None

    def columns_read(self) -> list[str]:
        raise NotImplementedError

    def target_columns(self) -> list[str]:
        return []

    def class_columns(self) -> list[str]:
        return []

    def restore(self, model: Model) -> Model:
        """Rebuild the entries of a loaded model that are not plain data. Their names start with an underscore."""
        return {}

    def complete(self, table: pa.Table) -> pa.Table:
        """Finish what SQL cannot of the long table."""
        return table

    # The lifecycle.

    def fit(
        self, reference_data: Data, *, targets: Data = None, identifier_column_name: str | None = None, **reading: Any
    ) -> Self:
        """Learn thresholds, sampling errors and any model from data on which the model did well."""
        return self.fit_request(_request(reference_data, targets, identifier_column_name, reading))

    def fit_request(self, request: Request) -> Self:
        with self.reading(request := replace(request, is_reference=True), FIT) as reading:
            job = reading.job(reading.layout())
            rows = job.rows()
            rows = rows.keep() if rows.costly or job.plan.copy_rows else rows
            job = replace(job, model=job.model | self.learn(job, rows))
            learned = [self._learn_baseline(*batch) for batch in _batches(job, rows)]
        baselines, tables = zip(*learned, strict=True)
        reference = self._joined(tables)
        self.fitted = Fitted(job.source.types_read, job.model, pa.concat_tables(baselines), reference)
        self.reference = request
        warn_of_undefined(reference, stacklevel=4)
        return self

    def _learn_baseline(self, job: Job, rows: Rows) -> tuple[pa.Table, pa.Table]:
        """One batch's thresholds and sampling errors, and its long table."""
        layout, scored = job.layout, self.score(job, rows)
        measurement, measured = measure(job, scored)
        estimated = any(component.realized for component in layout.components)
        errors = unit_errors(rows if estimated else scored, layout, len(measured["chunk"].unique()))
        baseline = learn_baseline(rows, measured, layout.components, errors, self.threshold_of)
        table = rows.session.register(measured)
        judged = judge(replace(measurement, rows=rows), table, baseline, self.threshold_of, period="reference")
        return baseline, rows.session.small_arrow(judged)

    def _joined(self, tables: Sequence[pa.Table]) -> pa.Table:
        """The batches' long tables as one, in order. DuckDB would take longer to plan that sort than this takes."""
        table = pa.concat_tables(tables)
        batch = np.repeat(np.arange(len(tables)), [len(one) for one in tables])
        order = np.lexsort((table["component"].to_numpy(), batch, table["place"].to_numpy()))
        return self.complete(table.drop_columns(["place", "component"]).take(order))

    def _judge(self, measurement: Measurement, shown: dict[str, str] | None = None) -> str:
        baseline = self.fitted.baseline if self.fitted else None
        judged = judge(measurement, "measured", baseline, self.threshold_of, period="analysis", shown=shown)
        return measurement.select(judged)

    def _selection(self, asked: bool | Names | None) -> list[str] | None:
        """The names whose contributions are wanted; None is all. Nothing is read before this passes."""
        asked = checked("include_instance_metrics", asked, bool | Names | None)
        names = (
            None if asked and not isinstance(asked, Sequence) else as_names(asked or None, "include_instance_metrics")
        )
        if names != [] and self.why_no_contributions:
            raise NotExportableError(
                f"{type(self).__name__} has no contributions: {self.why_no_contributions}. "
                "Leave out include_instance_metrics."
            )
        if self.needs_reference and self.fitted is None:
            raise NotFittedError(f"{type(self).__name__} compares with a reference. Call fit(reference_data) first.")
        return names

    def _job(self, reading: Reading, names: list[str] | None) -> tuple[Job, list[Component]]:
        layout = reading.layout()
        selected = select_components(layout.components, names, "name in include_instance_metrics")
        job = reading.job(layout, by_row=bool(selected))
        if self.learns_unfitted and not self.fitted and reading.purpose != EXPORT:
            job = replace(job, model=self.learn(job, job.rows()))
        return job, selected

    def run(self, request: Request, include_instance_metrics: bool | Names | None = False) -> Result:
        names = self._selection(include_instance_metrics)
        frozen, tables = copy.copy(self), []  # A later fit must not reach into this result.
        with on_cluster(frozen, request) if is_spark(request.data) else frozen.reading(request, CALCULATE) as reading:
            job, selected = frozen._job(reading, names)
            for batch, rows in _batches(job, job.rows()):  # A calculator with contributions has only one.
                measurement, table = reading.measure(batch, rows, selected, frozen._judge)
                tables.append(table)
        analysis = self._joined(tables)
        warn_of_undefined(analysis, stacklevel=4)
        instances = None
        if selected:
            measurement.let_go()
            kind = ClusterInstances if is_spark(request.data) else Instances
            instances = kind(measurement, selected, all_defined=not analysis["value"].null_count)
        return Result.of(frozen, job, analysis, instances)

    def calculate(
        self,
        data: Data,
        *,
        targets: Data = None,
        include_instance_metrics: bool | Names = False,
        identifier_column_name: str | None = None,
        **reading: Any,
    ) -> Result:
        """Measure each chunk of the data. The calculator is not changed.

        `include_instance_metrics` is True, or the metrics or columns for which each row's contribution is wanted.
        `targets` holds late labels, joined by `identifier_column_name`.
        """
        return self.run(_request(data, targets, identifier_column_name, reading), include_instance_metrics)

    def to_sql(
        self,
        source: Data,
        *,
        targets: Data = None,
        include_instance_metrics: bool | Names = False,
        identifier_column_name: str | None = None,
        **reading: Any,
    ) -> str:
        """One SELECT that needs no Python: the long table of `source`, or with contributions its instance table."""
        names = self._selection(include_instance_metrics)
        with self.reading(_request(source, targets, identifier_column_name, reading), EXPORT) as opened:
            job, selected = self._job(opened, names)
            measurement = as_one_query(job, self.score(job, job.rows()), selected)
            if selected:
                return Instances(measurement, selected).select()
            shown = dict(zip(measurement.rows.segment_names, segment_columns(self.spec.segments), strict=True))
            return self._judge(measurement, shown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the fitted state to a file that `apportion.load` opens."""
        require_replaceable(path, self.reference_sources, is_saved_calculator)
        kind = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(f"{__package__}."))
        archive.write(path, kind.__name__, self.given_options(), self.fitted)


def _batches(job: Job, rows: Rows) -> list[tuple[Job, Rows]]:
    if not job.plan.column_batches:
        return [(job, rows)]
    others = ([name for name in job.layout.columns if name not in batch.columns] for batch in job.layout.batches)
    return [
        (replace(job, layout=batch), rows.add("batch", {}, without=names))
        for batch, names in zip(job.layout.batches, others, strict=True)
    ]


def _request(data: Data, targets: Data, identifier: str | None, reading: Mapping[str, Any]) -> Request:
    checked("identifier_column_name", identifier, str | None)
    for name, value in reading.items():
        if name not in _PER_CALL_OPTIONS:
            raise unknown(
                "option", name, ("targets", "include_instance_metrics", "identifier_column_name", *_PER_CALL_OPTIONS)
            )
        checked(name, value, annotations(Calculator)[name])
    return Request(data, targets, identifier, reading=reading)
