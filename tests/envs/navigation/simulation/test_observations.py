import math

import gymnasium as gym
import pytest

from somrl.envs import ENV_ID

HALL = "......... " * 3
WIDE_HALL = "......... " * 5
DIFFERENTIAL = {"drive": "differential", "guidance": "straight"}


def test_observation_matches_analytic_values(make_text_env):
    env = make_text_env(HALL, sensors=4, sensor_range=1.0, guidance="straight")
    observation, _ = env.reset(options={"start": (1, 0.5, math.pi / 2), "goal": (2.5, 2.5)})
    assert observation["proximity"] == pytest.approx([1, 1 - 0.165, 0.5 - 0.21, 1])
    assert observation["goal"] == pytest.approx([0.8, -0.6])
    assert env.body.ray_ends(observation["proximity"])[2] == pytest.approx([-0.5, 0], abs=1e-6)


def test_change_excludes_ego_motion():
    env = gym.make(ENV_ID, world="office", sense_change=True)
    before, after = env.reset(seed=0)[0], env.step(1)[0]
    assert (before["proximity"] != after["proximity"]).any()
    assert not after["change"].any()
    assert "change" not in gym.make(ENV_ID, pedestrians=1, sense_change=False).reset()[0]


def test_clearance_matches_analytic_values(make_text_env):
    env = make_text_env(
        WIDE_HALL, **DIFFERENTIAL, sensors=360, start=(9 - 0.21 - 0.1, 2, 0), goal=(1, 2)
    )
    corner = 0.21 * math.cos(math.radians(15)) + 0.165 * math.sin(math.radians(15))
    gaps = env.reset()[0]["clearance"] * 0.15 - 0.03
    assert gaps[:3] == pytest.approx([-0.03] * 3, abs=0.015)
    assert gaps[3:] == pytest.approx([0.31 - corner] * 2, abs=0.015)
    assert (env.reset(options={"start": (4, 2, 0)})[0]["clearance"] == 1).all()
