"""What each column's values look like in each chunk."""

import functools
from dataclasses import KW_ONLY, dataclass

import numpy as np

from apportion.calculators.monitor import ColumnMonitor
from apportion.database.templates import render
from apportion.engine.layout import Findings, Layout, Model
from apportion.engine.rows import Rows
from apportion.engine.run import Run
from apportion.errors import require
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import Component, column_components
from apportion.models.features import matrix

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

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.points_per_joy_plot >= 1, "points_per_joy_plot, the number of bins, must be at least 1.")

    def numbers_rows(self, run: Run) -> bool:
        return "grids" not in run.model

    def lay_out(self, run: Run) -> Layout:
        columns = {f"x_{index}": run.source.number(name) for index, name in enumerate(self.columns)}
        findings = None if run.portable else Findings(functools.partial(self._histograms, run.model), ("histogram",))
        return Layout(columns, column_components(_QUARTILES, self.columns), findings=findings)

    def learn(self, run: Run, rows: Rows, layout: Layout) -> Model:
        return self._grids(rows)

    def _grids(self, rows: Rows) -> Model:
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

    def _histograms(self, model: Model, rows: Rows) -> str:
        grids = (model if "grids" in model else self._grids(rows))["grids"]
        return render(
            "distributions.continuous", rows=rows, grids=grids, bins=self.points_per_joy_plot, stride=len(_QUARTILES)
        )


class CategoricalDistributionCalculator(_Distribution):
    """Each column's number of categories, and their counts and shares: see `Result.to_distribution_df`."""

    def lay_out(self, run: Run) -> Layout:
        columns = {f"x_{index}": run.source.natural(name).text for index, name in enumerate(self.columns)}
        components = [Component(COLUMN["distinct_values"], "distinct_values", name, name) for name in self.columns]

        def steps(rows: Rows) -> str:
            return render("distributions.categorical", rows=rows, count=len(self.columns))

        return Layout(columns, components, findings=Findings(steps, ("value", "rows_used", "cause", "histogram")))
