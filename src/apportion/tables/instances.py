"""The instance table: each analysis row's contribution to each selected component."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apportion.database.session import Session
from apportion.engine.measuring import Measurement
from apportion.errors import InvalidArgumentsError
from apportion.metrics.components import Component
from apportion.source.table import POSITION
from apportion.tables.names import beside, segment_columns


@dataclass(frozen=True)
class Instances:
    measurement: Measurement
    components: Sequence[Component]
    all_defined: bool = False
    """Every chunk is known to have a value, so no row need ask."""
    where: str = "true"

    @property
    def session(self) -> Session:
        return self.measurement.rows.session

    @property
    def names(self) -> list[str]:
        job, chunk = self.measurement.job, ["chunk_period", "chunk_key", "chunk_index"]
        contributions = [component.contribution_column for component in self.components]
        theirs = [*segment_columns(job.spec.segments), job.request.identifier or "row_index"]
        *segments, first = beside([*chunk, *contributions], theirs)
        return [first, *chunk, *segments, *contributions]

    def select(self, *, in_order: bool = False, with_position: bool = False) -> str:
        job = self.measurement.job
        return self.measurement.by_row(
            "engine/instances.contributions",
            self.components,
            identifier="id" if job.request.identifier else "position",
            names=self.names + [POSITION] * with_position,
            position="position" if job.is_numbered else "id",
            in_order=in_order,
            where=self.where,
            all_defined=self.all_defined,
        )

    def to_spark(self) -> Any:
        raise InvalidArgumentsError("This result was not calculated on Spark. Use to_instance_relation().")
