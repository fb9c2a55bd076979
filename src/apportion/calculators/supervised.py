"""What realized performance, CBPE and DLE share: metrics by name, weights, and thresholds by metric."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion.baseline.thresholds import StandardDeviationThreshold, Threshold
from apportion.calculators.base import Calculator, Thresholds
from apportion.database.templates import render
from apportion.errors import ApportionError, require
from apportion.metrics.catalogue import find
from apportion.metrics.classification import CELLS
from apportion.metrics.components import Component, select_components
from apportion.metrics.custom import Metric
from apportion.metrics.shapes import Definition
from apportion.source.columns import Column, Source

Metrics = str | Metric | Sequence[str | Metric]


def _casts(source: Source, metric: Metric, read: Mapping[str, Column], classifier: bool) -> dict[str, str]:
    """The widest types that the metric's expressions take. A function such as round(x, digits) wants a narrow one."""
    stored = {name: column.type for name, column in read.items()} | dict.fromkeys(CELLS * classifier, "DOUBLE")

    def bind(casts: dict[str, str]) -> None:
        source.session.fetch(
            render("source/inspect.try_expressions", types=stored | casts, expressions=metric.expressions)
        )

    casts: dict[str, str] = {}
    for name, column in read.items():
        wide = column.widest
        for kind in [wide, "BIGINT"] if wide == "HUGEINT" else [wide] * (wide != column.type):
            with contextlib.suppress(ApportionError):
                bind(casts | {name: kind})
                casts[name] = kind
                break
    bind(casts)
    return casts


@dataclass(kw_only=True, eq=False, repr=False)
class Supervised(Calculator):
    sample_weight: str | None = None
    thresholds: Mapping[str, Threshold] | None = None

    def choose_metrics(self, metrics: Metrics, catalogue: Mapping[str, Definition], kind: str) -> None:
        listed = list(dict.fromkeys([metrics] if isinstance(metrics, str | Metric) else metrics))
        require(listed, f"metrics is empty. Choose from: {', '.join(catalogue)}.")
        self.chosen = [one if isinstance(one, Metric) else find(one, catalogue, kind) for one in listed]
        name, count = Counter(metric.name.lower() for metric in self.chosen).most_common(1)[0]
        require(count == 1, f"Two metrics are called {name!r}. Rename yours.")
        names = [*catalogue, *(metric.name for metric in self.chosen)]
        self.thresholds = Thresholds.of(self.thresholds, dict.fromkeys(names, StandardDeviationThreshold()))
        self._catalogue = catalogue

    @property
    def weight_column(self) -> str | None:
        return self.sample_weight

    def custom_columns(self, classifier: bool) -> list[str]:
        custom = (metric for metric in self.chosen if isinstance(metric, Metric))
        return list(dict.fromkeys(name for metric in custom for name in metric.columns(classifier)))

    def definitions(self, source: Source, classifier: bool) -> tuple[list[Definition], dict[str, str]]:
        """The metrics, and the columns that the user's own ones read. Each of those is tried on no rows first."""
        aliases = {name: f"custom_{index}" for index, name in enumerate(self.custom_columns(classifier))}
        columns: dict[str, str] = {}
        definitions = []
        for metric in self.chosen:
            if not isinstance(metric, Metric):
                definitions.append(metric)
                continue
            try:
                read = {name: source.natural(name) for name in metric.columns(classifier)}
                casts = _casts(source, metric, read, classifier)
            except ApportionError as error:
                raise metric.invalid(error) from None
            columns |= {aliases[name]: column.sql for name, column in read.items()}
            definitions.append(metric.definition(aliases, casts))
        return definitions, columns

    def check_threshold_names(self, components: list[Component]) -> None:
        names = [name for name in self.thresholds or () if name not in self._catalogue]
        select_components(components, names, "name in thresholds")

    def threshold_of(self, component: Component) -> Threshold | None:
        given = self.thresholds or {}
        return next(
            (given[name] for name in reversed(component.names) if name in given), super().threshold_of(component)
        )


class Estimator(Supervised):
    needs_reference = True
    is_estimator = True

    # Where the data has labels, `realized` stands beside the estimate.
    estimate = Calculator.calculate
