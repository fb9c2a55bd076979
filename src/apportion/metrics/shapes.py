"""The few shapes that a metric can have, and how each becomes a formula."""

import re
from dataclasses import KW_ONLY, dataclass, replace

from apportion.database.templates import literal, render
from apportion.metrics.sums import Deviation, Formula, Inputs, Ranking, Sums

INFINITE = "an input is infinite"
Range = tuple[float | None, float | None]


def _usable(inputs: Inputs, sums: Sums) -> str:
    """The witness, which for a column is its value and for a regressor its error."""
    return render("values.finite", value=inputs.witness) if sums.pooled else inputs.witness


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

    @property
    def is_total(self) -> bool:
        return False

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
    shares: bool = False
    """Row values hold the weight and the denominator, so that they add up to the value."""
    compensated: bool = False
    """Add up without rounding error, because a mean can dwarf the differences that matter."""
    custom: bool = False

    @property
    def is_total(self) -> bool:
        return self.denominator is None

    @property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", re.sub("'[^']*'", "", f"{self.numerator} {self.denominator}")))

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


@dataclass(frozen=True, kw_only=True)
class Ranked(Definition):
    """A metric of the order of the scores. sql/ranking.sql.jinja defines the names that these expressions use."""

    summand: str
    """Its weighted sum over the rows is `total`."""
    value: str
    row: str
    """The contribution of a row, for each unit of its weight if `shares`.

    It and `influence` must use `t` and `positive`, which are NULL where they are undefined."""
    influence: str
    shares: bool = False

    def summand_of(self, t: str, positive_above: str, weight_above: str, weight_over: str, weighted: bool) -> str:
        given = {"t": t, "positive_above": positive_above, "weight_above": weight_above, "weight_over": weight_over}
        given["precision_at"] = f"1e0 * ({positive_above}) / " + (
            f"nullif({weight_above}, 0)" if weighted else f"({weight_above})"
        )
        return Inputs({name: f"({sql})" for name, sql in given.items()}, "").bind(self.summand)

    def value_of(self, total: str, positive: str, negative: str) -> str:
        return Inputs({"total": total, "positive": positive, "negative": negative}, "").bind(self.value)

    def influence_of(self, value: str) -> str:
        return Inputs({"value": value}, "").bind(self.influence)

    def rank(self, ranking: Ranking, sums: Sums) -> Formula:
        witness = f"({ranking.witness} + nullif(scored, 0))" if sums.pooled else ranking.witness
        rows, row = sums.count(witness), f"{self.name}_row"
        if ranking != sums.row_ranking:
            value = sums.ranked(self, ranking)
        else:
            value = sums.total(row) if self.shares else f"({sums.total(row)} / {sums.weight(witness)})"
        cause = literal("a class has no rows")
        if not sums.pooled:
            infinite = sums.count(f"nullif(scored + 0 * {ranking.witness}, 1)")
            value = f"(CASE WHEN {infinite} = 0 THEN {value} END)"
            cause = f"CASE WHEN {infinite} = 0 THEN {cause} ELSE {literal(INFINITE)} END"
        error = f"sqrt(sum(pow({sums.weigh(f'{self.name}_influence')}, 2)) * count({self.name}_influence))"
        return Formula(value, rows, cause, sums.weigh(row) if self.shares else row, f"{self.name}_influence", error)


@dataclass(frozen=True, kw_only=True)
class VarianceShare(Definition):
    """One less the share of the truth's variance that the errors have."""

    centre_errors: bool
    force_finite: bool = True
    zero_division: float | str = "nan"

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
        too_few = {
            "nan": "NULL",
            "raise": render("values.fail", message=f"{self.name} is undefined for fewer than two rows."),
        }.get(str(self.zero_division), str(self.zero_division))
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
            error = f"{sums.aggregate(f'stddev_samp({inputs.witness})')} / sqrt({formula.rows_used})"
        return replace(formula, unit_error=None, own_error=error)
