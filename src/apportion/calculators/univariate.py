"""Drift in one column at a time."""

import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from apportion.arguments import Names, as_subset
from apportion.baseline.thresholds import StandardDeviationThreshold, Threshold
from apportion.calculators.base import Thresholds
from apportion.calculators.monitor import ColumnMonitor
from apportion.database.templates import BRANCHES, render
from apportion.engine.grid import Grid
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.engine.scopes import learn_scopes, scoped
from apportion.errors import NotExportableError, choose, require
from apportion.metrics.catalogue import UNIVARIATE
from apportion.metrics.components import Component
from apportion.models.bins import end_values, filled_bins, has_far_values, spread_and_kurtosis, without_ends
from apportion.models.features import inputs_as_in_reference, read_features
from apportion.options import checked
from apportion.plan.layout import Layout, Model, OwnSteps
from apportion.recipe import ColumnFacts
from apportion.source.columns import Source

_ORDERED = ("kolmogorov_smirnov", "wasserstein")
_CONTINUOUS = (*_ORDERED, "jensen_shannon", "hellinger", "psi")
_CATEGORICAL = ("chi2", "l_infinity", "jensen_shannon", "hellinger", "psi")


def _summaries(model: Model, numbers: set[int], categorical: bool) -> dict[int, pa.Table]:
    """What `fit` kept of those columns that are of one kind, by their number."""
    alike = [at for at, is_category in enumerate(model["categorical"]) if is_category == categorical]
    tables = zip(alike, model["categories" if categorical else "bins"], strict=True)
    return {at: table for at, table in tables if at in numbers}


