"""Monitor ML models inside DuckDB, with each row's contribution to each number."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from apportion.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `apportion --help` does not wait for DuckDB."""
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'apportion' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module("apportion.api"), name)
    except AttributeError:
        raise AttributeError(f"module 'apportion' has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return __getattr__("__all__")
