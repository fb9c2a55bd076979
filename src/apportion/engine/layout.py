"""What a calculator tells the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from apportion.engine.rows import Rows
from apportion.metrics.components import Component
from apportion.metrics.sums import Ranking

Model = dict[str, Any]
"""What `fit` learned, as plain data: JSON values, NumPy arrays and Arrow tables."""
ColumnFacts = dict[tuple[str | None, str], dict[str, float]]


@dataclass(frozen=True)
class Findings:
    """Values that come from steps of their own. The last is `findings`: one row a chunk, segment and component."""

    steps: Callable[[Rows], str]
    columns: Sequence[str]


@dataclass
class Layout:
    columns: dict[str, str]
    """The inputs, as SQL over the source."""
    components: list[Component]
    facts: Model = field(default_factory=dict)
    """What reading these columns settled, such as the classes."""
    derived: dict[str, str] = field(default_factory=dict)
    """More inputs, as SQL over the first ones."""
    cell_keys: list[str] | None = None
    """If the metrics see only these columns, rows that agree on them are counted first."""
    cell_means: list[str] = field(default_factory=list)
    """Columns that the metrics are linear in, so that their mean can stand for a cell's rows."""
    few_scores: bool = False
    median_brackets: dict[str, list[float]] = field(default_factory=dict)
    """For each column, two values that its medians are likely to lie between."""
    ranking: Ranking | None = None
    labelled: str | None = None
    """NULL where the target is missing."""
    findings: Findings | None = None
    counts_empty_periods: bool = False
    carried: list[str] = field(default_factory=list)
    """Columns of the reduced chunks that go into the long table as they are."""
    watches_outputs: bool = False
    """Find how much the model's outputs vary in each chunk, by which a dead model is told."""
    batches: Sequence["Layout"] = ()
    """Runs of the components, each with its own columns, to be measured in turn so that memory stays bounded."""

    @property
    def score(self) -> str | None:
        """The column of the model's score or amount; with several, the first."""
        return self.ranking.scores[0] if self.ranking else "y_hat_0" if "y_hat_0" in self.columns else None

    @property
    def predicts_classes(self) -> bool:
        return "p" in (self.columns | self.derived if self.cell_keys is None else self.cell_keys)

    @property
    def ranks_classes(self) -> bool:
        """Rows ranked for several classes find each other again by their position."""
        return self.ranking is not None and len(self.ranking.scores) > 1
