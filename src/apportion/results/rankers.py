"""Orders a result's columns by how much they deserve a look."""

from typing import Any, Self

import numpy as np

from apportion.errors import NotFittedError, listing, require
from apportion.results.result import Result, as_result

_CHUNK = ["chunk_period", "chunk_key", "segment_key"]


def _by_column(result: Result) -> Any:
    long = as_result(result).table.select([*_CHUNK, "column_name", "metric", "value", "alert"]).to_pandas()
    require(long["column_name"].notna().all(), "A ranker needs a result of columns: drift, data quality or statistics.")
    for column, metrics in long.groupby("column_name")["metric"].unique().items():
        require(len(metrics) == 1, f"{column!r} has the metrics {listing(list(metrics))}. Filter the result to one.")
    return long


def _ranked(frame: Any, by: list[str], ascending: list[bool]) -> Any:
    frame = frame.sort_values(by, ascending=ascending).reset_index(drop=True)
    return frame.assign(rank=np.arange(1, len(frame) + 1))


class AlertCountRanker:
    """Ranks columns by their number of alerts."""

    def rank(self, rankable_result: Result, only_drifting: bool = False) -> Any:
        counts = _by_column(rankable_result).groupby("column_name")["alert"].sum()
        frame = counts.rename("number_of_alerts").reset_index()[["number_of_alerts", "column_name"]]
        frame = frame[frame["number_of_alerts"] > 0] if only_drifting else frame
        return _ranked(frame, ["number_of_alerts", "column_name"], [False, False])


def _performance(result: Result) -> Any:
    require(
        as_result(result).calculator.spec.labels,
        "The performance result must be realized or estimated performance.",
    )
    require(len(result.components) == 1, "Filter the performance result to one metric.")
    return result.table.to_pandas()


class CorrelationRanker:
    """Ranks columns by how closely their drift follows the absolute change in performance."""

    def __init__(self) -> None:
        self._means: Any = None

    def fit(self, reference_performance_calculation_result: Result) -> Self:
        long = _performance(reference_performance_calculation_result)
        reference = long[long["chunk_period"] == "reference"]
        require(len(reference), "The performance result has no reference chunks. Fit its calculator, and keep them.")
        self._means = reference.groupby("segment_key")["value"].mean()
        return self

    def rank(self, rankable_result: Result, performance_result: Result, only_drifting: bool = False) -> Any:
        import pandas as pd
        from scipy.stats import pearsonr

        if self._means is None:
            raise NotFittedError("Call fit with the reference performance first.")
        drift, performance = _by_column(rankable_result), _performance(performance_result)
        require(
            set(drift[_CHUNK].itertuples(index=False)) == set(performance[_CHUNK].itertuples(index=False)),
            "The two results have different chunks. Chunk them alike, and filter them to the same period.",
        )
        performance["change"] = (performance["value"] - performance["segment_key"].map(self._means)).abs()
        records = []
        for column, rows in drift.merge(performance[[*_CHUNK, "change"]], on=_CHUNK).groupby("column_name"):
            pairs = rows[["value", "change"]].dropna()
            correlation = pearsonr(pairs["value"], pairs["change"]) if pairs.nunique().min() > 1 else (np.nan, np.nan)
            records.append((column, *correlation, bool(rows["alert"].any())))
        frame = pd.DataFrame(records, columns=["column_name", "pearsonr_correlation", "pearsonr_pvalue", "has_drifted"])
        return _ranked(frame[frame["has_drifted"]] if only_drifting else frame, ["pearsonr_correlation"], [False])
