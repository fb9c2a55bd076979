"""The histograms that drift and distribution results carry."""

from typing import TYPE_CHECKING

import pyarrow as pa

from apportion.database.session import Session
from apportion.database.templates import render
from apportion.errors import require
from apportion.results.names import beside, segment_columns

if TYPE_CHECKING:
    from apportion.results.result import Result

_OURS = ("category", "bin_start", "bin_end", "count", "share", "density")


def distribution_table(result: "Result") -> pa.Table:
    require(
        "histogram" in result.table.column_names,
        f"{type(result.calculator).__name__} has no distributions. They come from UnivariateDriftCalculator, "
        "ContinuousDistributionCalculator and CategoricalDistributionCalculator.",
    )
    session, names = Session(), beside(_OURS, segment_columns(result.calculator.segments))
    return session.arrow(render("distributions.table", result=session.register(result.table), names=names))
