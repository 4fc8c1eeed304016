import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import shapely

from somrl.envs import ENV_ID
from somrl.envs.navigation.simulation.observations import MAX_READING_CHANGE
from somrl.envs.navigation.worlds.unmapped_obstacles import SPEED_RANGE
from somrl.envs.planner import Gains, PotentialField

GALLERY = Path(__file__).parents[4] / "envs" / "gallery.yaml"
WIDE_HALL = "......... " * 5


@pytest.mark.parametrize("count", [4, 25])
@pytest.mark.parametrize("world", ["office", "clutter", "workspace", GALLERY], ids=str)
def test_unmapped_obstacles_leave_free_path(has_free_path, world, count):
    env = gym.make(ENV_ID, world=world, unmapped=count, dead_ends=True).unwrapped
    for seed in range(8):
        env.reset(seed=seed)
        assert 4 <= len(env.simulator.episodes[0].unmapped) <= count
        assert has_free_path(env)


def test_unmapped_obstacles_do_not_block_narrow_passage(has_free_path, make_text_env):
    env = make_text_env("S.......G", cell_size=0.7, unmapped=3)
    env.reset(seed=0)
    assert has_free_path(env)


def test_unmapped_obstacles_affect_sensors_but_not_path():
    def count_collisions(unmapped):
        envs = gym.make_vec(ENV_ID, 30, world="office", unmapped=unmapped)
        policy = PotentialField(envs, Gains(0, 1, falloff=1, turning=3, sliding=0, caution=8))
        observations, _ = envs.reset(seed=0)
        first_goals, is_active, count = observations["goal"], np.ones(30, bool), 0
        for _ in range(200):
            observations, _, terminated, _, info = envs.step(policy.predict(observations)[0])
            collided = is_active & info["collided"]
            assert (observations["proximity"][collided].min(axis=1) < 0.25).all()
            count, is_active = count + collided.sum(), is_active & ~terminated
        return first_goals, count

    (baseline_goals, baseline_count), (goals, collision_count) = (
        count_collisions(0),
        count_collisions(4),
    )
    assert (baseline_goals == goals).all()
    assert baseline_count <= 2
    assert collision_count >= 27


def test_pedestrians_move_and_avoid_walls(to_shapes):
    env = gym.make(ENV_ID, world="office", pedestrians=6, unmapped=2, continuous=True).unwrapped
    for seed in range(3):
        env.reset(seed=seed)
        scene, *_, unmapped = env.simulator.episodes[0]
        blocked = shapely.union_all(to_shapes(np.vstack([scene.obstacles, unmapped])))
        positions = []
        while len(positions) < 150 and not env.step([0, 0, 0])[2]:
            positions.append(env.simulator.get_pedestrians(0)[:, :2])
        speeds = np.linalg.norm(np.diff(positions, axis=0), axis=2)
        assert speeds.shape[1] == 6
        assert speeds.max() <= SPEED_RANGE[1]
        assert speeds.mean() > 0.04
        assert shapely.distance(shapely.points(positions), blocked).min() > 0.19


def test_pedestrian_is_sensed_and_collides_with_stationary_robot(make_text_env):
    env = make_text_env(WIDE_HALL, pedestrians=1, continuous=True, start=(3, 2.5, 0), goal=(8, 2.5))
    env.reset(seed=0)
    x, y, _ = env.simulator.get_pose(0)
    env.simulator._obstacles.data[0, 0, :2], env.simulator._pedestrian_states[0, 0] = (
        (x + 1, y),
        (math.pi, 0.06, 1),
    )
    observation = env.step([0, 0, 0])[0]
    assert observation["proximity"][0] * 1.2 == pytest.approx(1 - 0.06 - 0.2 - 0.21)
    closing = -0.06 / MAX_READING_CHANGE * env.body.sector_angle / 2
    assert observation["change"] == pytest.approx([closing, 0, closing], abs=1e-5)
    assert [env.step([0, 0, 0])[4]["collided"] for _ in range(9)] == [False] * 8 + [True]
    assert env.simulator.get_pedestrians(0)[0, 0] == pytest.approx(x + 0.21 + 0.2, abs=0.002)
