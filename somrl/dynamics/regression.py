"""Piecewise-linear regression on the cells of several maps, fitted by boosting (Friedman, 2001).

    prediction(x) = sum_m x W[m, winner of map m]

One global regression comes first. Each map then fits the residuals e that are left:

    W[m, u] = 0.25 (X'X + 0.03 I)^-1 X' clip(e)          X holds the samples that unit u wins

Clipping at three mean absolute residuals keeps rare jumps, such as impacts, out of the fit.
"""

import numpy as np

from somrl.common.jit import jit, jit_no_refcount
from somrl.common.simd import LANE_COUNT, load, store, zeros

SHRINKAGE = 0.25
RIDGE, INTERCEPT_RIDGE = 0.03, 0.0003
ROUNDING_RIDGE = 1e-5  # of the diagonal, because the sums are in single precision
CLIP_FACTOR = 3.0
GLOBAL_ITERATIONS = 4


def fit_regression(weights: np.ndarray, x: np.ndarray, y: np.ndarray, indices: np.ndarray) -> None:
    """Overwrite `weights`.

    Args:
        weights: Shape (maps, units, inputs, padded outputs). All arrays of floats are float32.
        x: Shape (samples, padded inputs). Column 0 is the constant 1.
        y: Shape (samples, padded outputs).
        indices: The winners, of shape (samples, at least maps).
    """
    residuals, one_cell = y.copy(), np.zeros(len(x), np.uint32)
    shape = weights[0, :1].shape
    shared = sum(_fit_map(x, residuals, one_cell, shape, 1.0) for _ in range(GLOBAL_ITERATIONS))
    for m in range(len(weights)):
        weights[m] = _fit_map(x, residuals, indices[:, m].copy(), weights[m].shape, SHRINKAGE)
    weights[0] += shared


def _fit_map(
    x: np.ndarray, residuals: np.ndarray, winners: np.ndarray, shape: tuple[int, ...], factor: float
) -> np.ndarray:
    """Return `factor` times each unit's ridge regression, and subtract that from `residuals`."""
    unit_count, input_count, _ = shape
    limits = CLIP_FACTOR * np.einsum("ij->j", np.abs(residuals)) / len(x)
    moments = _sum_moments(x, residuals, limits, winners, unit_count, input_count)
    gram, cross = moments[..., :input_count].astype(float), moments[..., x.shape[1] :]
    ridges = np.array([INTERCEPT_RIDGE] + [RIDGE] * (input_count - 1))
    gram = gram * (1 + ROUNDING_RIDGE * np.eye(input_count)) + np.diag(ridges)
    weights = (factor * np.linalg.solve(gram, cross)).astype(np.float32)
    add_predictions(-weights[None], x, winners[:, None], residuals)
    return weights


@jit
def _sum_moments(
    x: np.ndarray, y: np.ndarray, limits: np.ndarray, winners: np.ndarray,
    unit_count: int, input_count: int,
) -> np.ndarray:  # fmt: skip
    """Return each unit's X' [X, clip(Y)], of shape (units, inputs, padded inputs and outputs)."""
    offset = x.shape[1]
    moments = np.zeros((unit_count, input_count, offset + y.shape[1]), np.float32)
    joined = np.empty(moments.shape[2], np.float32)
    for row in range(len(x)):
        for j in range(offset):
            joined[j] = x[row, j]
        for j in range(y.shape[1]):
            joined[np.uint64(offset + j)] = min(max(y[row, j], -limits[j]), limits[j])
        j = 0
        while j < len(joined):
            values = load(joined, (j,), LANE_COUNT)
            for i in range(input_count):
                index = winners[row], i, j
                store(moments, index, load(moments, index, LANE_COUNT) + x[row, i] * values)
            j += LANE_COUNT
    return moments


@jit_no_refcount
def add_predictions(weights: np.ndarray, x: np.ndarray, indices: np.ndarray, y: np.ndarray) -> None:
    """Add the prediction for each row of `x` to `y`. See `fit_regression` for the shapes."""
    for m in range(len(weights)):
        for row in range(len(x)):
            j = 0
            while j < y.shape[1]:
                total, unit = zeros(LANE_COUNT), indices[row, m]
                for i in range(weights.shape[2]):
                    total = total + x[row, i] * load(weights, (m, unit, i, j), LANE_COUNT)
                store(y, (row, j), load(y, (row, j), LANE_COUNT) + total)
                j += LANE_COUNT
