"""When a registered `reward_threshold` applies, and when a return counts as solving the task."""

from collections.abc import Mapping
from inspect import signature
from math import sqrt
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from somrl.experiments.runs.config import RunConfig
from somrl.training.rollout import get_time_limit
from somrl.wrappers.base import BaseSOMObservation, iter_layers

# Arguments that change neither rewards nor episodes.
NEUTRAL_ARGUMENTS = {"render_mode", "disable_env_checker", "vectorization_mode", "vector_kwargs"}
# Classes whose `step` and `reset` change neither rewards nor episodes.
NEUTRAL_WRAPPERS = (
    gym.Wrapper,
    gym.ObservationWrapper,
    gym.ActionWrapper,
    wrappers.DelayObservation,
    wrappers.FrameStackObservation,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeAwareObservation,
)

type Summary = Mapping[str, float]  # the result of `Evaluation.summary`


def get_reward_threshold(env: gym.Env, config: RunConfig) -> float | None:
    """Return the registered `reward_threshold`, or None if `env` is not the task as registered.

    Args:
        env: The result of `config.make_env()`.
        config: Holds the arguments and any wrappers that were added to the registered task.
    """
    spec = env.unwrapped.spec and gym.registry.get(env.unwrapped.spec.id)
    if not spec or spec.reward_threshold is None:
        return None
    defaults = _get_default_arguments(spec)
    for name, value in config.env_args.items():
        if name in NEUTRAL_ARGUMENTS or (name == "max_episode_steps" and value is None):
            continue
        if name not in defaults or not _is_equal(value, defaults[name]):
            return None
    # One entry of `config.wrappers` may add several layers, so check them all.
    env_wrappers: list[Any] = list(iter_layers(env))[:-1] if config.wrappers else []
    is_registered = all(_is_neutral(wrapper, spec) for wrapper in env_wrappers)
    return spec.reward_threshold if is_registered else None


def is_solved(result: Summary, threshold: float, random_result: Summary | None = None) -> bool:
    """Return whether `result` reaches `threshold` and significantly exceeds `random_result`.

    The margin is two standard errors of the difference between two samples of the random policy.
    """
    if result["mean_return"] < threshold:
        return False
    if random_result is None:
        return True
    scale = sqrt(1 / result["episodes"] + 1 / random_result["episodes"])
    margin = 2 * scale * random_result["std_return"]
    return result["mean_return"] > random_result["mean_return"] + margin


def _get_default_arguments(spec: EnvSpec) -> dict[str, Any]:
    creator: Any = spec.entry_point
    parameters = signature(creator if callable(creator) else load_env_creator(creator)).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return defaults | spec.kwargs | {"max_episode_steps": spec.max_episode_steps or -1}


def _is_equal(value: Any, default: Any) -> bool:
    """A list from the command line or a file equals a tuple or an array with the same items."""
    try:
        return np.array_equal(value, default)
    except ValueError:
        return False


def _is_neutral(wrapper: gym.Wrapper, spec: EnvSpec) -> bool:
    if type(wrapper) is wrappers.TimeLimit:
        limit = get_time_limit(wrapper)
        return spec.max_episode_steps is not None and limit >= spec.max_episode_steps
    return isinstance(wrapper, BaseSOMObservation) or all(
        any(getattr(type(wrapper), name) is getattr(cls, name) for cls in NEUTRAL_WRAPPERS)
        for name in ("step", "reset")
    )
