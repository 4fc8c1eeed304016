"""The action space that an agent trains in."""

import re
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv


def get_action_space(env: gym.Env | VectorEnv) -> spaces.Space:
    """Return the single action space of `env`, with the bounds beneath any `ClipAction`."""
    space = _get_declared_space(env)
    if not isinstance(space, spaces.Box) or space.is_bounded():
        return space
    layer: Any = env
    while _get_declared_space(layer) == space:
        if _is_clip_action(layer):
            return get_action_space(layer.env)
        if isinstance(layer, SyncVectorEnv):
            return get_action_space(layer.envs[0])
        if isinstance(layer, AsyncVectorEnv):
            return _query_worker_space(layer, space)
        if not isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper) or _maps_actions(layer):
            break
        layer = layer.env
    return space


def _get_declared_space(env: gym.Env | VectorEnv) -> spaces.Space:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space


def _is_clip_action(layer: Any) -> bool:
    if isinstance(layer, wrappers.vector.VectorizeTransformAction):
        layer = layer.wrapper
    return isinstance(layer, wrappers.ClipAction)


def _maps_actions(layer: Any) -> bool:
    """Bounds beneath such a wrapper are in other units than the agent's actions."""
    is_action_wrapper = isinstance(layer, gym.ActionWrapper | gym.vector.VectorActionWrapper)
    return is_action_wrapper and not isinstance(layer, wrappers.StickyAction)


def _query_worker_space(env: AsyncVectorEnv, space: spaces.Box) -> spaces.Space:
    """The wrappers are in other processes, so clip infinite actions there, without a step."""
    if re.findall(r"<(\w*Action\w*)<", env.call("__str__")[0])[:1] != ["ClipAction"]:
        return space
    low, high = (env.call("action", bound)[0] for bound in (space.low, space.high))
    if np.shape(low) != space.shape:
        return space
    return spaces.Box(low, high, dtype=space.dtype)