@dataclass(eq=False, repr=False)
class UnivariateDriftCalculator(ColumnMonitor):
    """The distance of each column's distribution in a chunk from its distribution in the reference."""

    _: KW_ONLY
    continuous_methods: Names | None = None
    categorical_methods: Names | None = None
    treat_as_categorical: Names | None = None
    treat_as_numerical: Names | None = None
    thresholds: Mapping[str, Threshold] | None = None
    computation_params: Mapping[str, Any] | None = None

    needs_reference = True
    why_no_contributions = "a distance compares whole distributions, so a row's influence would need leave-one-out work"
    default_threshold = StandardDeviationThreshold(std_lower_multiplier=None)

    def check(self) -> None:
        super().check()
        self.categorical = as_subset(self.treat_as_categorical, "treat_as_categorical", self.columns)
        self.numerical = as_subset(self.treat_as_numerical, "treat_as_numerical", self.columns)
        both = set(self.categorical) & set(self.numerical)
        require(not both, f"{sorted(both)} cannot be treated both as categorical and as numerical.")
        self.methods = {
            False: as_subset(self.continuous_methods or "jensen_shannon", "continuous_methods", _CONTINUOUS),
            True: as_subset(self.categorical_methods or "jensen_shannon", "categorical_methods", _CATEGORICAL),
        }
        assert self.threshold
        distances = [method for method in UNIVARIATE if method != "chi2"]
        self.thresholds = Thresholds.of(self.thresholds, dict.fromkeys(distances, self.threshold))
        as_subset(list(self.thresholds), "thresholds", list(UNIVARIATE))
        require("chi2" not in self.thresholds, "chi2 takes no threshold: it alerts when its p-value is below 0.05.")
        computation = self.computation_params or {}
        as_subset(list(computation), "computation_params", ("calculation_method", "n_bins"))
        method = checked("calculation_method", computation.get("calculation_method", "auto"), str)
        choose("calculation_method", method, ("auto", "exact", "estimated"))
        self.exact = method == "exact"
        # A bin then holds under 1.86e-4 of the reference, which keeps Kolmogorov-Smirnov within 2e-4.
        self.quantile_bins = max(int(checked("n_bins", computation.get("n_bins", 0), float)), 5_400)
        self.ordered = [method for method in self.methods[False] if method in _ORDERED]

    def threshold_of(self, component: Component) -> Threshold | None:
        if component.metric == "chi2":
            return None
        return (self.thresholds or {}).get(component.metric) or super().threshold_of(component)

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns, facts = read_features(source, model, self.columns, self.categorical, self.numerical)
        kinds = facts["categorical"]
        if source.portable and any(kinds) and "chi2" in self.methods[True]:
            raise NotExportableError(
                "chi2 needs Python at run time for its p-value, so it cannot be exported as SQL. Leave it out."
            )

        def of(numbers: range) -> Layout:
            wanted = [(at, method) for at in numbers for method in self.methods[kinds[at]]]
            steps = functools.partial(self._distances, wanted)
            return Layout(
                {f"input_{at}": columns[f"input_{at}"] for at in numbers},
                [Component(UNIVARIATE[method], method, self.columns[at], self.columns[at]) for at, method in wanted],
                facts,
                own_steps=OwnSteps(steps, ("value", "rows_used", "cause", "degrees", "histogram")),
            )

        every = range(len(columns))
        return replace(of(every), batches=[of(every[start : start + BRANCHES]) for start in every[::BRANCHES]])

    def learn(self, job: Job, rows: Rows) -> Model:
        model = learn_scopes(rows)
        rows = scoped(rows, model, in_both=True)
        context = {"scopes": len(model["scopes"]) + 1, "drift": self}
        tables: dict[bool, list[pa.Table]] = {True: [], False: []}
        for index, is_category in enumerate(job.model["categorical"]):
            template = "models/summaries.categories" if is_category else "models/summaries.bins"
            tables[is_category].append(rows.session.arrow(rows.query(template, column=index, **context)))
        return model | {"categories": tables[True], "bins": tables[False]}

    def score(self, job: Job, rows: Rows) -> Rows:
        def known(at: int) -> list[Any]:
            is_category = job.model["categorical"][at]
            table = _summaries(job.model, {at}, is_category)[at]
            return table["category"].to_pylist() if is_category else end_values(table)

        return scoped(inputs_as_in_reference(job, rows, self.columns, known), job.model)

    def column_facts(self, model: Model) -> ColumnFacts:
        facts: ColumnFacts = {}
        for is_category in (False, True):
            for at, table in _summaries(model, set(range(len(self.columns))), is_category).items():
                whole = spread_and_kurtosis(table) if "wasserstein" in self.ordered and not is_category else {}
                for segment, own in zip([None, *model["scopes"]], filled_bins(table, is_category), strict=False):
                    facts[segment, self.columns[at]] = whole | own
        return facts

    def _distances(self, wanted: list[tuple[int, str]], rows: Rows, model: Model) -> str:
        """`wanted` is each component's column and method."""
        numbers, methods = map(list, zip(*wanted, strict=True))
        bins, categories = (_summaries(model, set(numbers), is_category) for is_category in (False, True))
        grids = {}
        if not self.exact and len(bins) <= BRANCHES:
            for index, table in bins.items():
                if len(table) < rows.plan.grid_bins:
                    scopes = np.flatnonzero(np.diff(table["scope"].to_numpy())) + 1
                    by_scope = [Grid.over(edges) for edges in np.split(table["low"].to_numpy(), scopes)]
                    if not any(grid.crowded for grid in by_scope):
                        grids[index] = (rows.lookup(table.select(["scope", "bin", "low", "top", "centre"])), by_scope)
        component = pa.array(range(len(wanted)), pa.int32())
        return render(
            "calculators/drift.distances",
            rows=rows,
            drift=self,
            continuous=list(bins),
            categorical=list(categories),
            grids=grids,
            far=[at for at, table in bins.items() if "wasserstein" in methods and has_far_values(table)],
            methods=list(dict.fromkeys(methods)),
            wanted=rows.lookup(pa.table({"component": component, "column_number": numbers, "method": methods})),
            bins=bins and rows.lookup(without_ends(pa.concat_tables(bins.values()))),
            categories=categories and rows.lookup(pa.concat_tables(categories.values())),
        )

    def complete(self, table: pa.Table) -> pa.Table:
        """SQL has no chi-square distribution."""
        if table["degrees"].null_count == len(table):
            return table
        from scipy.special import chdtrc

        degrees, statistic = (pc.cast(table[name], pa.float64()).to_numpy() for name in ("degrees", "value"))
        p_values = np.where(degrees == 0, 1 + 0 * statistic, chdtrc(degrees, statistic))
        found = {"p_value": pa.array(p_values, from_pandas=True), "alert": pc.or_(table["alert"], p_values < 0.05)}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | found)
