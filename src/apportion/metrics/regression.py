"""Components of a regressor: one an output, and their combination. The rows have `y_<k>` and `y_hat_<k>`."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from apportion.database.templates import add, literal
from apportion.errors import choose, require
from apportion.metrics.components import Component
from apportion.metrics.shapes import Additive, Definition, VarianceShare
from apportion.metrics.sums import Formula, Inputs, Sums, any_imprecise

Multioutput = str | Sequence[float]


def with_options(definition: Definition, force_finite: bool, zero_division: str | float) -> Definition:
    zero_division = "nan" if zero_division != zero_division else zero_division
    choose("zero_division", zero_division, ("nan", "raise", 0, 1))
    if not isinstance(definition, VarianceShare):
        return definition
    return replace(definition, force_finite=force_finite, zero_division=zero_division)


def check_multioutput(how: Any, outputs: int, definitions: Sequence[Definition]) -> Multioutput:
    if isinstance(how, str):
        choose("multioutput", how, ("uniform_average", "variance_weighted", "raw_values"))
        others = [definition.name for definition in definitions if not isinstance(definition, VarianceShare)]
        require(
            how != "variance_weighted" or not others,
            f"multioutput='variance_weighted' is for r2 and explained_variance, not for {', '.join(others)}.",
        )
        return how
    weights = list(how) if isinstance(how, Iterable) else []
    usable = all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights) and any(weights)
    require(
        usable and len(weights) == outputs,
        f"multioutput must have one weight for each of the {outputs} outputs, none negative and not all 0.",
    )
    return [float(weight) for weight in weights]


def output_inputs(y: str, y_hat: str) -> Inputs:
    return Inputs({"y": y, "y_hat": y_hat}, f"({y} - {y_hat})")


def _variance_weights(definition: VarianceShare, outputs: list[Inputs], sums: Sums) -> tuple[list[str], list[str]]:
    """Each output's share of the variance, and the derivative of its variance by a row's weight, over the whole."""
    truths = [definition.truth(inputs, sums) for inputs in outputs]
    whole = add(total for _, total, _ in truths)
    return (
        [f"coalesce({total} / nullif({whole}, 0), {literal(1 / len(outputs))})" for _, total, _ in truths],
        [f"coalesce({row} / nullif({whole}, 0), 0)" for row, _, _ in truths],
    )


def _combine(definition: Definition, outputs: list[Inputs], multioutput: Multioutput, sums: Sums) -> Formula:
    parts = [definition.formula(inputs, sums) for inputs in outputs]
    slopes: list[str] = []
    if multioutput == "variance_weighted":
        assert isinstance(definition, VarianceShare)
        weights, slopes = _variance_weights(definition, outputs, sums)
    else:
        given = [1.0] * len(parts) if isinstance(multioutput, str) else multioutput
        weights = [literal(weight / sum(given)) for weight in given]
    weighted = list(zip(weights, parts, strict=True))
    value = add(f"{weight} * {part.value}" for weight, part in weighted)
    witness = f"coalesce({', '.join(part.witness for part in parts)})"
    rows, whole = sums.count(witness), sums.weight(witness)

    def row_value(weight: str, part: Formula) -> str:
        # Scaled so that the rows reduce as one output's do, even where outputs lack different labels.
        scale = f" * {value} / nullif({part.value}, 0)" if getattr(definition, "root", False) else ""
        return f"coalesce({weight} * {part.contribution} * {whole} / {part.weight}{scale}, 0)"

    def where_used(terms: list[str]) -> str:
        return f"(CASE WHEN {witness} IS NOT NULL THEN {add(terms)} END)"

    influence = where_used(
        [f"coalesce({weight} * {part.influence}, 0)" for weight, part in weighted]
        + [f"({part.value} - {value}) * {slope}" for part, slope in zip(parts, slopes, strict=False)]
    )
    contribution = where_used([row_value(weight, part) for weight, part in weighted])
    cause = literal("an output's value is undefined")
    error = sums.unit_error(influence, rows)
    return Formula(value, rows, cause, contribution, influence, error, imprecise=any_imprecise(parts))


def regression_components(definition: Definition, names: Sequence[str] | None, how: Multioutput) -> list[Component]:
    """`names` are the outputs' columns, or None for a model with a single output."""
    if names is None or (isinstance(definition, Additive) and definition.custom):
        return [Component.of(definition, output_inputs("y_0", "y_hat_0"))]
    outputs = [output_inputs(f"y_{index}", f"y_hat_{index}") for index in range(len(names))]
    components = [
        replace(Component.of(definition, inputs, name), label=f"{definition.name}_{name}")
        for name, inputs in zip(names, outputs, strict=True)
    ]
    if how == "raw_values":
        return components
    combined = functools.partial(_combine, definition, outputs, how)
    return [*components, Component(definition, definition.name, None, definition.name, combined)]
