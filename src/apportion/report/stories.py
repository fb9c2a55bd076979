"""What the page says of each incident, from the incidents alone where it can."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from apportion.incidents.feed import COLLAPSE, DEAD, EMPTY
from apportion.incidents.findings import SERIES
from apportion.incidents.grouping import BROKEN
from apportion.incidents.incidents import CRITICAL, OPEN, Incidents, by_seriousness
from apportion.incidents.wording import ranked_series
from apportion.report.charts import course_chart, in_segment, series_title
from apportion.report.monitors import Monitor
from apportion.report.times import Span, is_undated
from apportion.tables.summary import number, plural

MOST_STORIES = 100
_MOST_COMPANIONS = 8


def key_of(series: Any) -> tuple[str, ...]:
    return tuple(getattr(series, name) for name in SERIES)


@dataclass
class Story:
    record: Mapping[str, Any]
    findings: pd.DataFrame
    series: list[Any]
    """The most telling first."""
    chart: dict[str, Any] | None = None

    def findings_of(self, series: Any) -> pd.DataFrame:
        return self.findings[(self.findings[SERIES] == list(key_of(series))).all(axis=1)]

    @property
    def title(self) -> str:
        return series_title(self.series[0]) if self.series else ""

    @property
    def label(self) -> str:
        """What went wrong, in a few words."""
        if not self.series or (lead := self.series[0]).kind not in BROKEN:
            return self.title
        names = {EMPTY: f"empty {lead.column_name or 'output'}", COLLAPSE: "too few rows"}
        return names.get(lead.kind, lead.kind) + in_segment(lead)

    @functools.cached_property
    def others(self) -> list[Any]:
        """The series after the leading one. What several monitors saw is listed once."""
        firsts: dict[str, Any] = {}
        for series in self.series:
            firsts.setdefault(series_title(series), series)
        return list(firsts.values())[1:]

    @property
    def is_acknowledged(self) -> bool:
        return bool(pd.notna(self.record.get("acknowledged_at")))

    @functools.cached_property
    def span(self) -> Span:
        """Where monitors with and without dates share an incident, the dates count."""
        ends = [(self.record[name], *[pd.Timestamp(self.record[f"{name}_at"])] * 2) for name in ("opened", "last_seen")]
        chunks = [*ends, *self.findings[["chunk_key", "chunk_start", "chunk_end"]].drop_duplicates().to_numpy()]
        dated = [chunk for chunk in chunks if not is_undated(chunk[0], chunk[1])]
        _, starts, finishes = zip(*(dated or chunks), strict=True)
        return Span(min(starts), max(finishes), not dated)

    @property
    def companions(self) -> list[dict[str, Any]]:
        """What moved with the leading series, as it was last seen."""
        rows = []
        for series in self.others[:_MOST_COMPANIONS]:
            last = self.findings_of(series).iloc[-1]
            seen = [number(last["expected"]), number(last["value"])]
            if series.kind in (DEAD, EMPTY):
                seen = ["vary", "all the same"] if series.kind == DEAD else [f"{last['expected']:.0%}", "none"]
            rows.append({"title": series_title(series), "monitor": series.monitor, "seen": seen, "count": series.count})
        return rows


def stories_of(incidents: Incidents, monitors: Mapping[str, Monitor]) -> list[Story]:
    """The most serious first."""
    found, courses = incidents.found, incidents.courses
    findings_at = found.groupby("incident").indices if len(found) else {}
    courses_at = courses.groupby(SERIES).indices if len(courses) else {}
    stories = []
    for record in by_seriousness(incidents.records)[:MOST_STORIES]:
        findings = found.iloc[findings_at.get(record["incident"], [])]
        story = Story(record, findings, list(ranked_series(findings).itertuples()) if len(findings) else [])
        for lead in story.series[:1]:
            course = courses.iloc[courses_at[key_of(lead)]] if key_of(lead) in courses_at else None
            story.chart = course_chart(lead, story.findings_of(lead), course, monitors)
        stories.append(story)
    return stories


def state_of(incidents: Incidents) -> tuple[str, str]:
    """The model's state in a word, and in a line."""
    still = [one for one in incidents.records if one["status"] == OPEN]
    critical, closed = sum(one["severity"] == CRITICAL for one in still), len(incidents) - len(still)
    if not still:
        return "healthy", f"No open incidents; {closed:,} closed." if closed else "No incidents."
    counts = ((critical, "critical incident"), (len(still) - critical, "warning"))
    said = " and ".join(plural(count, noun) for count, noun in counts if count) + " open"
    known = sum(pd.notna(one.get("acknowledged_at")) for one in still)
    said += f" ({known:,} acknowledged)" * bool(known) + f"; {closed:,} closed" * bool(closed)
    return CRITICAL if critical else "warning", f"{said}."
