"""Minibatch regression in the basis of a `LocalLinearTable`.

A table's delta rule suits a stream of new states. On a fixed log it fits the noise, so here Adam
minimises a loss with a ridge penalty. The weights include a global linear term, so that the penalty
shrinks a rarely visited cell towards that term, and not towards 0.
"""

from typing import NamedTuple

import numpy as np

from somrl.common.jit import jit_no_refcount
from somrl.common.simd import LANE_COUNT, clip, load, multiply_add, reduce_sum, store, zeros
from somrl.common.validation import check_allocation_size
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.local_linear import MAX_OFFSET, CellGeometry

MOMENTUM, SQUARE_DECAY = 0.8, 0.98
GLOBAL_SCALE = 0.3  # of the global term's inputs; those of a cell have 1 / maps
UPDATES_PER_CELL = 50
MIN_VARIANCE = 1e-3  # of a direction in standardised units, for whitening


class Inputs(NamedTuple):
    """A batch of states in a `CellBasis`. The width is the features and a 1, padded with zeros."""

    cells: np.ndarray  # (batch, maps): the winners, as indices of the basis's cells
    local: np.ndarray  # (batch, maps, width): phi in each winner
    shared: np.ndarray  # (batch, width): the inputs of the global term


class TableWeights(NamedTuple):
    """Weights in the layout of a `LocalLinearTable`."""

    levels: np.ndarray  # (maps, units, columns)
    slopes: np.ndarray  # (maps, units, columns, features)


