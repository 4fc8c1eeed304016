"""Boosted regression on cells, against a NumPy twin."""

import numpy as np
import pytest

from somrl.dynamics.regression import add_predictions, fit_regression


def pad_columns(array):
    return np.pad(array, [(0, 0), (0, -array.shape[1] % 8)]).astype(np.float32)


def fit_and_predict(x, y, indices):
    weights = np.zeros(
        (indices.shape[1], indices.max() + 2, x.shape[1], pad_columns(y).shape[1]), "f"
    )
    fit_regression(weights, pad_columns(x), pad_columns(y), indices)
    add_predictions(weights, pad_columns(x), indices, predictions := 0 * pad_columns(y))
    return predictions[:, : y.shape[1]]


def fit_and_predict_slowly(x, y, indices):
    residuals, ridge = y.copy(), np.diag([0.0003] + [0.03] * (x.shape[1] - 1))
    stages = [(np.zeros(len(x)), 1.0)] * 4 + [(winners, 0.25) for winners in indices.T]
    for winners, factor in stages:
        limits = 3 * abs(residuals).mean(axis=0)
        for unit in np.unique(winners):
            inputs, targets = x[winners == unit], residuals[winners == unit].clip(-limits, limits)
            weights = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ targets)
            residuals[winners == unit] -= factor * inputs @ weights
    return y - residuals


@pytest.mark.parametrize(("input_count", "output_count"), [(3, 2), (11, 9)])
def test_regression_matches_numpy_twin(input_count, output_count):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(400), rng.normal(size=(400, input_count - 1))])
    y = np.sin(x @ rng.normal(size=(input_count, output_count)))
    indices = rng.integers(5, size=(400, 3), dtype=np.uint32)
    expected = fit_and_predict_slowly(x, y, indices)
    np.testing.assert_allclose(fit_and_predict(x, y, indices), expected, atol=1e-3)


def test_rare_jumps_do_not_bias_a_linear_fit():
    x = np.column_stack([np.ones(500), np.linspace(-1, 1, 500)])
    line = 2 + 3 * x[:, 1:]
    y = line + 100 * (np.arange(500)[:, None] % 100 == 0)  # least squares would be off by 1
    predictions = fit_and_predict(x, y, np.zeros((500, 4), np.uint32))
    np.testing.assert_allclose(predictions, line, atol=0.06)
