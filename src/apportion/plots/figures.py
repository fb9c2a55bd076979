"""Plotly figures. Colour never carries meaning alone: periods, alerts and series differ in shape or shading too."""

import html
import itertools
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from apportion.tables.summary import Row, Series, number

# Okabe and Ito's palette.
BLUE, VERMILION, ORANGE, GREEN, SKY, PURPLE, YELLOW = (
    "#0072B2",
    "#D55E00",
    "#E69F00",
    "#009E73",
    "#56B4E9",
    "#CC79A7",
    "#F0E442",
)
GREY, INK = "#8A8F98", "#1F2933"
MOST_PANELS = 24
_MOST_POINTS = 2_000
_PANEL_HEIGHT = 250


def text(value: object) -> str:
    """Plotly reads some HTML in labels, and a user's text must stay text."""
    return html.escape(str(value), quote=False)


def styled(figure: go.Figure, height: int, title: str | None = None) -> go.Figure:
    top = 120 if title else 85
    legend = {
        "orientation": "h",
        "yref": "container",
        "y": 1 - (top - 75) / (height + top),
        "yanchor": "top",
        "x": 0,
        "traceorder": "normal",
    }
    figure.update_layout(
        template="plotly_white",
        height=height + top,
        title={
            "text": title,
            "x": 0,
            "xref": "paper",
            "y": 1 - 15 / (height + top),
            "yanchor": "top",
            "font": {"size": 16},
        },
        font={"color": INK, "size": 12},
        legend=legend,
        modebar={"orientation": "v"},
        margin={"l": 60, "r": 45, "t": top, "b": 45},
    )
    return figure


def panels(titles: Sequence[str], total: int, **options: Any) -> go.Figure:
    """One panel under another, with titles at the left."""
    count = len(titles)
    figure = make_subplots(count, 1, subplot_titles=list(map(text, titles)), vertical_spacing=0.3 / count, **options)
    figure.update_annotations(x=0, xanchor="left", font={"size": 14})
    more = f"The first {count} of {total:,} panels; filter the result to see others" if total > count else None
    return styled(figure, _PANEL_HEIGHT * count, more)


def positions(rows: Sequence[Row], everything: Sequence[Row]) -> list[Any]:
    """Where chunks stand: at their start date, or without dates in order, the analysis after the reference."""
    if everything[0]["chunk_start_date"] is not None:
        return [row["chunk_start_date"] for row in rows]
    before = max((row["chunk_index"] + 1 for row in everything if row["chunk_period"] == "reference"), default=0)
    return [row["chunk_index"] - before * (row["chunk_period"] == "reference") for row in rows]


def _hover(row: Row) -> str:
    lines = [f"<b>{number(row['value'])}</b> in {text(row['chunk_key'])} ({row['chunk_period']})"]
    if row["lower_threshold"] is not None or row["upper_threshold"] is not None:
        lines.append(f"thresholds {number(row['lower_threshold'])} to {number(row['upper_threshold'])}")
    if row["p_value"] is not None:
        lines.append(f"p = {number(row['p_value'])}")
    return "<br>".join([*lines, f"{row['rows']:,} rows", *([text(row["note"])] if row["note"] else [])])


class Canvas:
    """Adds traces to panels, and lists each kind in the legend once."""

    def __init__(self, figure: go.Figure) -> None:
        self.figure, self._listed = figure, set[str]()

    def draw(self, place: dict[str, Any], name: str, x: list[Any], y: list[Any], **style: Any) -> None:
        if any(value is not None for value in y):
            style = {"hoverinfo": "text" if "hovertext" in style else "skip", "mode": "lines"} | style
            trace = go.Scatter(x=x, y=y, name=name, legendgroup=name, showlegend=name not in self._listed, **style)
            self.figure.add_trace(trace, **place)
            self._listed.add(name)

    def series(
        self,
        place: dict[str, Any],
        series: Series,
        name: str,
        colour: str = BLUE,
        symbol: str = "circle",
        *,
        plain: bool = False,
    ) -> None:
        rows = series.rows[-_MOST_POINTS:]

        def field(rows: Sequence[Row], key: str) -> tuple[list[Any], list[Any]]:
            return positions(rows, series.rows), [row[key] for row in rows]

        for _, group in itertools.groupby(rows, key=lambda row: row["chunk_period"]):
            part = list(group)
            banded = [row for row in part if row["upper_confidence_boundary"] is not None and row["sampling_error"]]
            if not plain:
                (x, upper), (_, lower) = (field(banded, f"{end}_confidence_boundary") for end in ("upper", "lower"))
                band = {"fill": "toself", "fillcolor": "rgba(0,114,178,0.14)", "line": {"width": 0}}
                self.draw(place, "Confidence band", x + x[::-1], upper + lower[::-1], **band)
                self.draw(
                    place,
                    "Realized",
                    *field(part, "realized"),
                    mode="lines+markers",
                    line={"color": GREEN, "dash": "dot", "width": 1.5},
                    marker={"symbol": "square-open", "size": 6},
                )
            marker = {"symbol": symbol, "size": 6 if len(rows) < 80 else 3}
            self.draw(
                place,
                name,
                *field(part, "value"),
                mode="lines+markers",
                line={"color": colour, "width": 2},
                marker=marker,
                hovertext=list(map(_hover, part)),
            )
        for end in ("lower", "upper"):
            line = {"color": colour if plain else INK, "dash": "dash", "width": 1}
            self.draw(
                place, f"Thresholds of {name}" if plain else "Thresholds", *field(rows, f"{end}_threshold"), line=line
            )
        alerts = [row for row in rows if row["alert"]]
        marker = {"symbol": "diamond", "size": 11, "color": VERMILION, "line": {"color": "white", "width": 1}}  # type: ignore[dict-item]
        self.draw(
            place, "Alert", *field(alerts, "value"), mode="markers", marker=marker, hovertext=list(map(_hover, alerts))
        )

    def shade_reference(self, panel: int, rows: Sequence[Row], y_axis: int | None = None) -> None:
        x, count = positions(rows, rows), sum(row["chunk_period"] == "reference" for row in rows)
        if rows[0]["chunk_start_date"] is None:
            self.figure.update_xaxes(
                title_text="chunk index; the reference counts up to 0" if count else "chunk index", row=panel, col=1
            )
        if count:
            half = (x[1] - x[0]) / 2 if len(x) > 1 else x[0] - x[0]
            x_axis, y_name = (str(axis) if axis > 1 else "" for axis in (panel, y_axis or panel))
            self.figure.add_shape(
                type="rect",
                xref=f"x{x_axis}",
                yref=f"y{y_name} domain",
                x0=x[0] - half,
                x1=x[count - 1] + half,
                y0=0,
                y1=1,
                fillcolor=GREY,
                opacity=0.15,
                line_width=0,
                layer="below",
                name="Reference period",
                showlegend="Reference period" not in self._listed,
            )
            self._listed.add("Reference period")


def plot_series(series: Sequence[Series], estimated: bool) -> go.Figure:
    shown = series if len(series) <= MOST_PANELS else sorted(series, key=lambda one: -len(one.alerts))[:MOST_PANELS]
    canvas = Canvas(panels([one.title for one in shown], len(series)))
    for panel, one in enumerate(shown, 1):
        canvas.series({"row": panel, "col": 1}, one, "Estimate" if estimated else "Value")
        canvas.shade_reference(panel, one.rows[-_MOST_POINTS:])
    return canvas.figure
