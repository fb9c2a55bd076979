"""A Spark table, `spark://catalog.schema.table`, for what is read on the driver. Calculations go to the cluster."""

import pyarrow as pa

from apportion.source import spark
from apportion.source.kinds.base import Streamed
from apportion.source.stretch import Stretch


class SparkTable(Streamed):
    remedy = "Check the table's name and Spark's configuration."

    def connect(self) -> None:
        self.closing.enter_context(spark.spark_errors())
        self.frame = spark.frame_of(self.address.place)
        self.schema = spark.schema_of(self.frame)

    def fingerprint(self) -> object:
        return spark.fingerprint(self.frame)

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        frame = spark.between(self.frame, str(stretch.time), stretch.timezone, stretch.since, stretch.before)
        return spark.to_driver(spark.narrowed(frame, columns))
