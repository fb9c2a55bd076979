"""Stage 4: from rows to one value a chunk, segment and component."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from apportion.database.templates import render
from apportion.engine.layout import Layout
from apportion.engine.rows import Rows
from apportion.metrics.components import Component
from apportion.metrics.shapes import Quantile, Ranked
from apportion.metrics.sums import Ranking, Sums

_BYTES_A_VALUE = 32
_SURELY_FIT = 100_000
_UNITS = {"bytes": 0, "KiB": 10, "MiB": 20, "GiB": 30, "TiB": 40, "PiB": 50}


def ranked_metrics(components: Sequence[Component]) -> list[Ranked]:
    return [component.definition for component in components if isinstance(component.definition, Ranked)]


def rank_rows(
    rows: Rows,
    ranking: Ranking | None,
    metrics: list[Ranked],
    *,
    influence: bool = False,
    few_scores: bool = False,
    columns: Sequence[str] = (),
) -> Rows:
    """Give each row `<metric>_row` and, if asked, `<metric>_influence`. A macro's rows list their `columns`."""
    if not metrics or ranking is None:
        return rows
    if few_scores:  # Then there is one class, whose truth is a column.
        keys = [*rows.group, *ranking.truths, *ranking.scores, "scored"]
        equals = replace(rows.then("ranked_rows.equal_rows", "equal_rows", keys=keys), weighted=True, costly=False)
        equals = rank_rows(equals, ranking, metrics, influence=influence, columns=[*keys, "w"])
        joined = equals.then("ranked_rows.joined_back", "each_ranked", keys=keys)
        return replace(joined, weighted=rows.weighted, own_times=True)
    context = {"ranking": ranking, "metrics": metrics, "influence": influence, "columns": columns or rows.columns()}
    return replace(rows.then("ranked_rows.row_values", "ranked", **context), costly=True, own_times=False)


def share_in_memory(rows: Rows, values: int) -> float:
    """How much of so many values DuckDB could hold, up to 1."""
    if values <= _SURELY_FIT:
        return 1.0
    amount, unit = rows.session.setting("memory_limit").split()
    return min(float(amount) * 2.0 ** _UNITS[unit] / _BYTES_A_VALUE / values, 1.0)


@dataclass
class Reduction:
    """The steps that end in `chunks`, which has the sums behind each component."""

    rows: Rows
    layout: Layout
    components: Sequence[Component]
    row_count: int
    ranked_rows: bool = False
    centred: bool = False
    pooled: bool = False
    totals_as_means: bool = False
    rereads: bool = False
    """A later step reads `observations` too."""
    with_realized: bool = False
    empty_periods: Sequence[str] | None = None
    """The reference's segments, if periods without rows get chunks too."""

    def __post_init__(self) -> None:
        quantiles = sum(isinstance(component.definition, Quantile) for component in self.components)
        self.share_in_memory = share_in_memory(self.rows, self.row_count * quantiles)
        self.sums = Sums(
            weighted=self.rows.weighted,
            grouped=self.layout.cell_keys is not None,
            centred=self.centred or self.pooled or self.rows.portable,
            pooled=self.pooled,
            totals_as_means=self.totals_as_means,
            sorts_quantiles=self.share_in_memory < 1,
            median_brackets=self.layout.median_brackets,
            row_ranking=self.layout.ranking if self.ranked_rows else None,
        )
        computed = [component for component in self.components if component.formula]
        self.formulas = [component.compile(self.sums) for component in computed]
        self.realized = [c.realized(self.sums) for c in computed if c.realized and self.with_realized]
        self.labelled = self.sums.count(self.layout.labelled) if self.layout.labelled else None
        self.weight = self.sums.weight("1") if self.rows.weighted else None
        self.ranks_cells = bool(self.layout.few_scores and self.sums.rankings and self.sums.grouped)
        self.rank_counts = self._rank_counts() if self.sums.rankings else []
        self.varieties = self._varieties() if self.layout.watches_outputs and self.with_realized else {}

    def _varieties(self) -> dict[str, str]:
        """Each is 0 if the output is constant. That of the predictions is at most the share of rows that differ."""
        aggregate, score, found = self.sums.aggregate, self.layout.score, {}
        if score:
            ends = ("score_low", "score_high") if self.sums.grouped else (score, score)
            found["score_variety"] = f"CAST({aggregate(f'min({ends[0]})')} < {aggregate(f'max({ends[1]})')} AS DOUBLE)"
        if self.layout.predicts_classes:
            n = "CAST(n AS DOUBLE)" if self.sums.grouped else "1e0"
            first, second = (f"{aggregate(f'sum({n} * {term})')} / {self.sums.count('p')}" for term in ("p", "p * p"))
            span = f"({aggregate('max(p)')} - {aggregate('min(p)')})"
            found["prediction_variety"] = (
                f"CASE WHEN {span} = 0 THEN 0 ELSE ({second} - pow({first}, 2)) / pow({span}, 2) END"
            )
        return found

    def _rank_counts(self) -> list[str]:
        """The sums of the ranked rows and, where counting them is enough, of each class's positives."""
        ranking, *others = self.sums.rankings
        counts = [self.sums.count(f"({ranking.witness} + nullif(scored, 0))")]
        if others or ranking.estimated or self.rows.weighted or self.ranks_cells:
            return counts
        return counts + [self.sums.total(f"({truth} * nullif(scored, 0))") for truth in ranking.truths]

    def steps(self, stamped: Sequence[str] = (), valued: bool = True) -> str:
        """`stamped` is which of `first_ts` and `last_ts` the sums should have too. `valued` adds each `value_<i>`."""
        sums, layout = self.sums, self.layout
        keys, means = list(layout.cell_keys or ()), list(layout.cell_means)
        implied = {}
        if self.ranks_cells:
            implied = {key: value for key, value in layout.derived.items() if key in keys}
            keys = [key for key in keys if key not in implied] + list(next(iter(sums.rankings)).scores)
        if self.ranked_rows:
            means += [f"{metric.name}_row" for metric in ranked_metrics(self.layout.components)]
        needed = set(re.findall(r"\w+", " ".join([*sums.aggregates, *(t for r in sums.rankings for t in r.truths)])))
        means = [mean for mean in means if mean in needed]
        return render(
            "reduce", rows=self.rows, plan=self, stamped=stamped, valued=valued, keys=keys, implied=implied, means=means
        )
