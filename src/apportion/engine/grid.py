"""Finds which of many intervals holds a value, with a hash join on a grid: several times as fast as an ASOF join."""

from dataclasses import dataclass, replace

import numpy as np

_CELLS_AN_EDGE = 8
_CROWDED = 40


@dataclass(frozen=True)
class Grid:
    """Cells over the whole number line, finest where the edges are. sql/engine/grid.sql.jinja applies it."""

    centre: float
    scale: float
    cells: int
    crowded: bool
    """Some cell holds so many edges that its rows would be slow to place."""

    @classmethod
    def over(cls, edges: np.ndarray) -> "Grid":
        finite = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.zeros(1)
        low, centre, high = map(float, np.quantile(finite, [0.1, 0.5, 0.9]))
        scale, cells = (high - low) / 2 or 1.0, _CELLS_AN_EDGE * len(finite) + 64
        grid = cls(centre, scale, cells, crowded=False)
        filled = np.unique(np.round(grid._places(finite)), return_counts=True)[1]
        return replace(grid, crowded=bool(filled.max() > _CROWDED))

    def edges_by_cell(self, edges: np.ndarray) -> tuple[np.ndarray, int]:
        """How many of the sorted edges lie before each cell, and the most that lie in one."""
        # A little more than half a cell each way, so that it does not matter how the borders round.
        cells, places = np.arange(-self.cells, self.cells + 1), self._places(edges)
        before, through = np.searchsorted(places, cells - 0.501), np.searchsorted(places, cells + 0.501)
        return before, int(max(through - before))

    def _places(self, values: np.ndarray) -> np.ndarray:
        """Each value's cell, before it is rounded."""
        distance = values - self.centre
        return np.sign(distance) * (self.cells - self.cells * self.scale / (self.scale + np.abs(distance)))
