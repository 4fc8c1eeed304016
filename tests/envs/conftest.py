from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import shapely

from somrl.envs import ENV_ID

SHARED_MAPS = Path(__file__).parents[3] / "shared" / "maps"


@pytest.fixture
def shared_maps():
    if not SHARED_MAPS.is_dir():
        pytest.skip("the directory of real maps is missing")
    return SHARED_MAPS


@pytest.fixture
def make_text_env(tmp_path):
    """Return a function that makes an environment from a drawing's space-separated rows."""

    def make_env(rows, **settings):
        path = tmp_path / "drawing.txt"
        path.write_text("\n".join(rows.split()))
        return gym.make(ENV_ID, world=str(path), **settings).unwrapped

    return make_env


@pytest.fixture
def measure_success_rate():
    """Return a function that runs one episode of a planner in each of `num_envs` environments."""

    def run_episodes(make_policy, num_envs, **settings):
        envs = gym.make_vec(ENV_ID, num_envs, **settings)
        policy = make_policy(envs)
        observations, _ = envs.reset(seed=0)
        is_active, success_count = np.ones(num_envs, bool), 0
        while is_active.any():
            actions, _ = policy.predict(observations)
            observations, _, terminated, truncated, info = envs.step(actions)
            success_count += info["is_success"][is_active].sum()
            is_active &= ~(terminated | truncated)
        return success_count / num_envs

    return run_episodes


@pytest.fixture
def to_shapes():
    """Return a function that converts obstacle rows to an array of shapely polygons."""

    def convert_obstacles(obstacles, quad_segs=6):
        x, y, half_x, half_y, radius = obstacles.T
        discs = shapely.buffer(shapely.points(x, y), radius, quad_segs=quad_segs)
        boxes = shapely.box(x - half_x, y - half_y, x + half_x, y + half_y)
        return np.where(radius > 0, discs, boxes)

    return convert_obstacles


@pytest.fixture
def has_free_path(to_shapes):
    """Return a function that tells whether shapely connects an episode's start and goal."""

    def is_connected(env):
        scene, start, goal, unmapped = env.simulator.episodes[0]
        blocked = shapely.union_all(to_shapes(np.vstack([scene.obstacles, unmapped])))
        free = shapely.box(0, 0, *scene.size).difference(blocked).buffer(-0.95 * env.body.radius)
        endpoints = shapely.MultiPoint([start[:2], goal])
        return shapely.contains(shapely.get_parts(free), endpoints).any()

    return is_connected
