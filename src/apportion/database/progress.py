"""Shows how far long work has come, on a terminal or in a notebook, and nowhere else."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 1.5
_showing = threading.Lock()


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work. A bar appears only once the work has taken a while."""
    done = 0
    finished = threading.Event()

    def advance(amount: int) -> None:
        nonlocal done
        done += amount

    def watch() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        console = Console(stderr=True)
        if not (console.is_terminal or console.is_jupyter) or not _showing.acquire(blocking=False):
            return
        columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
        try:
            with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
                task = bar.add_task(description, total=total, completed=done)
                while not finished.wait(0.1):
                    bar.update(task, completed=done)
        finally:
            _showing.release()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield advance
    finally:
        finished.set()
        watcher.join()
