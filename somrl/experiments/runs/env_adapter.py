"""The wrapper through which every policy but a somrl agent uses an environment."""

from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from somrl.tabular.actions import DiscreteActions
from somrl.training.env_io import get_action_mask, read_reward


class EnvAdapter(gym.Wrapper):
    """Converts rewards to floats, and copies actions, observations and `info`.

    The copies are needed because an environment may reuse and mutate these objects.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._info: dict[str, Any] = {}

    def reset(self, **options: Any) -> Any:
        observation, self._info = self.env.reset(**options)
        return copy_value(observation), dict(self._info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, self._info = self.env.step(copy_value(action))
        return copy_value(observation), read_reward(reward), terminated, truncated, dict(self._info)

    def get_mask(self) -> Any:
        """Return a copy of the current action mask, or None."""
        return copy_value(get_action_mask(self.env, self._info))

    def sample_action(self) -> Any:
        """Sample uniformly from the actions that are not masked."""
        space = self.action_space
        if isinstance(space, gym.spaces.Box) or (mask := self.get_mask()) is None:
            return space.sample()
        if self._actions is None:
            return space.sample(mask)
        indices = self._actions.read_mask(mask, 1)[0].nonzero()[0]
        return self._actions.decode(space.np_random.choice(indices, 1))[0]

    @cached_property
    def _actions(self) -> DiscreteActions | None:
        """None if the action space is too large or too deeply nested to enumerate."""
        with suppress(ValueError):
            return DiscreteActions(self.action_space)
        return None


def copy_value(value: Any) -> Any:
    """Like `deepcopy`, but fast for arrays and scalars, since baselines are timed."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value if isinstance(value, int | float | np.generic) else deepcopy(value)
