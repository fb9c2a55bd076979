"""Files in an object store. What is needed of them is fetched to a folder, and read as local files are."""

import contextlib
import glob
import itertools
import os
import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa

from apportion.database.session import BATCH_ROWS
from apportion.errors import InvalidDataError
from apportion.source import files
from apportion.source.kinds.base import AbsentError, Staged
from apportion.source.options import ReadOptions
from apportion.source.stretch import Stretch
from apportion.source.table import fold

SCHEMES = ("s3", "s3a", "gs", "gcs", "abfs", "abfss")
_AT_ONCE, _BUFFER_BYTES = 8, 2**20


def s3_endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")


def locate(url: str) -> tuple[Any, str, str]:
    """The file system, the bucket's path in it, and the key."""
    from pyarrow.fs import FileSystem

    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    options = {}
    if scheme.startswith("s3"):
        scheme, region = "s3", os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if endpoint := s3_endpoint():  # Without a region, Arrow would ask Amazon for the bucket's.
            options = {"endpoint_override": endpoint, "region": region or "us-east-1"}
    system, root = FileSystem.from_uri(f"{scheme}://{bucket}?{urlencode(options)}".rstrip("?"))
    return system, root.strip("/"), key.strip("/")


def is_delta(url: str) -> bool:
    system, root, key = locate(url)
    return not glob.has_magic(key) and _holds(system, PurePosixPath(root, key, "_delta_log"))


def _holds(system: Any, path: PurePosixPath) -> bool:
    from pyarrow.fs import FileType

    return system.get_file_info(str(path)).type != FileType.NotFound


class Objects(Staged):
    def connect(self) -> None:
        """Stand-ins for the objects are laid out on disk, so that folders and globs mean just what they do there."""
        from pyarrow.fs import FileSelector

        self.system, root, key = locate(self.address.place)
        self.origins[str(self.folder)] = "/".join(self.address.place.split("/")[:3])
        self._left: dict[str, None] = {}
        start = PurePosixPath(*itertools.takewhile(lambda part: not glob.has_magic(part), key.split("/")))
        listed = [self.system.get_file_info(str(root / start))]
        if not listed[0].is_file:
            listed = self.system.get_file_info(FileSelector(str(root / start), allow_not_found=True, recursive=True))
            for folder in (start, *start.parents):  # A login may be confined to the prefix.
                for mark in ("_delta_log", ".hoodie"):
                    with contextlib.suppress(OSError):
                        if _holds(self.system, root / folder / mark):
                            (self.folder / folder / mark).mkdir(parents=True)
        self.objects = {}
        for info in listed:
            name = PurePosixPath(info.path).relative_to(root)
            if info.is_file and ".." not in name.parts and (info.size or files.format_of(Path(name))):
                self.objects[path := self.scratch(name)] = info
                path.write_bytes(b"PAR1" if files.is_named_as_part(path) else self._head(path))
        self.pattern = str(self.folder / key)
        self.found = [path for path in files.expand(self.pattern) if path in self.objects]
        if not self.found:
            raise AbsentError(f"No data file matches {self.address.name!r}. Check the bucket and the path.")
        if not os.path.isfile(self.pattern):
            files.refuse_table_formats(self.found, self.in_own_words)

    def _head(self, path: Path) -> bytes:
        """Only their content tells what files with no ending are."""
        if not files.is_bare(path) or path.name.startswith("_"):
            return b""
        with self.system.open_input_file(self.objects[path].path) as file:
            return file.read(4)

    def fingerprint(self) -> object:
        return [(info.base_name, info.size, info.mtime_ns) for info in map(self.objects.__getitem__, self.found)]

    @property
    def columns_left(self) -> Collection[str]:
        return self._left

    def stage(self, wanted: Collection[str] | None, stretch: Stretch, options: ReadOptions) -> Any:
        def fetch(path: Path) -> None:
            with self.system.open_input_file(self.objects[path].path) as remote:
                if files.format_of(path) == "parquet" or files.is_bare(path):
                    try:
                        self._fetch_parquet(remote, path, wanted, stretch)
                    except pa.ArrowInvalid as error:
                        name = self.in_own_words(path)
                        raise InvalidDataError(f"Cannot read {name}: {error} Write the file again.") from None
                else:
                    with path.open("wb") as local:
                        shutil.copyfileobj(remote, local, 8 * _BUFFER_BYTES)

        needed = stretch.among(self.found)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(fetch, needed))
        if files.format_of(needed[0]) or files.is_bare(needed[0]):
            return needed
        return f"{self.pattern}#{self.address.part}".rstrip("#")

    def _fetch_parquet(self, remote: Any, path: Path, wanted: Collection[str] | None, stretch: Stretch) -> None:
        import pyarrow.parquet as pq

        file = pq.ParquetFile(remote, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")
        schema, leaves = file.schema_arrow, [leaf.path for leaf in file.schema]
        sought = set(map(fold, schema.names if wanted is None else wanted))
        columns = [name for name in schema.names if fold(name) in sought] or schema.names[:1]
        self._left |= dict.fromkeys(name for name in schema.names if name not in columns)
        time = stretch.column(leaves)

        def is_needed(group: int) -> bool:
            known = time and file.metadata.row_group(group).column(leaves.index(time)).statistics
            if not (known and known.has_min_max):
                return True
            return not stretch.misses(schema.field(time).type, known.min, known.max, known.null_count)

        groups = list(filter(is_needed, range(file.num_row_groups)))
        int96 = any(leaf.physical_type == "INT96" and leaf.path in columns for leaf in file.schema)
        kept = pa.schema([schema.field(name) for name in columns])
        with pq.ParquetWriter(path, kept, use_dictionary=False, use_deprecated_int96_timestamps=int96) as writer:
            for batch in file.iter_batches(2 * BATCH_ROWS, groups, columns, use_threads=False) if groups else ():
                writer.write_batch(batch)
