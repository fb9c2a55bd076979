"""The few shapes that a metric can have, and how each becomes a formula."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from apportion.database.templates import literal, render
from apportion.errors import require
from apportion.metrics.sums import Deviation, Formula, Inputs, Sums

INFINITE = "an input is infinite"
PREDICTIONS, SCORES, PROBABILITIES = "predictions", "scores", "probabilities"
Range = tuple[float | None, float | None]


def _usable(inputs: Inputs, sums: Sums) -> str:
    """The witness, which for a column is its value and for a regressor its error."""
    return render("values.finite", value=inputs.witness) if sums.pooled else inputs.witness


@dataclass(frozen=True)
class Parameter:
    """A number in a metric's name. The name, the summary and the formulas have `{k}` in its place."""

    example: str
    described: str
    accepts: Callable[[float], bool]


@dataclass(frozen=True)
class Definition:
    name: str
    _: KW_ONLY
    summary: str = ""
    range: Range = (None, None)
    direction: str | None = None
    """'higher' or 'lower', whichever is better."""
    macro: str | None = None
    """The name of its aggregate macro."""
    null_power: float | None = None
    """For a distance: without any drift, it falls as the rows to this power."""
    needs: str | None = None
    """What it reads of a classifier besides the truth: its PREDICTIONS, SCORES or PROBABILITIES."""
    depends_on_size: bool = False
    """Fewer rows of the same kind give another value."""
    parameter: Parameter | None = None
    family: Any = field(default=None, compare=False, repr=False)
    """The entry whose parameter this one has filled in."""

    is_sum_of_parts: ClassVar[bool] = False
    """What it needs of a chunk follows from what it needs of any parts of that chunk."""

    @property
    def is_total(self) -> bool:
        return False

    @property
    def error_power(self) -> float:
        """The sampling error grows as the rows to this power."""
        return 0.5 if self.is_total else -0.5

    @property
    def sql_name(self) -> str:
        return re.sub(r"\W", "_", self.name)

    def at(self, number: str) -> Self:
        """With its parameter filled in."""
        assert self.parameter
        name, summary = (text.replace("{k}", number) for text in (self.name, self.summary))
        require(self.parameter.accepts(float(number)), f"The number in {name!r} must be {self.parameter.described}.")

        def filled(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: filled(formula) for key, formula in value.items()}
            return value.replace("{k}", literal(float(number))) if isinstance(value, str) else value

        formulas: dict[str, Any] = {one.name: filled(getattr(self, one.name)) for one in fields(self)}
        formulas |= {"name": name, "summary": summary, "family": self}
        return replace(self, **formulas)

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Additive(Definition):
    """A total of `numerator` if there is no denominator, a mean if that is "1", and otherwise a ratio of sums."""

    numerator: str
    denominator: str | None = "1"
    root: bool = False
    undefined: str = INFINITE
    signed: str | None = None
    """The row value when the truth is a probability, where the usual one would say nothing."""
    summed: str | None = None
    """With several classes, the term that is added up over them. Without it, the classes' values are averaged."""
    empty_is_zero: bool = False
    absent_class_is_zero: bool = False
    """With several classes, one that no row has or predicts adds 0."""
    shares: bool = False
    """Row values hold the weight and the denominator, so that they add up to the value."""
    compensated: bool = False
    """Add up without rounding error, because a mean can dwarf the differences that matter."""
    custom: bool = False

    is_sum_of_parts = True

    @property
    def is_total(self) -> bool:
        return self.denominator is None

    def of_one_class(self) -> Self:
        """Its form where the classes' values are averaged."""
        return replace(self, shares=True, empty_is_zero=self.absent_class_is_zero)

    def _terms(self, inputs: Inputs, sums: Sums) -> tuple[str, str | None, str]:
        """A row's numerator, its denominator unless that is 1, and what is NULL in the rows left out."""
        numerator = inputs.bind(self.numerator)
        denominator = None if self.denominator in (None, "1") else inputs.bind(str(self.denominator))
        if not self.custom and (inputs.always_finite or not sums.pooled):
            return numerator, denominator, inputs.witness
        both = f"{numerator} + {denominator or 0}"
        witness = f"(CASE WHEN {f'isfinite({both})' if sums.pooled else f'{both} IS NOT NULL'} THEN 1 END)"
        return f"({numerator} * {witness})", denominator and f"({denominator} * {witness})", witness

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        numerator, denominator, witness = self._terms(inputs, sums)
        sums.linear_in(inputs.means)
        rows, top, cause = sums.count(witness), sums.total(numerator, self.compensated), literal(self.undefined)
        if self.is_total and not sums.totals_as_means:
            error = sums.unit_error(numerator, rows, top)
            return Formula(top, rows, cause, f"({sums.weigh(numerator)})", numerator, error)

        bottom = sums.total(denominator) if denominator else sums.weight(witness)

        def over_bottom(value: str) -> str:
            if denominator and (self.empty_is_zero or inputs.estimated):
                return f"(CASE WHEN {bottom} = 0 THEN 0 * {value} ELSE 1e0 * {value} / {bottom} END)"
            return f"(1e0 * {value} / nullif({bottom}, 0))"

        value = over_bottom(top)
        influence = over_bottom(f"({numerator} - {value} * {denominator or 1})")
        if self.root:
            value = f"sqrt({value})"
            influence = f"(CASE WHEN {value} = 0 THEN {influence} ELSE {influence} / (2 * {value}) END)"

        if self.shares:
            contribution = over_bottom(f"({sums.weigh(numerator)})")
        elif inputs.estimated and self.signed:
            contribution = inputs.bind(self.signed)
        elif denominator:
            contribution = f"(1e0 * {numerator} / nullif({denominator}, 0))"
            if inputs.estimated:
                contribution = f"(CASE WHEN {bottom} = 0 THEN 0 * {numerator} ELSE {contribution} END)"
        else:
            contribution = numerator
        error = sums.unit_error(influence, rows)
        return Formula(value, rows, cause, contribution, influence, error, weight=bottom, witness=witness)


