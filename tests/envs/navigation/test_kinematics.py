import math

import gymnasium as gym
import numpy as np
import pytest

from somrl.envs import ENV_ID
from somrl.envs.navigation.kinematics import MAX_MOTION, MAX_STEP_LENGTH

HALL = "......... " * 3
WIDE_HALL = "......... " * 5
DIFFERENTIAL = {"drive": "differential", "guidance": "straight"}
MAX_TURN = MAX_MOTION[2]


def test_continuous_actions_are_scaled_and_clipped(make_text_env):
    env = make_text_env(HALL, continuous=True, start=(2, 1, math.pi / 2), goal=(8, 1))
    env.reset()
    env.step([0.5, 7, -1])
    forward, left, turn = MAX_MOTION
    assert env.pose == pytest.approx((2 - left, 1 + forward / 2, math.pi / 2 - turn))


@pytest.mark.parametrize(
    ("continuous", "action"),
    [(False, -1), (False, 99), (False, 0.5), (False, [0, 1]), (True, 1), (True, [0, np.nan, 0])],
)
def test_invalid_action_leaves_pose_unchanged(continuous, action):
    env = gym.make(ENV_ID, continuous=continuous).unwrapped
    env.reset(seed=0)
    before = env.pose
    with pytest.raises(ValueError, match="action"):
        env.step(action)
    assert env.pose == before


def test_differential_drive_follows_circle(make_text_env):
    env = make_text_env(WIDE_HALL, **DIFFERENTIAL, continuous=True, start=(3, 2, 0), goal=(8, 1))
    env.reset()
    radius = MAX_STEP_LENGTH / MAX_TURN
    for step in range(1, 10):
        env.step([1, 1])
        x, y = 3 + radius * math.sin(step * MAX_TURN), 2 + radius * (1 - math.cos(step * MAX_TURN))
        assert env.pose[:2] == pytest.approx((x, y))


@pytest.mark.parametrize("continuous", [False, True])
def test_differential_drive_never_slides_with_noise(continuous):
    env = gym.make(ENV_ID, **DIFFERENTIAL, continuous=continuous, motion_noise=0.3).unwrapped
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(200):
        x, y, heading = env.simulator.get_pose(0)
        terminated = env.step(env.action_space.sample())[2]
        new_x, new_y, new_heading = env.simulator.get_pose(0)
        middle = (heading + new_heading) / 2
        assert (new_y - y) * math.cos(middle) == pytest.approx((new_x - x) * math.sin(middle))
        if terminated:
            env.reset()
