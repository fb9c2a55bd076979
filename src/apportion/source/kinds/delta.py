"""A Delta table, by its folder or URL. `#v3` is a version."""

import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from apportion.errors import InvalidDataError, library, listing, require
from apportion.source.kinds.base import Parts, Streamed
from apportion.source.kinds.objects import s3_endpoint
from apportion.source.naming import is_url
from apportion.source.stretch import Stretch

# Under these, the current files hold just the current rows, under the columns' own names.
_PLAIN = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_HONOURED = _PLAIN | {"columnMapping", "deletionVectors", "variantType", "variantType-preview"}


class Delta(Streamed):
    remedy = "Check that it is a Delta table, that the version has not expired, and the login."

    def connect(self) -> None:
        place, part = self.address.place, self.address.part
        require(re.fullmatch(r"(v\d+)?", part), f"In {self.address.name}, write the Delta version as #v3.")
        options = {"allow_http": "true"} if is_url(place) and s3_endpoint().startswith("http:") else None
        version = int(part[1:]) if part else None
        self.table = library("deltalake", "delta").DeltaTable(place, version=version, storage_options=options)
        self.features = set(self.table.protocol().reader_features or ())
        if self.table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            self.features.add("columnMapping")
        if others := sorted(self.features - _HONOURED):
            raise InvalidDataError(
                f"{self.address.name} uses the Delta feature {listing(others)}, which apportion cannot honour. "
                "Export its current rows to Parquet."
            )
        self.schema = pa.schema(self.table.schema().to_arrow())

    def fingerprint(self) -> object:
        return self.table.metadata().id, self.table.version()

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(self.table.scan(columns, stretch.condition(self.schema) or None))

    def parts(self, stretch: Stretch) -> Parts | None:
        if is_url(self.address.place) or self.features - _PLAIN:
            return None
        keys, time = self.table.metadata().partition_columns, stretch.column(self.schema.names)
        log = pa.table(self.table.get_add_actions(flatten=True))
        facts = [f"partition.{key}" for key in keys] + [f"{fact}.{time}" for fact in ("min", "max", "null_count")]
        log = log.select(["path", "modification_time", *(name for name in facts if name in log.column_names)])

        def is_needed(file: dict) -> bool:
            own = {key: file[f"partition.{key}"] for key in keys}
            if not time:
                return not stretch.misses_keys(own)
            known = (own[time], own[time], 0) if time in own else map(file.get, facts[-3:])
            return not stretch.misses(self.schema.field(time).type, *known)

        files = sorted(filter(is_needed, log.to_pylist()), key=lambda file: (file["modification_time"], file["path"]))
        paths = [Path(self.address.place, unquote(file["path"])).absolute() for file in files]
        if not paths or not all(path.is_file() for path in paths):
            return None
        values = {key: [file[f"partition.{key}"] for file in files] for key in keys}
        return Parts(paths, {key: [None if one is None else str(one) for one in values[key]] for key in keys})
