"""A user's model is never saved, but fitted again on the saved sample. It must then come out the same."""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from apportion.errors import require
from apportion.plan.layout import Model

SEED = 0
PROBE_ROWS = 1_000
_GLOBAL_GENERATORS = threading.RLock()


def seeded(estimator: Any) -> Any:
    """The estimator, with every `random_state` that was left open set, in its parts too."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for part in parameters.values():  # A splitter has no parameters of its own to set.
        if hasattr(part, "get_n_splits") and getattr(part, "random_state", SEED) is None:
            part.random_state = SEED if getattr(part, "shuffle", True) else None
    seeds = {name: SEED for name, value in parameters.items() if name.endswith("random_state") and value is None}
    return estimator.set_params(**seeds) if seeds else estimator


@contextlib.contextmanager
def repeatably(estimator: Any) -> Iterator[None]:
    """What has no seed of its own draws from the global generators. They are seeded meanwhile, and then put back."""
    if type(estimator).__module__.startswith("sklearn.") and isinstance(getattr(estimator, "random_state", None), int):
        yield
        return
    with _GLOBAL_GENERATORS:
        of_numpy, of_python = np.random.get_state(), random.getstate()
        np.random.seed(SEED)
        random.seed(SEED)
        try:
            yield
        finally:
            np.random.set_state(of_numpy)
            random.setstate(of_python)


def agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Column by column, relative to the column's size."""
    scale = np.abs(np.where(np.isfinite(first), first, 0)).mean(axis=0)
    return bool(np.isclose(second, first, rtol=tolerance, atol=tolerance * scale, equal_nan=True).all())


def probed(model: Model, outputs: np.ndarray, option: str) -> Model:
    """Keep what a model gives for the first rows of its sample, and hold a model that was fitted again to that."""
    require(
        "probe" not in model or agree(model["probe"], outputs, 1e-6),
        f"Fitted again on the saved sample, this {option} does not give what the saved one gave. Pass the same "
        f"{option}, with all of its randomness seeded; or, if it or its library has changed, fit and save anew.",
    )
    return {"probe": outputs}
