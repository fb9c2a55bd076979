"""PCA of the standardized reference, and the distance of a row from its reconstruction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.database.session import Batches
from apportion.database.templates import literal
from apportion.engine.rows import Rows
from apportion.errors import InvalidDataError, choose
from apportion.models.features import count_levels, feature_names, matrix
from apportion.options import checked
from apportion.plan.layout import Model

_AGGREGATES = {"mean": "avg", "median": "median", "most_frequent": "mode", "constant": "avg"}


@dataclass(frozen=True)
class Imputer:
    strategy: str
    fill_value: Any = None

    @classmethod
    def of(cls, given: Any, option: str, strategies: Sequence[str]) -> "Imputer":
        """From a strategy's name, or from anything with a SimpleImputer's two attributes."""
        strategy = getattr(given, "strategy", strategies[0] if given is None else given)
        checked(f"The strategy of {option}", strategy, str)
        choose(f"strategy of {option}", strategy, strategies)
        fill_value = getattr(given, "fill_value", None)
        return cls(strategy, fill_value.item() if isinstance(fill_value, np.generic) else fill_value)


def _learn_category(counts: dict[str, int], total: int, imputer: Imputer) -> dict[str, Any]:
    filler = str(imputer.fill_value) if imputer.strategy == "constant" else next(iter(counts), "")
    counts[filler] = counts.get(filler, 0) + total - sum(counts.values())
    shares = {level: count / total for level, count in counts.items()}
    centre = sum(share**2 for share in shares.values())
    return {"levels": list(shares), "shares": list(shares.values()), "fill": shares[filler], "centre": centre}


def _centred(rows: Rows, columns: Sequence[dict[str, Any]]) -> Rows:
    features = {}
    for index, column in enumerate(columns):
        value = f"input_{index}"
        if "levels" in column:
            value = rows.encode(value, column["levels"], column["shares"], 0.0)
        features[f"feature_{index}"] = f"coalesce({value}, {literal(column['fill'])}) - {literal(column['centre'])}"
    return rows.add("centred", features, without=[f"input_{index}" for index in range(len(columns))])


def fit_projection(
    rows: Rows, categorical: Sequence[bool], n_components: float, continuous: Imputer, discrete: Imputer
) -> Model:
    numeric = [f"input_{index}" for index, is_category in enumerate(categorical) if not is_category]
    total, *fills = rows.session.one(
        rows.query("models/projection.fills", columns=numeric, aggregate=_AGGREGATES[continuous.strategy])
    )
    centres = dict(zip(numeric, fills, strict=True))
    columns, empty = [], []
    for index, is_category in enumerate(categorical):
        if is_category:
            counts = dict(count_levels(rows, f"input_{index}"))
            empty.append(not counts)
            columns.append(_learn_category(counts, total, discrete))
            continue
        empty.append(centres[f"input_{index}"] is None)
        centre = centres[f"input_{index}"] or 0.0
        fill = float(continuous.fill_value or 0) if continuous.strategy == "constant" else centre
        columns.append({"fill": fill, "centre": centre})

    names = feature_names(len(columns))
    count, first, second = 0, np.zeros(len(names)), np.zeros((len(names), len(names)))
    with rows.session.stream(_centred(rows, columns).only("features", names).everything()) as reader:
        for batch in reader:
            values = matrix(batch, names)
            values = values if np.isfinite(values).all() else values[np.isfinite(values).all(axis=1)]
            count, first, second = count + len(values), first + values.sum(axis=0), second + values.T @ values
    if count < 2:
        raise InvalidDataError(f"PCA needs at least 2 reference rows without infinities, and there are {count}.")
    mean = first / count
    covariance = second / count - np.outer(mean, mean)
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    for index, column in enumerate(columns):
        column["centre"] += float(mean[index])
        if scale[index] <= 1e-13 * abs(column["centre"]):
            # A constant keeps its own units, and a column that the reference never has is left out.
            scale[index] = np.inf if empty[index] else 1
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    explained = np.cumsum(variances[::-1]) / (variances.sum() or 1)
    kept = int(n_components) if n_components >= 1 else int(np.searchsorted(explained, n_components, side="right")) + 1
    # The residual lies along the axes that are dropped, so its length needs only those.
    return {"columns": columns, "residual": axes[:, : max(len(names) - kept, 0)] / scale[:, None]}


def with_errors(rows: Rows, model: Model) -> Rows:
    """Add `x`, the reconstruction error."""
    residual, names = model["residual"], feature_names(len(model["columns"]))
    rows = _centred(rows, model["columns"])
    spelled = residual.size <= rows.plan.spelled_products
    if spelled or rows.portable or not rows.plan.spelled_products:
        return rows.then("models/projection.errors", "scored", names=names, axes=residual.T.tolist(), spelled=spelled)

    def project(batches: Batches) -> Batches:
        for batch in batches:
            with np.errstate(invalid="ignore"):
                errors = np.linalg.norm(matrix(batch, names) @ residual, axis=1)
            yield batch.append_column("x", pa.array(errors))

    return rows.through_python("PCA", project, ["x"]).add("scored", {}, without=names)
