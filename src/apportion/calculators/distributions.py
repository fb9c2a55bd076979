"""What each column's values look like in each chunk."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from apportion.calculators.monitor import ColumnMonitor
from apportion.database.templates import render
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.errors import require
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import Component, column_components
from apportion.models.features import matrix
from apportion.plan.layout import Layout, Model, OwnSteps
from apportion.source.columns import Source

_QUARTILES = [COLUMN[name] for name in ("lower_quartile", "median", "upper_quartile")]
_GRID_SAMPLE = 50_000


class _Distribution(ColumnMonitor):
    why_no_contributions = "a distribution describes a whole chunk, so a row's influence would need leave-one-out work"
    default_threshold = None


@dataclass(eq=False, repr=False)
class ContinuousDistributionCalculator(_Distribution):
    """Each column's exact quartiles, and its density as a histogram: see `Result.to_distribution_df`."""

    _: KW_ONLY
    points_per_joy_plot: int = 50

    learns_unfitted = True

    def check(self) -> None:
        super().check()
        require(self.points_per_joy_plot >= 1, "points_per_joy_plot, the number of bins, must be at least 1.")

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns = {f"x_{index}": source.number(name) for index, name in enumerate(self.columns)}
        own = None if source.portable else OwnSteps(self._histograms, ("histogram",))
        return Layout(
            columns, column_components(_QUARTILES, self.columns), own_steps=own, numbered="grids" not in model
        )

    def learn(self, job: Job, rows: Rows) -> Model:
        """The start and width of each column's bins. Outliers do not stretch them, and whole numbers stay whole."""
        names = [f"x_{index}" for index in range(len(self.columns))]
        grids = []
        for values in matrix(rows.sample(_GRID_SAMPLE, names), names).T:
            finite = values[np.isfinite(values)]
            low, high = np.quantile(finite, [0.002, 0.998], method="nearest") if len(finite) else (0.0, 0.0)
            width = (high - low) / self.points_per_joy_plot or 1.0
            whole = bool((finite == np.round(finite)).all())
            grids.append([float(low - 0.5), float(np.ceil(width))] if whole else [float(low), float(width)])
        return {"grids": grids}

    def _histograms(self, rows: Rows, model: Model) -> str:
        grids = model["grids"]
        return render(
            "calculators/distributions.continuous",
            rows=rows,
            grids=grids,
            bins=self.points_per_joy_plot,
            stride=len(_QUARTILES),
        )


class CategoricalDistributionCalculator(_Distribution):
    """Each column's number of categories, and their counts and shares: see `Result.to_distribution_df`."""

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns = {f"x_{index}": source.natural(name).text for index, name in enumerate(self.columns)}
        components = [Component(COLUMN["distinct_values"], "distinct_values", name, name) for name in self.columns]

        def steps(rows: Rows, model: Model) -> str:
            return render("calculators/distributions.categorical", rows=rows, count=len(self.columns))

        return Layout(columns, components, own_steps=OwnSteps(steps, ("value", "rows_used", "cause", "histogram")))
