"""Environments. Importing this package registers `somrl/Navigation-v0` without loading it."""

import gymnasium as gym

ENV_ID = "somrl/Navigation-v0"
MAX_EPISODE_STEPS = 500

gym.register(
    ENV_ID,
    entry_point="somrl.envs.navigation:NavigationEnv",
    vector_entry_point="somrl.envs.navigation:NavigationVectorEnv",
    max_episode_steps=MAX_EPISODE_STEPS,
)
