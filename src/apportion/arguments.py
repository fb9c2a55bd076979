"""Checks of arguments that name columns or metrics."""

from collections.abc import Iterable, Sequence

from apportion import limits
from apportion.errors import choose, require

Names = str | Sequence[str]


def as_names(names: Names | None, option: str) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    require(
        all(isinstance(name, str) for name in listed), f"{option} must be a name or a list of names, not {names!r}."
    )
    limits.enforce("columns", len(listed))
    return list(dict.fromkeys(listed))


def as_subset(names: Names | None, option: str, known: Sequence[str]) -> list[str]:
    listed = as_names(names, option)
    for name in listed:
        choose(f"name in {option}", name, known)
    return listed
