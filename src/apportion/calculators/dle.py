"""Direct loss estimation."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pyarrow as pa

from apportion.arguments import Names, as_names, as_subset
from apportion.calculators.supervised import Estimator
from apportion.database.progress import progress
from apportion.database.session import Batches
from apportion.database.templates import render
from apportion.engine.job import Job
from apportion.engine.rows import Rows
from apportion.errors import InvalidDataError, StorageError, require
from apportion.metrics.catalogue import REGRESSION
from apportion.metrics.components import Component
from apportion.metrics.regression import output_inputs
from apportion.metrics.shapes import Additive
from apportion.metrics.sums import Inputs
from apportion.models import boosting
from apportion.models.features import (
    feature_names,
    inputs_as_in_reference,
    learn_codes,
    matrix,
    read_features,
    with_codes,
)
from apportion.models.forest import Forest, vouched_trees
from apportion.models.repeating import PROBE_ROWS, probed
from apportion.plan.layout import CATEGORIES, Layout, Model
from apportion.source.columns import Source

_ESTIMABLE = {name: metric for name, metric in REGRESSION.items() if isinstance(metric, Additive)}
_OUTPUT = output_inputs("y_0", "y_hat_0")
_TRAINING_ROWS, _TRAINING_VALUES = 500_000, 20_000_000
_EARLY_STOPPING_ROWS = 1_000


@dataclass(eq=False, repr=False)
class DLE(Estimator, boosting.ModelOptions):
    """A regressor's performance without labels: a second model predicts each row's loss from its features."""

    feature_column_names: Names
    y_pred: str
    y_true: str
    _: KW_ONLY
    metrics: Names | None = None
    treat_as_categorical: Names | None = None

    def check(self) -> None:
        super().check()
        names = as_names(list(_ESTIMABLE) if self.metrics is None else self.metrics, "metrics of DLE")
        self.choose_metrics(names, _ESTIMABLE, "metric for DLE")
        self.check_model("predict")
        self.features = as_names(self.feature_column_names, "feature_column_names")
        self.categorical = as_subset(self.treat_as_categorical, "treat_as_categorical", self.features)
        require(self.y_true not in self.features, f"{self.y_true!r} is the target, so it cannot be a feature.")
        self._estimated = [_ESTIMABLE[name] for name in names]
        formulas = dict.fromkeys(metric.numerator for metric in self._estimated)
        self._losses = {formula: f"loss_{index}" for index, formula in enumerate(formulas)}
        self._inputs = [*feature_names(len(self.features)), "y_hat_0"]

    @property
    def feature_columns(self) -> list[str]:
        return self.features

    def columns_read(self) -> list[str]:
        return [*self.features, self.y_pred, self.y_true]

    def target_columns(self) -> list[str]:
        return [self.y_true]

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns, facts = read_features(source, model, self.features, self.categorical)
        has_truth = not model or source.has(self.y_true)
        columns["y_0"] = source.number(self.y_true) if has_truth else "CAST(NULL AS DOUBLE)"
        columns["y_hat_0"] = source.number(self.y_pred)
        components = []
        for metric in self._estimated:
            loss = self._losses[metric.numerator]
            estimate = Component.of(replace(metric, numerator=loss), Inputs({}, loss))
            components.append(replace(estimate, realized=functools.partial(metric.formula, _OUTPUT)))
        self.check_threshold_names(components)
        return Layout(
            columns, components, facts, labelled="y_0", score="y_hat_0", numbered=not model, scoring=[CATEGORIES]
        )

    def learn(self, job: Job, rows: Rows) -> Model:
        model = learn_codes(rows, job.model["categorical"])
        labelled = with_codes(rows, model["levels"]).only("labelled", where=f"isfinite({_OUTPUT.witness})")
        columns = [f"{render('values.finite', value=name)} AS {name}" for name in self._inputs]
        columns += [f"{_OUTPUT.bind(formula)} AS {name}" for formula, name in self._losses.items()]
        sample = labelled.sample(min(_TRAINING_ROWS, _TRAINING_VALUES // len(columns)), columns + ["w"] * rows.weighted)
        fitted = self._fit_losses(sample, job.model)
        if self._is_exportable(job.model):
            code_counts = [None if levels is None else len(levels) + 1 for levels in [*model["levels"], None]]
            if trees := vouched_trees(fitted, code_counts, matrix(sample[:PROBE_ROWS], self._inputs)):
                return model | {"trees": trees, "_predict": Forest(trees).predict}
        return model | {"sample": sample} | self._predicting(fitted, {"sample": sample})

    def _is_exportable(self, model: Model) -> bool:
        """Exported trees split on categories in the features that we coded as such, and only there."""
        ours = np.array([*model["categorical"], False])
        given = np.asarray((self.hyperparameters or {}).get("categorical_features", ours))
        places = np.flatnonzero(given) if given.dtype == bool else given if given.ndim else np.empty(0)
        return self.model is None and sorted(places) == np.flatnonzero(ours).tolist()

    def _predicting(self, fitted: list[boosting.Trained], model: Model) -> Model:
        def predict(features: np.ndarray) -> np.ndarray:
            return np.column_stack([one.predict(features) for one in fitted])

        first = matrix(model["sample"][:PROBE_ROWS], self._inputs)
        return probed(model, predict(first), "model") | {"_predict": predict}

    def _fit_losses(self, sample: pa.Table, model: Model) -> list[boosting.Trained]:
        features, fitted = matrix(sample, self._inputs), []
        weights = sample["w"].to_numpy() if "w" in sample.column_names else None
        with progress("Fitting loss models", len(self._losses)) as advance:
            for losses in matrix(sample, list(self._losses.values())).T:
                usable = np.isfinite(losses) & (True if weights is None else weights > 0)
                if usable.sum() < 2:
                    raise InvalidDataError(
                        f"DLE learns from labelled reference rows, and {usable.sum()} of {len(losses):,} have a finite "
                        "loss. Check the labels; msle and rmsle need values above -1."
                    )
                stopping = bool(usable.sum() >= _EARLY_STOPPING_ROWS)
                estimator = self.new_estimator(
                    [*model["categorical"], False], classifier=False, early_stopping=stopping
                )
                # The default tolerance is absolute, and would stop at once on losses in small units.
                if self.model is None and "tol" not in (self.hyperparameters or {}):
                    estimator.set_params(tol=1e-7 * min(1.0, float(losses[usable].var())))
                estimator = self.tuned(estimator, features[usable], losses[usable], "neg_mean_squared_error")
                fitted.append(
                    boosting.fit(
                        estimator, features[usable], losses[usable], weights if weights is None else weights[usable]
                    )
                )
                advance(1)
        return fitted

    def restore(self, model: Model) -> Model:
        if "trees" not in model:
            return self._predicting(self._fit_losses(model["sample"], model), model)
        if not self._is_exportable(model):
            raise StorageError(
                "This DLE was saved by a version that misread its trees under the hyperparameter "
                "categorical_features, so its estimates are wrong. Fit and save it anew."
            )
        return {"_predict": Forest(model["trees"]).predict}

    def score(self, job: Job, rows: Rows) -> Rows:
        threads = rows.session.setting("threads") if "trees" in job.model else 1

        def predict(batches: Batches) -> Batches:
            with progress("Estimating losses", rows.size) as advance, ThreadPoolExecutor(threads) as pool:
                for batch in batches:
                    features = matrix(batch, self._inputs)
                    missing = np.isnan(features[:, -1])
                    usable = ~missing & ~np.isinf(features).any(axis=1)
                    losses = np.full((len(features), len(self._losses)), np.nan)
                    if usable.any():
                        parts = np.array_split(features[usable], min(threads, usable.sum()))
                        losses[usable] = np.maximum(np.concatenate(list(pool.map(job.model["_predict"], parts))), 0)
                    for name, values in zip(self._losses.values(), losses.T, strict=True):
                        batch = batch.append_column(name, pa.array(values, mask=missing))
                    yield batch
                    advance(len(batch))

        rows = inputs_as_in_reference(job, rows, self.features, lambda at: job.model["levels"][at])
        scored = with_codes(rows, job.model["levels"]).through_python("DLE", predict, list(self._losses.values()))
        return scored.add("scored", {}, without=self._inputs[:-1]) if self.features else scored
