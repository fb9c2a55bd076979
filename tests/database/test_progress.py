import threading

import pytest
from rich.progress import Progress

from apportion.database import progress as module


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_a_bar_on_a_terminal_and_nowhere_else(terminal, monkeypatch, capsys):
    monkeypatch.setattr(module, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    halfway, update = threading.Event(), Progress.update

    def watched(bar, task, completed):
        update(bar, task, completed=completed, refresh=True)
        if completed == 5:
            halfway.set()

    monkeypatch.setattr(Progress, "update", watched)
    with module.progress("Scoring", 10) as advance:
        advance(5)
        assert halfway.wait(60 if terminal else 0.5) == terminal
    printed = capsys.readouterr()
    assert not printed.out
    assert ("Scoring" in printed.err and "50%" in printed.err) if terminal else not printed.err