class CellBasis:
    """Computes the inputs of a `CellRegression`. All unvisited units share its cell 0.

    Args:
        geometry: The fitted cells, with no features if the tables have no slopes.
        is_visited: Shape (maps, units).
        sample: States of the log, for whitening.
    """

    def __init__(
        self, geometry: CellGeometry, is_visited: np.ndarray, sample: EncodedObservations
    ) -> None:
        self.map_count, self.feature_count = len(is_visited), geometry.feature_count
        d, self._scaling = self.feature_count, geometry.scaling
        self.cell_count, self.width = is_visited.sum() + 1, (d // LANE_COUNT + 1) * LANE_COUNT
        self.unit_cells = is_visited.cumsum().reshape(is_visited.shape) * is_visited
        # Each cell's centre, inverse width and width.
        self._shapes = np.zeros((self.cell_count, 3, self.width), np.float32)
        self._shapes[1:, :2, :d], self._shapes[:, 1, d] = geometry.shapes[is_visited, :, :d], 1
        np.divide(1, self._shapes[:, 1], out=self._shapes[:, 2], where=self._shapes[:, 1] > 0)
        self._whitening = np.eye(self.width, dtype=np.float32)
        z = self.compute_inputs(sample).shared
        variances, axes = np.linalg.eigh(z.T @ z / len(z))
        self._whitening = GLOBAL_SCALE * axes / np.sqrt(variances.clip(0) + MIN_VARIANCE) @ axes.T

    @property
    def useful_update_count(self) -> int:
        """The number of updates in which a regression converges, however long the log is."""
        return UPDATES_PER_CELL * self.cell_count

    def compute_inputs(self, states: EncodedObservations) -> Inputs:
        """Return the inputs. The global term has z as the cells reproduce it, after clipping."""
        d, count = self.feature_count, len(states.state)
        low, high, mean, gain = self._scaling
        z = np.zeros((count, self.width), np.float32)
        z[:, :d], z[:, d] = (states.features[:, :d].clip(low, high) - mean) * gain, 1
        cells = np.empty((count, self.map_count), np.uint32)
        local = np.empty((count, self.map_count, self.width), np.float32)
        _compute_inputs(states.state, self.unit_cells, self._shapes, z, cells, local)
        return Inputs(cells, local, z @ self._whitening)

    def fold_global_term(self, weights: np.ndarray) -> np.ndarray:
        """Return (cells, columns, width) local weights that equal (width, columns) global ones."""
        weights = self._whitening @ weights
        folded = weights.T * self._shapes[:, 2, None]
        folded[..., self.feature_count] += self._shapes[:, 0] @ weights
        return folded


class CellRegression:
    """Weights on a `CellBasis`, and their optimiser.

    Args:
        basis: The basis.
        column_count: The number of outputs.
        ridge: The noise variance over the prior variance of an output, divided by the row count.
    """

    def __init__(self, basis: CellBasis, column_count: int, ridge: float) -> None:
        self.basis, self.column_count, self.ridge, self._step_count = basis, column_count, ridge, 0
        size = 2 * basis.cell_count * column_count * basis.width
        check_allocation_size(f"a regression on {basis.cell_count:,} cells", size)
        # Along the first axis: the weights, their gradient, and Adam's two moments.
        self._local = np.zeros((4, basis.cell_count, column_count, basis.width), np.float32)
        self._global = np.zeros((4, basis.width, column_count), np.float32)

    def copy(self, factor: float = 1.0) -> CellRegression:
        """Return a regression with `factor` times these outputs, a new optimiser and no ridge."""
        copy = CellRegression(self.basis, self.column_count, 0.0)
        copy._local[0], copy._global[0] = factor * self._local[0], factor * self._global[0]
        return copy

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Return outputs of shape (batch, columns)."""
        outputs = inputs.shared @ self._global[0]
        _add_outputs(inputs.cells, inputs.local, self._local[0], outputs)
        return outputs

    def update(self, inputs: Inputs, gradients: np.ndarray, rate: float) -> None:
        """Take one step, given the (batch, columns) derivatives of the loss in the outputs."""
        gradients = np.ascontiguousarray(gradients / len(gradients), np.float32)
        _add_gradients(inputs.cells, inputs.local, gradients, self._local[1])
        self._global[1] = inputs.shared.T @ gradients
        self._step_count += 1
        rate *= (1 - SQUARE_DECAY**self._step_count) ** 0.5
        for state, power in (self._local, 1), (self._global, 2):
            ridge = self.ridge / self.basis.map_count**power
            _apply_adam(state.reshape(4, -1), np.float32(rate), np.float32(ridge))

    def compute_table_weights(self) -> TableWeights:
        """Return the weights with which a `LocalLinearTable` has the outputs of `predict`."""
        basis = self.basis
        weights = (self._local[0] + basis.fold_global_term(self._global[0])).astype(float)
        levels, slopes = weights[..., basis.feature_count], weights[..., : basis.feature_count]
        return TableWeights(levels[basis.unit_cells], slopes[basis.unit_cells])


@jit_no_refcount
def _compute_inputs(
    units: np.ndarray, unit_cells: np.ndarray, shapes: np.ndarray, z: np.ndarray,
    cells: np.ndarray, local: np.ndarray,
) -> None:  # fmt: skip
    """Fill `cells` and `local`, and replace `z` by the mean of the states that they reproduce."""
    row_count, map_count, width = local.shape
    for i in range(row_count):
        for m in range(map_count):
            cells[i, m] = unit_cells[m, units[i, m]]
        for f in range(0, width, LANE_COUNT):
            state, total = load(z, (i, f), LANE_COUNT), zeros(LANE_COUNT)
            for m in range(map_count):
                cell = cells[i, m]
                centre = load(shapes, (cell, 0, f), LANE_COUNT)
                phi = clip((state - centre) * load(shapes, (cell, 1, f), LANE_COUNT), MAX_OFFSET)
                store(local, (i, m, f), phi)
                total = total + multiply_add(phi, load(shapes, (cell, 2, f), LANE_COUNT), centre)
            store(z, (i, f), np.float32(1 / map_count) * total)


@jit_no_refcount
def _add_outputs(
    cells: np.ndarray, local: np.ndarray, weights: np.ndarray, outputs: np.ndarray
) -> None:
    row_count, map_count, width = local.shape
    for i in range(row_count):
        for column in range(outputs.shape[1]):
            total = zeros(LANE_COUNT)
            for f in range(0, width, LANE_COUNT):
                for m in range(map_count):
                    weight = load(weights, (cells[i, m], column, f), LANE_COUNT)
                    total = multiply_add(weight, load(local, (i, m, f), LANE_COUNT), total)
            outputs[i, column] += reduce_sum(total) / map_count


@jit_no_refcount
def _add_gradients(
    cells: np.ndarray, local: np.ndarray, gradients: np.ndarray, sums: np.ndarray
) -> None:
    row_count, map_count, width = local.shape
    for i in range(row_count):
        for column in range(gradients.shape[1]):
            gradient = gradients[i, column] / np.float32(map_count)
            for f in range(0, width, LANE_COUNT):
                for m in range(map_count):
                    index = cells[i, m], column, f
                    change = gradient * load(local, (i, m, f), LANE_COUNT)
                    store(sums, index, load(sums, index, LANE_COUNT) + change)


@jit_no_refcount
def _apply_adam(state: np.ndarray, rate: np.float32, ridge: np.float32) -> None:
    """Update the weights and the moments in `state`, and reset its gradient."""
    weights, gradients, means, squares = state[0], state[1], state[2], state[3]
    for i in range(len(weights)):
        # The constant keeps the moments out of the subnormal range, where arithmetic is slow.
        gradient = gradients[i] + ridge * weights[i] + np.float32(1e-17)
        means[i] += np.float32(1 - MOMENTUM) * (gradient - means[i])
        squares[i] += np.float32(1 - SQUARE_DECAY) * (gradient * gradient - squares[i])
        weights[i] -= rate * means[i] / (np.sqrt(squares[i]) + np.float32(1e-9))
        gradients[i] = 0
