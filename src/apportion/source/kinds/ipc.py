"""Arrow IPC files, in the file format (Feather) or the stream format."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from apportion.source.kinds.base import Streamed, as_reader
from apportion.source.stretch import Stretch


class Ipc(Streamed):
    remedy = "Write the files again, with columns of the same types."
    is_ordered = True

    def connect(self) -> None:
        self.schemas = {}
        for path in self.address.local_files():
            with pa.OSFile(str(path)) as file:
                self.schemas[path] = _open(file, None).schema
        self.schema = pa.unify_schemas(list(self.schemas.values()), promote_options="permissive")

    def scan(self, columns: list[str], stretch: Stretch) -> pa.RecordBatchReader:
        schema = pa.schema({name: self.schema.field(name).type for name in columns})
        return as_reader(schema, (batch for path in self.schemas for batch in self._batches(path, schema)))

    def _batches(self, path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        fields = [at for at, name in enumerate(self.schemas[path].names) if name in schema.names]
        with pa.OSFile(str(path)) as file:
            reader = _open(file, pa.ipc.IpcReadOptions(included_fields=fields or [0]))
            is_stream = isinstance(reader, pa.RecordBatchReader)
            for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                for field in schema:
                    if field.name not in batch.schema.names:
                        batch = batch.append_column(field, pa.nulls(len(batch), field.type))
                yield batch


def _open(file: pa.NativeFile, options: pa.ipc.IpcReadOptions | None) -> pa.RecordBatchReader:
    opening = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
    file.seek(0)
    return opening(file, options=options)
