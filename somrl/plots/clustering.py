"""Plots of the class labels of samples on a map, and of clusters of its prototypes."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from somrl.plots import style
from somrl.plots.lattice_geometry import HEXAGON_ROW_HEIGHT, LatticeCells
from somrl.plots.map_adapter import MapAdapter, MapOwner
from somrl.som.clustering import cluster_units

MAX_CLASSES = 30
PIE_RADIUS_RANGE = (0.18, 0.46)  # as a fraction of the cell size


def classes(
    owner: MapOwner,
    states: ArrayLike,
    labels: ArrayLike,
    ax: Axes | None = None,
    *,
    which: int = 0,
    level: int = -1,
) -> Axes:
    """Plot in each unit a pie chart of the labels of the states that it wins.

    A unit that wins more states has a larger pie.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        states: Array of shape (samples, features) or, for a SOM, a data frame.
        labels: Class labels of shape (samples,). A state with a missing label is ignored.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        level: Level of a hierarchy. By default, the lowest.

    Returns:
        The axes.

    Raises:
        ValueError: If `labels` does not have one label per state, or does not have 1 to 30 classes.
    """
    adapter = MapAdapter(owner, which, states=states)
    units = adapter.find_winners(adapter.states, level)
    label_array = np.asarray(labels, object)
    if label_array.shape not in (units.shape, (*units.shape, 1)):
        raise ValueError(f"there are {len(units)} states, but labels has shape {label_array.shape}")
    is_labelled = np.array([not _is_missing(label) for label in label_array.flat], bool)
    names, class_indices = np.unique(label_array.ravel()[is_labelled].tolist(), return_inverse=True)
    if not 1 <= len(names) <= MAX_CLASSES:
        raise ValueError(f"labels must have 1 to {MAX_CLASSES} classes, not {len(names):,}")
    cells, colours = LatticeCells.from_map(adapter, level), _get_colours(len(names))
    counts = np.zeros((len(cells.centres), len(names)))
    np.add.at(counts, (units[is_labelled], class_indices), 1)

    ax = style.ensure_axes(ax)
    cells.draw(ax, facecolor=style.LIGHT_GREY)
    wedges = PolyCollection(_make_wedges(cells, counts), fc=colours[np.nonzero(counts)[1]], lw=0)
    ax.add_collection(wedges, autolim=False)
    texts = list(map(str, names))
    if len(names) > len(style.PALETTE):  # too many to distinguish by colour alone
        for unit in np.flatnonzero(counts.any(axis=1)):
            _draw_text(ax, cells.centres[unit], texts[counts[unit].argmax()])
    title = style.escape_text(str(getattr(labels, "name", None) or "class"))
    style.add_legend(ax, [Patch(color=colour) for colour in colours], texts, title)
    return style.label_axes(ax, adapter.format_title("Classes"))


def clusters(
    owner: MapOwner, count: int, ax: Axes | None = None, *, which: int = 0, level: int = -1
) -> Axes:
    """Plot the clusters of the prototypes, numbered as by `SOM.clusters`, with their borders.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        count: Number of clusters.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        level: Level of a hierarchy. By default, the lowest.

    Returns:
        The axes.

    Raises:
        ValueError: If `owner` has no lattice, or has fewer than `count` units.
    """
    adapter = MapAdapter(owner, which)
    cells, labels = _cluster_cells(adapter, count, level)
    ax = style.ensure_axes(ax)
    cells.draw(ax, facecolor=_get_colours(count)[labels], alpha=0.75)
    _draw_borders(ax, cells, labels)
    for label in range(count):
        centres = cells.centres[labels == label]
        most_central = np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin()
        _draw_text(ax, centres[most_central], str(label))
    return style.label_axes(ax, adapter.format_title("Clusters"))


def borders(owner: MapOwner, count: int, ax: Axes, *, which: int = 0, level: int = -1) -> Axes:
    """Draw the borders between clusters over another plot of the same lattice.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        count: Number of clusters.
        ax: Axes that already show the lattice.
        which: Index of the map in a stack of maps.
        level: Level of a hierarchy. By default, the lowest.

    Returns:
        The axes.

    Raises:
        ValueError: If `owner` has no lattice, or has fewer than `count` units.
    """
    _draw_borders(ax, *_cluster_cells(MapAdapter(owner, which), count, level))
    return ax


def _cluster_cells(adapter: MapAdapter, count: int, level: int) -> tuple[LatticeCells, np.ndarray]:
    cells = LatticeCells.from_map(adapter, level)
    assert adapter.codebook
    return cells, cluster_units(adapter.codebook, count, adapter.map_index, level)


def _draw_borders(ax: Axes, cells: LatticeCells, labels: np.ndarray) -> None:
    """Draw each side that two clusters share. Sub-nets do not touch, so they share no side."""
    sides = np.stack([cells.corners, np.roll(cells.corners, 1, axis=1)], axis=2)
    midpoints = sides.mean(axis=2) + 1e-7  # the offset avoids rounding ties
    if cells.top.wrap:  # such a side is drawn at both edges of the lattice
        midpoints %= cells.period
    shared_sides = defaultdict(list)
    for unit, side in np.ndindex(sides.shape[:2]):
        shared_sides[tuple(midpoints[unit, side].round(5))].append((unit, side))
    pairs = [pair for pair in shared_sides.values() if labels[pair[0][0]] != labels[pair[-1][0]]]
    path = Path.make_compound_path(*(Path(sides[side]) for pair in pairs for side in pair))
    patch = PathPatch(path, fill=False, ec=style.TEXT_COLOUR, lw=2.2, capstyle="round", zorder=2.5)
    patch.set_path_effects([withStroke(linewidth=4, foreground="white")])  # visible on dark cells
    ax.add_artist(patch)


def _make_wedges(cells: LatticeCells, counts: np.ndarray) -> list[np.ndarray]:
    """Return a polygon for each non-zero count in (units, classes), stretched to fit its cell."""
    totals, corners = counts.sum(axis=1), cells.corners[0]
    end_angles = 2 * np.pi * counts.cumsum(axis=1) / totals.clip(1)[:, None]
    cell_size = np.ptp(corners, axis=0) * (1, HEXAGON_ROW_HEIGHT if len(corners) == 6 else 1)
    wedges = []
    for unit, label in np.argwhere(counts):
        fraction = counts[unit, label] / totals[unit]
        offsets = np.linspace(0, 2 * np.pi * fraction, 2 + int(40 * fraction))
        angles = end_angles[unit, label] - offsets
        arc = np.column_stack([np.sin(angles), np.cos(angles)])
        radius = np.interp(np.sqrt(totals[unit] / totals.max()), (0, 1), PIE_RADIUS_RANGE)
        wedges.append(cells.centres[unit] + radius * cell_size * np.vstack([(0, 0), arc]))
    return wedges


def _is_missing(label: Any) -> bool:
    """Detect None, NaN and pandas' NA, whose comparison result cannot be converted to bool."""
    return label is None or str(label == label) != "True"


def _get_colours(count: int) -> np.ndarray:
    if count <= len(style.PALETTE):
        return to_rgba_array(style.PALETTE[:count])
    return style.get_colour_map("viridis")(np.linspace(0, 1, count))


def _draw_text(ax: Axes, position: np.ndarray, text: str) -> None:
    artist = ax.text(position[0], position[1], style.escape_text(text), color=style.TEXT_COLOUR)
    outline = [withStroke(linewidth=2, foreground="white")]
    artist.set(ha="center", va="center_baseline", fontsize=9, path_effects=outline)
