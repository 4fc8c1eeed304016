import numpy as np
import pytest

import somrl
from somrl import ExtendedSOM

POINTS = np.random.default_rng(0).random((1500, 3))


def test_outputs_learn_with_neighbourhood_and_are_not_searched():
    initial = np.array([[0, 0], [1, 50]], float)
    som = ExtendedSOM([2], [1], 1, init=initial, rate=0.5, width=1, scale=False)
    som.partial_fit([[0.0]], [100])
    np.testing.assert_allclose(som.output([[0], [1]])[:, 0], [50, 50 + 25 * np.exp(-0.5)])


def test_extended_hierarchy_approximates_function(tmp_path):
    x = np.random.default_rng(0).random((3000, 2))
    ExtendedSOM([12, 12], [1, 1], 1, seed=0).fit(x, x.prod(axis=1)).save(tmp_path / "map")
    assert np.abs(somrl.load(tmp_path / "map").output(x)[:, 0] - x.prod(axis=1)).mean() < 0.025


def test_extended_som_rejects_transposed_outputs():
    with pytest.raises(ValueError, match=r"y has shape \(3, 1500\), expected .* \(1500, 3\)"):
        ExtendedSOM([4], parts=[3], outputs=3).fit(POINTS, POINTS.T)
