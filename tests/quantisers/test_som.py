import numpy as np
import pytest
from gymnasium.spaces import Box

from somrl.common.flattening import Layout
from somrl.quantisers import MapStack

PLANE = Layout(Box(-np.inf, np.inf, (2,)))
STATES = np.random.default_rng(0).random((3000, 2))


@pytest.mark.parametrize("hierarchy", [None, [[1], [0]]])
def test_from_arrays_reproduces_winners_and_checks_shapes(hierarchy):
    source = MapStack(PLANE, maps=3, hierarchy=hierarchy, seed=0)
    source.begin_generation(STATES @ [[1, 1], [0.02, -0.02]])
    codebook = source.codebook
    levels = [level.get_state() | {"columns": level.columns} for level in codebook.levels]
    maps = MapStack.from_arrays(
        PLANE, levels, codebook.scaling, codebook.mixing, source.clip_bounds
    )
    np.testing.assert_array_equal(maps.encode(10 * STATES - 5), source.encode(10 * STATES - 5))
    with pytest.raises(ValueError, match="scaling has shape"):
        MapStack.from_arrays(PLANE, levels, np.ones((2, 3)))
