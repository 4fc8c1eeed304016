import math

import gymnasium as gym
import numpy as np
import pytest
import shapely

from somrl.envs import ENV_ID

ROOM = shapely.box(0, 0, 10, 10)


@pytest.mark.parametrize("dead_ends", [False, True])
def test_clutter_has_documented_sizes_and_is_connected(to_shapes, dead_ends):
    env = gym.make(ENV_ID, dead_ends=dead_ends).unwrapped
    sizes, overlaps = [], 0
    for seed in range(25):
        env.reset(seed=seed)
        shapes = to_shapes(env.simulator.episodes[0].scene.obstacles[4:], 256)
        bounds = shapely.bounds(shapes)
        sizes += list((bounds[:, 2:] - bounds[:, :2]).ravel())
        overlaps += len(shapely.union_all(shapes).geoms) < len(shapes)
        assert len(shapes) >= 14
        assert ROOM.contains(shapes).all()
        assert math.dist(env.pose[:2], env.goal) >= 4
        coarse = shapely.union_all(shapely.simplify(shapes, 0.005))
        free = shapely.get_parts(ROOM.difference(coarse).buffer(-env.body.radius))
        assert shapely.contains(free, shapely.MultiPoint([env.pose[:2], env.goal])).any()
    assert 0.6 <= min(sizes) < 0.65
    assert 1.35 < max(sizes) <= 1.4
    assert np.mean(sizes) == pytest.approx(1.0, abs=0.05)
    assert (overlaps > 0) is dead_ends
