"""The histograms that drift and distribution results carry."""

import pyarrow as pa

from apportion.database.session import Session
from apportion.database.templates import render
from apportion.errors import require
from apportion.tables.names import beside, segment_columns
from apportion.tables.outcome import Outcome

_OURS = ("category", "bin_start", "bin_end", "count", "share", "density")


def require_histograms(result: Outcome) -> None:
    require(
        "histogram" in result.table.column_names,
        f"{type(result.calculator).__name__} has no distributions. They come from UnivariateDriftCalculator, "
        "ContinuousDistributionCalculator and CategoricalDistributionCalculator.",
    )


def distribution_table(result: Outcome) -> pa.Table:
    """A column's histogram stands beside each of its metrics, so one of them is read."""
    require_histograms(result)
    one_a_column = list({component.column: component for component in reversed(result.components)}.values())
    table = result.table.filter(result.mask(one_a_column))
    session, names = Session(), beside(_OURS, segment_columns(result.calculator.spec.segments))
    return session.arrow(render("calculators/distributions.table", result=session.register(table), names=names))
