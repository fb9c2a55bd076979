"""Waits for other programs to let go of a file."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from apportion.database.session import Connection, using
from apportion.database.templates import render
from apportion.errors import InvalidDataError, StorageError

_PAUSE_SECONDS = 0.1
_QUIET_SECONDS = 0.5


class LockedError(StorageError):
    """Another program has held the file for longer than we would wait."""


@dataclass(frozen=True)
class Patience:
    seconds: float
    tell: Callable[[str], None] = lambda message: None

    def wait(self, path: Path, acquired: Callable[[], bool]) -> None:
        started, told = time.monotonic(), False
        while not acquired():
            waited = time.monotonic() - started
            if waited >= self.seconds:
                raise LockedError(f"{path} is locked by another program. Close that, or raise --wait.")
            if waited > _QUIET_SECONDS and not told:
                self.tell(f"Waiting up to {self.seconds:g} s for {path}, which is locked by another program.")
                told = True
            time.sleep(_PAUSE_SECONDS)


GLANCE = Patience(2)


@contextlib.contextmanager
def only_writer(store: Path, lock_file: Path, patience: Patience) -> Iterator[None]:
    """Runs take turns. The system drops the lock of one that is killed."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file)

    def acquired() -> bool:
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=False)
        return lock.is_locked

    patience.wait(store, acquired)
    try:
        yield
    finally:
        lock.release()


def attach(connection: Connection, path: Path, name: str, patience: Patience, *, read_only: bool) -> None:
    def attached() -> bool:
        try:
            with using(connection):
                connection.execute(render("monitors/store.attach", path=path, name=name, read_only=read_only))
        except InvalidDataError as error:
            # DuckDB has no class of error for a lock. These are its words on Unix, on Windows and within a process.
            if re.search("Could not set lock|already open in|used by another process|handle conflict", str(error)):
                return False
            raise StorageError(f"{path} cannot be opened: {error}. Nothing was changed.") from None
        return True

    patience.wait(path, attached)