class ConfusionMatrix(Additive):
    """One component for each true and predicted class, whose rows have `cell`."""


class Payoff(Additive):
    """Its rows have `payoff`, from a matrix of the user's."""


@dataclass(frozen=True, kw_only=True)
class Grouped(Additive):
    """A metric with a level between row and chunk. Its row values can use totals over the row's group."""

    by: str
    """A row's group."""
    totals: Mapping[str, str]
    """By name, what is added up over the group, times the rows' weights."""
    damping: str = "1"
    """The share of a row's influence that shows in the sampling error."""

    is_sum_of_parts = False

    def of_one_class(self) -> Self:
        return self

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        inputs = replace(inputs, names={**inputs.names, "w": sums.weigh("1"), "chunks": str(sums.chunks)})
        key = f"CASE WHEN {inputs.witness} IS NOT NULL THEN {inputs.bind(self.by)} END"
        totals = {name: sums.of_group(key, inputs.bind(value)) for name, value in self.totals.items()}
        inputs = replace(inputs, names={**inputs.names, **totals})
        formula = super().formula(inputs, sums)
        spread = f"({formula.influence} * {inputs.bind(self.damping)})"
        return replace(formula, spread=spread, unit_error=sums.unit_error(spread, formula.rows_used))


@dataclass(frozen=True, kw_only=True)
class VarianceShare(Definition):
    """One less the share of the truth's variance that the errors have."""

    centre_errors: bool
    force_finite: bool = True
    zero_division: float | str = "nan"

    is_sum_of_parts = True

    @property
    def too_few_rows(self) -> str:
        return f"{self.name} is undefined for fewer than two rows. Set zero_division to 'nan', 0 or 1 to go on."

    def truth(self, inputs: Inputs, sums: Sums) -> Deviation:
        witness = _usable(inputs, sums)
        return sums.deviation(f"({inputs.bind('y')} + 0 * {witness})", sums.weight(witness))

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        spread_row, spread, imprecise = self.truth(inputs, sums)
        error = _usable(inputs, sums)
        weight = sums.weight(error)
        if self.centre_errors:
            loss_row, loss, also_imprecise = sums.deviation(error, weight)
            imprecise += f" OR {also_imprecise}"
        else:
            loss_row = f"({error} * {error})"
            loss = sums.total(loss_row)
        rows = sums.count(error)
        # Python tells of too few rows itself. Exported SQL has to.
        failure = render("values.fail", message=self.too_few_rows) if sums.portable else "NULL"
        too_few = {"nan": "NULL", "raise": failure}.get(str(self.zero_division), str(self.zero_division))
        perfect, imperfect = ("1", "0") if self.force_finite else ("NULL", literal(float("-inf")))
        value = (
            f"(CASE WHEN {rows} < 2 THEN {too_few} WHEN {weight} = 0 OR NOT isfinite({loss} + {spread}) THEN NULL "
            f"WHEN {spread} > 0 THEN 1 - {loss} / {spread} WHEN {loss} > 0 THEN {imperfect} ELSE {perfect} END)"
        )
        regular = f"{rows} >= 2 AND {spread} > 0"
        contribution = f"(CASE WHEN {regular} THEN 1 - {loss_row} * {weight} / {spread} ELSE {value} + 0 * {error} END)"
        slope = f"({loss} / {spread} * {spread_row} - {loss_row}) / {spread}"
        influence = f"(CASE WHEN {regular} THEN {slope} ELSE 0 * {error} END)"
        cause = (
            f"CASE WHEN {rows} < 2 THEN 'fewer than two rows' WHEN isfinite({loss} + {spread}) "
            f"THEN 'the truth has no variance' ELSE {literal(INFINITE)} END"
        )
        unit_error = sums.unit_error(influence, rows)
        formula = Formula(value, rows, cause, contribution, influence, unit_error, weight=weight, witness=error)
        return replace(formula, imprecise=imprecise)


