"""Confidence-based performance estimation."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from apportion.calculators.classifiers import BINARY, MULTICLASS, ClassifierOptions
from apportion.calculators.supervised import Estimator, Metrics
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.errors import choose, require
from apportion.metrics.catalogue import CLASSIFICATION
from apportion.metrics.classification import CELLS
from apportion.metrics.custom import Metric
from apportion.metrics.shapes import PROBABILITIES
from apportion.models import calibration
from apportion.plan.layout import PYTHON, Layout, Model
from apportion.source.columns import Source

_ESTIMABLE = {name: metric for name, metric in CLASSIFICATION.items() if metric.needs != PROBABILITIES}


@dataclass(eq=False, repr=False)
class CBPE(Estimator, ClassifierOptions):
    """A classifier's performance without labels: each row's calibrated probability stands in for its truth."""

    metrics: Metrics
    _: KW_ONLY
    problem_type: str
    calibration: str = "isotonic"
    calibrator: Any = None

    def check(self) -> None:
        super().check()
        choose("problem_type for CBPE", self.problem_type, (BINARY, MULTICLASS))
        choose("calibration", self.calibration, ("isotonic",))
        self.choose_metrics(self.metrics, _ESTIMABLE, "metric for CBPE")
        self.check_classifier(self.problem_type, estimated=True)
        own = self.calibrator
        usable = hasattr(own, "fit") and (hasattr(own, "calibrate") or hasattr(own, "predict"))
        require(
            own is None or (usable and not isinstance(own, type)),
            "calibrator must be an instance with fit(scores, truths) and calibrate(scores).",
        )
        for metric in self.chosen:
            if isinstance(metric, Metric):
                names = {name.lower() for name in metric.names}
                require(
                    names & set(CELLS) and self.y_true.lower() not in names,
                    f"CBPE cannot estimate {metric.name!r}. Write it over tp, fp, fn and tn, without {self.y_true!r}.",
                )

    def columns_read(self) -> list[str]:
        return self.classifier_columns()

    def target_columns(self) -> list[str]:
        return [self.y_true]

    def lay_out(self, source: Source, model: Model) -> Layout:
        layout = self.classifier_layout(source, model)
        return replace(layout, numbered=not model, scoring=[PYTHON] * (self.calibrator is not None))

    def _class_numbers(self, model: Model) -> range:
        return range(1, 2) if self.binary else range(len(model["classes"]))

    def learn(self, job: Job, rows: Rows) -> Model:
        classes = self._class_numbers(job.model)
        if self.calibrator is None:
            return {"calibration": calibration.fit_isotonic(rows, classes)}
        sample = {"sample": calibration.labelled_sample(rows, [f"score_{k}" for k in classes], calibration.TEST_ROWS)}
        return sample | self.restore(job.model | sample)

    def restore(self, model: Model) -> Model:
        if self.calibrator is None:
            return {}
        return calibration.fit_own(self.calibrator, model, self._class_numbers(model))

    def score(self, job: Job, rows: Rows) -> Rows:
        classes = self._class_numbers(job.model)
        if self.calibrator is None:
            rows = calibration.apply_isotonic(rows, classes, job.model["calibration"])
        else:
            rows = calibration.apply_own(rows, classes, job.model["_calibrators"])
        rows = rows.then("models/calibration.truths", "estimated", classes=classes)
        # One class's truth needs every class calibrated, which is too much to repeat for each.
        return rows if self.binary else replace(rows, costly=True)
