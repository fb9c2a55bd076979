"""The one result class."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from apportion.arguments import Names, as_names
from apportion.database.output import replacing
from apportion.database.session import Connection, Relation, Session, using
from apportion.engine.run import Request
from apportion.errors import InvalidArgumentsError, choose, listing, require
from apportion.metrics.components import Component, select_components
from apportion.overwriting import is_exported_table, require_replaceable
from apportion.results.instances import Instances
from apportion.results.names import CHUNK_COLUMNS, VALUE_COLUMNS, segment_columns
from apportion.results.nannyml import NannyMLResult
from apportion.source.opening import Data

if TYPE_CHECKING:
    from apportion.calculators.base import Calculator
    from apportion.results.explanation import Explanation
    from apportion.results.plots import Comparison

Chunks = int | str | Sequence[int | str] | None


def _listed(names: Names | None) -> list[str] | None:
    return None if names is None else as_names(names, "A selection")


def _stack(reference: pa.Table, analysis: pa.Table) -> pa.Table:
    """A segment column that changed its type between the periods is shown as text."""
    for field in (field for field in analysis.schema if field.name.startswith("segment_")):
        before = reference.schema.field(field.name)
        try:
            pa.unify_schemas([pa.schema([before]), pa.schema([field])], promote_options="permissive")
        except pa.ArrowException:
            at = analysis.schema.get_field_index(field.name)
            reference, analysis = (t.set_column(at, field.name, t[at].cast(pa.string())) for t in (reference, analysis))
    return pa.concat_tables([reference, analysis], promote_options="permissive")


@dataclass(frozen=True, eq=False, repr=False)
class Result(NannyMLResult):
    """The reference chunks and the analysis chunks of one calculation. It never changes."""

    calculator: "Calculator"
    request: Request
    components: Sequence[Component]
    table: pa.Table
    """The long table with the engine's own columns; `to_arrow` gives the public one."""
    instances: Instances | None
    sql: str
    """The statements that ran, in order."""
    connection: Connection | None

    @classmethod
    def of(
        cls,
        calculator: "Calculator",
        request: Request,
        components: Sequence[Component],
        analysis: pa.Table,
        instances: Instances | None,
        session: Session,
    ) -> "Result":
        table = _stack(calculator.fitted.reference, analysis) if calculator.fitted else analysis
        sql = "".join(f"{statement};\n\n" for statement in session.log)
        return cls(calculator, request, components, table, instances, sql, session.user_connection)

    def __len__(self) -> int:
        """The number of rows of `to_df`."""
        return self.table.group_by(["chunk_period", "chunk", "segment_key"]).aggregate([]).num_rows

    def __repr__(self) -> str:
        from apportion.results.summary import describe

        return describe(self)

    def to_df(self, multilevel: bool = True) -> Any:
        """A pandas frame with one row a chunk and segment."""
        from apportion.results.wide import wide_frame

        return wide_frame(self, multilevel)

    def to_arrow(self) -> pa.Table:
        """The long table: one row a chunk, segment and component."""
        names = segment_columns(self.calculator.segments)
        chosen = self.table.select([*CHUNK_COLUMNS, *(f"segment_{i}" for i in range(len(names))), *VALUE_COLUMNS])
        return chosen.rename_columns([*CHUNK_COLUMNS, *names, *VALUE_COLUMNS])

    def to_relation(self) -> Relation:
        """The long table as a DuckDB relation, on your connection if you gave one."""
        connection = self.connection or Session().cursor
        with using(connection):
            return connection.from_arrow(self.to_arrow())

    def to_distribution_df(self) -> Any:
        """Counts, shares and densities: one row a chunk, segment, column and bin or category."""
        from apportion.results.distributions import distribution_table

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
        components = select_components(self.components, _listed(metrics), "metric")
        components = select_components(components, _listed(methods), "method")
        if (columns := _listed(column_names)) is not None:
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

    def with_reference(self) -> "Result":
        """With the reference chunks again, if a filter took them out."""
        fitted = self.calculator.fitted
        if not fitted or self.table["chunk_period"][0].as_py() == "reference":
            return self
        whole = replace(self, table=_stack(fitted.reference, self.table))
        return replace(whole, table=whole.table.filter(whole.mask(self.components)))

    def mask(self, components: Sequence[Component]) -> np.ndarray:
        """Which rows of `table` belong to the components."""
        wanted = {(component.metric, component.column) for component in components}
        pairs = zip(self.table["metric"].to_pylist(), self.table["column_name"].to_pylist(), strict=True)
        return np.fromiter((pair in wanted for pair in pairs), dtype=bool, count=self.table.num_rows)

    def component(self, name: str | None) -> Component:
        """The one component that a name means. Without a name, the result must have only one."""
        found = select_components(self.components, _listed(name), "metric")
        found = [component for component in found if component.label == name] or found
        labels = list(dict.fromkeys(component.label for component in found))
        require(len(found) == 1, f"Name one of {listing(labels)}, or filter the result to one metric and column.")
        return found[0]

    def worst_rows(self, metric: str | None = None, n: int = 100, chunk: Chunks = None, *, segment: Any = None) -> Any:
        """The rows that hurt a metric most, worst first, with all of their own columns.

        `chunk` is an index or a key, or a list of them; or "alerts"; by default all analysis chunks.
        """
        from apportion.results.worst import worst_rows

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
    ) -> "Explanation":
        """The slices of the columns `by` that account for the change from the reference to the alerting chunks."""
        from apportion.results.explain import explain

        return explain(self, self.component(metric), _listed(by) or None, chunk, segment, reference, pairs)

    def plot(self, kind: str = "metric") -> Any:
        """A Plotly figure: each component over time, or with `kind="distribution"` each column's values."""
        from apportion.results.plots import plot

        return plot(self, kind)

    def compare(self, other: "Result") -> "Comparison":
        """Two results on one time axis; call `plot` on it."""
        from apportion.results.plots import Comparison

        return Comparison(self, as_result(other))


def as_result(given: object) -> Result:
    if not isinstance(given, Result):
        raise InvalidArgumentsError(f"Expected what calculate or estimate returns, not a {type(given).__name__}.")
    return given
