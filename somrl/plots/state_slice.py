"""A two-dimensional slice of the state space."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.ticker import MaxNLocator

from somrl.agents import BasePolicy
from somrl.common.labels import NameSpec, SpaceLabels
from somrl.common.validation import as_samples
from somrl.explainability.permutation_importance import compute_importance, select_top_indices
from somrl.explainability.state_decoder import StateDecoder
from somrl.plots import style
from somrl.plots.map_adapter import Feature, check_feature_pair, find_entry

RESOLUTION = 80  # grid points per axis
MAX_SCATTER_POINTS = 1500
JITTER = 0.35  # of a cell, so that the states with one discrete value do not hide each other


def iter_slices(
    agent: BasePolicy,
    features: Sequence[Feature] | None = None,
    at: Any = None,
    names: NameSpec | None = None,
) -> Iterator[StateSlice]:
    """Yield a slice per action dimension, along `features` or its two most important entries."""
    decoder, labels = StateDecoder(agent), agent.task.names.with_names(names)
    entries = labels.get_display_order()
    if features is not None:
        entries = [find_entry(feature, labels, decoder.indexer) for feature in features]
        check_feature_pair(features, entries)
    if len(entries) <= 2:
        return repeat(StateSlice(decoder, entries, at, labels))
    pairs = [select_top_indices(scores, 2) for scores in compute_importance(decoder)]
    return (StateSlice(decoder, sorted(pair, key=entries.index), at, labels) for pair in pairs)


class StateSlice:
    """A grid over one or two observation entries, with the others fixed at `at` or their medians.

    Attributes:
        entries: Indices of the entries on the x and y axes.
        points: The decoded state at each grid point, row by row, of shape (points, entries).
        caption: End of the plot's title.
    """

    def __init__(
        self, decoder: StateDecoder, entries: list[int], at: Any, labels: SpaceLabels
    ) -> None:
        self.decoder, self.entries, self.labels = decoder, entries, labels
        states = decoder.inlier_states if len(decoder.visited_states) > 1 else self._get_bounds()
        axes = [self._make_axis(entry, states[:, entry]) for entry in entries]
        self._edges, centres = zip(*axes, strict=True)
        grid = np.stack(np.meshgrid(*centres), axis=-1).reshape(-1, len(entries))
        medians = np.nanquantile(states, 0.5, axis=0, method="lower")  # not between two categories
        self.points = np.tile(medians if at is None else self._decode_state(at), (len(grid), 1))
        self.points[:, entries] = grid
        others = "at their medians" if at is None else "held fixed"
        self.caption = f"(other features {others})" if states.shape[1] > 2 else "over the states"

    def _get_bounds(self) -> np.ndarray:
        """Return the (2, entries) bounds, which replace the visited states before training."""
        bounds = np.full((2, self.decoder.entry_count), [[0.0], [1.0]])
        if encoder := self.decoder.indexer:
            bounds = self.decoder.decode_features(encoder.layout.finite_bounds)
        for entry, values in self.decoder.discrete_values.items():
            bounds[:, entry] = values[0], values[-1]
        return bounds

    def _decode_state(self, state: Any) -> np.ndarray:
        if encoder := self.decoder.indexer:
            state = encoder.layout.flatten(state) if isinstance(state, Mapping) else state
            return self.decoder.decode_features(as_samples(state, encoder.feature_count))[0]
        return self.decoder.decode(self.decoder.policy.task.encode(state)[0])[0]

    def _make_axis(self, entry: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return cell edges and centres. An integer entry gets one cell per value if they fit."""
        values = values[~np.isnan(values)]
        low, high = values.min(), values.max()
        is_integer = len(self.decoder.visited_states) > 1 and (values == values.round()).all()
        is_discrete = is_integer or self.decoder.is_categorical[entry]
        if is_discrete and high - low < RESOLUTION:
            return np.arange(low - 0.5, high + 1), np.arange(low, high + 1)
        edges = np.linspace(low - (low == high) / 2, high + (low == high) / 2, RESOLUTION + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        return edges, centres.round() if is_discrete else centres

    def draw(self, ax: Axes, values: np.ndarray, **kwargs: Any) -> QuadMesh:
        """Draw `values` of shape (points,) as a mesh, with the visited states as white dots."""
        x_edges, y_edges = (*self._edges, np.array([0, 1]))[:2]
        values = values.reshape(len(y_edges) - 1, -1)
        mesh = ax.pcolormesh(x_edges, y_edges, values, rasterized=True, **kwargs)
        if len(self.entries) == 1:
            ax.set_yticks([])
        elif self.decoder.indexer:
            x, y = self.decoder.inlier_states[:MAX_SCATTER_POINTS, self.entries].T
            ax.scatter(x, y, s=2, color="white", alpha=0.5, lw=0, rasterized=True)
        self._label_axes(ax)
        return mesh

    def draw_visited_states(self, ax: Axes, values: np.ndarray, **kwargs: Any) -> PathCollection:
        """Draw `decoder.visited_states` as dots, coloured by `values` of shape (states,)."""
        points = self.decoder.inlier_states[:, self.entries]
        jitter = np.random.default_rng(0).uniform(-JITTER, JITTER, points.shape)
        x, y = (points + jitter * [edges[1] - edges[0] == 1 for edges in self._edges]).T
        self._label_axes(ax)
        return ax.scatter(x, y, s=9, c=values, lw=0, rasterized=True, **kwargs)

    def _label_axes(self, ax: Axes) -> None:
        for axis, edges in zip((ax.xaxis, ax.yaxis), self._edges, strict=False):
            if edges[1] - edges[0] == 1:
                axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        style.label_axes(ax, "", *[str(self.labels.entries[entry]) for entry in self.entries])
