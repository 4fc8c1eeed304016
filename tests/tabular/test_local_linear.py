import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somrl.encoding.encoder import EncodedObservations
from somrl.quantisers.metric_learning import compute_gradient_metric
from somrl.tabular.local_linear import CellGeometry, LocalLinearTable

POINTS = np.random.default_rng(0).uniform(-0.9, 0.9, (200, 2))


@given(st.integers(1, 20), st.integers(0, 99))
def test_table_output_matches_equation(features, seed):
    rng = np.random.default_rng(seed)
    encoded = EncodedObservations(
        1e6 + 1e-3 * rng.standard_normal((60, features)), rng.integers(4, size=(60, 3))
    )
    cells = CellGeometry(3, 4, features)
    cells.fit(encoded)
    table = LocalLinearTable(cells, 2)
    table.array[...], table.slopes[...] = (rng.standard_normal(w.shape) for w in table.weights)
    z = (encoded.features - encoded.features.mean(axis=0)) / encoded.features.std(axis=0)
    winners = np.arange(3), encoded.state
    centres, gains = np.moveaxis(cells.shapes[winners][..., :features], 2, 0)
    np.testing.assert_allclose(
        centres[0, 0], z[encoded.state[:, 0] == encoded.state[0, 0]].mean(0), atol=1e-5
    )
    phi = ((z[:, None] - centres) * gains).clip(-2, 2)
    expected = table.array[winners] + np.einsum(
        "nmcf,nmf->nmc", table.slopes[winners][..., :features], phi
    )
    np.testing.assert_allclose(table[encoded], expected.mean(axis=1), atol=1e-4)


def test_fit_recovers_plane_and_gradient():
    encoded = EncodedObservations(POINTS * [1, 100], (POINTS > 0).astype(np.int64))
    cells = CellGeometry(2, 2, 2)
    cells.fit(encoded)
    table, targets = LocalLinearTable(cells, 1), 5 + encoded.features @ [[3], [-0.02]]
    table.fit(encoded, targets, np.random.default_rng(0))
    np.testing.assert_allclose(table[encoded], targets, atol=0.01)
    np.testing.assert_allclose(
        table.compute_gradients(encoded.state)[:, 0] / [3, -0.02], 1, atol=0.01
    )


def test_gradient_metric_matches_hand_computation():
    metric = compute_gradient_metric([np.full((5, 1, 2), [0.5, 0])], 0.1, np.array([2, 10]))
    np.testing.assert_allclose(metric, np.diag(np.sqrt([1.1 / 0.6, 0.1 / 0.6]) / [2, 10]))
