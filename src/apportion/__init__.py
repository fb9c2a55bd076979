"""Monitor ML models inside DuckDB, with each row's contribution to each number."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from apportion.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `apportion --help` does not wait for DuckDB."""
    if name in ("chunk", "thresholds"):  # NannyML's scripts reach these modules without importing them.
        return importlib.import_module(f"apportion.{name}")
    public = name == "__all__" or not (name.startswith("_") or importlib.util.find_spec(f"apportion.{name}"))
    if public and hasattr(api := importlib.import_module("apportion.api"), name):
        return getattr(api, name)
    raise AttributeError(f"module 'apportion' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
