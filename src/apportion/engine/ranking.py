"""Ranks the rows of each chunk, segment and class by their score. sql/engine/ranking.sql.jinja has the steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from apportion.database.templates import render
from apportion.engine.rows import Rows
from apportion.metrics.ranked import Ranked
from apportion.metrics.sums import Ranking, Sums
from apportion.plan.plan import SCORES, SCORES_ALONE

_PLACED = ("t", "positive_above", "positive_tied", "penalty", "precision_penalty")


@dataclass(frozen=True)
class Ranks:
    """One sort a class. An estimate and its realized value have a ranking each, and share the sort."""

    rows: Rows
    rankings: Sequence[Ranking]
    metrics: Sequence[Ranked]
    positives_only: bool = False
    chunk_is_part: bool = False
    """The sort does not wait for the parts' sizes, so a count of rows comes out of it as a share."""

    def class_weights(self, sums: Sums) -> list[dict[str, str]]:
        """For each class, the weight of its positives and negatives."""
        return [
            {
                f"{side}_{at}": sums.total(f"({share} * nullif(scored, 0))")
                for at, truth in enumerate(truths)
                for side, share in (("positive", truth), ("negative", f"(1 - {truth})"))
            }
            for truths in zip(*(ranking.truths for ranking in self.rankings), strict=True)
        ]

    def counted_with(self, at: int) -> int:
        """The ranking whose weights serve this one. Rows without a label weigh nothing for a realized value."""
        return 0 if self.rows.plan.labels_complete else at

    def terms(self, metric: Ranked, at: int) -> dict[str, str]:
        columns = {name: f"ranked_{name}_{at}" for name in _PLACED}
        columns |= {name: f"{name}_{self.counted_with(at)}" for name in ("weight_above", "weight_over")}
        terms = {name: f"CAST({column} AS DOUBLE)" for name, column in columns.items()}
        terms |= {side: f"{side}_{at}" for side in ("positive", "negative")}
        if self.chunk_is_part and self.rows.plan.count_ranks and not self.counted_with(at):
            terms["weight_above"] = "(weight_above_0 * size)"
        if self.positives_only:
            terms["positive_above"] = f"(share_of_positives * {terms['positive']})"
        totals = {name: f"coalesce({metric.sql_name}_{name}_{at}, 0)" for name in metric.totals}
        return terms | totals | {"chunks": str(self.rows.pooled_chunks or 1)}

    def totals(self) -> dict[str, str]:
        return {
            f"{metric.sql_name}_{name}_{at}": self.rows.weigh(metric.bind(total, self.terms(metric, at)))
            for at in range(len(self.rankings))
            for metric in self.metrics
            for name, total in metric.totals.items()
        }

    def values(self) -> dict[str, str]:
        return {
            f"{metric.sql_name}_{at}": metric.where_defined("value", self.terms(metric, at))
            for at in range(len(self.rankings))
            for metric in self.metrics
        }

    def row_values(self, kinds: Sequence[str]) -> dict[str, str]:
        return {
            f"{metric.sql_name}_{kind}": metric.where_defined(f"0 * t + {getattr(metric, kind)}", self.terms(metric, 0))
            for metric in self.metrics
            for kind in kinds
        }


def rank_rows(
    rows: Rows, ranking: Ranking | None, metrics: Sequence[Ranked], influence: bool = False, columns: Sequence[str] = ()
) -> Rows:
    """Give each row `<metric>_row` and, if asked, `<metric>_influence`. A macro's rows list their `columns`."""
    if not metrics or ranking is None:
        return rows
    if rows.plan.cells in (SCORES, SCORES_ALONE):  # Then there is one class, whose truth is a column.
        keys, each = [*rows.group, *ranking.truths, *ranking.scores, "scored"], rows.shared("each_row")
        equals = each.then("engine/ranking.equal_rows", "equal_rows", keys=keys)
        equals = replace(equals, weighted=True, stamps=(), plan=replace(rows.plan, cells=None))
        equals = rank_rows(equals, ranking, metrics, influence, [*keys, "w"])
        joined = equals.then("engine/ranking.joined_back", "each_ranked", keys=keys)
        return replace(rows, steps=joined.steps, name=joined.name, costly=True)
    joined_back = [*rows.group, *rows.stamps]
    carried = [name for name in columns or rows.columns() if name not in joined_back]
    ranks, sums = Ranks(rows := rows.shared("unranked"), [ranking], metrics), Sums(weighted=rows.weighted)
    weights = ranks.class_weights(sums)
    totals = render("engine/reduce.sums", name="class_sums", rows=rows, input=rows.name, aggregates=sums.aggregates)
    context = {"ranks": ranks, "weights": weights, "carried": carried, "kinds": ["row"] + ["influence"] * influence}
    rows = replace(rows, steps=(*rows.steps, totals), costly=True)
    return rows.then("engine/ranking.row_values", "ranked", **context)
