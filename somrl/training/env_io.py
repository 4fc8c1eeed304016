"""Read rewards and action masks from an environment, in every form that environments give them."""

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from somrl.common.validation import is_all_finite
from somrl.wrappers.base import iter_layers


def read_reward(reward: Any, step_count: int | None = None) -> float:
    """Return a number or a one-element array as a finite float. Errors name `step_count`."""
    if isinstance(reward, (float, int)) and isfinite(reward):  # the usual case, at every step
        return float(reward)
    return read_rewards(reward, 1, step_count).item()


def read_rewards(rewards: Any, num_envs: int, step_count: int | None = None) -> np.ndarray:
    """Return a new array of shape (num_envs,) with a finite reward for each environment."""
    try:
        values = np.array(rewards, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"reward must be a number, got {rewards!r}") from error
    if values.size != num_envs:
        raise ValueError(
            f"reward has shape {values.shape}, expected one number for each environment: combine "
            "its entries with gymnasium.wrappers.TransformReward"
        )
    if not is_all_finite(values := values.reshape(num_envs)):
        location = "" if step_count is None else f" after step {step_count}"
        raise ValueError(f"reward is not finite{location}: {rewards}")
    return values


def get_action_mask(env: gym.Env, info: dict[str, Any]) -> Any:
    """Return `info["action_mask"]`, or else the result of `action_masks()`, or else None."""
    return make_mask_getter(env)(info)


def make_mask_getter(env: gym.Env) -> Callable[[dict[str, Any]], Any]:
    """Return `get_action_mask` as a function of `info`, which searches the wrappers only once."""
    read_mask = find_mask_reader(env)

    def get_mask(info: dict[str, Any]) -> Any:
        mask = info.get("action_mask")
        return read_mask() if mask is None and read_mask else mask

    return get_mask


def find_mask_reader(env: gym.Env | VectorEnv) -> Callable[[], Any] | None:
    """Return a function that calls sb3-contrib's `action_masks()`, if `env` has that method.

    The function returns the mask in the form that `action_space.sample` takes. For a vector
    environment, it returns a list with one mask for each sub-environment.
    """
    methods = (getattr(layer, "action_masks", None) for layer in iter_layers(env))
    method: Any = next(filter(callable, methods), None)
    if not isinstance(env, VectorEnv):
        return method and (lambda: _convert_mask(method(), env.action_space))
    if not method and has_sub_env_attribute(env, "action_masks"):
        method = partial(env.unwrapped.call, "action_masks")  # type: ignore[attr-defined]
    return method and (lambda: [_convert_mask(mask, env.single_action_space) for mask in method()])


def has_sub_env_attribute(env: gym.Env | VectorEnv, name: str) -> bool:
    """Return whether `env` is a vector of separate environments that have the attribute."""
    call = getattr(env.unwrapped, "call", None) if isinstance(env, VectorEnv) else None
    return bool(call and all(call("has_wrapper_attr", name)))


def _convert_mask(mask: Any, space: spaces.Space) -> Any:
    """Convert from sb3-contrib's form, which concatenates the flags of all action dimensions."""
    if mask is None:
        return None
    if isinstance(space, spaces.MultiDiscrete):
        flags = np.concatenate(list(map(np.ravel, mask))).astype(np.int8)
        if flags.size == space.nvec.sum():
            return tuple(np.split(flags, space.nvec.cumsum()[:-1]))
    elif isinstance(space, spaces.MultiBinary) and np.size(mask) == 2 * spaces.flatdim(space):
        allows_0, allows_1 = np.reshape(mask, (-1, 2)).astype(bool).T
        return np.where(allows_0 == allows_1, 2, allows_1).astype(np.int8)
    return np.array(mask, np.int8)
