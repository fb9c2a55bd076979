"""Regression metrics of arrays, through the same formulas and SQL as the calculators."""

import numbers
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from apportion.database.session import Session
from apportion.engine.reduction import Reduction, precisely
from apportion.engine.rows import Rows
from apportion.errors import InvalidDataError, UndefinedMetricError, require
from apportion.metrics.catalogue import REGRESSION
from apportion.metrics.regression import Multioutput, check_multioutput, regression_components, with_options
from apportion.metrics.sums import any_imprecise
from apportion.plan.layout import Layout
from apportion.plan.plan import Plan


def _numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InvalidDataError(f"{name} must be a flat sequence or a 2-D array of numbers: {error}") from None
    if not array.size or array.ndim not in (1, 2):
        raise InvalidDataError(
            f"{name} must be a flat sequence or a 2-D array, and not empty; its shape is {array.shape}."
        )
    if not np.isfinite(array).all():
        raise InvalidDataError(
            f"{name} has {(~np.isfinite(array)).sum():,} values that are not finite. Remove those rows."
        )
    return array


def _table(y_true: ArrayLike, y_pred: ArrayLike, output_count: int, sample_weight: ArrayLike | None) -> pa.Table:
    whole = isinstance(output_count, numbers.Integral) and output_count >= 1
    require(whole, f"output_count must be a whole number of at least 1, not {output_count!r}.")
    truth, prediction = _numbers(y_true, "y_true"), _numbers(y_pred, "y_pred")
    counts = {array.shape[1] for array in (truth, prediction) if array.ndim == 2} | ({output_count} - {1})
    count = min(counts, default=1)
    if len(counts) > 1 or truth.size != prediction.size or truth.size % count:
        raise InvalidDataError(
            f"y_true of shape {truth.shape} and y_pred of shape {prediction.shape} are not the same number of rows "
            f"of {max(counts, default=1)} outputs. Check their lengths and output_count."
        )
    columns: dict[str, np.ndarray] = {}
    for prefix, array in (("y", truth), ("y_hat", prediction)):
        columns |= {f"{prefix}_{index}": column for index, column in enumerate(array.reshape(-1, count).T)}
    if sample_weight is not None:
        columns["w"] = weight = _numbers(sample_weight, "sample_weight")
        if weight.shape != (truth.size // count,) or weight.min() < 0 or not weight.any():
            raise InvalidDataError(
                f"sample_weight must have one weight for each of the {truth.size // count:,} rows, none negative "
                "and not all 0."
            )
    # In batches, which DuckDB scans in parallel.
    return pa.Table.from_batches(pa.table(columns).to_batches(max_chunksize=500_000))


def _evaluate(metric: str, table: pa.Table, multioutput: Multioutput = "raw_values", **options: Any) -> np.ndarray:
    """Each output's value and then, unless `multioutput` is raw_values, their combination."""
    names = [name for name in table.column_names if name.startswith("y_hat")]
    definition = with_options(REGRESSION[metric], **options) if options else REGRESSION[metric]
    components = regression_components(definition, names, check_multioutput(multioutput, len(names), [definition]))
    if table.num_rows < 2 and options.get("zero_division") == "raise":
        raise UndefinedMetricError(f"{metric} is undefined for fewer than two samples.")

    def attempt(rows: Rows) -> tuple[None, pa.Table]:
        reduction = Reduction(rows, Layout({}, components))
        values = f"SELECT {any_imprecise(reduction.formulas)} AS imprecise, COLUMNS('^value_') FROM chunks"
        return None, session.small_arrow(reduction.reduced(rows).select(values))

    session, weighted = Session(), "w" in table.column_names
    rows = Rows(session, Plan(quick_variance=True), (), session.register(table), weighted=weighted)
    _, *values = precisely(rows.add("whole", {"chunk": "0"}), attempt)[1].to_pylist()[0].values()
    return np.array(values, dtype=float)


def r2_per_output(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    output_count: int = 1,
    sample_weight: ArrayLike | None = None,
    force_finite: bool = True,
    zero_division: str | float = "nan",
) -> np.ndarray:
    """R² of each output, from 2-D arrays or from flat row-major sequences of `output_count` outputs."""
    table = _table(y_true, y_pred, output_count, sample_weight)
    return _evaluate("r2", table, force_finite=force_finite, zero_division=zero_division)


def r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    output_count: int = 1,
    sample_weight: ArrayLike | None = None,
    force_finite: bool = True,
    zero_division: str | float = "nan",
    multioutput: Multioutput = "uniform_average",
) -> float | np.ndarray:
    """R² combined over the outputs, or with `multioutput="raw_values"` that of each."""
    table = _table(y_true, y_pred, output_count, sample_weight)
    values = _evaluate("r2", table, multioutput, force_finite=force_finite, zero_division=zero_division)
    return values if isinstance(multioutput, str) and multioutput == "raw_values" else float(values[-1])


def explained_variance_per_output(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    output_count: int = 1,
    sample_weight: ArrayLike | None = None,
    force_finite: bool = True,
    zero_division: str | float = "nan",
) -> np.ndarray:
    """The explained variance of each output. The arguments are those of `r2_per_output`."""
    table = _table(y_true, y_pred, output_count, sample_weight)
    return _evaluate("explained_variance", table, force_finite=force_finite, zero_division=zero_division)


def mean_squared_error_per_output(
    y_true: ArrayLike, y_pred: ArrayLike, output_count: int = 1, sample_weight: ArrayLike | None = None
) -> np.ndarray:
    """The mean squared error of each output. The arguments are those of `r2_per_output`."""
    return _evaluate("mse", _table(y_true, y_pred, output_count, sample_weight))
