"""Broken feeds that no chunk shows: data that has stopped coming, and labels that match no prediction."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from apportion.incidents.feed import STALE, UNMATCHED
from apportion.incidents.findings import as_findings, joined
from apportion.incidents.muting import Mute, muted
from apportion.incidents.panel import chunks_of
from apportion.monitors.store.judged import Stored

_HOUR = datetime.timedelta(hours=1)


def last_chunk(evidence: pa.Table) -> tuple[str, pd.Timestamp, pd.Timestamp]:
    """Its key, start and end."""
    order = [("chunk_period", "ascending"), ("chunk_index", "descending")]  # The analysis sorts before the reference.
    (chunk,) = chunks_of(evidence.take(pc.select_k_unstable(evidence, 1, order))).itertuples()
    return chunk.key, chunk.start, chunk.end


@dataclass(frozen=True)
class Vigil:
    now: datetime.datetime
    fresh_within: datetime.timedelta | None
    mutes: Sequence[Mute]
    unmatched: dict[str, int] = field(default_factory=dict)
    """For each monitor that this run has looked at, how many labels match nothing; 0 if some do."""

    def _faults(self, name: str, evidence: pa.Table) -> dict[str, dict[str, Any] | None]:
        """None is a rule that holds. One that could not be checked is left out."""
        faults: dict[str, dict[str, Any] | None] = {STALE: None}
        newest = pc.max(evidence.filter(pc.equal(evidence["chunk_period"], "analysis"))["last_time"]).as_py()
        if self.fresh_within and newest and self.now - newest > self.fresh_within:
            hours = {"value": (self.now - newest) / _HOUR, "expected": self.fresh_within / _HOUR}
            faults[STALE] = hours | {"metric": "rows_count", "chunk_end": newest + self.fresh_within}
        if name in self.unmatched:
            labels = self.unmatched[name]
            faults[UNMATCHED] = {"metric": "labels", "value": 0, "expected": labels} if labels else None
        return faults

    def continued(self, standing: pd.DataFrame, monitors: Mapping[str, Stored]) -> pd.DataFrame:
        """These findings cannot be had from the chunks again, so each stays, and is closed when its rule holds."""
        new = []
        for name, monitor in monitors.items():
            key, start, end = last_chunk(monitor.evidence)
            for kind, fault in self._faults(name, monitor.evidence).items():
                finding: dict[str, Any] = {
                    "monitor": name,
                    "segment": "",
                    "column_name": "",
                    "kind": kind,
                    "rule": kind,
                }
                finding |= {"chunk_key": key, "chunk_start": start, "chunk_end": end, "began": key, "earliest": start}
                finding |= {"critical": True, "provisional": False} | (fault or {})
                tonight = pd.DataFrame({"start": [self.now if kind == STALE else start], "end": [max(self.now, end)]})
                is_open = standing["closed"].isna() & (standing["monitor"] == name) & (standing["kind"] == kind)
                if not fault or muted(self.mutes, pd.DataFrame([finding]), tonight).any():
                    standing.loc[is_open, "closed"] = key
                    standing.loc[is_open, "closed_at"] = standing["chunk_end"][is_open].clip(lower=end)
                elif is_open.any():
                    standing.loc[is_open, ["value", "expected"]] = fault["value"], fault["expected"]
                else:
                    again = (standing["monitor"] == name) & (standing["kind"] == kind) & (standing["chunk_key"] == key)
                    standing = standing[~again].copy()
                    new.append(finding | {"first_seen": finding["chunk_end"]})
        return joined([standing, as_findings(new).assign(fit_id=float("nan"))], standing)
