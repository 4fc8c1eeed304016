import numpy as np
import pytest

from somrl.encoding.encoder import EncodedObservations
from somrl.offline.regression import CellBasis, CellRegression
from somrl.tabular.local_linear import CellGeometry, LocalLinearTable


@pytest.mark.parametrize("feature_count", [0, 3, 8])
def test_cell_regression_learns_and_equals_its_table(feature_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 8))[:, :feature_count].copy()
    states = EncodedObservations(features, rng.integers(4, size=(500, 2)))  # unit 4 is unvisited
    geometry = CellGeometry(2, 5, feature_count)
    geometry.fit(states)
    basis = CellBasis(geometry, np.tile(np.arange(5) < 4, (2, 1)), states)
    regression, inputs = CellRegression(basis, 2, 0.0), basis.compute_inputs(states)
    targets = np.column_stack([features.sum(axis=1) + 1, states.state[:, 0] == 2])
    for rate in np.linspace(0.2, 0, 200):
        regression.update(inputs, regression.predict(inputs) - targets, rate)
    np.testing.assert_allclose(regression.predict(inputs), targets, atol=0.05)

    table = LocalLinearTable(geometry, 2)
    table.array[...], table.slopes[..., :feature_count] = regression.compute_table_weights()
    outliers = EncodedObservations(10 * features, rng.integers(5, size=(500, 2)))
    expected = regression.predict(basis.compute_inputs(outliers))
    np.testing.assert_allclose(table[outliers], expected, atol=1e-3)
