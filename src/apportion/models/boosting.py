"""Chooses, tunes and fits the tree models of DLE and the domain classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.errors import InvalidArgumentsError, choose, require

SEED = 0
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
            own is None or (hasattr(own, "fit") and hasattr(own, method)),
            f"model must be a scikit-learn-style estimator, with fit and {method}.",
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
            if hasattr(estimator, "get_params") and estimator.get_params().get("random_state", SEED) is None:
                given.setdefault("random_state", SEED)
        return estimator.set_params(**given) if given else estimator

    def tuned(self, estimator: Any, features: np.ndarray, target: np.ndarray, scoring: str) -> Any:
        """The estimator with the best of a few random settings, tried on a bounded sample."""
        if not self.tune_hyperparameters:
            return estimator
        from sklearn.model_selection import RandomizedSearchCV

        rows = np.random.default_rng(SEED).permutation(len(target))[:_TUNING_ROWS]
        config = _SEARCH | dict(self.hyperparameter_tuning_config or {})
        search = RandomizedSearchCV(estimator, **config, scoring=scoring, cv=3, refit=False, random_state=SEED)
        return estimator.set_params(**search.fit(features[rows], target[rows]).best_params_)


def fit(estimator: Any, features: np.ndarray, target: np.ndarray, weight: np.ndarray | None = None) -> Any:
    # A feature that is never there teaches nothing, and histogram boosting cannot bin it.
    features = np.where(np.isnan(features).all(axis=0), 0, features)
    try:
        return estimator.fit(features, target, **({} if weight is None else {"sample_weight": weight}))
    except (TypeError, ValueError) as error:
        raise InvalidArgumentsError(
            f"{type(estimator).__name__} could not be fitted. Check model and hyperparameters. {error}"
        ) from error
