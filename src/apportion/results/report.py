"""One HTML file that needs no network: what alerted, why, and then every metric."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from apportion.arguments import Names
from apportion.database.output import replacing
from apportion.errors import InvalidArgumentsError
from apportion.overwriting import is_report, require_replaceable
from apportion.results.explain import is_explainable
from apportion.results.explanation import Explanation
from apportion.results.privacy import shown_columns, slicing_columns
from apportion.results.result import Result, as_result
from apportion.results.summary import Series, all_series, allowed, cell, number, plural
from apportion.results.worst import has_effects, worst_rows
from apportion.source.opening import Data

_MOST_ALERTS, _MOST_CAUSES, _CAUSES_A_MONITOR, _MOST_FIGURES = 100, 6, 2, 60
_WORST_ROWS, _WORST_COLUMNS = 8, 20


@dataclass
class _Cause:
    monitor: str
    series: Series
    figures: list[int] = field(default_factory=list)
    explanation: Explanation | None = None
    worst: Any = None


def _severity(series: Series) -> tuple[bool, int]:
    """What still alerts comes first, then what alerted most."""
    return not series.rows[-1]["alert"], -len(series.alerts)


def write_report(
    results: Result | Mapping[str, Result],
    path: str | os.PathLike[str],
    *,
    by: Sequence[str] | None = None,
    reference: Data = None,
    show_columns: Names | bool = False,
    title: str = "Model report",
) -> None:
    """Write a report of one result, or of several by name. `by` and `reference` are as for `Result.explain`.

    It shows only the columns that the results or `by` name. `show_columns` names more, and True is all of them.
    """
    from plotly.offline import get_plotlyjs

    from apportion.results import plots

    given = results if isinstance(results, Mapping) else {type(as_result(results).calculator).__name__: results}
    named = {name: as_result(result) for name, result in given.items()}
    require_replaceable(path, [], is_report)
    shown = shown_columns(named.values(), by, show_columns)
    series = {name: all_series(result) for name, result in named.items()}
    figures: list[Any] = []

    def add(figure: Any) -> int:
        figures.append(json.loads(figure.to_json()))
        return len(figures) - 1

    alerts = [(name, one) for name in named for one in sorted(series[name], key=_severity) if one.alerts]
    causes: list[_Cause] = []
    for name, one in alerts:
        if len(causes) == _MOST_CAUSES or sum(cause.monitor == name for cause in causes) == _CAUSES_A_MONITOR:
            continue
        result, component, segment = named[name], one.component, one.segment or None
        causes.append(cause := _Cause(name, one, [add(plots.plot_series([one], result.calculator.is_estimator))]))
        if "histogram" in result.table.column_names:
            cause.figures.append(add(result.filter(column_names=component.column).plot(kind="distribution")))
        columns = by or (None if shown is None else slicing_columns(result, named.values()))
        if columns != [] and is_explainable(component) and (reference is not None or result.calculator.reference):
            try:
                cause.explanation = result.explain(component.label, columns, segment=segment, reference=reference)
            except InvalidArgumentsError:
                if by:  # Without `by`, data that has no other columns simply has no slices.
                    raise
        if has_effects(component):
            worst = worst_rows(result, component, _WORST_ROWS, "alerts", segment, shown)
            cause.worst = worst.iloc[:, :_WORST_COLUMNS]

    sections = [
        {
            "name": name,
            "figures": [
                add(plots.plot_series([one], result.calculator.is_estimator))
                for one in sorted(series[name], key=lambda one: not one.alerts)[:_MOST_FIGURES]
            ],
            "count": len(series[name]),
        }
        for name, result in named.items()
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(number=number, plural=plural, cell=cell, allowed=allowed)
    page = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")).render(
        title=title,
        alerts=alerts[:_MOST_ALERTS],
        alert_count=len(alerts),
        series_count=sum(map(len, series.values())),
        causes=causes,
        sections=sections,
        figures=figures,
        plotly=get_plotlyjs(),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
