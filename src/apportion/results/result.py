"""The one result class."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from apportion.database.output import replacing
from apportion.database.session import Connection, Relation, Session, Statement, script, using
from apportion.engine.job import Job
from apportion.errors import InvalidArgumentsError, choose, require
from apportion.explain.change import explain
from apportion.explain.explanation import Explanation
from apportion.explain.worst import worst_rows
from apportion.metrics.components import select_components
from apportion.plan.plan import Plan
from apportion.recipe import Recipe
from apportion.results.nannyml import NannyMLResult
from apportion.source.opening import Data
from apportion.source.overwriting import is_exported_table, require_replaceable
from apportion.tables.distributions import distribution_table
from apportion.tables.instances import Instances
from apportion.tables.names import CHUNK_COLUMNS, VALUE_COLUMNS, segment_columns
from apportion.tables.outcome import Chunks, listed, stack
from apportion.tables.summary import describe
from apportion.tables.wide import wide_frame


@dataclass(frozen=True, eq=False, repr=False)
class Result(NannyMLResult):
    """The reference chunks and the analysis chunks of one calculation. It never changes."""

    instances: Instances | None
    plan: Plan
    """The choices that were made for speed and memory. Printed, it gives their reasons."""
    statements: Sequence[Statement]
    connection: Connection | None

    @classmethod
    def of(cls, calculator: Recipe, job: Job, analysis: pa.Table, instances: Instances | None) -> "Result":
        table, session = (
            stack(calculator.fitted.reference, analysis) if calculator.fitted else analysis,
            job.source.session,
        )
        ran = (job.plan, tuple(session.log), session.user_connection)
        return cls(calculator, job.request, job.layout.components, table, instances, *ran)

    @property
    def sql(self) -> str:
        """The statements that ran, in order."""
        return script(self.statements)

    def __len__(self) -> int:
        """The number of rows of `to_df`."""
        return self.table.group_by(["chunk_period", "chunk", "segment_key"]).aggregate([]).num_rows

    def __repr__(self) -> str:
        return describe(self)

    def to_df(self, multilevel: bool = True) -> Any:
        """A pandas frame with one row a chunk and segment."""
        return wide_frame(self, multilevel)

    def to_arrow(self) -> pa.Table:
        """The long table: one row a chunk, segment and component."""
        names = segment_columns(self.calculator.spec.segments)
        chosen = self.table.select([*CHUNK_COLUMNS, *(f"segment_{i}" for i in range(len(names))), *VALUE_COLUMNS])
        return chosen.rename_columns([*CHUNK_COLUMNS, *names, *VALUE_COLUMNS])

    def to_relation(self) -> Relation:
        """The long table as a DuckDB relation, on your connection if you gave one."""
        connection = self.connection or Session().cursor
        with using(connection):
            return connection.from_arrow(self.to_arrow())

    def to_distribution_df(self) -> Any:
        """Counts, shares and densities: one row a chunk, segment, column and bin or category."""
        return distribution_table(self).to_pandas()

    def _instances(self) -> Instances:
        if self.instances is None:
            raise InvalidArgumentsError(
                "This result has no contributions. Pass include_instance_metrics=True, or the names that you want, "
                "to calculate or estimate."
            )
        return self.instances

    def to_instance_df(self) -> Any:
        """Each analysis row's contributions, in source order."""
        instances = self._instances()
        return instances.session.arrow(instances.select(in_order=True)).to_pandas()

    def to_instance_relation(self) -> Relation:
        """The contributions as a lazy DuckDB relation, in any order, on your connection if you gave one."""
        instances = self._instances()
        return instances.session.relation(instances.select())

    def to_instance_spark(self) -> Any:
        """The contributions as a Spark DataFrame, in any order. They never pass through the driver."""
        return self._instances().to_spark()

    def write_instances(self, path: str | os.PathLike[str]) -> None:
        """Write the contributions to a Parquet, CSV or JSON lines file, in any order, without loading them."""
        instances = self._instances()
        sources = [self.request.data, self.request.targets, *self.calculator.reference_sources]
        require_replaceable(path, sources, is_exported_table)
        with replacing(path) as draft:
            instances.session.write(instances.select(), draft)

    def filter(
        self,
        period: str = "all",
        metrics: str | Sequence[str] | None = None,
        column_names: str | Sequence[str] | None = None,
        methods: str | Sequence[str] | None = None,
    ) -> "Result":
        """A result with only some periods, metrics or columns. `methods` is NannyML's name for drift metrics."""
        choose("period", period, ("all", "reference", "analysis"))
        components = select_components(self.components, listed(metrics), "metric")
        components = select_components(components, listed(methods), "method")
        if (columns := listed(column_names)) is not None:
            for name in columns:
                choose("column", name, [component.column for component in self.components if component.column])
            components = [component for component in components if component.column in columns]
        require(components, "No component has both one of those metrics and one of those columns.")
        keep = self.mask(components)
        if period != "all":
            keep &= self.table["chunk_period"].to_numpy() == period
        instances = self.instances
        if instances:
            chosen = {id(component) for component in components}
            narrowed = [component for component in instances.components if id(component) in chosen]
            instances = replace(
                instances, components=narrowed, where="false" if period == "reference" else instances.where
            )
        return replace(self, components=components, table=self.table.filter(keep), instances=instances)

    def worst_rows(self, metric: str | None = None, n: int = 100, chunk: Chunks = None, *, segment: Any = None) -> Any:
        """The rows that hurt a metric most, worst first, with all of their own columns.

        `chunk` is an index or a key, or a list of them; or "alerts"; by default all analysis chunks.
        """
        return worst_rows(self, self.component(metric), n, chunk, segment)

    def explain(
        self,
        metric: str | None = None,
        by: str | Sequence[str] | None = None,
        chunk: Chunks = None,
        *,
        segment: Any = None,
        reference: Data = None,
        pairs: bool = True,
    ) -> Explanation:
        """The slices of the columns `by` that account for the change from the reference to the alerting chunks."""
        return explain(self, self.component(metric), listed(by) or None, chunk, segment, reference, pairs)

    def plot(self, kind: str = "metric") -> Any:
        """A Plotly figure: each component over time, or with `kind="distribution"` each column's values."""
        from apportion.plots.results import plot  # Plotly takes 0.3 s to import.

        return plot(self, kind)

    def compare(self, other: "Result") -> Any:
        """Two results on one time axis; call `plot` on it."""
        from apportion.plots.results import Comparison

        return Comparison(self, as_result(other))


def as_result(given: object) -> Result:
    if not isinstance(given, Result):
        raise InvalidArgumentsError(f"Expected what calculate or estimate returns, not a {type(given).__name__}.")
    return given
