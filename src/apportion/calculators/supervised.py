"""What realized performance, CBPE and DLE share: metrics by name, weights, and thresholds by metric."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from apportion.baseline.thresholds import Threshold
from apportion.calculators.base import Calculator, require_threshold
from apportion.database.templates import render
from apportion.engine.run import Run
from apportion.errors import ApportionError, choose, require
from apportion.metrics.classification import CELLS
from apportion.metrics.components import Component, select_components
from apportion.metrics.custom import Metric
from apportion.metrics.shapes import Definition

Metrics = str | Metric | Sequence[str | Metric]


@dataclass(kw_only=True, eq=False, repr=False)
class Supervised(Calculator):
    sample_weight: str | None = None
    thresholds: Mapping[str, Threshold] | None = None

    def choose_metrics(self, metrics: Metrics, catalogue: Mapping[str, Definition], kind: str) -> None:
        listed = list(
            dict.fromkeys([metrics] if isinstance(metrics, str) or not isinstance(metrics, Iterable) else metrics)
        )
        require(listed, f"metrics is empty. Choose from: {', '.join(catalogue)}.")
        for metric in listed:
            if not isinstance(metric, Metric):
                choose(kind, metric, catalogue)
        self.chosen = [metric if isinstance(metric, Metric) else catalogue[metric] for metric in listed]
        name, count = Counter(metric.name.lower() for metric in self.chosen).most_common(1)[0]
        require(count == 1, f"Two metrics are called {name!r}. Rename yours.")
        require(isinstance(self.thresholds, Mapping | None), "thresholds must map metric names to thresholds.")
        for threshold in (self.thresholds or {}).values():
            require_threshold(threshold)
        self._catalogue = catalogue

    @property
    def weight_column(self) -> str | None:
        return self.sample_weight

    def custom_columns(self, classifier: bool) -> list[str]:
        custom = (metric for metric in self.chosen if isinstance(metric, Metric))
        return list(dict.fromkeys(name for metric in custom for name in metric.columns(classifier)))

    def definitions(self, run: Run, classifier: bool) -> tuple[list[Definition], dict[str, str]]:
        """The metrics, and the columns that the user's own ones read. Each of those is tried on no rows first."""
        aliases = {name: f"custom_{index}" for index, name in enumerate(self.custom_columns(classifier))}
        columns: dict[str, str] = {}
        definitions = []
        for metric in self.chosen:
            if isinstance(metric, Metric):
                try:
                    read = {name: run.source.natural(name) for name in metric.columns(classifier)}
                    types = {name: column.type for name, column in read.items()} | dict.fromkeys(
                        CELLS * classifier, "DOUBLE"
                    )
                    run.session.fetch(render("inspect.try_expressions", types=types, expressions=metric.expressions))
                except ApportionError as error:
                    raise metric.invalid(error) from None
                columns |= {aliases[name]: column.sql for name, column in read.items()}
            definitions.append(metric.definition(aliases) if isinstance(metric, Metric) else metric)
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
