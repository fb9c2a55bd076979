"""Where alerts begin."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from apportion.errors import require

Limits = tuple[float | None, float | None]


class Threshold:
    """The base of thresholds. A subclass turns one metric's reference chunk values into (lower, upper)."""

    described_as = "a ConstantThreshold or a StandardDeviationThreshold"

    def thresholds(self, data: np.ndarray) -> Limits:
        raise NotImplementedError


def _require_number(name: str, value: object) -> None:
    number = isinstance(value, Real) and not isinstance(value, bool) and value == value
    require(value is None or number, f"{name} must be a number or None, not {value!r}.")


@dataclass(frozen=True)
class ConstantThreshold(Threshold):
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        _require_number("lower", self.lower)
        _require_number("upper", self.upper)
        ordered = self.lower is None or self.upper is None or self.lower <= self.upper
        require(ordered, f"The lower threshold, {self.lower}, is above the upper one, {self.upper}.")

    def thresholds(self, data: np.ndarray) -> Limits:
        return self.lower, self.upper


@dataclass(frozen=True)
class StandardDeviationThreshold(Threshold):
    """So many standard deviations of the reference chunks from their centre. None is no threshold on that side."""

    std_lower_multiplier: float | None = 3
    std_upper_multiplier: float | None = 3
    offset_from: Callable[[np.ndarray], Any] = np.nanmean

    def __post_init__(self) -> None:
        for name in ("std_lower_multiplier", "std_upper_multiplier"):
            _require_number(name, getattr(self, name))
            require((getattr(self, name) or 0) >= 0, f"{name} must not be negative.")
        require(callable(self.offset_from), f"offset_from must be a function, not {self.offset_from!r}.")

    def thresholds(self, data: np.ndarray) -> Limits:
        values = np.asarray(data, dtype=float)
        values = values[np.isfinite(values)]
        if not len(values):
            return None, None
        return self.around(values, values.std())

    def around(self, values: np.ndarray, spread: float) -> Limits:
        centre = values.mean() if self.offset_from is np.nanmean else self.offset_from(values)
        lower, upper = self.std_lower_multiplier, self.std_upper_multiplier
        return (
            None if lower is None else float(centre - lower * spread),
            None if upper is None else float(centre + upper * spread),
        )
