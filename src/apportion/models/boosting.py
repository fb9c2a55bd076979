"""Chooses, tunes and fits the tree models of DLE and the domain classifier."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.errors import InvalidArgumentsError, choose, require
from apportion.models.repeating import SEED, repeatably, seeded

_FEWEST_VALUES = 20  # The smallest leaf by default. With fewer, a split for validation could leave none to train on.
_TUNING_ROWS = 20_000
_SEARCH = {
    "n_iter": 10,
    "param_distributions": {
        "learning_rate": [0.03, 0.06, 0.1, 0.2, 0.3],
        "max_leaf_nodes": [4, 8, 16, 31],
        "min_samples_leaf": [10, 20, 50, 200],
        "l2_regularization": [0.0, 1.0, 10.0],
    },
}
# NannyML's users bring LightGBM's names.
_SYNONYMS = {
    "n_estimators": "max_iter",
    "num_leaves": "max_leaf_nodes",
    "min_child_samples": "min_samples_leaf",
    "reg_lambda": "l2_regularization",
    "colsample_bytree": "max_features",
}


@dataclass(kw_only=True, eq=False, repr=False)
class ModelOptions:
    model: Any = None
    hyperparameters: Mapping[str, Any] | None = None
    tune_hyperparameters: bool = False
    hyperparameter_tuning_config: Mapping[str, Any] | None = None

    def check_model(self, method: str) -> None:
        own, search = self.model, self.hyperparameter_tuning_config or {}
        require(
            own is None or (hasattr(own, "fit") and hasattr(own, method) and not isinstance(own, type)),
            f"model must be an instance of a scikit-learn-style estimator, with fit and {method}.",
        )
        for key in search:
            choose("key of hyperparameter_tuning_config", key, _SEARCH)
        require(
            own is None or not self.tune_hyperparameters or "param_distributions" in search,
            "To tune a model of your own, give hyperparameter_tuning_config={'param_distributions': ...}.",
        )

    def new_estimator(self, categorical: Sequence[bool], *, classifier: bool, **defaults: Any) -> Any:
        from sklearn.base import clone
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        given = dict(self.hyperparameters or {})
        if self.model is None:
            booster = HistGradientBoostingClassifier if classifier else HistGradientBoostingRegressor
            estimator = booster(categorical_features=list(categorical), random_state=SEED, **defaults)
            given = {_SYNONYMS.get(name, name): value for name, value in given.items()}
            for name in given:
                choose("hyperparameter", name, estimator.get_params())
        else:
            estimator = clone(self.model, safe=False)
        with _blamed(estimator):
            return seeded(estimator.set_params(**copy.deepcopy(given)) if given else estimator)

    def tuned(self, estimator: Any, features: np.ndarray, target: np.ndarray, scoring: str) -> Any:
        """The estimator with the best of a few random settings, tried on a bounded sample."""
        if not self.tune_hyperparameters:
            return estimator
        from sklearn.model_selection import RandomizedSearchCV

        rows = np.random.default_rng(SEED).permutation(len(target))[:_TUNING_ROWS]
        config = _SEARCH | dict(self.hyperparameter_tuning_config or {})
        search = RandomizedSearchCV(estimator, **config, scoring=scoring, cv=3, refit=False, random_state=SEED)
        with repeatably(estimator):
            return estimator.set_params(**fit(search, features[rows], target[rows]).estimator.best_params_)


@dataclass(frozen=True)
class Trained:
    """An estimator that sees a constant in place of each feature that was empty, or nearly, in its training rows."""

    estimator: Any
    empty: np.ndarray

    def seen(self, features: np.ndarray) -> np.ndarray:
        return np.where(self.empty, 0, features) if self.empty.any() else features

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.estimator.predict(self.seen(features))

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self.estimator.predict_proba(self.seen(features))


def fit(estimator: Any, features: np.ndarray, target: np.ndarray, weight: np.ndarray | None = None) -> Trained:
    """A feature that is hardly ever there teaches nothing, and histogram boosting cannot bin it."""
    trained = Trained(estimator, (~np.isnan(features)).sum(axis=0) < min(_FEWEST_VALUES, len(features) / 2))
    with _blamed(estimator), repeatably(estimator):
        estimator.fit(trained.seen(features), target, **({} if weight is None else {"sample_weight": weight}))
    return trained


@contextlib.contextmanager
def _blamed(estimator: Any) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InvalidArgumentsError(
            f"{type(estimator).__name__} could not be fitted. Check model and hyperparameters. {error}"
        ) from error
