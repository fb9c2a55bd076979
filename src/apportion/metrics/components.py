"""A component is one number a chunk: a metric, or one cell, output or column of it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from apportion.database.templates import add
from apportion.errors import choose
from apportion.metrics.shapes import Definition
from apportion.metrics.sums import Formula, Inputs, Sums

Compile = Callable[[Sums], Formula]


@dataclass(frozen=True)
class Component:
    definition: Definition
    metric: str
    """Its name in the long table; `definition.name` is the name that it was asked for by."""
    column: str | None
    label: str
    """Its name in the wide table, and the stem of its contribution column."""
    formula: Compile | None = None
    realized: Compile | None = None
    """The formula with true labels, where `formula` is an estimate."""

    @classmethod
    def of(cls, definition: Definition, inputs: Inputs, column: str | None = None) -> "Component":
        formula = functools.partial(definition.formula, inputs)
        return cls(definition, definition.name, column, column or definition.name, formula)

    @property
    def contribution_column(self) -> str:
        return f"{self.label}_contribution"

    @property
    def may_be_infinite(self) -> bool:
        return not getattr(self.definition, "force_finite", True)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.definition.name, self.metric, self.label)

    def without_realized(self) -> "Component":
        return replace(self, realized=None)

    def compile(self, sums: Sums) -> Formula:
        assert self.formula is not None
        return self.formula(sums)


def column_components(
    definitions: Sequence[Definition], columns: Sequence[str], never_null: bool = False
) -> list[Component]:
    """Each metric of each column. The rows have `x_<i>`."""
    return [
        Component.of(
            definition, Inputs({"x": f"x_{index}"}, "1" if never_null else f"x_{index}", always_finite=never_null), name
        )
        for index, name in enumerate(columns)
        for definition in definitions
    ]


def select_components(components: Sequence[Component], names: Sequence[str] | None, kind: str) -> list[Component]:
    """The components that any of the names means. None means all."""
    if names is None:
        return list(components)
    known = dict.fromkeys(name for component in components for name in component.names)
    for name in names:
        choose(kind, name, known)
    return [component for component in components if not set(names).isdisjoint(component.names)]


def average(parts: list[Formula], sums: Sums, *, total: bool) -> Formula:
    """The mean over classes, which all use the same rows."""

    def mean(field: str) -> str:
        return f"({add(getattr(part, field) for part in parts)} / {len(parts)})"

    value, influence = mean("value"), mean("influence")
    spread = mean("spread") if parts[0].spread else influence
    error = sums.unit_error(spread, parts[0].rows_used, value if total and not sums.totals_as_means else None)
    return replace(parts[0], value=value, contribution=mean("contribution"), influence=influence, unit_error=error)
