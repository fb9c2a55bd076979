"""Each column's values chunk by chunk: a heat map for numbers, and stacked bars for categories."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from apportion.plots import figures
from apportion.tables.distributions import require_histograms
from apportion.tables.outcome import Outcome
from apportion.tables.summary import Row, Series, all_series

_COLOURS = (figures.BLUE, figures.ORANGE, figures.GREEN, figures.SKY, figures.PURPLE, figures.YELLOW)
_PATTERNS = ("", "/", ".", "\\", "x", "-")
_MOST_CHUNKS = 200


def _heat_map(rows: list[Row]) -> tuple[go.Heatmap, bool]:
    bins = sorted({(b["low"], b["high"]) for row in rows for b in row["histogram"] or ()})
    closed = [pair for pair in bins if math.isfinite(pair[0] + pair[1])] or [(0.0, 1.0)]
    width = min(high - low for low, high in closed) or 1.0
    # What lies beyond the bins is drawn as one more bin on that side.
    drawn = {pair: (closed[0][0] - width if pair[0] == -math.inf else pair[0]) for pair in bins}
    edges = sorted({*drawn.values(), *(high for _, high in closed), max(drawn.values(), default=0) + width})
    edges = [edge for edge, after in zip(edges, [*edges[1:], math.inf], strict=True) if after - edge > width * 1e-6]
    shares = np.zeros((len(edges) - 1, len(rows)))
    for column, row in enumerate(rows):
        for one in row["histogram"] or ():
            at = np.searchsorted(edges, drawn[one["low"], one["high"]] + width * 1e-3) - 1
            shares[min(at, len(shares) - 1), column] += one["n"] / row["rows_used"]
    hover = "%{z:.1%} of the rows near %{y:.4g}<extra></extra>"
    return go.Heatmap(x=list(range(len(rows))), y=edges, z=shares, hovertemplate=hover), len(closed) < len(bins)


def _bars(rows: list[Row]) -> list[go.Bar]:
    shares = [{b["category"]: b["n"] / row["rows_used"] for b in row["histogram"] or ()} for row in rows]
    overall: Counter[str] = Counter()
    for chunk in shares:
        overall.update(chunk)
    top = [category for category, _ in overall.most_common(len(_COLOURS))]
    stacks = [
        (name, [chunk.get(name, 0) for chunk in shares], colour, pattern)
        for name, colour, pattern in zip(top, _COLOURS, _PATTERNS, strict=False)
    ]
    others = [1 - sum(chunk.get(name, 0) for name in top) if chunk else 0 for chunk in shares]
    stacks += [("all others", others, figures.GREY, "")] * (max(others) > 1e-9)
    return [
        go.Bar(
            x=list(range(len(rows))),
            y=values,
            name=figures.text(name),
            hoverinfo="text",
            hovertext=[f"{figures.text(name)}: {value:.1%}" for value in values],
            marker={
                "color": colour,
                "pattern": {"shape": pattern, "solidity": 0.12, "fgcolor": "white", "fillmode": "overlay"},
            },
        )
        for name, values, colour, pattern in stacks
    ]


def _panel(figure: go.Figure, panel: int, column: list[Series]) -> None:
    """`column` is every series of one column in one segment."""
    place: dict[str, Any] = {"row": panel, "col": 1}
    rows = column[0].rows[-_MOST_CHUNKS:]
    bins = [one for row in rows for one in row["histogram"] or ()]
    axis = next(figure.select_yaxes(**place))
    if bins and bins[0]["category"] is not None:
        legend = f"legend{panel + 1}"
        for bar in _bars(rows):
            figure.add_trace(bar.update(legend=legend), **place)
        figure.update_layout({legend: {"x": 1.01, "y": axis.domain[1], "yanchor": "top", "traceorder": "reversed"}})
        axis.update(tickformat=".0%", range=[0, 1], title_text="share of rows")
    elif bins:
        heat_map, has_outer_bins = _heat_map(rows)
        bar = {
            "title": {"text": "share of rows"},
            "tickformat": ".0%",
            "thickness": 12,
            "x": 1.01,
            "y": axis.domain[1],
            "yanchor": "top",
            "len": axis.domain[1] - axis.domain[0],
        }
        figure.add_trace(heat_map.update(colorscale="Blues", zmin=0, colorbar=bar), **place)
        axis.update(title_text="value (outer bins are open)" if has_outer_bins else "value", showgrid=False)
        for one in column:
            if hasattr(one.component.definition, "level"):
                line = {
                    "color": figures.ORANGE,
                    "width": 2,
                    "dash": "solid" if one.component.metric == "median" else "dot",
                }
                values = [row["value"] for row in one.rows[-_MOST_CHUNKS:]]
                figure.add_scatter(
                    y=values,
                    mode="lines",
                    line=line,
                    name=one.component.metric.replace("_", " "),
                    showlegend=panel == 1,
                    **place,
                )

    alerting = {(row["chunk_period"], row["chunk"]) for one in column for row in one.rows if row["alert"]}
    ticks = range(0, len(rows), math.ceil(len(rows) / 6))
    labels = [figures.text(rows[at]["chunk_key"].split("/")[0]) for at in ticks]
    figure.update_xaxes(
        tickvals=list(ticks),
        ticktext=labels,
        range=[-0.5, len(rows) - 0.5],
        showgrid=False,
        zeroline=False,
        ticks="outside",
        **place,
    )
    on_top = {"xref": "x" if panel == 1 else f"x{panel}", "yref": "paper", "y": axis.domain[1], "showarrow": False}
    for at, row in enumerate(rows):
        if (row["chunk_period"], row["chunk"]) in alerting:
            figure.add_annotation(
                x=at,
                text="◆",
                font={"color": figures.VERMILION, "size": 14},
                yshift=8,
                yanchor="middle",
                hovertext="alert",
                **on_top,
            )
    if 0 < (count := sum(row["chunk_period"] == "reference" for row in rows)) < len(rows):
        figure.add_vline(
            count - 0.5,
            line={"color": figures.INK, "width": 2},
            opacity=1,
            name="Reference | analysis",
            showlegend=panel == 1,
            **place,
        )


def plot_incident(series: Series, chunks: Collection[str]) -> go.Figure:
    """One column with those analysis chunks marked, for a page that sets the size, the legend and the ticks."""
    marked = [
        at for at, row in enumerate(series.rows) if row["chunk_period"] == "analysis" and row["chunk_key"] in chunks
    ]
    end = max(_MOST_CHUNKS, marked[-1] + _MOST_CHUNKS // 10)
    rows = series.rows[:end][-_MOST_CHUNKS:]
    first = min(end, len(series.rows)) - len(rows)
    figure = make_subplots(1, 1)
    _panel(figure, 1, [Series(series.component, series.segment, [row | {"alert": False} for row in rows])])
    figure.update_shapes(name="Reference ends")
    figure.update_traces(legend="legend").update_traces(colorbar_title=None, selector={"type": "heatmap"})
    places, marker = (
        [at - first for at in marked if at >= first],
        {"symbol": "diamond", "size": 8, "color": figures.VERMILION, "line": {"color": "white", "width": 0.5}},
    )
    style = {"mode": "markers", "marker": marker, "cliponaxis": False, "hoverinfo": "skip", "showlegend": True}
    figure.add_scatter(x=places, y=[1] * len(places), yaxis="y2", name="Finding", **style)
    return figure.update_layout(
        template="none",
        barmode="stack",
        bargap=0,
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        meta=[row["chunk_key"].split("/")[0] for row in rows],
    )


def plot_distributions(result: Outcome) -> go.Figure:
    require_histograms(result)
    columns: dict[str, list[Series]] = {}
    for one in all_series(result):
        columns.setdefault(
            f"{one.component.column} ({one.segment_label})" if one.segment else str(one.component.column), []
        ).append(one)
    shown = list(columns)[: figures.MOST_PANELS]
    figure = figures.panels(shown, len(columns))
    figure.update_annotations(yshift=12)
    for panel, title in enumerate(shown, 1):
        _panel(figure, panel, columns[title])
    if any(row["alert"] for title in shown for one in columns[title] for row in one.rows):
        figure.add_scatter(
            x=[None],
            y=[None],
            mode="markers",
            name="Alert",
            marker={"symbol": "diamond", "size": 10, "color": figures.VERMILION},
        )
    return figure.update_layout(barmode="stack", bargap=0.08, margin={"r": 150})
