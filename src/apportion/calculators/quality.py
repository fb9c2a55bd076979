"""Data quality: missing, unseen and out-of-range values."""

from collections import Counter
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np

from apportion.baseline.thresholds import ConstantThreshold
from apportion.calculators.monitor import ColumnMonitor
from apportion.database.templates import list_literal, literal
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.engine.scopes import learn_scopes, scoped
from apportion.errors import choose
from apportion.metrics.catalogue import COLUMN
from apportion.metrics.components import column_components
from apportion.metrics.shapes import Additive
from apportion.models.features import count_levels
from apportion.models.precision import as_in_reference, is_narrowed, rounded
from apportion.plan.layout import CATEGORIES, Layout, Model
from apportion.recipe import ColumnFacts
from apportion.source.columns import Source


@dataclass(eq=False, repr=False)
class _Quality(ColumnMonitor):
    _: KW_ONLY
    normalize: bool = True

    metric: ClassVar[str]

    def check(self) -> None:
        super().check()
        choose("normalize", self.normalize, (True, False))

    def _layout(self, prefix: str, values: list[str], never_null: bool = False) -> Layout:
        definition = COLUMN[self.metric]
        assert isinstance(definition, Additive)
        if not self.normalize:
            definition = replace(definition, denominator=None, range=(0, None))
        columns = {f"{prefix}_{index}": value for index, value in enumerate(values)}
        return Layout(columns, column_components([definition], self.columns, never_null))

    @property
    def _inputs(self) -> dict[str, str]:
        return {f"input_{index}": name for index, name in enumerate(self.columns)}

    def _flagged(self, job: Job, rows: Rows, flags: list[str]) -> Rows:
        rows = scoped(rows, job.model) if self.spec.segments else rows
        columns = {f"x_{index}": f"CAST({flag} AS TINYINT)" for index, flag in enumerate(flags)}
        return rows.add("flagged", columns, without=list(self._inputs))


class MissingValuesCalculator(_Quality):
    """The share of each column that is NULL or NaN; with `normalize=False`, the count."""

    metric = "missing_values"

    def lay_out(self, source: Source, model: Model) -> Layout:
        return self._layout(
            "x", [f"CAST({source.natural(name).sql} IS NULL AS TINYINT)" for name in self.columns], never_null=True
        )


class UnseenValuesCalculator(_Quality):
    """The share of each column whose value the reference lacks. Missing is a value like any other."""

    metric = "unseen_values"
    needs_reference = True
    default_threshold = ConstantThreshold(upper=0)

    def lay_out(self, source: Source, model: Model) -> Layout:
        layout = self._layout("input", [source.natural(name).text for name in self.columns], never_null=True)
        return replace(layout, scoring=[CATEGORIES])

    def _keys(self) -> list[str]:
        prefix = "scope || ':' || " if self.spec.segments else ""
        return [f"({prefix}coalesce(input_{index}, chr(30)))" for index in range(len(self.columns))]

    def learn(self, job: Job, rows: Rows) -> Model:
        model = learn_scopes(rows)
        rows = scoped(rows, model, in_both=True)
        model["seen"], model["singletons"] = [], []
        for levels in (count_levels(rows, key) for key in self._keys()):
            lone = Counter(
                level.partition(":")[0] if self.spec.segments else "0" for level, count in levels if count == 1
            )
            model["seen"].append([level for level, _ in levels])
            model["singletons"].append([lone[str(scope)] for scope in range(len(model["scopes"]) + 1)])
        return model

    def column_facts(self, model: Model) -> ColumnFacts:
        return {
            (segment, name): {"singletons": count}
            for name, counts in zip(self.columns, model.get("singletons", ()), strict=False)
            for segment, count in zip([None, *model["scopes"]], counts, strict=True)
        }

    def score(self, job: Job, rows: Rows) -> Rows:
        keys = dict(zip(self._inputs, job.model["seen"], strict=True))

        def known(alias: str) -> list[str]:
            return [key.partition(":")[2] for key in keys[alias]] if self.spec.segments else keys[alias]

        rows = as_in_reference(job.source, rows, self._inputs, list(keys), known)
        seen = zip(self._keys(), job.model["seen"], strict=True)
        return self._flagged(job, rows, [f"NOT {rows.is_among(key, levels)}" for key, levels in seen])


class NumericalRangeCalculator(_Quality):
    """The share of each column that is below the reference's minimum or above its maximum."""

    metric = "out_of_range_values"
    needs_reference = True
    default_threshold = ConstantThreshold(upper=0)

    def lay_out(self, source: Source, model: Model) -> Layout:
        return self._layout("input", [source.number(name) for name in self.columns])

    def learn(self, job: Job, rows: Rows) -> Model:
        model = learn_scopes(rows)
        found = rows.session.fetch(
            scoped(rows, model, in_both=True).query("models/features.ranges", columns=list(self._inputs))
        )
        ranges = np.array(found, dtype=float)  # By scope, end and column.
        return model | {"ranges": np.where(np.isnan(ranges), ranges[0], ranges)}

    def score(self, job: Job, rows: Rows) -> Rows:
        def bound(values: np.ndarray) -> str:
            if np.isnan(values[0]):
                return "NULL"
            return f"{list_literal(values.tolist(), 'DOUBLE')}[scope + 1]" if self.spec.segments else literal(values[0])

        flags = []
        for (alias, name), ends in zip(self._inputs.items(), job.model["ranges"].T, strict=True):
            lowest, highest = rounded(ends) if is_narrowed(job.source, name) else ends
            flags.append(f"{alias} NOT BETWEEN {bound(lowest)} AND {bound(highest)}")
        return self._flagged(job, as_in_reference(job.source, rows, self._inputs), flags)
