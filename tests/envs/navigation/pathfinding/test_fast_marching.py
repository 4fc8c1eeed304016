import math

import numpy as np
import pytest

from somrl.envs.navigation.kinematics import DISCRETE_MOTIONS, MAX_STEP_LENGTH
from somrl.envs.navigation.simulation import rewards

FORWARD = list(DISCRETE_MOTIONS["omni"]).index("forward")


@pytest.mark.parametrize("angle", np.arange(0.1, 6.2, 0.7))
def test_path_is_straight_in_free_space(make_text_env, angle):
    env = make_text_env("............ " * 12, guidance="path", goal=(6, 6))
    start = 6 - 4 * math.cos(angle), 6 - 4 * math.sin(angle), angle
    assert env.reset(options={"start": start})[0]["goal"][0] > math.cos(math.radians(8))
    progress = (env.step(FORWARD)[1] + rewards.STEP_COST) / rewards.PROGRESS_REWARD
    assert progress == pytest.approx(MAX_STEP_LENGTH, rel=0.1)


def test_path_avoids_wall_and_defines_progress(make_text_env):
    env = make_text_env("G.... ####. .....", guidance="path", start=(1, 0.5, 0))
    assert env.reset()[0]["goal"] == pytest.approx([1, 0], abs=0.05)
    assert env.step(FORWARD)[1] > 0  # although the Euclidean distance to the goal has grown
