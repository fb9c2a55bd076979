"""An Iceberg table: `iceberg://catalog/namespace.table`, or its metadata file. `#123` is a snapshot."""

import os
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from apportion.errors import InvalidDataError, library, require
from apportion.source.kinds.base import Streamed, as_reader
from apportion.source.naming import is_url
from apportion.source.stretch import Stretch


class Iceberg(Streamed):
    remedy = "Check the table's name, its catalog's settings and the login."

    def connect(self) -> None:
        name, place, part = self.address.name, self.address.place, self.address.part
        require(not part or part.isdigit(), f"In {name}, write the snapshot's id after #.")
        if place.startswith("iceberg://"):
            url = urlsplit(place)
            require(url.netloc and url.path[1:], f"Write {name} as iceberg://catalog/namespace.table.")
            catalog = library("pyiceberg.catalog", "iceberg").load_catalog(url.netloc, **dict(parse_qsl(url.query)))
            self.closing.callback(catalog.close)
            self.table = catalog.load_table(unquote(url.path[1:]))
        else:
            tables = library("pyiceberg.table", "iceberg")
            self.table = tables.StaticTable.from_metadata(place if is_url(place) else os.path.abspath(place))
        self.snapshot = int(part) if part else None
        if part and self.table.snapshot_by_id(self.snapshot) is None:
            raise InvalidDataError(f"{name} names a snapshot that has expired or never was. Name another, or none.")
        self.schema = self.table.scan(snapshot_id=self.snapshot).projection().as_arrow()

    def fingerprint(self) -> object:
        metadata = self.table.metadata
        return str(metadata.table_uuid), self.snapshot or (metadata.current_snapshot_id, metadata.current_schema_id)

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        terms = library("pyiceberg.expressions", "iceberg")
        needed = terms.AlwaysTrue()
        if time := stretch.column(self.schema.names):
            ends = stretch.ends(self.schema.field(time).type)
            for compare, end in zip((terms.GreaterThanOrEqual, terms.LessThan), ends, strict=True):
                needed = terms.And(needed, compare(time, end.isoformat())) if end else needed
            needed = terms.Or(needed, terms.IsNull(time))
        scan = self.table.scan(needed, tuple(columns), snapshot_id=self.snapshot)
        arrow = library("pyiceberg.io.pyarrow", "iceberg")
        reading = arrow.ArrowScan(scan.table_metadata, scan.io, scan.projection(), needed)
        # Given all the files at once, the library reads ahead without limit. It lists the newest first.
        batches = (batch for task in list(scan.plan_files())[::-1] for batch in reading.to_record_batches([task]))
        return as_reader(scan.projection().as_arrow(), batches)
