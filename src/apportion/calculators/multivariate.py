"""Drift in all the features at once."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.arguments import Names, as_subset
from apportion.baseline.thresholds import ConstantThreshold
from apportion.calculators.monitor import ColumnMonitor, Monitor
from apportion.database.progress import progress
from apportion.database.session import Batches
from apportion.database.templates import render
from apportion.engine.job import Job
from apportion.engine.ranking import rank_rows
from apportion.engine.rows import Rows
from apportion.engine.scopes import learn_scopes, scoped
from apportion.errors import require
from apportion.metrics.catalogue import CLASSIFICATION, MULTIVARIATE
from apportion.metrics.components import Component
from apportion.metrics.ranked import Ranked
from apportion.metrics.sums import Inputs, Ranking
from apportion.models import boosting, domain
from apportion.models.features import feature_names, inputs_as_in_reference, learn_codes, read_features, with_codes
from apportion.models.precision import is_narrowed, rounded
from apportion.models.projection import Imputer, fit_projection, with_errors
from apportion.options import checked
from apportion.plan.layout import CATEGORIES, PROJECTION, Layout, Model
from apportion.source.columns import Source

_ROW_SCORE = Inputs({}, "x")
_SEGMENTED_SAMPLE = 100_000


@dataclass(eq=False, repr=False)
class DataReconstructionDriftCalculator(ColumnMonitor):
    """How badly a PCA of the reference reconstructs each row: it rises when the features stop moving together."""

    _: KW_ONLY
    n_components: float = 0.65
    imputer_categorical: Any = None
    imputer_continuous: Any = None
    treat_as_categorical: Names | None = None

    needs_reference = True

    def check(self) -> None:
        super().check()
        self.categorical = as_subset(self.treat_as_categorical, "treat_as_categorical", self.columns)
        count = self.n_components
        require(
            0 < count < 1 or (isinstance(count, Integral) and 1 <= count <= len(self.columns)),
            f"n_components must be a share of the variance below 1, or a whole number up to {len(self.columns)}.",
        )
        strategies = ("mean", "median", "most_frequent", "constant")
        self.imputer_continuous = Imputer.of(self.imputer_continuous, "imputer_continuous", strategies)
        checked("The fill_value of imputer_continuous", self.imputer_continuous.fill_value, float | None)
        self.imputer_categorical = Imputer.of(self.imputer_categorical, "imputer_categorical", strategies[2:])

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns, facts = read_features(source, model, self.columns, self.categorical)
        return Layout(
            columns,
            [Component.of(MULTIVARIATE["reconstruction_error"], _ROW_SCORE)],
            facts,
            scoring=[CATEGORIES, PROJECTION],
        )

    def learn(self, job: Job, rows: Rows) -> Model:
        kinds = job.model["categorical"]
        return fit_projection(rows, kinds, self.n_components, self.imputer_continuous, self.imputer_categorical)

    def score(self, job: Job, rows: Rows) -> Rows:
        rows = inputs_as_in_reference(job, rows, self.columns, lambda at: job.model["columns"][at].get("levels"))
        return with_errors(rows, job.model)


@dataclass(eq=False, repr=False)
class DomainClassifierCalculator(Monitor, boosting.ModelOptions):
    """The cross-validated ROC AUC of a classifier that tells each chunk from the reference. No drift is 0.5."""

    feature_column_names: Names
    _: KW_ONLY
    treat_as_categorical: Names | None = None
    cv_folds_num: int = 5

    needs_reference = True
    default_threshold = ConstantThreshold(0.45, 0.65)

    def check(self) -> None:
        super().check()
        self.watch(self.feature_column_names, "feature_column_names")
        self.categorical = as_subset(self.treat_as_categorical, "treat_as_categorical", self.columns)
        require(self.cv_folds_num >= 2, "cv_folds_num must be at least 2.")
        self.check_model("predict_proba")

    def lay_out(self, source: Source, model: Model) -> Layout:
        columns, facts = read_features(source, model, self.columns, self.categorical)
        return Layout(
            columns,
            [Component.of(MULTIVARIATE["domain_classifier_auroc"], _ROW_SCORE)],
            facts,
            numbered=True,
            scoring=[CATEGORIES],
        )

    def learn(self, job: Job, rows: Rows) -> Model:
        model = learn_codes(rows, job.model["categorical"]) | learn_scopes(rows)
        features = [f"{render('values.finite', value=name)} AS {name}" for name in feature_names(len(self.columns))]
        most = _SEGMENTED_SAMPLE if rows.segments else 2 * domain.COMPARISON_ROWS
        sample = scoped(with_codes(rows, model["levels"]), model).sample(most, ["chunk", "scope", *features])
        return model | {"sample": sample.take(np.random.default_rng(boosting.SEED).permutation(len(sample)))}

    def _estimator(self, categorical: list[bool], features: np.ndarray, target: np.ndarray) -> Any:
        # Few, small, quick trees: a chunk takes one fit a fold, and most chunks hold nothing to learn.
        defaults = {"learning_rate": 0.25, "max_leaf_nodes": 16, "max_iter": 40, "max_bins": 255, "n_iter_no_change": 4}
        stopping = bool(min(np.bincount(target)) >= 100)
        estimator = self.new_estimator(categorical, classifier=True, early_stopping=stopping, **defaults)
        return self.tuned(estimator, features, target, "roc_auc")

    def score(self, job: Job, rows: Rows) -> Rows:
        features, sample = feature_names(len(self.columns)), job.model["sample"]
        rows = inputs_as_in_reference(job, rows, self.columns, lambda at: job.model["levels"][at])
        for feature, name in zip(features, self.columns, strict=True):
            if is_narrowed(job.source, name):  # Or the trees would tell the periods apart by their last digits.
                values = pa.array(rounded(sample[feature].to_numpy()))
                sample = sample.set_column(sample.column_names.index(feature), feature, values)

        def classify(batches: Batches) -> Batches:
            with progress("Telling chunks from the reference", rows.size) as advance:
                yield from domain.DomainScorer(
                    sample,
                    features,
                    rows.segment_names,
                    self.cv_folds_num,
                    lambda *training: self._estimator(job.model["categorical"], *training),
                    within_reference=job.request.is_reference,
                    advance=advance,
                )(batches)

        shuffled = "chunk ASC, hash(row_number() OVER (PARTITION BY chunk ORDER BY position ASC)) ASC"
        encoded = scoped(with_codes(rows, job.model["levels"]), job.model)
        scored = encoded.through_python("The domain classifier", classify, ["y", "score_1"], order=shuffled)
        scored = scored.add("scored", {"scored": render("values.scored", scores=["score_1"])}, without=features)
        roc_auc = CLASSIFICATION["roc_auc"]
        assert isinstance(roc_auc, Ranked)
        ranked = rank_rows(scored, Ranking(("y",), ("score_1",), "scored"), [roc_auc])
        return ranked.only("chunk_rows", ["* EXCLUDE (y, score_1, scored, roc_auc_row)", "roc_auc_row AS x"], "y = 1")
