"""Tasks of MinAtar and bsuite, which do not register themselves with Gymnasium's `module:Id`."""

import gymnasium as gym
import numpy as np
lazy from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup


class SwingUpEnv(gym.Env):
    """bsuite's cart-pole swing-up at its easiest setting, `cartpole_swingup/0`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31))
        self.task = CartpoleSwingup(height_threshold=0, x_reward_threshold=1, seed=seed)
        return self.task.reset().observation[0], {}

    def step(self, action):
        step = self.task.step(int(action))
        return step.observation[0], step.reward, step.last(), False, {}


gym.register("SwingUp-v0", SwingUpEnv)
gym.register(
    "Breakout-v0",
    "minatar.gym:BaseEnv",
    kwargs={"game": "breakout", "use_minimal_action_set": True},
)
