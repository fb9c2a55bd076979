"""What one calculation gave. Explanations and plots read this, and `Result` adds the public methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from apportion.arguments import Names, as_names
from apportion.errors import listing, require
from apportion.metrics.components import Component, select_components
from apportion.recipe import Recipe
from apportion.source.request import Request

Chunks = int | str | Sequence[int | str] | None


def listed(names: Names | None) -> list[str] | None:
    return None if names is None else as_names(names, "A selection")


def stack(reference: pa.Table, analysis: pa.Table) -> pa.Table:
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
class Outcome:
    calculator: Recipe
    request: Request
    components: Sequence[Component]
    table: pa.Table
    """The long table with the engine's own columns; `to_arrow` gives the public one."""

    def with_reference(self) -> Self:
        """With the reference chunks again, if a filter took them out."""
        fitted = self.calculator.fitted
        if not fitted or self.table["chunk_period"][0].as_py() == "reference":
            return self
        whole = replace(self, table=stack(fitted.reference, self.table))
        return replace(whole, table=whole.table.filter(whole.mask(self.components)))

    def mask(self, components: Sequence[Component]) -> np.ndarray:
        """Which rows of `table` belong to the components."""
        wanted = {(component.metric, component.column) for component in components}
        pairs = zip(self.table["metric"].to_pylist(), self.table["column_name"].to_pylist(), strict=True)
        return np.fromiter((pair in wanted for pair in pairs), dtype=bool, count=self.table.num_rows)

    def component(self, name: str | None) -> Component:
        """The one component that a name means. Without a name, the result must have only one."""
        found = select_components(self.components, listed(name), "metric")
        found = [component for component in found if component.label == name] or found
        labels = list(dict.fromkeys(component.label for component in found))
        require(len(found) == 1, f"Name one of {listing(labels)}, or filter the result to one metric and column.")
        return found[0]
