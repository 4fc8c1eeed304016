"""Polygons of a lattice: a square or a hexagon for each unit, with any sub-net nested inside."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from somrl.plots.map_adapter import MapAdapter
from somrl.som.lattice import Lattice

SQUARE = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) / 2
HEXAGON = np.array([(0, 2), (-1, 1), (-1, -1), (0, -2), (1, -1), (1, 1)]) * (1 / 2, 12**-0.5)
HEXAGON_ROW_HEIGHT = 0.75**0.5
MAX_TICKS = 12


class LatticeCells:
    """One cell for each unit of the lowest of `lattices`, in index order. Row 0 is at the top.

    Attributes:
        top: The top lattice.
        corners: Array of shape (units, 4 or 6, 2).
        centres: Array of shape (units, 2).
        period: Width and height after which a wrapped lattice repeats.
    """

    def __init__(self, lattices: Sequence[Lattice]) -> None:
        top, *lower = lattices
        self.top = top
        self.period = top.column_count, top.row_count * (HEXAGON_ROW_HEIGHT if top.hexagonal else 1)
        self._top_centres = top.positions * (1, -1)
        self.corners = self._top_centres[:, None] + (HEXAGON if top.hexagonal else SQUARE)
        if lower:
            inner = LatticeCells(lower).corners
            low, high = inner.min(axis=(0, 1)), inner.max(axis=(0, 1))
            inner_size = (0.84, 0.66) if top.hexagonal else (0.86, 0.86)  # fits in a top cell
            inner = (inner - (low + high) / 2) / (high - low) * inner_size
            self.corners = np.concatenate(self._top_centres[:, None, None] + inner)
        self.centres = self.corners.mean(axis=1)

    @staticmethod
    def from_map(adapter: MapAdapter, level: int = -1) -> LatticeCells:
        return LatticeCells([item.lattice for item in adapter.get_levels_to(level)])

    def draw(self, ax: Axes, values: np.ndarray | None = None, **kwargs: Any) -> PolyCollection:
        """Draw the cells, coloured by `values` of shape (units,) if given."""
        width = min(1.0, 100 / len(self.corners))
        cells = PolyCollection(list(self.corners), array=values, ec="white", lw=width, **kwargs)
        ax.add_collection(cells)
        self.configure_axes(ax)
        return cells

    def configure_axes(self, ax: Axes) -> None:
        """Set the limits, the aspect ratio and the row and column ticks."""
        low, high = self._top_centres.min(axis=0) - 0.6, self._top_centres.max(axis=0) + 0.6
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        width, height = high - low
        ax.set_box_aspect(np.clip(height / width, 1 / 12, 12))  # keeps a long chain visible
        shape = self.top.row_count, self.top.column_count
        rows, columns = (np.arange(0, count, 1 + count // MAX_TICKS) for count in shape)
        ax.set_xticks(columns, map(str, columns))
        ax.set_yticks(self._top_centres[rows * self.top.column_count, 1], map(str, rows))
        ax.set(xlabel="column" + " (opposite edges join)" * self.top.wrap, ylabel="row")
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)

    def compute_segments(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (segments, 2, 2) lines between successive `units`, and the step of each.

        A move that wraps around has two segments: one leaves the lattice and the other re-enters.
        """
        starts, ends = self.centres[units[:-1]], self.centres[units[1:]]
        shifts = self.top.wrap * np.round((ends - starts) / self.period) * self.period
        outgoing = np.stack([starts, ends - shifts], axis=1)
        wrapped = np.flatnonzero(shifts.any(axis=1))
        incoming = (outgoing + shifts[:, None])[wrapped]
        return np.concatenate([outgoing, incoming]), np.append(np.arange(len(starts)), wrapped)
