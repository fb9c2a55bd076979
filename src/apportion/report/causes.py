"""Goes back to the results and the rows for an incident's distribution, slices and worst rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from apportion.errors import ApportionError
from apportion.explain.change import is_explainable
from apportion.explain.explanation import Explanation
from apportion.explain.worst import has_effects, worst_rows
from apportion.incidents.evidence import DISTANCE, GAP, REALIZED
from apportion.incidents.grouping import BROKEN
from apportion.plots.distributions import plot_incident
from apportion.report.charts import series_title
from apportion.report.monitors import Monitor, held_chunks
from apportion.report.stories import Story
from apportion.results.result import Result
from apportion.source.opening import Data
from apportion.tables.privacy import slicing_columns
from apportion.tables.summary import all_series

MOST_EXPLAINED = 3
_WORST_ROWS, _WORST_COLUMNS, _MOST_TRIED = 8, 20, 20


@dataclass
class Cause:
    distribution: Any = None
    distribution_of: str = ""
    about: str = ""
    """The series that the slices and rows belong to, which need not be the leading one."""
    explanation: Explanation | None = None
    worst: Any = None
    columns_left_out: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inquiry:
    monitors: Mapping[str, Monitor]
    by: Sequence[str]
    reference: Data
    shown: Sequence[str] | None
    """The columns that may be shown. None is all."""
    asked: Sequence[str]
    """Those that `show_columns` names."""

    def causes(self, stories: Sequence[Story]) -> dict[str, Cause]:
        """By incident, for the first few that are not broken feeds."""
        chosen = [story for story in stories if story.series and story.series[0].kind not in BROKEN]
        return {story.record["incident"]: self._cause(story) for story in chosen[:MOST_EXPLAINED]}

    def _held(self, story: Story) -> Iterator[tuple[Any, Result, list[str]]]:
        """Each series of the incident that a result still has, with the incident's chunks."""
        for series in story.series[:_MOST_TRIED]:
            own = self.monitors.get(series.monitor)
            options = [own] if own else []
            if series.kind in (REALIZED, GAP):  # An estimator's slices and rows are those of its estimate.
                options = [one for one in (*options, *self.monitors.values()) if one.panel.of_kind(REALIZED).any()]
            for monitor in options:
                result = monitor.narrowed(series)
                if result is not None and (chunks := held_chunks(result, set(story.findings_of(series)["chunk_key"]))):
                    yield series._replace(kind=REALIZED) if series.kind == GAP else series, result, chunks
                    break

    def _cause(self, story: Story) -> Cause:
        cause, held = Cause(), list(self._held(story))
        for series, result, chunks in held:
            if series.kind == DISTANCE and "histogram" in result.table.column_names and not cause.distribution:
                cause.distribution = json.loads(plot_incident(all_series(result)[0], chunks).to_json())
                cause.distribution_of = all_series(result)[0].title.removeprefix(f"{series.metric} of ")
            elif series.kind not in BROKEN and has_effects(result.components[0]) and not cause.about:
                cause.about = series_title(series)
                self._reread(cause, result, chunks, story.record["columns"])
        lead = story.series[0]
        estimator = self.monitors.get(lead.monitor)
        if not held and lead.kind in (REALIZED, GAP) and estimator and estimator.result.calculator.is_estimator:
            cause.notes.append(f"Slices and rows need a performance monitor of {lead.metric} that has these chunks.")
        elif not held:
            cause.notes.append("No slices or rows: the results no longer hold these chunks.")
        return cause

    def _reread(self, cause: Cause, result: Result, chunks: list[str], columns: Sequence[str]) -> None:
        """Rows that are gone or have changed cost an incident its evidence, and never the reader the report."""
        component, segment = result.components[0], all_series(result)[0].segment or None
        results = [monitor.result for monitor in self.monitors.values()]
        by = self.by or (None if self.shown is None else slicing_columns(result, results))
        if is_explainable(component):
            if by == []:
                cause.notes.append("No slices: no other column is monitored. Name some with by, or explain_by.")
            else:
                try:
                    cause.explanation = result.explain(None, by, chunks, segment=segment, reference=self.reference)
                except ApportionError as error:
                    cause.notes.append(f"No slices. {error}")
        try:
            worst = worst_rows(result, component, _WORST_ROWS, chunks, segment, self.shown)
        except ApportionError as error:
            cause.notes.append(f"No rows. {error}")
            return
        worst = worst.drop(columns=["row_index", "chunk_index", component.contribution_column])
        calculator = result.calculator
        made_of = calculator.spec.inputs if calculator.spec.labels else [component.column]
        first = ["chunk_key", "effect", result.request.identifier, *self.asked, *made_of, *self.by, *columns]
        names = [name for name in dict.fromkeys([*first, *worst.columns]) if name in worst.columns]
        cause.worst = worst[names[: _WORST_COLUMNS + len(self.asked)]]
        cause.columns_left_out = len(names) - len(cause.worst.columns)
