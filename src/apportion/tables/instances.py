"""The instance table: each analysis row's contribution to each selected component."""

from collections.abc import Sequence
from dataclasses import dataclass

from apportion.database.session import Session
from apportion.engine.measuring import Measurement
from apportion.metrics.components import Component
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

    def select(self, *, in_order: bool = False) -> str:
        job = self.measurement.job
        identifier = job.request.identifier
        chunk = ["chunk_period", "chunk_key", "chunk_index"]
        contributions = [component.contribution_column for component in self.components]
        theirs = [*segment_columns(job.spec.segments), identifier or "row_index"]
        *segments, first = beside([*chunk, *contributions], theirs)
        return self.measurement.by_row(
            "engine/instances.contributions",
            self.components,
            identifier="id" if identifier else "position",
            names=[first, *chunk, *segments, *contributions],
            order=("position" if job.is_numbered else "id") if in_order else None,
            where=self.where,
            all_defined=self.all_defined,
        )