@dataclass(frozen=True, kw_only=True)
class StandardDeviation(Definition):
    is_sum_of_parts = True

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        x = _usable(inputs, sums)
        rows = sums.count(x)
        deviation = sums.deviation(x, rows)
        value = f"sqrt(abs({deviation.total}) / nullif({rows} - 1, 0))"
        influence = (
            f"coalesce(({deviation.row} - {deviation.total} / {rows}) / nullif(2 * {value} * ({rows} - 1), 0), 0 * {x})"
        )
        cause = f"CASE WHEN {rows} < 2 THEN 'fewer than two rows' ELSE {literal(INFINITE)} END"
        error = sums.unit_error(influence, rows)
        return Formula(value, rows, cause, deviation.row, influence, error, imprecise=deviation.imprecise)


@dataclass(frozen=True, kw_only=True)
class Quantile(Definition):
    level: float

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        x = _usable(inputs, sums)
        rows, value = sums.count(x), sums.quantile(x, self.level)
        if not sums.pooled:
            value = f"(CASE WHEN isfinite({sums.aggregate(f'sum({x})')}) THEN {value} END)"
            return Formula(value, rows, literal(INFINITE), x)
        # A Gaussian kernel density at the quantile, with Scott's bandwidth.
        bandwidth = f"({sums.aggregate(f'stddev_samp({x})')} * pow({rows}, -0.2))"
        density = f"avg(exp(-pow(({x} - {value}) / {bandwidth}, 2) / 2) / {bandwidth}) / sqrt(2 * pi())"
        spread = literal((self.level * (1 - self.level)) ** 0.5)
        error = f"CASE WHEN min({x}) = max({x}) THEN 0 ELSE {spread} / ({density}) END"
        return Formula(value, rows, literal(INFINITE), x, unit_error=error)


@dataclass(frozen=True, kw_only=True)
class Score(Additive):
    """The mean of a fitted model's row scores. The reference's spread says nothing about a drifted chunk's."""

    has_error: bool

    def formula(self, inputs: Inputs, sums: Sums) -> Formula:
        formula = super().formula(inputs, sums)
        error = None
        if self.has_error:
            x, rows = inputs.witness, formula.rows_used
            squares = f"{sums.total(f'{x} * {x}')} - {rows} * {formula.value} * {formula.value}"
            error = f"sqrt(abs({squares}) / nullif({rows} - 1, 0) / {rows})"
        return replace(formula, unit_error=None, own_error=error)


@dataclass(frozen=True, kw_only=True)
class Distance(Definition):
    """Between a chunk's distribution and the reference's. sql/calculators/drift.sql.jinja has its formula."""
