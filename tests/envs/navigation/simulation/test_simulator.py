import numpy as np
import pytest

from somrl.envs.navigation.kinematics import DISCRETE_MOTIONS, MAX_MOTION

HALL = "......... " * 3
FORWARD = list(DISCRETE_MOTIONS["omni"]).index("forward")


def test_noise_has_configured_std(make_text_env):
    env = make_text_env(HALL, start=(2, 0.7, 0), goal=(8, 1), sensor_noise=0.03, motion_noise=0.1)
    readings, positions = [], []
    for seed in range(300):
        readings.append(env.reset(seed=seed)[0]["proximity"][18] * env.body.sensor_range)
        env.step(FORWARD)
        positions.append(env.pose[0])
    assert np.std(readings) == pytest.approx(0.03, rel=0.15)
    assert np.std(positions) == pytest.approx(0.1 * MAX_MOTION[0], rel=0.15)
