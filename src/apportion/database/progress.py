"""Shows how far long work has come, on a terminal or in a notebook, and nowhere else."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_QUIET_SECONDS = 1.5
_showing = threading.Lock()


@dataclass(eq=False)
class _Work:
    description: str
    total: int | None
    done: int = 0

    def advance(self, amount: int) -> None:
        self.done += amount


_under_way: list[_Work] = []


def _watch(finished: threading.Event) -> None:
    """One bar at a time, for the work that began last."""
    if finished.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter) or not _showing.acquire(blocking=False):
        return
    columns, shown = (*Progress.get_default_columns()[:3], TimeElapsedColumn()), None
    try:
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("")
            while not finished.wait(0.1):
                if (work := _under_way[-1]) is not shown:
                    bar.remove_task(task)
                    task, shown = bar.add_task(work.description, total=work.total), work
                bar.update(task, completed=work.done)
    finally:
        _showing.release()


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work. A bar appears only once the work has taken a while."""
    work, finished = _Work(description, total), threading.Event()
    _under_way.append(work)
    watcher = threading.Thread(target=_watch, args=(finished,), daemon=True)
    watcher.start()
    try:
        yield work.advance
    finally:
        finished.set()
        watcher.join()
        _under_way.remove(work)
