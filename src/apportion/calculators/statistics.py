"""Summary statistics of columns."""

from dataclasses import dataclass
from typing import ClassVar

from apportion.calculators.monitor import ColumnMonitor, Monitor
from apportion.engine.layout import Layout
from apportion.engine.run import Run
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import Component, column_components
from apportion.metrics.sums import Inputs


class _Statistic(ColumnMonitor):
    metric: ClassVar[str]

    def lay_out(self, run: Run) -> Layout:
        columns = {f"x_{index}": run.source.number(name) for index, name in enumerate(self.columns)}
        return Layout(columns, column_components([COLUMN[self.metric]], self.columns))


class SummaryStatsAvgCalculator(_Statistic):
    """The mean of each column."""

    metric = "avg"


class SummaryStatsSumCalculator(_Statistic):
    """The sum of each column."""

    metric = "sum"


class SummaryStatsMedianCalculator(_Statistic):
    """The exact median of each column."""

    metric = "median"


class SummaryStatsStdCalculator(_Statistic):
    """The sample standard deviation of each column."""

    metric = "std"


@dataclass(kw_only=True, eq=False, repr=False)
class SummaryStatsRowCountCalculator(Monitor):
    """The number of rows. A period without any counts 0."""

    def lay_out(self, run: Run) -> Layout:
        return Layout({}, [Component.of(COLUMN["rows_count"], Inputs({"x": "1"}, "1"))], counts_empty_periods=True)
