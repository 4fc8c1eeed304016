import subprocess
import sys

import gymnasium as gym
import numpy as np

from somrl.envs import ENV_ID
from somrl.envs.navigation import rendering
from somrl.envs.navigation.kinematics import DISCRETE_MOTIONS

HALL = "......... " * 3
FORWARD = list(DISCRETE_MOTIONS["omni"]).index("forward")


def test_frame_shows_walls_body_rays_goal_and_trail(make_text_env):
    def get_colours(frame):
        return {
            "#" + bytes(pixel).hex() for pixel in np.unique(frame[:, ::2].reshape(-1, 3), axis=0)
        }

    env = make_text_env(HALL, render_mode="rgb_array", start=(1, 0.6, 0), goal=(8, 1))
    env.reset()
    for _ in range(10):
        env.step(FORWARD)
    expected = {
        rendering.WALL_COLOUR,
        rendering.BODY_COLOUR,
        rendering.HIT_COLOUR,
        rendering.GOAL_COLOUR,
        rendering.TRAIL_COLOUR,
    }
    assert expected <= get_colours(env.render())
    env.reset()
    assert rendering.TRAIL_COLOUR not in get_colours(env.render())


def test_vector_env_renders_each_sub_environment():
    envs = gym.make_vec(ENV_ID, 2, render_mode="rgb_array")
    envs.reset(seed=0)
    first, second = envs.render()
    assert first.shape == (512, 512, 3)
    assert (first != second).any()


def test_only_human_mode_loads_matplotlib_and_close_closes_window():
    script = f"""
import os, sys, gymnasium, somrl.envs
os.environ["MPLBACKEND"] = "Agg"
gymnasium.make("{ENV_ID}", render_mode="rgb_array").reset()
print("matplotlib" in sys.modules)
env = gymnasium.make("{ENV_ID}", render_mode="human")
env.reset()
from matplotlib import pyplot
print(pyplot.get_fignums())
env.close()
print(pyplot.get_fignums())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.stdout.split() == ["False", "[1]", "[]"], output.stderr
