"""Finds the series of an incident again in the results, which may no longer hold it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from apportion.incidents.evidence import evidence_of
from apportion.incidents.panel import Panel, panel_of
from apportion.results.result import Result


@dataclass(frozen=True)
class Monitor:
    name: str
    result: Result
    panel: Panel
    segments: pa.ChunkedArray
    """For each row of the result's table, its segment as incidents spell it."""

    @classmethod
    def of(cls, name: str, result: Result) -> "Monitor":
        result = result.with_reference()
        evidence = evidence_of(result)
        return cls(name, result, panel_of(name, evidence), evidence["segment"].fill_null(""))

    def narrowed(self, series: Any) -> Result | None:
        """The result of that one series."""
        table, wanted = self.result.table, (series.metric, series.column_name)
        components = [one for one in self.result.components if (one.metric, one.column or "") == wanted]
        same = pc.and_(pc.equal(table["metric"], wanted[0]), pc.equal(table["column_name"].fill_null(""), wanted[1]))
        table = table.filter(pc.and_(same, pc.equal(self.segments, series.segment)))
        return replace(self.result, components=components, table=table) if components and table.num_rows else None


def held_chunks(result: Result, keys: Collection[str]) -> list[str]:
    """Those of the keys that are among its analysis chunks."""
    rows = zip(result.table["chunk_period"].to_pylist(), result.table["chunk_key"].to_pylist(), strict=True)
    return [key for period, key in rows if period == "analysis" and key in keys]
