import numpy as np

from somrl.encoding.reservoir import Reservoir


def test_reservoir_sample_is_bounded_and_uniform():
    reservoir = Reservoir(feature_count=1)
    reservoir.add(np.arange(1e6)[:, None])
    np.testing.assert_allclose(np.histogram(reservoir.states, 10, (0, 1e6))[0], 2000, rtol=0.1)
