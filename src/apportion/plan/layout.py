"""What a calculator measures in one source."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from apportion.metrics.components import Component
from apportion.metrics.ranked import Ranked
from apportion.metrics.shapes import Definition
from apportion.metrics.sums import Ranking

Model = dict[str, Any]
"""What `fit` learned, as plain data: JSON values, NumPy arrays and Arrow tables."""
CATEGORIES, PROJECTION, PYTHON = "categories", "projection", "python"


@dataclass(frozen=True)
class OwnSteps:
    """Columns of the long table that no formula gives. `render` takes the rows and the model, and ends in `found`."""

    render: Callable[[Any, Model], str]
    columns: Sequence[str]


@dataclass(frozen=True)
class Layout:
    columns: dict[str, str]
    """The inputs, as SQL over the source."""
    components: list[Component]
    facts: Model = field(default_factory=dict)
    """What reading these columns settled, such as the classes."""
    derived: dict[str, str] = field(default_factory=dict)
    """More inputs, as SQL over the first ones."""
    cell_keys: list[str] | None = None
    """If the metrics see only these columns, rows that agree on them may be counted first."""
    ranking: Ranking | None = None
    labelled: str | None = None
    """NULL where the target is missing."""
    labels_complete: bool = False
    score: str | None = None
    prediction: str | None = None
    """The model's outputs, by which a dead one is told."""
    own_steps: OwnSteps | None = None
    counts_empty_periods: bool = False
    numbered: bool = False
    """The model samples rows by their position."""
    scoring: Collection[str] = ()
    """Which of CATEGORIES, PROJECTION and PYTHON the rows go through."""
    batches: Sequence["Layout"] = ()
    """Runs of the components, each with its own columns, that can be measured in turn."""

    @property
    def metrics(self) -> list[Definition]:
        return [component.definition for component in self.components]

    @property
    def ranked(self) -> list[Ranked]:
        return [metric for metric in self.metrics if isinstance(metric, Ranked)]

    def count(self, shape: type) -> int:
        return sum(isinstance(metric, shape) for metric in self.metrics)
