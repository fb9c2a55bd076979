"""Local files that cannot be named as they are: standard input, and a path with a variable in it."""

import atexit
import functools
import re
import shutil
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, TextIO

from apportion.errors import require
from apportion.source.kinds.base import Staged
from apportion.source.options import ReadOptions
from apportion.source.stretch import Stretch

_ENDINGS = {
    rb"PAR1": "parquet",
    rb"ARROW1|\xff{4}": "arrow",
    rb"PK\x03\x04": "xlsx",
    rb"\s*(\[\s*)?\{": "jsonl",
    rb"": "csv",
}


@functools.cache
def _kept(stream: TextIO) -> Path:
    """It can be read only once, and a command may need it several times."""
    require(stream and not stream.isatty(), "The source - is standard input. Pipe the data in.")
    folder = tempfile.TemporaryDirectory(prefix="apportion-")
    atexit.register(folder.cleanup)
    head = stream.buffer.read(64)
    path = Path(folder.name, "input." + next(ending for start, ending in _ENDINGS.items() if re.match(start, head)))
    with path.open("wb") as file:
        file.write(head)
        shutil.copyfileobj(stream.buffer, file)
    return path


class StandardInput(Staged):
    def stage(self, wanted: Collection[str] | None, stretch: Stretch, options: ReadOptions) -> Any:
        path = str(_kept(sys.stdin))
        self.origins[path] = "standard input"
        return f"{path}#{self.address.part}".rstrip("#")


class HiddenPath(Staged):
    def connect(self) -> None:
        self.address.local_files()

    def stage(self, wanted: Collection[str] | None, stretch: Stretch, options: ReadOptions) -> Any:
        return self.address.place
