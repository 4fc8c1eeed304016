"""The DeepMind Control Suite as `benchmarks.control_suite:Control-v0`.

`task` is a name such as "cartpole-swingup". Each action repeats twice, as in published results.

pip install mujoco absl-py lxml protobuf pyopengl glfw tqdm requests
pip install --no-deps dm-control dm-env
"""

import os

import gymnasium as gym
import numpy as np
lazy from dm_control import suite

os.environ.setdefault("MUJOCO_GL", "disable")
ACTION_REPEAT = 2


class ControlSuiteEnv(gym.Env):
    def __init__(self, task: str) -> None:
        self.dm_env = suite.load(*task.split("-"), environment_kwargs={"flat_observation": True})
        actions, (observations,) = (
            self.dm_env.action_spec(),
            self.dm_env.observation_spec().values(),
        )
        self.action_space = gym.spaces.Box(actions.minimum, actions.maximum, dtype=np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, observations.shape, np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dm_env.task.random.seed(int(self.np_random.integers(2**31)))
        return self.dm_env.reset().observation["observations"], {}

    def step(self, action):
        time_steps = [self.dm_env.step(action) for _ in range(ACTION_REPEAT)]
        reward, last = sum(float(time_step.reward) for time_step in time_steps), time_steps[-1]
        return last.observation["observations"], reward, False, last.last(), {}


gym.register("Control-v0", entry_point=ControlSuiteEnv)
