"""Plots of a map: prototypes, U-matrix, component planes, hits and the path of an episode."""

from collections.abc import Iterable, Sequence, Sized
from math import ceil, sqrt
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

from somrl.common.labels import NameSpec
from somrl.common.outliers import find_outliers
from somrl.plots import style
from somrl.plots.lattice_geometry import LatticeCells
from somrl.plots.map_adapter import Feature, MapAdapter, MapOwner

MAX_SCATTER_STATES = 4000
MAX_COMPONENT_PLANES = 36
COMPONENT_PLANE_SIZE = (3.2, 2.7)  # inches


def lattice(
    owner: MapOwner,
    ax: Axes | None = None,
    *,
    which: int = 0,
    features: Sequence[Feature] | None = None,
    states: ArrayLike | None = None,
    names: NameSpec | None = None,
) -> Axes:
    """Plot the prototypes over the visited states, with lines between lattice neighbours.

    For a hierarchy, it shows the nets of the lower of the levels that hold the two features.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        features: Indices or names of the two features on the axes. By default, the first two of
            the lowest level.
        states: Array of shape (samples, features) or, for a SOM, a data frame. By default, the
            wrapper's sample of visited states; a SOM has none.
        names: Feature names, as a list in flattened order or, except for a SOM, a mapping by key.

    Returns:
        The axes.

    Raises:
        ValueError: If `features` is not two different features, or `which` is out of range.
    """
    adapter = MapAdapter(owner, which, names, states)
    columns, ax = adapter.select_columns(features), style.ensure_axes(ax)
    level = max(map(adapter.find_level, columns)) if adapter.codebook else 0
    points = adapter.get_prototypes(level)[:, columns]
    visited = adapter.states[:: 1 + len(adapter.states) // MAX_SCATTER_STATES]
    # The states of an ExtendedSOM have no output features.
    visited = np.pad(visited, [(0, 0), (0, adapter.output_count)], constant_values=np.nan)
    is_outlier = find_outliers(visited[:, columns]).any(axis=1)
    visited, labels = visited[~is_outlier][:, columns], [adapter.names[index] for index in columns]
    if len(columns) == 1:  # use the unit index as y, and put the states at y = -1
        points = np.column_stack([points, np.arange(len(points))])
        visited, labels = np.pad(visited, [(0, 0), (0, 1)], constant_values=-1), [*labels, "unit"]
    label = "visited state" + f" ({is_outlier.sum():,} outliers omitted)" * bool(is_outlier.any())
    ax.scatter(visited[:, 0], visited[:, 1], s=4, color=style.ORANGE, alpha=0.4, lw=0, label=label)
    if adapter.codebook:
        net = adapter.levels[level].lattice
        edges = net.get_edges()
        wraps = np.linalg.norm(np.diff(net.positions[edges], axis=1)[:, 0], axis=1) > 1.01
        lines = points.reshape(-1, net.unit_count, 2)[:, edges]
        for mask, line_style in ((~wraps, "-"), (wraps, ":")):
            segments = list(lines[:, mask].reshape(-1, 2, 2))
            ax.add_collection(LineCollection(segments, color=style.BLUE, lw=0.8, ls=line_style))
    x, y = points.T
    ax.scatter(x, y, s=12, color=style.TEXT_COLOUR, lw=0, zorder=3, label="prototype")
    style.add_legend_below(ax)
    return style.label_axes(ax, adapter.format_title("Prototypes"), *labels)


def u_matrix(owner: MapOwner, ax: Axes | None = None, *, which: int = 0, level: int = 0) -> Axes:
    """Plot each unit's mean distance to its neighbours, in the map's metric. Dark is far.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        level: Level of a hierarchy. By default, the top.

    Returns:
        The axes.

    Raises:
        ValueError: If `owner` has no lattice, or `which` or `level` is out of range.
    """
    adapter = MapAdapter(owner, which)
    selected = adapter.get_levels_to(level)[-1]
    nets = selected.vectors[which] * np.sqrt(selected.metric[which])
    distances = np.concatenate([selected.lattice.compute_u_matrix(net) for net in nets])
    ax = _draw_heat_map(adapter, level, distances, ax, "YlGnBu", "distance to neighbours, scaled")
    title = "U-matrix" + f" of level {level}" * (len(adapter.levels) > 1)
    return style.label_axes(ax, adapter.format_title(title))


def component_plane(
    owner: MapOwner,
    feature: Feature,
    ax: Axes | None = None,
    *,
    which: int = 0,
    names: NameSpec | None = None,
) -> Axes:
    """Plot one feature of each prototype, in its original units, on the level that holds it.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        feature: Index or name of the feature.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        names: Feature names, as a list in flattened order or, except for a SOM, a mapping by key.

    Returns:
        The axes.

    Raises:
        ValueError: If `owner` has no lattice, or `feature` is unknown.
    """
    adapter = MapAdapter(owner, which, names)
    column = adapter.find_column(feature)
    level = adapter.find_level(column)
    ax = _draw_heat_map(adapter, level, adapter.get_prototypes(level)[:, column], ax, "cividis")
    return style.label_axes(ax, fill(adapter.names[column], width=28))


def component_planes(
    owner: MapOwner,
    axes: Iterable[Axes] | None = None,
    *,
    which: int = 0,
    names: NameSpec | None = None,
) -> list[Axes]:
    """Plot a `component_plane` on each of `axes`, in the features' display order.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        axes: Axes to draw on; unused ones are hidden. By default, a new figure of up to 36.
        which: Index of the map in a stack of maps.
        names: Feature names, as a list in flattened order or, except for a SOM, a mapping by key.

    Returns:
        The axes that were drawn on.

    Raises:
        ValueError: If `owner` has no lattice, or `which` is out of range.
    """
    adapter = MapAdapter(owner, which, names)
    if axes is None:
        rows, columns = get_plane_grid_shape(adapter)
        size = COMPONENT_PLANE_SIZE[0] * columns, COMPONENT_PLANE_SIZE[1] * rows
        axes = style.make_pyplot_figure(size).subplots(rows, columns, squeeze=False)
    panels = list(axes.flat if isinstance(axes, np.ndarray) else axes)
    for unused in panels[len(adapter.names) :]:
        unused.set_axis_off()
    pairs = zip(adapter.display_order, panels, strict=False)
    return [component_plane(owner, column, ax, which=which, names=names) for column, ax in pairs]


def get_plane_grid_shape(adapter: MapAdapter) -> tuple[int, int]:
    """Return the rows and columns of a nearly square grid of component planes."""
    count = min(len(adapter.names), MAX_COMPONENT_PLANES)
    columns = ceil(sqrt(count))
    return ceil(count / columns), columns


def hits(
    owner: MapOwner,
    ax: Axes | None = None,
    *,
    which: int = 0,
    level: int = -1,
    states: ArrayLike | None = None,
) -> Axes:
    """Plot the number of states that each unit wins. A unit that wins none is grey.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        level: Level of a hierarchy. By default, the lowest.
        states: Array of shape (samples, features) or, for a SOM, a data frame. By default, the
            wrapper's sample of visited states; a SOM has none.

    Returns:
        The axes.

    Raises:
        ValueError: If `owner` has no lattice, or is a SOM and `states` is None.
    """
    adapter = MapAdapter(owner, which, states=states)
    if adapter.som and states is None:
        raise ValueError("a SOM does not store its samples: pass them as `states`")
    unit_count = adapter.unit_count // adapter.count_descendants(level)
    counts = np.bincount(adapter.find_winners(adapter.states, level), minlength=unit_count)
    label = f"of {len(adapter.states):,} states"
    ax = _draw_heat_map(adapter, level, np.where(counts, counts, np.nan), ax, "viridis", label)
    return style.label_axes(ax, adapter.format_title("Hits"))


def path(
    owner: MapOwner,
    observations: Iterable[Any],
    ax: Axes | None = None,
    *,
    which: int = 0,
    level: int = -1,
) -> Axes:
    """Plot the winning units of a sequence of observations as a line, coloured by step.

    Args:
        owner: An agent, a `SOMObservation` or a fitted SOM.
        observations: Observations in order, such as the result of `episode`. For a SOM, an array
            of shape (steps, features) or a data frame.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        level: Level of a hierarchy. By default, the lowest.

    Returns:
        The axes.

    Raises:
        ValueError: If `owner` has no lattice, or `observations` is empty.
    """
    adapter = MapAdapter(owner, which)
    cells = LatticeCells.from_map(adapter, level)
    observations = observations if isinstance(observations, Sized) else list(observations)
    if len(observations) == 0:
        raise ValueError("observations is empty: a path needs at least one observation")
    units = adapter.find_winners(adapter.flatten(observations), level)
    ax = style.ensure_axes(ax)
    cells.draw(ax, facecolor=style.LIGHT_GREY)
    segments, steps = cells.compute_segments(units)
    line = LineCollection(list(segments), array=steps, cmap="viridis", lw=2.2, capstyle="round")
    line.set_norm(Normalize(0, max(len(units) - 1, 1)))
    ax.add_collection(line, autolim=False)
    for unit, marker, label in ((units[0], "o", "start"), (units[-1], "*", "end")):
        ax.plot(*cells.centres[unit], marker, color=style.RED, mec="white", ms=12, label=label)
    style.add_legend_below(ax)
    style.add_colour_bar(ax, line, "step")
    return style.label_axes(ax, adapter.format_title("An episode's path"))


def _draw_heat_map(
    adapter: MapAdapter, level: int, values: np.ndarray, ax: Axes | None, cmap: str, label: str = ""
) -> Axes:
    ax = style.ensure_axes(ax)
    cells = LatticeCells.from_map(adapter, level).draw(ax, values, cmap=style.get_colour_map(cmap))
    style.add_colour_bar(ax, cells, label)
    return ax
