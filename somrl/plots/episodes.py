"""Greedy episodes for the plots."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from somrl.agents import BasePolicy
from somrl.training import rollout
from somrl.training.history import add_feature_wrapper
from somrl.training.inference import PolicyLike, evaluation_mode, make_policy_function
from somrl.training.normalisation import find_normaliser
from somrl.wrappers.base import find_wrapper


def iter_steps(
    agent: PolicyLike, env: gym.Env, episode_count: int, seed: int | None
) -> Iterator[tuple[int, rollout.RolloutStep]]:
    """Yield the episode index and each step of the episodes that `evaluate` runs for `seed`.

    Observations are copies, as the agent's encoder takes them: normalised if it was trained under
    `NormalizeObservation`, and with any history.
    """
    if not isinstance(env, gym.Env) or find_wrapper(env):
        raise ValueError(f"env must be one environment without SOMObservation, got {env}")
    env = add_feature_wrapper(agent, env)
    policy, wrapper = make_policy_function(agent, env), find_wrapper(env)
    statistics = None
    if isinstance(agent, BasePolicy) and not find_normaliser(env):
        statistics = agent.task.normalisation
    with evaluation_mode(agent, env):
        max_steps = rollout.get_max_episode_steps(env)
        for index, episode_seed in enumerate(rollout.sample_episode_seeds(seed, episode_count)):
            for step in rollout.run_episode(env, policy, episode_seed, max_steps, copy=True):
                if wrapper:
                    mean, std = statistics or (0, 1)
                    features = (step.info["features"] - mean) / std
                    step.observation = gym.spaces.unflatten(wrapper.encoder.layout.space, features)
                elif statistics:
                    features = (np.ravel(step.observation) - statistics.mean) / statistics.std
                    step.observation = features.reshape(np.shape(step.observation))
                yield index, step


def episode(agent: BasePolicy, env: gym.Env, seed: int | None = 0) -> list[Any]:
    """Run one greedy episode and return its observations, for `path`.

    Args:
        agent: The agent that acts.
        env: One environment from `gym.make`, without `SOMObservation`.
        seed: Selects the episode: it is the first that `evaluate` runs with this seed.

    Returns:
        The observations from the reset to the last step. They are normalised if the agent was
        trained under `NormalizeObservation`. With `history_length`, each is a dict that also holds
        its history.

    Raises:
        ValueError: If `env` is a vector environment or is wrapped in `SOMObservation`.
    """
    return [step.observation for _, step in iter_steps(agent, env, 1, seed)]
