"""Reads a classifier's labels, predictions and scores, for realized performance and for CBPE."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion import limits
from apportion.calculators.supervised import Supervised
from apportion.database.templates import literal, render
from apportion.errors import InvalidArgumentsError, choose, listing, require
from apportion.metrics.classification import Classifier, needing
from apportion.metrics.shapes import PREDICTIONS, PROBABILITIES, SCORES, Payoff
from apportion.plan.layout import Layout, Model
from apportion.source.columns import Source
from apportion.source.labels import Label, Labels, plain, position_of, sort_labels

BINARY, MULTICLASS, REGRESSION = "classification_binary", "classification_multiclass", "regression"
Scores = str | Mapping[Any, str]


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierOptions(Supervised):
    y_true: Any = None
    y_pred: Any = None
    y_pred_proba: Scores | None = None
    pos_label: Label | None = None
    decision_threshold: float | None = None
    normalize_confusion_matrix: str | None = None
    business_value_matrix: Any = None
    normalize_business_value: str | None = None

    def check_classifier(self, problem_type: str, *, estimated: bool) -> None:
        self.binary, self.estimated = problem_type == BINARY, estimated
        scores = self.y_pred_proba
        choose("normalize_confusion_matrix", self.normalize_confusion_matrix, (None, "all", "true", "pred"))
        choose("normalize_business_value", self.normalize_business_value, (None, "per_prediction"))
        require(isinstance(self.y_true, str), "y_true must name the column of true labels.")
        require(self.decision_threshold == self.decision_threshold, "decision_threshold must be a number, not NaN.")
        require(isinstance(self.y_pred, str | None), "y_pred must name the column of predicted labels.")
        if self.binary:
            require(isinstance(scores, str | None), "y_pred_proba must name the column of the positive label's scores.")
            require(
                self.y_pred is None or self.decision_threshold is None,
                "Give y_pred or decision_threshold, not both: the threshold derives the prediction from the score.",
            )
        else:
            require(isinstance(scores, Mapping | None), "y_pred_proba must map each class to its column of scores.")
            require(scores is None or len(scores) >= 2, "y_pred_proba must name at least two classes.")
            require(self.pos_label is None, "pos_label is for binary problems. Leave it out.")
            require(self.decision_threshold is None, "decision_threshold is for binary problems. Give y_pred.")
            limits.enforce("classes", len(scores or ()))

        counting = needing(PREDICTIONS, self.chosen)
        ranking = needing(SCORES, self.chosen) + needing(PROBABILITIES, self.chosen)
        self.has_payoffs = any(isinstance(metric, Payoff) for metric in self.chosen)
        self.uses_predictions = bool(counting)
        self.uses_scores = estimated or bool(ranking) or (bool(counting) and self.decision_threshold is not None)
        require(scores or not self.uses_scores, f"y_pred_proba is needed for {listing(ranking or counting)}.")
        require(
            self.y_pred or self.decision_threshold is not None or not counting,
            f"y_pred is needed for {listing(counting)}." + " Or derive it with decision_threshold." * self.binary,
        )
        if self.has_payoffs:
            require(self.business_value_matrix is not None, "business_value needs business_value_matrix.")
            if self.binary and not isinstance(self.business_value_matrix, Mapping):
                _payoffs(self.business_value_matrix, [0, 1])

    def _score_columns(self) -> dict[Label, str]:
        scores = self.y_pred_proba or {}
        if isinstance(scores, str):
            return {1: scores}
        by_class = {plain(label): name for label, name in scores.items()}
        return {label: by_class[label] for label in sort_labels(by_class)}

    def class_columns(self) -> list[str]:
        return [self.y_true, self.y_pred] if self.y_pred and self.uses_predictions else [self.y_true]

    def classifier_columns(self) -> list[str]:
        scores = self._score_columns().values() if self.uses_scores else ()
        return [*self.class_columns(), *scores, *self.custom_columns(classifier=True)]

    def _classes(self, labels: Labels, before: list[Label]) -> list[Label]:
        if self.binary:
            positive = None if self.pos_label is None else plain(self.pos_label)
            return labels.binary(positive, before[0] if before else None)
        if not self.y_pred_proba:
            return labels.all_classes(before) or [0]
        labels.require_known(classes := list(self._score_columns()))
        return classes

    def _scores(self, source: Source, probabilities: bool) -> list[str]:
        names = self._score_columns().values()
        if not probabilities:
            read = source.sort_key if self.decision_threshold is None else source.number
            return [read(name) for name in names]
        remedy = "Probabilities are needed here: turn logits into probabilities first."
        return [
            source.bounded(name, 0, 1, f"Column {name!r} has a score outside [0, 1]", remedy, needed=False)
            for name in names
        ]

    def _thresholded(self, source: Source) -> str:
        # A 32-bit score of 0.7 is a little under the 64-bit 0.7, and is still meant to reach it.
        precision = np.float32 if source.raw(str(self.y_pred_proba)).type == "FLOAT" else float
        return f"CAST(score_1 >= {literal(float(precision(self.decision_threshold or 0)))} AS SMALLINT)"

    def classifier_layout(self, source: Source, model: Model) -> Layout:
        definitions, columns = self.definitions(source, classifier=True)
        has_truth = not (self.estimated and model) or source.has(self.y_true)
        named = {"y": self.y_true if has_truth else None, "p": self.y_pred if self.uses_predictions else None}
        probabilistic = bool(needing(PROBABILITIES, definitions))
        scores = self._scores(source, self.estimated or probabilistic) if self.uses_scores else []
        names, signed = [name for name in named.values() if name], self.binary and self.pos_label is None
        labels = (signed and Labels.of_zeros_and_ones(source, names)) or Labels.count(source, names)
        classes, closed = self._classes(labels, model.get("classes", [])), self.binary or bool(self.y_pred_proba)
        cell_keys = ["y"] + ["p"] * self.uses_predictions + ["scored"] * self.uses_scores
        countable, derived = not columns and not probabilistic, {}
        for alias, name in named.items():
            number = name and labels.class_number(name, classes, signed=signed, closed=closed)
            columns[alias] = number or "CAST(NULL AS SMALLINT)"

        classifier = Classifier(
            classes,
            self.binary,
            estimated=self.estimated,
            normalize_confusion_matrix=self.normalize_confusion_matrix,
            payoffs=_payoffs(self.business_value_matrix, classes) if self.has_payoffs else (),
            value_per_prediction=self.normalize_business_value is not None,
        )
        components = classifier.components(definitions)
        self.check_threshold_names(components)
        if scores:
            columns |= dict(zip(classifier.ranking.scores, scores, strict=True))
            derived["scored"] = render("values.scored", scores=classifier.ranking.scores)
        if self.uses_predictions and self.decision_threshold is not None:
            del columns["p"]
            derived["p"] = self._thresholded(source)
        return Layout(
            columns,
            components if has_truth else [component.without_realized() for component in components],
            {"classes": classes},
            derived,
            cell_keys=cell_keys if countable else None,
            ranking=classifier.ranking if scores else None,
            labelled="y",
            labels_complete=has_truth and labels.is_complete(self.y_true),
            score=classifier.ranking.scores[0] if scores else None,
            prediction="p" if self.uses_predictions else None,
        )


def _payoffs(matrix: Any, classes: Sequence[Label]) -> list[list[float]]:
    """[true][predicted], from a matrix in the classes' order, or a mapping: nested, or keyed by pairs of labels."""
    size = len(classes)
    try:
        if isinstance(matrix, Mapping):
            pairs = {
                (key, inner) if isinstance(row, Mapping) else key: value
                for key, row in matrix.items()
                for inner, value in (row.items() if isinstance(row, Mapping) else [(None, row)])
            }
            found = {tuple(_class_of(label, classes) for label in pair): value for pair, value in pairs.items()}
            matrix = [[found[true, said] for said in range(size)] for true in range(size)]
        payoffs = np.array(matrix, dtype=float)
    except (KeyError, TypeError, ValueError):
        payoffs = np.empty(0)
    if payoffs.shape != (size, size) or not np.isfinite(payoffs).all():
        raise InvalidArgumentsError(
            f"business_value_matrix must have a number for each true and predicted class of {listing(classes)}: "
            f"{size} rows of {size}, or a mapping from (true, predicted) labels."
        )
    return payoffs.tolist()


def _class_of(label: object, classes: Sequence[Label]) -> int | None:
    return 0 if label == -1 and classes == [0, 1] else position_of(plain(label), classes)
