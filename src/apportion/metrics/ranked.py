"""Metrics of the order of the scores. docs/architecture.md defines the terms that their formulas use."""

from collections.abc import Mapping
from dataclasses import dataclass

from apportion.database.templates import literal
from apportion.metrics.shapes import INFINITE, SCORES, Definition
from apportion.metrics.sums import Formula, Inputs, Ranking, Sums

_DERIVED = {
    "precision_at": "coalesce(positive_above / nullif(weight_above, 0), 0)",
    "beaten": "(1 - ((weight_above + weight_over + positive_tied) / 2 - positive_above) / negative)",
    "beaten_by": "((positive_above - positive_tied / 2) / positive)",
}


def share_among_top(weight: str) -> str:
    """How much of a row lies within so much weight from the top. A tie at the cut is shared."""
    return f"least(greatest(({weight} - weight_over) / nullif(weight_above - weight_over, 0), 0), 1)"


@dataclass(frozen=True, kw_only=True)
class Ranked(Definition):
    totals: Mapping[str, str]
    """By name, what is added up over the rows, times their weights. Each is linear in `t`."""
    value: str
    row: str
    """A row's contribution; with `shares`, for each unit of its weight."""
    influence: str
    shares: bool = False
    """The contributions add up to the value, where otherwise it is their mean."""
    positives_only: bool = False
    """Negatives add nothing to any of the totals."""
    needs_both_classes: bool = True
    counts_rows: bool = False
    """It looks at a fixed number of rows, so a larger chunk does not make it surer."""
    needs: str | None = SCORES

    @property
    def error_power(self) -> float:
        return 0 if self.counts_rows else -0.5

    def bind(self, formula: str, terms: Mapping[str, str]) -> str:
        """One of its formulas, given the SQL of the basic terms and of its totals."""
        for names in ({"value": f"({self.value})"}, _DERIVED, terms):
            formula = Inputs(names, "").bind(formula)[1:-1]
        return f"({formula})"

    def where_defined(self, formula: str, terms: Mapping[str, str]) -> str:
        """A product, and not one CASE, within which DuckDB would share no work."""
        weight = "least(positive, negative)" if self.needs_both_classes else "positive + negative"
        one = self.bind(f"CASE WHEN {weight} > 0 THEN 1e0 END", terms)
        guarded = {side: f"({terms[side]} * {one})" for side in ("positive", "negative")}
        return f"{self.bind(formula, {**terms, **guarded})} * {one}"

    def rank(self, ranking: Ranking, sums: Sums) -> Formula:
        witness = f"({ranking.witness} + nullif(scored, 0))" if sums.pooled else ranking.witness
        rows, row, influence = sums.count(witness), f"{self.sql_name}_row", f"{self.sql_name}_influence"
        if ranking != sums.row_ranking:
            value = sums.ranked(self.sql_name, ranking)
        else:
            sums.linear_in([row])
            value = sums.total(row) if self.shares else f"({sums.total(row)} / {sums.weight(witness)})"
        cause = literal("a class has no rows")
        if not sums.pooled:
            infinite = sums.count(f"nullif(scored + 0 * {ranking.witness}, 1)")
            value = f"(CASE WHEN {infinite} = 0 THEN {value} END)"
            cause = f"CASE WHEN {infinite} = 0 THEN {cause} ELSE {literal(INFINITE)} END"
        size = sums.chunks if self.counts_rows else f"count({influence})"
        error = f"sqrt(sum(pow({sums.weigh(influence)}, 2)) * {size})"
        return Formula(value, rows, cause, sums.weigh(row) if self.shares else row, influence, error)
