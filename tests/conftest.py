import os

# Tests run side by side, and OpenMP's threads spin while they wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest

import apportion


@pytest.fixture
def connection():
    """It downloads no extension."""
    with apportion.connect() as opened:
        yield opened
