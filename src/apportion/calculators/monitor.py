"""The base of calculators that have one threshold for all that they measure."""

from dataclasses import dataclass
from typing import Any, ClassVar

from apportion.arguments import Names, as_names
from apportion.baseline.thresholds import StandardDeviationThreshold, Threshold
from apportion.calculators.base import Calculator
from apportion.errors import require
from apportion.metrics.components import Component


@dataclass(kw_only=True, eq=False, repr=False)
class Monitor(Calculator):
    threshold: Threshold | None = None

    default_threshold: ClassVar[Threshold | None] = StandardDeviationThreshold()

    def check(self) -> None:
        super().check()
        self.columns: list[str] = []
        self.threshold = self.threshold or self.default_threshold

    def given_options(self) -> dict[str, Any]:
        return super().given_options() | ({"threshold": None} if self.threshold is self.default_threshold else {})

    def watch(self, names: Names, option: str) -> None:
        self.columns = as_names(names, option)
        require(self.columns, f"{option} is empty. Name at least one column.")

    @property
    def feature_columns(self) -> list[str]:
        return self.columns

    def columns_read(self) -> list[str]:
        return self.columns

    def threshold_of(self, component: Component) -> Threshold | None:
        return self.threshold or self.default_threshold


@dataclass(eq=False, repr=False)
class ColumnMonitor(Monitor):
    column_names: Names

    def check(self) -> None:
        super().check()
        self.watch(self.column_names, "column_names")
