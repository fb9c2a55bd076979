"""Summary statistics of columns."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from apportion.calculators.chunkers import ROW_COUNT
from apportion.calculators.monitor import ColumnMonitor, Monitor
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import column_components
from apportion.models.features import matrix
from apportion.models.precision import as_in_reference, rounded
from apportion.plan.layout import Layout, Model
from apportion.source.columns import Source

_BRACKET_SAMPLE = 20_000


class _Statistic(ColumnMonitor):
    metric: ClassVar[str]

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns = {f"x_{index}": source.number(name) for index, name in enumerate(self.columns)}
        return Layout(columns, column_components([COLUMN[self.metric]], self.columns))

    def score(self, job: Job, rows: Rows) -> Rows:
        """A statistic that never moved has thresholds of no width, which 32 bits' rounding alone would cross."""
        names = dict(zip(job.layout.columns, self.columns, strict=True))

        def steady(alias: str) -> list[float]:
            assert self.fitted
            own = self.fitted.reference.filter(self.fitted.reference["column_name"].to_numpy() == names[alias])
            values = own["value"].to_numpy() / (own["rows_used"].to_numpy() if self.metric == "sum" else 1)
            _, first, counts = np.unique(rounded(values), return_index=True, return_counts=True)
            return values[first[counts > 1]].tolist()

        return as_in_reference(job.source, rows, names, known=steady)


class SummaryStatsAvgCalculator(_Statistic):
    """The mean of each column."""

    metric = "avg"


class SummaryStatsSumCalculator(_Statistic):
    """The sum of each column."""

    metric = "sum"


class SummaryStatsMedianCalculator(_Statistic):
    """The exact median of each column."""

    metric = "median"

    def learn(self, job: Job, rows: Rows) -> Model:
        names = list(job.layout.columns)
        samples = [values[np.isfinite(values)] for values in matrix(rows.sample(_BRACKET_SAMPLE, names), names).T]
        return {
            "brackets": [np.quantile(values, [0.47, 0.53]).tolist() if len(values) else [0, 0] for values in samples]
        }

    def lay_out(self, source: Source, model: Model) -> Layout:
        return replace(super().lay_out(source, model), numbered=not model)


class SummaryStatsStdCalculator(_Statistic):
    """The sample standard deviation of each column."""

    metric = "std"


@dataclass(kw_only=True, eq=False, repr=False)
class SummaryStatsRowCountCalculator(Monitor):
    """The number of rows. A period without any counts 0."""

    def lay_out(self, source: Source, model: Model) -> Layout:
        return replace(ROW_COUNT, counts_empty_periods=True)
