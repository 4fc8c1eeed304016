"""Tables whose units also hold slopes: the local linear map of Ritter, Martinetz and Schulten.

With z the standardised state, d its size, and c and v the mean and variance of a cell's states:

    phi_m    = clip((z - c) / sqrt(d (v + 0.02^2)), -2, 2)      in the cell that wins in map m
    out(z)   = mean_m  level_m + slopes_m . phi_m
    (level_m, slopes_m) += change (1, phi_m) / (1 + |phi_m|^2)   the normalised delta rule

With no features, this is a plain table. The replay kernels inline the kernels of this file, and
their cache misses edits to it: delete `agents/algorithms/__pycache__` after one.
"""

from typing import Any, NamedTuple, override

import numpy as np

from somrl.common.jit import jit, jit_internal, jit_no_refcount
from somrl.common.outliers import compute_clip_bounds
from somrl.common.serialisation import Stateful, saves
from somrl.common.simd import (
    LANE_COUNT,
    clip,
    copy_aligned,
    load,
    multiply_add,
    reduce_sum,
    store,
    zeros,
)
from somrl.common.validation import check_allocation_size
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.table import SingleMapIndices, Table

MIN_CELL_STD = 0.02  # in standardised units
MAX_OFFSET = np.float32(2)  # limits extrapolation beyond a cell
FITTING_RATES = (0.7, 0.7, 0.5, 0.3, 0.1)  # one epoch of the delta rule at each


class LinearWeights(NamedTuple):
    """The arrays of a `LocalLinearTable`, as a kernel argument."""

    levels: np.ndarray  # (maps, units, columns)
    slopes: np.ndarray  # (maps, units, columns, padded features)


class CellWorkspace(NamedTuple):
    """The arrays of a `CellGeometry`, and buffers for the state that `load_state` loads."""

    scaling: np.ndarray
    shapes: np.ndarray
    units: np.ndarray  # (maps,): the winners
    phi: np.ndarray  # (maps + 1, padded features); the last row is z
    gains: np.ndarray  # (maps,): 1 / (1 + |phi|^2)


class CellGeometry(Stateful):
    """The distribution of each unit's states.

    Attributes:
        scaling: Shape (4, features): the low and high clip bounds, the mean, and 1 / std.
        shapes: Shape (maps, units, 2, features padded to whole SIMD vectors): each cell's centre
            and inverse width.
    """

    _saved = saves("scaling", "shapes")

    def __init__(self, map_count: int, unit_count: int, feature_count: int) -> None:
        self.feature_count = feature_count
        self.scaling = np.zeros((4, feature_count))
        padded_count = -(-feature_count // LANE_COUNT) * LANE_COUNT
        self.shapes = copy_aligned(np.zeros((map_count, unit_count, 2, padded_count)))
        # `py_func` avoids compiling the kernel.
        workspace = _make_workspace.py_func(self.scaling, self.shapes)  # type: ignore[attr-defined]
        self.workspace = workspace._replace(phi=copy_aligned(workspace.phi))

    def fit(self, encoded: EncodedObservations) -> None:
        """Fit the scaling and the cells to a sample of states."""
        bounds, d = compute_clip_bounds(encoded.features), self.feature_count
        states = encoded.features.clip(*bounds)
        gain = 1 / np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), np.inf)
        self.scaling[...] = *bounds, states.mean(axis=0), gain
        z = (states - self.scaling[2]) * gain
        counts, sums = sum_by_cell(encoded.state, np.hstack([z, z**2]), self.shapes.shape[1])
        centres = sums[..., :d] / counts.clip(1)
        squares = sums[..., d:] - counts * centres**2
        # A prior of two samples gives a rare cell the mean variance of its map's cells.
        variances = (squares + 2 * squares.sum(axis=1, keepdims=True) / len(z)) / (counts + 2)
        widths = np.sqrt(max(np.count_nonzero(gain), 1) * (variances + MIN_CELL_STD**2))
        self.shapes[:, :, 0, :d] = centres
        self.shapes[:, :, 1, :d] = (counts > 0) / widths


