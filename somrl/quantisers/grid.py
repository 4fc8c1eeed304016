"""Quantisers with equally sized cells: a single grid, and tile coding."""

from typing import override

import numpy as np

from somrl.common.jit import jit
from somrl.common.outliers import compute_clip_bounds
from somrl.common.serialisation import saves
from somrl.common.settings import Count
from somrl.common.validation import as_samples
from somrl.quantisers.base import Quantiser
from somrl.quantisers.ensemble import MapCount


class Grid(Quantiser):
    """Divides each feature into equal intervals.

    A feature's bounds are those of the space if they are finite, and otherwise the 1st and 99th
    percentiles of the states seen. States outside the bounds fall in the outermost cells.

    Attributes:
        bins: The number of intervals per feature. The default gives about 1,600 cells.
    """

    _saved = saves("bounds")

    bins: Count | None = None

    def setup(self) -> tuple[int, int]:
        self._bin_count = self.bins or max(2, round(1600 ** (1 / self.layout.size)))
        return self._setup_grids(np.zeros((1, self.layout.size)), self._bin_count)

    def _setup_grids(self, offsets: np.ndarray, side: int, max_units: int = 0) -> tuple[int, int]:
        """Make a grid with `side` cells per feature for each row of `offsets`."""
        self._offsets, self._side = offsets, side
        self._is_hashed = 0 < max_units < side**self.layout.size
        self.bounds = self.layout.finite_bounds
        return len(offsets), max_units if self._is_hashed else side**self.layout.size

    def fit(self, states: np.ndarray) -> None:
        states = as_samples(states, self.layout.size)
        percentiles = np.percentile(states.clip(*compute_clip_bounds(states)), [1, 99], axis=0)
        self.bounds = np.where(np.isnan(self.layout.bounds), percentiles, self.layout.bounds)

    @override
    def find_winners(self, features: np.ndarray) -> np.ndarray:
        grid = self._bin_count, self._side, self.units, self._is_hashed
        return _find_cells(features, self.bounds, self._offsets, *grid)

    @override
    def locate(self, states: np.ndarray) -> np.ndarray:
        if self._is_hashed:
            return super().locate(states)
        digits = np.arange(self.units)[:, None] // self._side ** np.arange(self.layout.size)[::-1]
        centres = (digits % self._side + 0.5 - self._offsets[:, None]) / self._bin_count
        return self.bounds[0] + centres * (self.bounds[1] - self.bounds[0])


class TileCoding(Grid):
    """Several grids, offset from each other by odd multiples of 1 / `maps` of a tile.

    Attributes:
        bins: The number of tiles per feature. The default gives about 100 tiles per grid, with at
            least 3 per feature.
        maps: The number of grids.
        max_units: A grid with more tiles than this is hashed into this many units.
    """

    maps: MapCount = 16
    max_units: Count = 4096

    def setup(self) -> tuple[int, int]:
        self._bin_count = self.bins or max(3, round(100 ** (1 / self.layout.size)))
        odd_numbers = 2 * np.arange(self.layout.size) + 1
        offsets = np.outer(np.arange(self.maps), odd_numbers) % self.maps / self.maps
        return self._setup_grids(offsets, self._bin_count + 1, self.max_units)


@jit
def _find_cells(
    features: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
    bin_count: int,
    side: int,
    unit_count: int,
    is_hashed: bool,
) -> np.ndarray:
    """Combine the features' bins as the digits of a cell index, or as the input of a hash."""
    cells = np.zeros((len(features), len(offsets)), np.uint64)
    base = np.uint64(0x9E3779B97F4A7C15) if is_hashed else np.uint64(side)
    for row in range(len(features)):
        for f in range(features.shape[1]):
            span = bounds[1, f] - bounds[0, f]
            fraction = (features[row, f] - bounds[0, f]) / span if span > 0 else 0.0
            position = min(max(fraction * bin_count, 0.0), bin_count - 1e-9)
            for m in range(len(offsets)):
                cells[row, m] = cells[row, m] * base + np.uint64(position + offsets[m, f])
    if is_hashed:
        cells = (cells * base >> np.uint64(32)) % np.uint64(unit_count)
    return cells.astype(np.int64)
