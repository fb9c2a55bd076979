"""The one lifecycle: fit on a reference, then calculate, export or save."""

import copy
import dataclasses
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from apportion.arguments import Names, as_names
from apportion.baseline.judging import judge, warn_of_undefined
from apportion.baseline.learning import Fitted, learn_baseline, unit_errors
from apportion.baseline.thresholds import StandardDeviationThreshold, Threshold
from apportion.chunks import Chunker, PeriodBasedChunker, choose_chunker
from apportion.database.session import Connection
from apportion.engine.layout import ColumnFacts, Layout, Model
from apportion.engine.measuring import Measurement, measure, prepare
from apportion.engine.rows import Rows
from apportion.engine.run import Request, Run
from apportion.errors import InvalidArgumentsError, NotFittedError, choose, require, unknown
from apportion.metrics.components import Component, select_components
from apportion.options import annotations, check_options, checked
from apportion.results.instances import Instances
from apportion.results.names import segment_columns
from apportion.results.result import Result
from apportion.source.opening import Data
from apportion.source.options import ReadOptions

_MANY_COLUMNS = 40
_PER_CALL_OPTIONS = ("timestamp_format", "encoding", "delimiter", "decimal_separator")


class Thresholds(ChainMap[str, Threshold]):
    """Each metric's threshold: the one that was given, or else its default."""

    @classmethod
    def of(cls, given: Mapping[str, Threshold] | None, defaults: dict[str, Threshold]) -> Self:
        return cls(dict(given.maps[0] if isinstance(given, Thresholds) else given or {}), defaults)


