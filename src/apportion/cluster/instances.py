"""The contributions of a calculation on Spark. They stay there unless a method asks for them on the driver."""

import functools
import pickle
from dataclasses import dataclass

import pyarrow as pa

from apportion.cluster.driver import ClusterMeasurement
from apportion.database.templates import identifier
from apportion.source import spark
from apportion.source.table import POSITION
from apportion.tables.instances import Instances


@dataclass(frozen=True)
class ClusterInstances(Instances):
    def _frame(self) -> spark.Frame:
        from pyspark.sql.pandas.types import from_arrow_schema

        measured, job = self.measurement, self.measurement.job
        assert isinstance(measured, ClusterMeasurement)
        named = [job.columns.get("id"), *(job.columns[name] for name in measured.rows.segment_names)]
        nothing = ", ".join(f"CAST(NULL AS {column.type if column else 'BIGINT'})" for column in named)
        first, *segments = self.session.arrow(f"SELECT {nothing}").schema.types
        types = [first, pa.string(), pa.string(), pa.int64(), *segments, *[pa.float64()] * len(self.components)]
        schema = pa.schema(zip([*self.names, POSITION], [*types, pa.int64()], strict=True))
        numbers = [job.layout.components.index(component) for component in self.components]
        work, more = (
            measured.work,
            (measured.chunks, numbers, {"all_defined": self.all_defined, "where": self.where}, schema),
        )
        return measured.parcels.mapInArrow(
            lambda parcels: pickle.loads(work.value).contributions(parcels, *more),
            from_arrow_schema(schema, prefer_timestamp_ntz=True),
        )

    def to_spark(self) -> spark.Frame:
        return self._frame().drop(POSITION)

    @functools.cached_property
    def _on_driver(self) -> str:
        with spark.spark_errors():
            frame = self._frame()
            return self.session.store(f"SELECT * FROM {self.session.register(spark.to_driver(frame))}")

    def select(self, *, in_order: bool = False, with_position: bool = False) -> str:
        order = f" ORDER BY {POSITION} ASC" * in_order
        return f"SELECT {', '.join(map(identifier, self.names))} FROM {self._on_driver}{order}"
