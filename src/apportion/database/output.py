"""Writes files whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from apportion.errors import InvalidDataError, StorageError, require


def flush(draft: Path, like: Path | None = None) -> None:
    """Put a file on the disk, with the permissions of the one that it will replace."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if like and like.is_file():
        draft.chmod(like.stat().st_mode)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it over `path` only if the block ends well."""
    require(isinstance(path, str | os.PathLike), f"Give the path of the file to write, not {path!r}.")
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".apportion-", dir=target.parent) as folder:
            draft = Path(folder) / target.name
            yield draft
            flush(draft, like=target)
            draft.replace(target)
    except (OSError, InvalidDataError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(
            f"Cannot write {path}: {cause}. Check that its folder exists, is writable and has room. "
            "Any earlier file is unchanged."
        ) from error
