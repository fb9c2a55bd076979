"""From rows to the sums behind each component, in a step called `chunks`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import pyarrow as pa

from apportion.database.templates import render
from apportion.engine.ranking import Ranks
from apportion.engine.rows import Rows
from apportion.metrics.sums import Sums
from apportion.plan.layout import Layout
from apportion.plan.plan import SCORES, SCORES_ALONE

Outcome = TypeVar("Outcome")


def precisely(rows: Rows, attempt: Callable[[Rows], tuple[Outcome, pa.Table]]) -> tuple[Outcome, pa.Table]:
    """The attempt, or if plain sums lost the digits of some variance, another about each chunk's mean."""
    outcome, table = attempt(rows)
    if any(table["imprecise"].unique().to_pylist()):
        return attempt(replace(rows, plan=replace(rows.plan, quick_variance=False)))
    return outcome, table


@dataclass
class Reduction:
    rows: Rows
    layout: Layout
    are_ranked: bool = False
    """The rows carry their own values of the ranked metrics."""
    pooled: bool = False
    totals_as_means: bool = False
    watches_outputs: bool = False
    brackets: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For each column, two values that its medians are likely to lie between."""

    def __post_init__(self) -> None:
        rows, plan, layout = self.rows, self.rows.plan, self.layout
        self.share_in_memory = min((plan.quantile_rows or rows.size or 1) / (rows.size or 1), 1)
        self.sums = sums = Sums(
            weighted=rows.weighted,
            grouped=plan.cells is not None,
            centred=self.pooled or not plan.quick_variance,
            pooled=self.pooled,
            chunks=rows.pooled_chunks or 1,
            totals_as_means=self.totals_as_means,
            portable=rows.portable,
            sorts_quantiles=self.share_in_memory < 1,
            median_brackets=self.brackets,
            row_ranking=layout.ranking if self.are_ranked else None,
        )
        self.formulas, self.sums_read = [], []
        for formula in filter(None, (component.formula for component in layout.components)):
            sums.asked.clear()
            self.formulas.append(formula(sums))
            self.sums_read.append(list(sums.asked))
        self.realized = [one.realized(sums) for one in layout.components if one.realized and not self.pooled]
        self.facts = self._facts()
        self.ranks_cells = plan.cells in (SCORES, SCORES_ALONE) and bool(sums.rankings)
        if sums.rankings:
            whole = plan.positives_only and not any(ranking.estimated for ranking in sums.rankings)
            self.ranks = Ranks(
                replace(rows, weighted=rows.weighted or self.ranks_cells),
                sums.rankings,
                layout.ranked,
                whole,
                plan.chunk_is_part,
            )
            # A filter costs more than sorting a few unusable rows last, unless labels are missing.
            first, usable = sums.rankings[0], "true"
            if not (first.estimated or plan.labels_complete):
                usable = f"{first.witness} IS NOT NULL"
            size = "n_rows" if usable == "true" else sums.count(first.witness)
            self.class_sums = {"usable": usable, "size": size, "weights": self.ranks.class_weights(sums)}

    def _facts(self) -> dict[str, str]:
        """Of each chunk. A variety is 0 if the output is constant, and at most the share of rows that differ."""
        sums, aggregate, layout = self.sums, self.sums.aggregate, self.layout
        labelled = f"1 - 1e0 * {sums.count(layout.labelled)} / n_rows" if layout.labelled else "CAST(NULL AS DOUBLE)"
        facts = {
            "targets_missing_rate": labelled,
            "weightless": f"{sums.weight('1')} = 0" if sums.weighted else "false",
        }
        if self.watches_outputs and layout.score:
            low, high = ("score_low", "score_high") if sums.grouped else (layout.score, layout.score)
            low, high = aggregate(f"min({low})", "min"), aggregate(f"max({high})", "max")
            facts["score_variety"] = f"CAST({low} < {high} AS DOUBLE)"
        if self.watches_outputs and layout.prediction:
            n = "CAST(n AS DOUBLE)" if sums.grouped else "1e0"
            first, second = (f"{aggregate(f'sum({n} * {term})')} / {sums.count('p')}" for term in ("p", "p * p"))
            span = f"({aggregate('max(p)', 'max')} - {aggregate('min(p)', 'min')})"
            facts["prediction_variety"] = f"coalesce(({second} - pow({first}, 2)) / nullif(pow({span}, 2), 0), {span})"
        return facts

    def observed(self, rows: Rows, rereads: bool = False) -> Rows:
        """As `observations`, with what the formulas need of each row's group. `rereads`: a later step will too."""
        sums = self.sums
        rereads |= bool(sums.centres or sums.quantiles or sums.groupings or (sums.rankings and not self.ranks_cells))
        if rereads and (
            rows.costly or (rows.plan.chunk_is_part and sums.rankings and len(sums.rankings[0].scores) == 1)
        ):
            rows = replace(rows, costly=True).shared("shared_rows")
        return rows.then("engine/reduce.observations", "observations", groupings=sums.groupings)

    def _cells(self, rows: Rows) -> str:
        layout, keys, means, columns = self.layout, list(self.layout.cell_keys or ()), list(self.sums.means), {}
        if rows.plan.cells == SCORES_ALONE:  # A ranking is linear in the label, so one cell serves both.
            keys, means = ["scored"], [*means, "y"]
        if self.ranks_cells:
            columns = {key: value for key, value in layout.derived.items() if key in keys}
            keys = [key for key in keys if key not in columns] + list(self.sums.rankings[0].scores)
        if "score_variety" in self.facts:
            columns |= {"score_low": f"min({layout.score})", "score_high": f"max({layout.score})"}
        return render("engine/reduce.cells", rows=rows, keys=keys, means=means, columns=columns | rows.stamp_aggregates)

    def reduced(self, rows: Rows, *, rereads: bool = False, valued: bool = True) -> Rows:
        """The steps from these rows, or a piece of them, to `chunks`. `valued` adds each `value_<i>`."""
        sums, rows, sides = self.sums, self.observed(rows, rereads), {}
        steps = [self._cells(rows)] if sums.grouped else []
        steps += [render("engine/reduce.centres", rows=rows, centres=sums.centres)] if sums.centres else []
        context = {"input": "cells" if sums.grouped else "observations", "centres": list(sums.centres.values())}
        steps.append(render("engine/reduce.sums", name="sums", rows=rows, aggregates=sums.aggregates, **context))
        if sums.rankings:
            ranked = "cells" if self.ranks_cells else "observations"
            sides["ranks"] = render("engine/ranking.chunk_values", ranks=self.ranks, input=ranked, **self.class_sums)
        if sums.quantiles:
            sides["quantiles"] = render("engine/quantiles.by_sorting", rows=rows, sums=sums, share=self.share_in_memory)
        rows = replace(rows, steps=(*rows.steps, *steps, *sides.values()))
        return rows.then("engine/reduce.chunks", "chunks", sides=sides, formulas=self.formulas if valued else [])
