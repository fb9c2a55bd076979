"""Realized performance."""

from dataclasses import KW_ONLY, dataclass

from apportion.arguments import Names
from apportion.calculators.classifiers import BINARY, MULTICLASS, REGRESSION, ClassifierOptions
from apportion.calculators.supervised import Metrics
from apportion.errors import choose, require
from apportion.metrics import catalogue
from apportion.metrics.custom import Metric
from apportion.metrics.regression import Multioutput, check_multioutput, regression_components, with_options
from apportion.options import checked
from apportion.plan.layout import Layout, Model
from apportion.source.columns import Source


@dataclass(eq=False, repr=False)
class PerformanceCalculator(ClassifierOptions):
    """Performance from true labels, for binary and multiclass classifiers and for regressors of one or more outputs."""

    metrics: Metrics
    _: KW_ONLY
    problem_type: str
    multioutput: Multioutput = "uniform_average"
    force_finite: bool = True
    zero_division: str | float = "nan"

    def check(self) -> None:
        super().check()
        choose("problem_type", self.problem_type, (BINARY, MULTICLASS, REGRESSION))
        self.regression = self.problem_type == REGRESSION
        known = catalogue.REGRESSION if self.regression else catalogue.CLASSIFICATION
        self.choose_metrics(self.metrics, known, f"metric for {self.problem_type}")
        if self.regression:
            self._check_outputs()
        else:
            self.check_classifier(self.problem_type, estimated=False)

    def _check_outputs(self) -> None:
        self.y_true, self.y_pred = (checked(name, getattr(self, name), Names | None) for name in ("y_true", "y_pred"))
        self.truths, self.predictions = (
            [names] if isinstance(names, str) else list(names if names is not None else ())
            for names in (self.y_true, self.y_pred)
        )
        require(self.truths and self.predictions, "Regression needs y_true and y_pred.")
        require(
            len(self.truths) == len(self.predictions),
            f"y_true names {len(self.truths)} columns and y_pred {len(self.predictions)}. Give one of each an output.",
        )
        require(len(set(self.truths)) == len(self.truths), "y_true names a column twice.")
        self.chosen = [
            metric if isinstance(metric, Metric) else with_options(metric, self.force_finite, self.zero_division)
            for metric in self.chosen
        ]
        built_in = [metric for metric in self.chosen if not isinstance(metric, Metric)]
        self.multioutput = check_multioutput(self.multioutput, len(self.truths), built_in)

    def columns_read(self) -> list[str]:
        if not self.regression:
            return self.classifier_columns()
        return [*self.truths, *self.predictions, *self.custom_columns(classifier=False)]

    def class_columns(self) -> list[str]:
        return [] if self.regression else super().class_columns()

    def target_columns(self) -> list[str]:
        return self.truths if self.regression else [self.y_true]

    def lay_out(self, source: Source, model: Model) -> Layout:
        if not self.regression:
            return self.classifier_layout(source, model)
        definitions, columns = self.definitions(source, classifier=False)
        for index, (truth, prediction) in enumerate(zip(self.truths, self.predictions, strict=True)):
            columns |= {f"y_{index}": source.number(truth), f"y_hat_{index}": source.number(prediction)}
        outputs = None if isinstance(self.y_true, str) else self.truths
        components = [
            c for definition in definitions for c in regression_components(definition, outputs, self.multioutput)
        ]
        self.check_threshold_names(components)
        labelled = " + ".join(f"y_{index}" for index in range(len(self.truths)))
        return Layout(columns, components, labelled=labelled, score="y_hat_0")
