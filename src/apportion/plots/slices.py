"""The figure of an explanation."""

import math
from typing import Any

import plotly.graph_objects as go

from apportion.plots.figures import BLUE, INK, ORANGE, styled, text
from apportion.tables.summary import number


def plot_explanation(explanation: Any) -> go.Figure:
    slices = list(explanation)
    figure = go.Figure()
    if not slices:
        figure.add_annotation(text=text(explanation.summary).replace(". ", ".<br>"), showarrow=False, font={"size": 14})
        return styled(figure.update_xaxes(visible=False).update_yaxes(visible=False), 120)
    labels = [text(one.slice).replace(" and ", "<br>and ") for one in slices]
    for field, name, colour, pattern in (
        ("rate", "Rate: its own value changed", BLUE, ""),
        ("mix", "Mix: its share of the rows changed", ORANGE, "/"),
    ):
        amounts = [getattr(one, field) for one in slices]
        marker = {"color": colour, "pattern": {"shape": pattern}}
        figure.add_bar(
            y=labels,
            x=amounts,
            orientation="h",
            name=name,
            marker=marker,
            width=0.55,
            hoverinfo="text",
            hovertext=list(map(number, amounts)),
        )
    if math.isfinite(explanation.change):
        line = {"color": INK, "dash": "dash", "width": 1.5}
        figure.add_vline(
            explanation.change,
            line=line,
            opacity=1,
            name=f"The whole change, {number(explanation.change)}",
            showlegend=True,
        )
    figure.update_layout(barmode="relative").update_yaxes(
        autorange="reversed", automargin=True, type="category", ticksuffix="  "
    )
    ends = [0, explanation.change, *(end for one in slices for end in (one.rate, one.mix, one.impact))]
    margin = (max(ends) - min(ends)) / 20
    span = [min(ends) - margin, max(ends) + margin]
    figure.update_xaxes(title_text=f"impact on {text(explanation.metric)}", zerolinecolor=INK, range=span)
    before, after = number(explanation.value_reference), number(explanation.value_analysis)
    title = f"{text(explanation.metric)}: from {before} to {after}"
    return styled(figure, 70 + 55 * len(slices), title)
