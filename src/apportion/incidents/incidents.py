"""`find_incidents`, and what it returns."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from apportion.errors import choose, require
from apportion.incidents.evidence import evidence_of
from apportion.incidents.muting import mutes_of
from apportion.results.result import Result, as_result
from apportion.tables.names import beside
from apportion.tables.summary import plural

if TYPE_CHECKING:
    import pandas as pd

CRITICAL, WARNING = "critical", "warning"
OPEN, CLOSED = "open", "closed"
FALSE_ALARMS = 0.02
_TEXT = pa.string()
INCIDENTS = pa.schema(
    dict.fromkeys(("incident", "severity", "status", "opened", "last_seen", "closed", "summary"), _TEXT)
    | {"provisional": pa.bool_(), "taken_in_by": _TEXT, "monitors": pa.list_(_TEXT), "columns": pa.list_(_TEXT)}
    | {"segment": _TEXT, "opened_at": pa.timestamp("us"), "last_seen_at": pa.timestamp("us")}
)
_SHOWN = ("chunk_key", "column_name", "metric", "value", "expected", "lower", "upper", "kind", "rule", "provisional")
Results = Result | Mapping[str, Result] | Sequence[Result]


def records_of(findings: "pd.DataFrame", but: Collection[str] = ()) -> list[dict[str, Any]]:
    """One record an incident, in the order in which they opened."""
    from apportion.incidents.wording import summary

    records = []
    for incident, own in findings[~findings["incident"].isin(but)].groupby("incident", sort=False):
        taker = next(iter(own["taken_in_by"].dropna()), None)
        is_open = not taker and own["closed"].isna().any()
        last = findings[findings["incident"] == taker].iloc[0]["chunk_key"] if taker else None
        segments = own["segment"][own["segment"] != ""].unique()
        records.append(
            {
                "incident": incident,
                "severity": CRITICAL if own["critical"].any() else WARNING,
                "status": OPEN if is_open else CLOSED,
                "opened": own["chunk_key"].iloc[0],
                "last_seen": own["chunk_key"].iloc[-1],
                "closed": None if is_open else last or own["closed"].loc[own["closed_at"].idxmax()],
                "summary": summary(own),
                "provisional": bool(own["provisional"].all()),
                "taken_in_by": taker,
                "monitors": own["monitor"].unique().tolist(),
                "columns": [name for name in own["column_name"].unique() if name],
                "segment": segments[0] if len(segments) == 1 else None,
                "opened_at": own["chunk_start"].iloc[0].to_pydatetime(),
                "last_seen_at": own["chunk_start"].iloc[-1].to_pydatetime(),
            }
        )
    return records


def by_seriousness(records: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Open before closed, critical before warnings, and then the latest first."""
    latest_first = sorted(records, key=lambda record: record["opened_at"], reverse=True)
    return sorted(latest_first, key=lambda record: (record["status"] != OPEN, record["severity"] != CRITICAL))


@dataclass(frozen=True, eq=False, repr=False)
class Incidents:
    """What a person should be told: each thing that went wrong, once, with its evidence."""

    records: list[dict[str, Any]]
    found: "pd.DataFrame"
    courses: "pd.DataFrame"
    """Every chunk of each series that has a finding, with its expected band."""
    segments: Mapping[str, Mapping[str, Any]]
    """Each segment's values by column, in their own types where the results gave them."""

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        lines = [
            f"{one['incident']}  {one['severity']:8}  {one['status']:6}  {one['summary']}"
            for one in by_seriousness(self.records)
        ]
        still = sum(one["status"] == OPEN for one in self.records)
        return "\n".join([f"{plural(len(self), 'incident')}, {still:,} open", *lines[:20]])

    def _with_segments(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        names = list(dict.fromkeys(name for values in self.segments.values() for name in values))
        segments = frame.pop("segment")
        for name, shown in zip(names, beside(frame.columns, names), strict=True):
            frame[shown] = segments.map({key: values.get(name) for key, values in self.segments.items()})
        return frame

    def to_df(self) -> "pd.DataFrame":
        """One row an incident, in the order in which they opened."""
        frame = pa.Table.from_pylist(self.records, INCIDENTS).to_pandas()
        return self._with_segments(frame.drop(columns=["opened_at", "last_seen_at"]))

    def findings(self, incident: str | None = None) -> "pd.DataFrame":
        """One row for each series and chunk that was off, in every incident or in one."""
        found = self.found
        if incident is not None:
            choose("incident", incident, [one["incident"] for one in self.records])
            found = found[found["incident"] == incident]
        frame = found[["incident", "monitor", "segment", *_SHOWN]].reset_index(drop=True)
        frame["column_name"] = frame["column_name"].mask(frame["column_name"] == "")
        return self._with_segments(frame)


def named_results(results: Results) -> dict[str, Result]:
    """Results that were given without names are called by their calculators."""
    if isinstance(results, Mapping):
        return {str(name): as_result(result) for name, result in results.items()}
    listed = [as_result(one) for one in (results if isinstance(results, list | tuple) else [results])]
    names = [type(one.calculator).__name__ for one in listed]
    return {f"{name} {at + 1}" if names.count(name) > 1 else name: listed[at] for at, name in enumerate(names)}


def require_rate(false_alarms: object) -> None:
    is_rate = isinstance(false_alarms, Real) and 1e-9 <= float(false_alarms) < 1
    require(is_rate, f"false_alarms is the false incidents a period, above 0 and below 1, not {false_alarms!r}.")


def find_incidents(results: Results, *, false_alarms: float = FALSE_ALARMS, mute: Any = None) -> Incidents:
    """The incidents in one result, or in several by name. It reads no rows.

    `false_alarms` is how many false incidents a period you accept, over all the results and segments together.
    `mute` lists known changes, each a mapping with some of column, segment, from, to, monitor and metric.
    """
    from apportion.incidents.findings import find
    from apportion.incidents.grouping import group

    require_rate(false_alarms)
    named = named_results(results)
    require(named, "There are no results. Pass what calculate or estimate returns.")
    for name, result in named.items():
        periods = result.table["chunk_period"].unique().to_pylist()
        require("analysis" in periods, f"{name} has no analysis chunks. Pass it without filter(period=...).")
    # A result that was narrowed to its analysis still has its calculator's reference.
    evidence = {name: evidence_of(result.with_reference()) for name, result in named.items()}
    findings, courses = find(evidence, false_alarms, mutes_of(mute))
    found = group(findings)
    return Incidents(records_of(found), found, courses, _segment_values(named, evidence))


def _segment_values(results: Mapping[str, Result], evidence: Mapping[str, pa.Table]) -> dict[str, dict[str, Any]]:
    found = {}
    for name, result in results.items():
        if columns := result.calculator.spec.segments:
            table = result.with_reference().table.select([f"segment_{at}" for at in range(len(columns))])
            table = table.append_column("segment", evidence[name]["segment"])
            for *values, segment in zip(
                *table.group_by(table.column_names).aggregate([]).to_pydict().values(), strict=True
            ):
                found[segment] = dict(zip(columns, values, strict=True))
    return found


def text_segments(findings: "pd.DataFrame") -> dict[str, dict[str, Any]]:
    return {segment: json.loads(segment) for segment in findings["segment"].unique() if segment}
