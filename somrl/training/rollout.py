"""The episode loop for policies that do not learn."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from math import inf
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from somrl.training.env_io import read_reward
from somrl.wrappers.base import iter_layers

DEFAULT_MAX_EPISODE_STEPS = 10_000  # for an environment without a time limit

type PolicyFunction = Callable[[Any, dict[str, Any]], Any]  # (observation, info) -> action


@dataclass(slots=True)
class RolloutStep:
    """The result of a reset or a step.

    Attributes:
        length: The number of steps so far, which is 0 after the reset.
        episode_return: The sum of the rewards so far.
        action: The action that led to `observation`.
    """

    observation: Any
    info: dict[str, Any]
    length: int = 0
    episode_return: float = 0.0
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


def run_episode(
    env: gym.Env,
    policy: PolicyFunction,
    seed: int | None = None,
    max_steps: float = inf,
    *,
    copy: bool = False,
    skip_intermediate: bool = False,
) -> Iterator[RolloutStep]:
    """Reset `env` and run one episode, yielding after the reset and after each step.

    Args:
        env: A single environment.
        policy: A function from the observation and `info` to the action.
        seed: The seed of the reset.
        max_steps: Stop after this many steps, without setting `truncated`.
        copy: Yield deep copies of observations and actions, which `env` may reuse and mutate.
        skip_intermediate: Yield only the reset and the last step, which is faster.
    """
    observation, info = env.reset(seed=seed)
    yield RolloutStep(deepcopy(observation) if copy else observation, info)
    length, total, done = 0, 0.0, max_steps < 1
    while not done:
        action = deepcopy(policy(observation, info)) if copy else policy(observation, info)
        result = env.step(deepcopy(action) if copy else action)
        observation, reward, terminated, truncated, info = result
        reward = read_reward(reward)
        length, total = length + 1, total + reward
        done = terminated or truncated or length >= max_steps
        if done or not skip_intermediate:
            recorded = deepcopy(observation) if copy else observation
            flags = bool(terminated), bool(truncated)
            yield RolloutStep(recorded, info, length, total, action, reward, *flags)


def sample_episode_seeds(seed: int | None, episode_count: int) -> list[int]:
    """Return one reset seed per episode. A larger count extends the same sequence."""
    return np.random.default_rng(seed).integers(2**31, size=episode_count).tolist()


def get_max_episode_steps(env: gym.Env) -> int:
    """Return the lowest `TimeLimit`, else the registered one, else `DEFAULT_MAX_EPISODE_STEPS`."""
    limits = [get_time_limit(layer) for layer in iter_layers(env) if isinstance(layer, TimeLimit)]
    registered_limit = env.spec and env.spec.max_episode_steps
    return min(limits, default=registered_limit or DEFAULT_MAX_EPISODE_STEPS)


def get_time_limit(wrapper: TimeLimit) -> int:
    """Return the wrapper's limit. Gymnasium publishes it only for a registered environment."""
    return wrapper._max_episode_steps
