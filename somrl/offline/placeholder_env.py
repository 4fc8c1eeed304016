"""An environment that has only spaces."""

from typing import Any

import gymnasium as gym


class PlaceholderEnv(gym.Env):
    """Lets the code that reads an environment's spaces run without one. It cannot be stepped."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.metadata: dict[str, Any] = {}
