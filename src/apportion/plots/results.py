"""The figure of one result, and of two on one time axis."""

from dataclasses import dataclass

import plotly.graph_objects as go

from apportion.errors import choose, require
from apportion.plots.distributions import plot_distributions
from apportion.plots.figures import BLUE, MOST_PANELS, ORANGE, Canvas, panels, plot_series, text
from apportion.tables.outcome import Outcome
from apportion.tables.summary import all_series


def plot(result: Outcome, kind: str) -> go.Figure:
    choose("kind of plot", kind, ("metric", "distribution", "drift", "performance"))
    require(result.table.num_rows, "This result has no chunks to plot.")
    described_only = all(component.definition.direction is None for component in result.components)
    if kind == "distribution" or (described_only and "histogram" in result.table.column_names):
        return plot_distributions(result)
    return plot_series(all_series(result), result.calculator.is_estimator)


@dataclass(frozen=True)
class Comparison:
    """Two results, for `plot` to draw on one time axis."""

    first: Outcome
    second: Outcome

    def plot(self) -> go.Figure:
        """Like metrics share a panel and its axis. Otherwise each meets each of the other's, on two axes."""
        firsts, seconds = all_series(self.first), all_series(self.second)
        possible = [(a, b) for a in firsts for b in seconds if a.segment == b.segment or not (a.segment and b.segment)]
        pairs = [(a, b) for a, b in possible if a.name == b.name] or possible
        require(pairs, "The two results have no segment in common.")
        shown, alike = pairs[:MOST_PANELS], pairs[0][0].name == pairs[0][1].name
        titles = [a.title if a.title == b.title else f"{a.title} and {b.title}" for a, b in shown]
        canvas = Canvas(panels(titles, len(pairs), specs=[[{"secondary_y": not alike}]] * len(shown)))
        names = [type(result.calculator).__name__.removesuffix("Calculator") for result in (self.first, self.second)]
        names = (
            [f"{name} ({side})" for name, side in zip(names, ("first", "second"), strict=True)]
            if len(set(names)) == 1
            else names
        )
        for panel, pair in enumerate(shown, 1):
            for one, name, colour, symbol in zip(pair, names, (BLUE, ORANGE), ("circle", "square"), strict=True):
                place = {"row": panel, "col": 1, "secondary_y": not alike and one is pair[1]}
                canvas.series(place, one, name, colour, symbol, plain=True)
                if not alike:
                    title = {"text": text(one.name), "font": {"color": colour}}
                    canvas.figure.update_yaxes(title=title, showgrid=one is pair[0], tickmode="auto", **place)
            axes = panel if alike else 2 * panel - 1
            canvas.shade_reference(panel, pair[0].rows, y_axis=axes)
        return canvas.figure
