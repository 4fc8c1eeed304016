"""A deep copy or a pickle continues as its original does, and independently of it."""

import pickle
from copy import deepcopy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import somrl
from somrl.envs import ENV_ID
from somrl.envs.dynamic_window import DynamicWindow

pytestmark = pytest.mark.parametrize(
    "clone",
    [deepcopy, lambda original: pickle.loads(pickle.dumps(original))],
    ids=["copy", "pickle"],
)


@pytest.mark.parametrize("num_envs", [None, 2])
@pytest.mark.parametrize("world", ["clutter", "office", "workspace"])
def test_environment_copy_is_independent(clone, world, num_envs):
    settings = {"drive": "differential", "pedestrians": 1, "unmapped": 1, "sensor_noise": 0.01}
    settings |= {"world": world, "render_mode": "rgb_array", "max_episode_steps": 5}
    env = gym.make_vec(ENV_ID, num_envs, **settings) if num_envs else gym.make(ENV_ID, **settings)
    action = np.ones(num_envs, int) if num_envs else 1

    def roll_out(env):
        steps = [env.step(action) for _ in range(7)]
        return steps, env.render(), env.reset(), env.step(action)

    env.reset(seed=0)
    env.step(action)
    copied = clone(env)
    assert data_equivalence(roll_out(copied), roll_out(env), exact=True)


def test_controller_copy_is_independent(clone):
    env = gym.make(ENV_ID, drive="differential", pedestrians=1)
    controller = somrl.ScanController(DynamicWindow(env), env, speed=0.4)

    def send_scans(controller, distances):
        fields = {"angle_min": -0.5, "angle_increment": 0.1, "range_min": 0.1, "range_max": 9}
        scans = [SimpleNamespace(ranges=[distance] * 10, **fields) for distance in distances]
        return [(controller.command(scan, (3, 1), 0.1), controller._last_change) for scan in scans]

    send_scans(controller, [1.2, 1.1])
    copied, distances = clone(controller), [1.0, 0.7, 0.4]
    assert data_equivalence(
        send_scans(copied, distances), send_scans(controller, distances), exact=True
    )
