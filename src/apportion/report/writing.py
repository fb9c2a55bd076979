"""`write_report`."""

import os
from pathlib import Path

import jinja2

from apportion.arguments import Names, as_names
from apportion.database.output import replacing
from apportion.errors import require
from apportion.incidents.incidents import Incidents, Results, find_incidents, named_results
from apportion.source.opening import Data
from apportion.source.overwriting import is_report, require_replaceable
from apportion.tables.privacy import shown_columns
from apportion.tables.summary import cell, number, plural

_FOLDER = Path(__file__).parent


def write_report(
    results: Results,
    path: str | os.PathLike[str],
    *,
    by: Names | None = None,
    reference: Data = None,
    show_columns: Names | bool = False,
    title: str = "Model report",
    incidents: Incidents | None = None,
) -> None:
    """Write a report of one result, or of several by name. `by` and `reference` are as for `Result.explain`.

    It shows only the columns that the results or `by` name. `show_columns` names more, and True is all of them.
    `incidents` is by default `find_incidents(results)`.
    """
    from plotly.offline import get_plotlyjs

    from apportion.report import causes, gallery, stories, timeline
    from apportion.report.monitors import Monitor

    named = named_results(results)
    require(
        incidents is None or isinstance(incidents, Incidents),
        f"incidents is what find_incidents returns, not a {type(incidents).__name__}.",
    )
    inputs = [(one.request.data, one.request.targets, one.calculator.reference_sources) for one in named.values()]
    require_replaceable(path, [reference, *inputs], is_report)
    shown = shown_columns(named.values(), by, show_columns)
    asked = [] if isinstance(show_columns, bool) else as_names(show_columns or None, "show_columns")
    incidents = find_incidents(named) if incidents is None else incidents
    monitors = {name: Monitor.of(name, result) for name, result in named.items() if result.table.num_rows}
    told, kept = stories.stories_of(incidents, monitors), gallery.chunks_kept(monitors)
    found = causes.Inquiry(monitors, as_names(by, "by"), reference, shown, asked).causes(told)
    panels = [monitor.panel for monitor in monitors.values()]

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(number=number, plural=plural, cell=cell)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("page.html.jinja").render(
        title=title,
        state=stories.state_of(incidents),
        incident_count=len(incidents),
        stories=told,
        timelines=list(timeline.timelines(told, monitors.values())),
        most_bars=timeline.MOST_BARS,
        causes=found,
        most_explained=causes.MOST_EXPLAINED,
        monitors=monitors,
        unjudged=[name for name, monitor in monitors.items() if not monitor.panel.references],
        series_count=sum(len(panel.series) for panel in panels),
        chunks_kept=kept if any(len(panel.chunks) > kept for panel in panels) else None,
        data={
            "courses": [story.chart for story in told],
            "distributions": {incident: cause.distribution for incident, cause in found.items()},
            "monitors": gallery.gallery_of(monitors, kept, told),
        },
        plotly=get_plotlyjs(),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
