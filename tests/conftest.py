import itertools
import os
import signal
import sys

# Tests run side by side, and OpenMP's threads spin while they wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import pytest

import apportion
from apportion.cli.app import main


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=2, help="seeded trials for each test that plays many")


def pytest_generate_tests(metafunc):
    if metafunc.function.__name__ == "test_nothing_is_lost":
        metafunc.parametrize("seed", range(metafunc.config.getoption("trials") // 2))


def pytest_collection_modifyitems(config, items):
    """A `matrix` runs half of its cases, and all that have a value which it names."""
    left_out = set()
    for _, group in itertools.groupby(items, lambda item: item.function):
        for place, item in enumerate(group):
            mark = item.get_closest_marker("matrix")
            # Leaving out neighbours in pairs lets every value of every parameter have its turn.
            if mark and place % 4 in (1, 2) and not set(mark.args) & set(item.callspec.id.split("-")):
                left_out |= {item} if config.getoption("trials") <= 2 else set()
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def trials(request):
    return request.config.getoption("trials")


@pytest.fixture
def connection():
    """It downloads no extension."""
    with apportion.connect() as opened:
        yield opened


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in a fresh folder, and returns its output and error output together."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(command, code=0):
        monkeypatch.setattr(sys, "argv", ["apportion", *(command.split() if isinstance(command, str) else command)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capfd.readouterr()
        assert stopped.value.code == code, printed
        return printed.out + printed.err * bool(code)

    return run
