"""What univariate drift needs to know of a column's reference bins, which sql/models/summaries.sql.jinja makes."""

import numpy as np
import pyarrow as pa

_ENDS = ["smallest", "largest"]
_FILLED = 0.005
_FAR = 1e10  # Times the usual step between values. Sums over such a span keep too few digits for that step.


def end_values(bins: pa.Table) -> list[float]:
    """The reference's values that rounding could carry over an edge, the heaviest ties first."""
    filled = bins.filter(bins["n"].to_numpy() > 0)
    # Files of the first release have only the edges, many of which are values.
    first, last = (filled[name].to_numpy() for name in (_ENDS if _ENDS[0] in bins.column_names else ("low", "top")))
    order = np.argsort(-filled["n"].to_numpy() * (first == last), kind="stable")
    return np.column_stack([first, last])[order].ravel().tolist()


def without_ends(bins: pa.Table) -> pa.Table:
    """Exported SQL spells out every column that it is given."""
    return bins.select([name for name in bins.column_names if name not in _ENDS])


def has_far_values(bins: pa.Table) -> bool:
    """Whether some values, such as a sentinel of 2^63, dwarf the distances among the rest."""
    filled = bins.filter(bins["n"].to_numpy() > 0)
    means = np.unique(filled["mass"].to_numpy() / filled["n"].to_numpy())  # From the value nearest to 0.
    step = np.quantile(np.diff(means), 0.25, method="lower") if len(means) > 2 else 1.0
    return bool(np.abs(means).max(initial=0) / _FAR > step)


def spread_and_kurtosis(bins: pa.Table) -> dict[str, float]:
    """Of the whole reference. Fine bins keep the tails exactly, so their means can stand for their values."""
    filled = bins.filter((bins["scope"].to_numpy() == 0) & (bins["n"].to_numpy() > 0))
    if len(filled) < 2:
        return {}
    counts = filled["n"].to_numpy()
    means = filled["mass"].to_numpy() / counts
    with np.errstate(all="ignore"):
        squares = (means - np.average(means, weights=counts)) ** 2
        variance = np.average(squares, weights=counts)
        return {"spread": variance**0.5, "kurtosis": np.average((squares / variance) ** 2, weights=counts)}


def filled_bins(table: pa.Table, is_category: bool) -> list[dict[str, float]]:
    """For each scope, the bins or categories that any chunk would fill, and the categories that only one row has."""
    scopes, counts = table["scope"].to_numpy(), table["n" if is_category else "doane_n"].to_numpy()
    filled = counts >= np.maximum(_FILLED * table["total"].to_numpy(), 1)
    if not is_category:  # A coarse bin is listed once for each fine one in it.
        filled &= np.diff(table["doane"].to_numpy(), prepend=-1) != 0
    found = zip(np.bincount(scopes, filled), np.bincount(scopes, is_category & (counts == 1)), strict=True)
    return [{"bins": bins, "singletons": singletons} for bins, singletons in found]
