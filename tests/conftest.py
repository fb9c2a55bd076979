import os

# Tests run side by side, and OpenMP's threads spin while they wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest

import apportion


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=2, help="seeded trials for each test of explain's error rates")


@pytest.fixture
def trials(request):
    return request.config.getoption("trials")


@pytest.fixture
def connection():
    """It downloads no extension."""
    with apportion.connect() as opened:
        yield opened
