"""Every built-in metric. The calculators, the macros, exported SQL and the reference page all come from here.

Classification formulas use a row's cells tp, fp, fn and tn, its truth t and its score s. Regression formulas use y
and y_hat, and those of one column use x.
"""

import sys
from typing import TypeVar

from apportion.metrics.shapes import (
    Additive,
    Definition,
    Quantile,
    Ranked,
    Score,
    StandardDeviation,
    VarianceShare,
)

AnyDefinition = TypeVar("AnyDefinition", bound=Definition)

_EPSILON = repr(sys.float_info.epsilon)
_SQUARED_ERROR = "(y - y_hat) * (y - y_hat)"
_SQUARED_LOG_ERROR = "(ln(1 + y) - ln(1 + y_hat)) * (ln(1 + y) - ln(1 + y_hat))"
_NO_LOGARITHM = "an input is infinite, or at or below -1"


def _by_name(*definitions: AnyDefinition) -> dict[str, AnyDefinition]:
    return {definition.name: definition for definition in definitions}


def _distance(name: str, summary: str, highest: float | None, null_power: float = 0.5) -> Definition:
    return Definition(name, summary=summary, range=(0, highest), direction="lower", null_power=null_power)


def _surprise(probability: str) -> str:
    return f"-ln(CASE WHEN {probability} < {_EPSILON} THEN {_EPSILON} ELSE {probability} END)"


# fmt: off
CLASSIFICATION: dict[str, Definition] = _by_name(
    Ranked("roc_auc", summary="The chance that a positive is scored above a negative, ties at half",
           range=(0, 1), direction="higher", macro="roc_auc_score",
           summand="t * (0.5e0 * weight_above + 0.5e0 * weight_over)",
           value="1 - (total - positive * positive / 2) / nullif(positive * negative, 0)",
           row="t * beaten + (1 - t) * beaten_by",
           influence="t * (beaten - value) / positive + (1 - t) * (beaten_by - value) / negative"),
    Ranked("average_precision", summary="The mean, over the positives, of the precision at their score",
           range=(0, 1), direction="higher", macro="average_precision_score", shares=True,
           summand="t * precision_at",
           value="total / nullif(positive, 0)",
           row="(t * (1 + precision_at) - (1 - t) * penalty) / (2 * positive)",
           influence="(t * (precision_at - value + penalty) - precision_penalty) / positive"),
    Additive("accuracy", summary="The share of predictions that are right",
             range=(0, 1), direction="higher", macro="accuracy_score",
             numerator="tp + tn", summed="tp"),
    Additive("precision", summary="The share of predicted positives that are positive",
             range=(0, 1), direction="higher", macro="precision_score",
             numerator="tp", denominator="tp + fp", undefined="no row is predicted positive"),
    Additive("recall", summary="The share of positives that are predicted positive",
             range=(0, 1), direction="higher", macro="recall_score",
             numerator="tp", denominator="tp + fn", signed="tp - fn", undefined="no row is positive"),
    Additive("specificity", summary="The share of negatives that are predicted negative",
             range=(0, 1), direction="higher", macro="specificity_score",
             numerator="tn", denominator="tn + fp", signed="tn - fp", undefined="no row is negative"),
    Additive("f1", summary="The harmonic mean of precision and recall",
             range=(0, 1), direction="higher", macro="f1_score",
             numerator="2 * tp", denominator="2 * tp + fp + fn", signed="tp - fn",
             undefined="no row is positive or predicted positive"),
    Additive("confusion_matrix", summary="The weight of the rows with each true and predicted class",
             range=(0, None), shares=True,
             numerator="cell", denominator=None, undefined="the class to normalize by has no rows"),
    Additive("business_value", summary="The payoff of the predictions, from `business_value_matrix`",
             direction="higher", shares=True,
             numerator="payoff", denominator=None),
    Additive("log_loss", summary="The mean negative logarithm of the probability given to the true class",
             range=(0, None), direction="lower", macro="log_loss",
             numerator=_surprise("abs(1 - t - s)"), summed=f"t * {_surprise('s')}"),
    Additive("brier_score", summary="The mean squared error of the probabilities",
             range=(0, None), direction="lower", macro="brier_score_loss",
             numerator="(t - s) * (t - s)", summed="(t - s) * (t - s)"),
)