class LocalLinearTable(Table):
    """A table indexed by `EncodedObservations`. Indices alone give the values at cell centres."""

    _saved = saves("slopes")

    def __init__(self, cells: CellGeometry, column_count: int, initial: float = 0.0) -> None:
        map_count, unit_count, _, width = cells.shapes.shape
        super().__init__(map_count, unit_count, column_count, initial)
        description = f"slopes in {cells.feature_count:,} features"
        check_allocation_size(description, self.array.size * width // 2)
        self.cells, self.slopes = cells, copy_aligned(np.zeros((*self.array.shape, width)))

    @property
    def weights(self) -> LinearWeights:
        return LinearWeights(self.array, self.slopes)

    @override
    def __getitem__(self, states: Any) -> np.ndarray:
        if type(states) is not EncodedObservations:
            return Table.__getitem__(self, states)
        return self.compute_outputs(*states)

    def compute_outputs(self, features: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the outputs, of shape (states, columns), for an encoder's features and indices."""
        shapes, levels, slopes = self.cells.shapes, self.array, self.slopes
        if type(indices) is SingleMapIndices:
            maps = slice(indices.map_index, indices.map_index + 1)
            shapes, levels, slopes = shapes[maps], levels[maps], slopes[maps]
            indices = np.array(indices[:, maps])
        outputs = np.empty((len(indices), levels.shape[2]))
        _compute_outputs(self.cells.scaling, shapes, levels, slopes, features, indices, outputs)
        return outputs

    def blend_with(self, other: LocalLinearTable, fraction: float) -> None:
        """Move every weight `fraction` of the way to that of `other`."""
        for target, source in zip(self.weights, other.weights, strict=True):
            _blend_arrays(target.reshape(-1), source.reshape(-1), fraction)

    def fit(
        self, encoded: EncodedObservations, targets: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Fit to `targets` of shape (states, columns). A unit with no state keeps its level."""
        counts, sums = sum_by_cell(encoded.state, targets, self.array.shape[1])
        np.divide(sums, counts, out=self.array, where=counts > 0)
        self.slopes[...] = 0
        for rate in FITTING_RATES:
            order = rng.permutation(len(targets))
            _fit_epoch(self.weights, self.cells.workspace, encoded, targets, order, rate)

    def compute_gradients(self, indices: np.ndarray) -> np.ndarray:
        """Return d output / d feature, of shape (states, columns, features)."""
        slopes = self.slopes * self.cells.shapes[:, :, 1:]
        mean = np.zeros((len(indices), *slopes.shape[2:]))
        for map_slopes, units in zip(slopes, indices.T, strict=True):
            mean += map_slopes[units] / len(slopes)
        return mean[..., : self.cells.feature_count] * self.cells.scaling[3]


@jit_no_refcount
def _blend_arrays(target: np.ndarray, source: np.ndarray, fraction: float) -> None:
    for i in range(len(target)):
        target[i] += fraction * (source[i] - target[i])


@jit
def sum_by_cell(indices: np.ndarray, values: np.ndarray, unit_count: int) -> tuple[np.ndarray, ...]:
    """Return each unit's state count (maps, units, 1) and sum of values (maps, units, columns)."""
    counts = np.zeros((indices.shape[1], unit_count, 1))
    sums = np.zeros((indices.shape[1], unit_count, values.shape[1]))
    for row in range(len(indices)):
        for m in range(indices.shape[1]):
            unit = np.uint64(indices[row, m])
            counts[m, unit, 0] += 1
            for column in range(values.shape[1]):
                sums[m, unit, column] += values[row, column]
    return counts, sums


@jit
def _make_workspace(scaling: np.ndarray, shapes: np.ndarray) -> CellWorkspace:
    map_count, _, _, width = shapes.shape
    phi = np.zeros((map_count + 1, width), np.float32)
    return CellWorkspace(scaling, shapes, np.empty(map_count, np.uint64), phi, np.ones(map_count))


@jit_internal
def load_state(cells: CellWorkspace, features: np.ndarray, indices: np.ndarray, row: int) -> None:
    """Fill the buffers of `cells` for one row of `features` and `indices`."""
    scaling, shapes, units, phi, gains = cells
    z = len(units)
    for f in range(scaling.shape[1]):
        clipped = min(max(features[row, f], scaling[0, f]), scaling[1, f])
        phi[z, f] = (clipped - scaling[2, f]) * scaling[3, f]
    for m in range(len(units)):
        units[m] = indices[row, m]
    for m in range(len(units) if phi.shape[1] else 0):
        squares, f = zeros(LANE_COUNT), 0
        while f < phi.shape[1]:
            centred = load(phi, (z, f), LANE_COUNT) - load(shapes, (m, units[m], 0, f), LANE_COUNT)
            offset = clip(centred * load(shapes, (m, units[m], 1, f), LANE_COUNT), MAX_OFFSET)
            store(phi, (m, f), offset)
            squares = multiply_add(offset, offset, squares)
            f += LANE_COUNT
        gains[m] = 1 / (1 + reduce_sum(squares))


@jit_internal
def compute_output(weights: LinearWeights, cells: CellWorkspace, column: int) -> float:
    """Return one column at the loaded state, averaged over the maps."""
    units, phi = cells.units, cells.phi
    level, linear = 0.0, zeros(LANE_COUNT)
    for m in range(len(units)):
        level += weights.levels[m, units[m], np.uint64(column)]
        product, f = zeros(LANE_COUNT), 0
        while f < phi.shape[1]:
            slope = load(weights.slopes, (m, units[m], column, f), LANE_COUNT)
            product = multiply_add(slope, load(phi, (m, f), LANE_COUNT), product)
            f += LANE_COUNT
        linear = linear + product
    return (level + reduce_sum(linear)) / len(units)


@jit_internal
def compute_map_output(weights: LinearWeights, cells: CellWorkspace, m: int, column: int) -> float:
    """Return one column of map `m` at the loaded state."""
    level, linear, f = weights.levels[m, cells.units[m], np.uint64(column)], zeros(LANE_COUNT), 0
    while f < cells.phi.shape[1]:
        slope = load(weights.slopes, (m, cells.units[m], column, f), LANE_COUNT)
        linear = multiply_add(slope, load(cells.phi, (m, f), LANE_COUNT), linear)
        f += LANE_COUNT
    return level + reduce_sum(linear) if f else level


@jit_internal
def apply_map_update(
    weights: LinearWeights, cells: CellWorkspace, m: int, column: int, change: float
) -> None:
    """Change one column of map `m` at the loaded state, by the normalised delta rule."""
    step, f = change * cells.gains[m], 0
    weights.levels[m, cells.units[m], np.uint64(column)] += step
    while f < cells.phi.shape[1]:
        index = m, cells.units[m], column, f
        increment = np.float32(step) * load(cells.phi, (m, f), LANE_COUNT)
        store(weights.slopes, index, load(weights.slopes, index, LANE_COUNT) + increment)
        f += LANE_COUNT


@jit_internal
def apply_update(weights: LinearWeights, cells: CellWorkspace, column: int, change: float) -> None:
    """Change one column of every map at the loaded state."""
    for m in range(len(weights.levels)):
        apply_map_update(weights, cells, m, column, change)


@jit
def _compute_outputs(
    scaling: np.ndarray, shapes: np.ndarray, levels: np.ndarray, slopes: np.ndarray,
    features: np.ndarray, indices: np.ndarray, outputs: np.ndarray,
) -> None:  # fmt: skip
    # Called at every step, where plain arrays dispatch faster than named tuples.
    cells = _make_workspace(scaling, shapes)  # not shared, so that reading is thread-safe
    for row in range(len(indices)):
        load_state(cells, features, indices, row)
        for column in range(outputs.shape[1]):
            outputs[row, column] = compute_output(LinearWeights(levels, slopes), cells, column)


@jit
def _fit_epoch(
    weights: LinearWeights, cells: CellWorkspace, encoded: EncodedObservations,
    targets: np.ndarray, order: np.ndarray, rate: float,
) -> None:  # fmt: skip
    for row in order:
        load_state(cells, encoded.features, encoded.state, row)
        for column in range(targets.shape[1]):
            error = targets[row, column] - compute_output(weights, cells, column)
            apply_update(weights, cells, column, rate * error)
