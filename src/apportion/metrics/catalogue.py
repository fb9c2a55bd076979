"""Every built-in metric. The calculators, the macros, exported SQL and the reference page all come from here.

Classification formulas use a row's cells tp, fp, fn and tn, its truth t and its score s. Regression formulas use y
and y_hat, and those of one column use x.
"""

import re
import sys
from collections.abc import Mapping
from typing import TypeVar

from apportion.errors import unknown
from apportion.metrics.ranked import Ranked, share_among_top
from apportion.metrics.shapes import (
    PREDICTIONS,
    PROBABILITIES,
    Additive,
    ConfusionMatrix,
    Definition,
    Distance,
    Grouped,
    Parameter,
    Payoff,
    Quantile,
    Score,
    StandardDeviation,
    VarianceShare,
)

AnyDefinition = TypeVar("AnyDefinition", bound=Definition)

_EPSILON = repr(sys.float_info.epsilon)
_SQUARED_ERROR = "(y - y_hat) * (y - y_hat)"
_SQUARED_LOG_ERROR = "(ln(1 + y) - ln(1 + y_hat)) * (ln(1 + y) - ln(1 + y_hat))"
_NO_LOGARITHM = "an input is infinite, or at or below -1"
_ROWS = Parameter("200", "a whole number of at least 1", lambda k: k >= 1 and k.is_integer())
_TOP = "least({k} * chunks, positive + negative)"
# The rate of positives around the cut, which is what a row that leaves the top makes way for.
_AT_CUT = f"coalesce(near / nullif(least(1.25e0 * {_TOP}, positive + negative) - 0.75e0 * {_TOP}, 0), 0)"


def _by_name(*definitions: AnyDefinition) -> dict[str, AnyDefinition]:
    """One with a parameter is listed by its example."""
    examples = (one.at(one.parameter.example) if one.parameter else one for one in definitions)
    return {definition.name: definition for definition in examples}


def find(name: str, group: Mapping[str, Definition], kind: str) -> Definition:
    """The metric of that name, with the number in it if it takes one."""
    if name in group:
        return group[name]
    for family in filter(None, (definition.family for definition in group.values())):
        if found := re.fullmatch(r"(\d+(?:\.\d+)?)".join(map(re.escape, family.name.split("{k}"))), name):
            return family.at(found[1])
    raise unknown(kind, name, group)


def _distance(name: str, summary: str, highest: float | None, null_power: float = 0.5) -> Definition:
    return Distance(name, summary=summary, range=(0, highest), direction="lower", null_power=null_power)


def _surprise(probability: str) -> str:
    return f"-ln(CASE WHEN {probability} < {_EPSILON} THEN {_EPSILON} ELSE {probability} END)"


# fmt: off
CLASSIFICATION: dict[str, Definition] = _by_name(
    Ranked("roc_auc", summary="The chance that a positive is scored above a negative, ties at half",
           range=(0, 1), direction="higher", macro="roc_auc_score", positives_only=True,
           totals={"ranks": "t * (weight_above + weight_over) / 2"},
           value="1 - (ranks - positive * positive / 2) / (positive * negative)",
           row="t * beaten + (1 - t) * beaten_by",
           influence="t * (beaten - value) / positive + (1 - t) * (beaten_by - value) / negative"),
    Ranked("average_precision", summary="The mean, over the positives, of the precision at their score",
           range=(0, 1), direction="higher", macro="average_precision_score", positives_only=True, shares=True,
           totals={"precisions": "t * precision_at"},
           value="precisions / positive",
           row="(t * (1 + precision_at) - (1 - t) * penalty) / (2 * positive)",
           influence="(t * (precision_at - value + penalty) - precision_penalty) / positive"),
    Ranked("precision@{k}", summary="The share of positives among the {k} highest scores", parameter=_ROWS,
           range=(0, 1), direction="higher", positives_only=True, shares=True,
           needs_both_classes=False, counts_rows=True, depends_on_size=True,
           totals={"hits": f"t * {share_among_top(_TOP)}",
                   "near": f"t * ({share_among_top(f'1.25e0 * {_TOP}')} - {share_among_top(f'0.75e0 * {_TOP}')})"},
           value=f"hits / {_TOP}",
           row=f"t * {share_among_top(_TOP)} / {_TOP}",
           influence=f"(t - {_AT_CUT}) * {share_among_top(_TOP)} / {_TOP} "
                     f"- (value - {_AT_CUT}) / (positive + negative)"),
    Additive("accuracy", summary="The share of predictions that are right",
             range=(0, 1), direction="higher", macro="accuracy_score", needs=PREDICTIONS,
             numerator="tp + tn", summed="tp"),
    Additive("precision", summary="The share of predicted positives that are positive",
             range=(0, 1), direction="higher", macro="precision_score", needs=PREDICTIONS, absent_class_is_zero=True,
             numerator="tp", denominator="tp + fp", undefined="no row is predicted positive"),
    Additive("recall", summary="The share of positives that are predicted positive",
             range=(0, 1), direction="higher", macro="recall_score", needs=PREDICTIONS, absent_class_is_zero=True,
             numerator="tp", denominator="tp + fn", signed="tp - fn", undefined="no row is positive"),
    Additive("specificity", summary="The share of negatives that are predicted negative",
             range=(0, 1), direction="higher", macro="specificity_score", needs=PREDICTIONS,
             numerator="tn", denominator="tn + fp", signed="tn - fp", undefined="no row is negative"),
    Additive("f1", summary="The harmonic mean of precision and recall",
             range=(0, 1), direction="higher", macro="f1_score", needs=PREDICTIONS, absent_class_is_zero=True,
             numerator="2 * tp", denominator="2 * tp + fp + fn", signed="tp - fn",
             undefined="no row is positive or predicted positive"),
    ConfusionMatrix("confusion_matrix", summary="The weight of the rows with each true and predicted class",
                    range=(0, None), shares=True, needs=PREDICTIONS,
                    numerator="cell", denominator=None, undefined="the class to normalize by has no rows"),
    Payoff("business_value", summary="The payoff of the predictions, from `business_value_matrix`",
           direction="higher", shares=True, needs=PREDICTIONS,
           numerator="payoff", denominator=None),
    Additive("log_loss", summary="The mean negative logarithm of the probability given to the true class",
             range=(0, None), direction="lower", macro="log_loss", needs=PROBABILITIES,
             numerator=_surprise("abs(1 - t - s)"), summed=f"t * {_surprise('s')}"),
    Additive("brier_score", summary="The mean squared error of the probabilities",
             range=(0, None), direction="lower", macro="brier_score_loss", needs=PROBABILITIES,
             numerator="(t - s) * (t - s)", summed="(t - s) * (t - s)"),
    # A gap within its noise of 0 varies less once it is taken as absolute: as a folded normal does, which this fits.
    Grouped("calibration_error", summary="The mean gap between score and positive rate, in ten bins of equal width",
            range=(0, 1), direction="lower", needs=PROBABILITIES, depends_on_size=True,
            by="CAST(greatest(ceil(10 * s), 1) AS TINYINT)", totals={"gap": "t - s", "noise": "w * (t - s) * (t - s)"},
            numerator="sign(gap) * CAST(gap * gap > 1e-24 * noise AS TINYINT) * (t - s)",  # Rounding has no sign.
            damping="sqrt(1 - 0.637e0 * exp(-0.56e0 * gap * gap / greatest(noise * chunks, 1e-300)))"),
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

# sql/calculators/drift.sql.jinja has a macro of the same name for each.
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