REGRESSION: dict[str, Definition] = _by_name(
    Additive("mae", summary="Mean absolute error",
             range=(0, None), direction="lower", macro="mean_absolute_error",
             numerator="abs(y - y_hat)"),
    Additive("mape", summary="Mean absolute error as a share of the truth",
             range=(0, None), direction="lower", macro="mean_absolute_percentage_error",
             numerator=f"abs(y - y_hat) / greatest(abs(y), {_EPSILON})"),
    Additive("mse", summary="Mean squared error",
             range=(0, None), direction="lower", macro="mean_squared_error",
             numerator=_SQUARED_ERROR),
    Additive("msle", summary="Mean squared error of log(1 + value)",
             range=(0, None), direction="lower", macro="mean_squared_log_error",
             numerator=_SQUARED_LOG_ERROR, undefined=_NO_LOGARITHM),
    Additive("rmse", summary="The square root of `mse`",
             range=(0, None), direction="lower", macro="root_mean_squared_error",
             numerator=_SQUARED_ERROR, root=True),
    Additive("rmsle", summary="The square root of `msle`",
             range=(0, None), direction="lower", macro="root_mean_squared_log_error",
             numerator=_SQUARED_LOG_ERROR, root=True, undefined=_NO_LOGARITHM),
    VarianceShare("r2", summary="One less the mean squared error over the truth's variance",
                  range=(None, 1), direction="higher", macro="r2_score", centre_errors=False),
    VarianceShare("explained_variance", summary="One less the errors' variance over the truth's",
                  range=(None, 1), direction="higher", macro="explained_variance_score", centre_errors=True),
)

COLUMN: dict[str, Definition] = _by_name(
    Additive("missing_values", summary="The share, or number, of values that are NULL or NaN",
             range=(0, 1), direction="lower", numerator="x"),
    Additive("unseen_values", summary="The share, or number, of values that the reference lacks",
             range=(0, 1), direction="lower", numerator="x"),
    Additive("out_of_range_values", summary="The share, or number, of values outside the reference's range",
             range=(0, 1), direction="lower", numerator="x"),
    Additive("avg", summary="The mean", numerator="x", compensated=True),
    Additive("sum", summary="The sum", numerator="x", denominator=None, compensated=True),
    Additive("rows_count", summary="The number of rows", range=(0, None), numerator="x", denominator=None),
    StandardDeviation("std", summary="The sample standard deviation", range=(0, None)),
    Quantile("lower_quartile", summary="The exact 25th percentile", level=0.25),
    Quantile("median", summary="The exact median", level=0.5),
    Quantile("upper_quartile", summary="The exact 75th percentile", level=0.75),
    Definition("distinct_values", summary="The number of categories", range=(0, None)),
)

MULTIVARIATE: dict[str, Definition] = _by_name(
    Score("reconstruction_error", summary="The mean distance of a row from its PCA reconstruction",
          range=(0, None), direction="lower", numerator="x", has_error=True),
    Score("domain_classifier_auroc", summary="How well a classifier tells the chunk from the reference",
          range=(0, 1), direction="lower", numerator="x", has_error=False),
)

# sql/drift.sql.jinja has a macro of the same name for each.
UNIVARIATE: dict[str, Definition] = _by_name(
    _distance("kolmogorov_smirnov", "The largest gap between the cumulative distributions", 1),
    _distance("wasserstein", "The area between the cumulative distributions", None),
    _distance("jensen_shannon", "The Jensen-Shannon distance, base 2", 1),
    _distance("hellinger", "The Hellinger distance", 1),
    _distance("l_infinity", "The largest change in one category's share", 1),
    _distance("chi2", "The chi-square statistic; it alerts when p < 0.05", None, null_power=0),
    _distance("psi", "The population stability index", None, null_power=1),
)
# fmt: on