@dataclass(kw_only=True, eq=False, repr=False)
class Calculator:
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
    is_estimator: ClassVar[bool] = False
    why_no_contributions: ClassVar[str | None] = None

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            choose(f"option of {cls.__name__}", name, known)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_options(self)
        self.fitted: Fitted | None = None
        self.reference: Request | None = None
        self.chunks = choose_chunker(self.chunk_size, self.chunk_number, self.chunk_period, self.chunker)
        self.timestamp_column = self.timestamp_column_name or self.chunks.timestamp_column_name
        self.segments = as_names(self.segment_by, "segment_by")
        self.read_options = ReadOptions(self.timezone, *(getattr(self, name) for name in _PER_CALL_OPTIONS))
        if isinstance(self.chunks, PeriodBasedChunker):
            require(self.timestamp_column, "Period chunks need timestamp_column_name.")

    def __repr__(self) -> str:
        options = self.given_options()
        given = (f"{f.name}={options[f.name]!r}" for f in dataclasses.fields(self) if options[f.name] is not f.default)
        return f"{type(self).__name__}({', '.join(given)})"

    def given_options(self) -> dict[str, Any]:
        """The options, without the default thresholds that were filled in."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: one.maps[0] or None if isinstance(one, Thresholds) else one for name, one in options.items()}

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
        """What `fit` read, if it did so in this process."""
        return [self.reference.data, self.reference.targets] if self.reference else []

    # What a subclass says.

    @property
    def weight_column(self) -> str | None:
        return None

    @property
    def feature_columns(self) -> list[str]:
        return []

    def columns_read(self) -> list[str]:
        raise NotImplementedError

    def target_columns(self) -> list[str]:
        return []

    def lay_out(self, run: Run) -> Layout:
        raise NotImplementedError

    def numbers_rows(self, run: Run) -> bool:
        """Whether `learn` or `score` needs each row's position."""
        return False

    def learn(self, run: Run, rows: Rows, layout: Layout) -> Model:
        return {}

    def score(self, run: Run, rows: Rows, layout: Layout) -> Rows:
        """Add the columns that come from the fitted model."""
        return rows

    def restore(self, model: Model) -> Model:
        """Rebuild the entries of a loaded model that are not plain data. Their names start with an underscore."""
        return {}

    def complete(self, table: pa.Table) -> pa.Table:
        """Finish what SQL cannot of the long table."""
        return table

    def threshold_of(self, component: Component) -> Threshold | None:
        return StandardDeviationThreshold()

    def column_facts(self, model: Model) -> ColumnFacts:
        """What the model knows that helps to tell an incident from chance, by segment (None is any) and column."""
        return {}

    # The lifecycle.

    def fit(
        self, reference_data: Data, *, targets: Data = None, identifier_column_name: str | None = None, **reading: Any
    ) -> Self:
        """Learn thresholds, sampling errors and any model from data on which the model did well."""
        return self.fit_request(_request(reference_data, targets, identifier_column_name, reading))

    def fit_request(self, request: Request) -> Self:
        with Run(self, request, fitting=True) as run:
            layout = run.layout()
            rows = run.rows(layout)
            # Learning may ask a question of each column, and each query would plan them all.
            wide = len(layout.columns) > _MANY_COLUMNS
            rows = rows.keep() if rows.costly or wide or run.is_one_row_group else rows
            run.model |= self.learn(run, rows, layout)
            learned = [self._learn_baseline(run, rows, layout, batch) for batch in layout.batches or [layout]]
        baselines, tables = zip(*learned, strict=True)
        reference = self._joined(tables)
        self.fitted = Fitted(run.source.types_read, run.model, pa.concat_tables(baselines), reference)
        self.reference = request
        warn_of_undefined(reference, stacklevel=4)
        return self

    def _learn_baseline(self, run: Run, rows: Rows, whole: Layout, layout: Layout) -> tuple[pa.Table, pa.Table]:
        """One batch's thresholds and sampling errors, and its long table."""
        if others := [name for name in whole.columns if name not in layout.columns]:
            rows = rows.add("batch", {}, without=others)
        scored = self.score(run, rows, layout)
        _, measured = measure(Measurement(run, scored, layout))
        estimated = any(component.realized for component in layout.components)
        errors = unit_errors(rows if estimated else scored, layout, run.row_count)
        baseline = learn_baseline(rows, measured, layout.components, errors, self.threshold_of)
        judged = judge(rows, rows.session.register(measured), layout, baseline, self.threshold_of, period="reference")
        return baseline, rows.session.small_arrow(judged)

    def _joined(self, tables: Sequence[pa.Table]) -> pa.Table:
        """The batches' long tables as one, in order. DuckDB would take longer to plan that sort than this takes."""
        table = pa.concat_tables(tables)
        batch = np.repeat(np.arange(len(tables)), [len(one) for one in tables])
        order = np.lexsort((table["component"].to_numpy(), batch, table["place"].to_numpy()))
        return self.complete(table.drop_columns(["place", "component"]).take(order))

    def _judge(self, measurement: Measurement, shown: dict[str, str] | None = None) -> str:
        rows, baseline = measurement.rows, self.fitted.baseline if self.fitted else None
        return judge(rows, "measured", measurement.layout, baseline, self.threshold_of, period="analysis", shown=shown)

    def _selection(self, asked: bool | Names | None) -> list[str] | None:
        """The names whose contributions are wanted; None is all. Nothing is read before this passes."""
        asked = checked("include_instance_metrics", asked, bool | Names | None)
        names = (
            None if asked and not isinstance(asked, Sequence) else as_names(asked or None, "include_instance_metrics")
        )
        if names != [] and self.why_no_contributions:
            raise InvalidArgumentsError(
                f"{type(self).__name__} has no contributions: {self.why_no_contributions}. "
                "Leave out include_instance_metrics."
            )
        if self.needs_reference and self.fitted is None:
            raise NotFittedError(f"{type(self).__name__} compares with a reference. Call fit(reference_data) first.")
        return names

    def _measurement(self, run: Run, layout: Layout, names: list[str] | None) -> tuple[Measurement, list[Component]]:
        selected = select_components(layout.components, names, "name in include_instance_metrics")
        more, numbered = {}, bool(selected)
        if identifier := run.request.identifier:
            run.source.raw(identifier)
            if selected:
                more["id"] = run.source.natural(identifier, verbatim=True).sql
                if run.request.targets is None and not run.portable:
                    # Rising identifiers give the source order themselves, and numbering rows takes a single thread.
                    numbered = not run.source.require_unique(identifier) or run.source.is_reordered
        rows = self.score(run, run.rows(layout, numbered=numbered, by_row=bool(selected), more=more), layout)
        return prepare(run, rows, layout, selected), selected

    def run(self, request: Request, include_instance_metrics: bool | Names | None = False) -> Result:
        names = self._selection(include_instance_metrics)
        frozen = copy.copy(self)  # A later fit must not reach into this result.
        with Run(frozen, request) as run:
            layout, tables = run.layout(), []
            for batch in layout.batches or [layout]:  # A calculator with contributions has no batches.
                measurement, selected = frozen._measurement(run, batch, names)
                judged = frozen._judge(measurement)
                measurement, table = measure(measurement, judged, keep_rows=bool(selected))
                tables.append(table)
        analysis = self._joined(tables)
        warn_of_undefined(analysis, stacklevel=4)
        instances = None
        if selected:
            measurement.let_go()
            instances = Instances(measurement, selected, all_defined=not analysis["value"].null_count)
        return Result.of(frozen, request, layout.components, analysis, instances, run.session)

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
        with Run(self, _request(source, targets, identifier_column_name, reading), portable=True) as run:
            measurement, selected = self._measurement(run, run.layout(), names)
            if selected:
                return Instances(measurement, selected).select()
            shown = dict(zip(measurement.rows.segment_names, segment_columns(self.segments), strict=True))
            return measurement.select(self._judge(measurement, shown))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the fitted state to a file that `apportion.load` opens."""
        from apportion.storage import save

        save(self, path)


def _request(data: Data, targets: Data, identifier: str | None, reading: Mapping[str, Any]) -> Request:
    checked("identifier_column_name", identifier, str | None)
    for name, value in reading.items():
        if name not in _PER_CALL_OPTIONS:
            raise unknown(
                "option", name, ("targets", "include_instance_metrics", "identifier_column_name", *_PER_CALL_OPTIONS)
            )
        checked(name, value, annotations(Calculator)[name])
    return Request(data, targets, identifier, reading=reading)
