"""Summary statistics of columns."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from apportion.calculators.monitor import ColumnMonitor, Monitor
from apportion.engine.layout import Layout, Model
from apportion.engine.rows import Rows
from apportion.engine.run import Run
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import Component, column_components
from apportion.metrics.sums import Inputs
from apportion.models.features import matrix
from apportion.models.precision import as_in_reference, rounded

_BRACKET_SAMPLE, _LARGE_CHUNK, _MANY_ROWS = 20_000, 2_000, 200_000


class _Statistic(ColumnMonitor):
    metric: ClassVar[str]

    def lay_out(self, run: Run) -> Layout:
        columns = {f"x_{index}": run.source.number(name) for index, name in enumerate(self.columns)}
        return Layout(columns, column_components([COLUMN[self.metric]], self.columns))

    def score(self, run: Run, rows: Rows, layout: Layout) -> Rows:
        """A statistic that never moved has thresholds of no width, which 32 bits' rounding alone would cross."""
        names = dict(zip(layout.columns, self.columns, strict=True))

        def steady(alias: str) -> list[float]:
            assert run.fitted
            own = run.fitted.reference.filter(run.fitted.reference["column_name"].to_numpy() == names[alias])
            values = own["value"].to_numpy() / (own["rows_used"].to_numpy() if self.metric == "sum" else 1)
            _, first, counts = np.unique(rounded(values), return_index=True, return_counts=True)
            return values[first[counts > 1]].tolist()

        return as_in_reference(run, rows, names, known=steady)


class SummaryStatsAvgCalculator(_Statistic):
    """The mean of each column."""

    metric = "avg"


class SummaryStatsSumCalculator(_Statistic):
    """The sum of each column."""

    metric = "sum"


class SummaryStatsMedianCalculator(_Statistic):
    """The exact median of each column."""

    metric = "median"

    def numbers_rows(self, run: Run) -> bool:
        return run.fitting

    def learn(self, run: Run, rows: Rows, layout: Layout) -> Model:
        names = list(layout.columns)
        samples = [values[np.isfinite(values)] for values in matrix(rows.sample(_BRACKET_SAMPLE, names), names).T]
        return {
            "brackets": [np.quantile(values, [0.47, 0.53]).tolist() if len(values) else [0, 0] for values in samples]
        }

    def lay_out(self, run: Run) -> Layout:
        layout = super().lay_out(run)
        # Only the medians of large chunks keep that close to the reference's.
        if (
            run.fitted
            and not self.segments
            and run.row_count >= _MANY_ROWS
            and run.fitted.baseline["typical_rows"][0].as_py() >= _LARGE_CHUNK
        ):
            layout.median_brackets = dict(zip(layout.columns, run.model["brackets"], strict=True))
        return layout


class SummaryStatsStdCalculator(_Statistic):
    """The sample standard deviation of each column."""

    metric = "std"


@dataclass(kw_only=True, eq=False, repr=False)
class SummaryStatsRowCountCalculator(Monitor):
    """The number of rows. A period without any counts 0."""

    def lay_out(self, run: Run) -> Layout:
        return Layout({}, [Component.of(COLUMN["rows_count"], Inputs({"x": "1"}, "1"))], counts_empty_periods=True)
