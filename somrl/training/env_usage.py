"""Detect that something else has used an environment in which a training episode is in progress."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, Protocol
from weakref import WeakSet

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import PassiveEnvChecker

from somrl.wrappers.base import iter_layers

MAX_STATE_SIZE = 1_000  # elements; a larger array is assumed to be constant
MAX_MEMBER_COUNT = 100  # likewise for a container, each of whose members costs a type check


class EnvUser(Protocol):
    """An object that keeps episodes in progress between its calls, such as a collector."""

    @property
    def env(self) -> Any: ...

    def discard_episodes(self) -> None: ...


_users: WeakSet[EnvUser] = WeakSet()


def acquire_env(env: gym.Env | VectorEnv, user: EnvUser | None = None) -> None:
    """Make every other user of `env` discard its episodes, and register `user`."""
    env_ids = _get_env_ids(env)
    for other in list(_users):
        if other is not user and env_ids & _get_env_ids(other.env):
            other.discard_episodes()
    if user:
        _users.add(user)


def compute_fingerprint(env: gym.Env | VectorEnv) -> set[Any]:
    """Return a set that loses an element when the user's own code resets or steps `env`.

    It consists of the random generators and the numeric attributes of all layers, which include
    those in a base environment's containers and objects. Rendering may add lazy attributes.
    """
    generators = np.array(env.unwrapped.np_random, object, ndmin=1)
    layers = [layer for chain in _list_envs(env) for layer in iter_layers(chain)]
    return {
        repr(rng.bit_generator.state) for rng in generators if hasattr(rng, "bit_generator")
    } | {
        (index, key, value.tobytes() if isinstance(value, np.ndarray) else repr(value))
        for index, layer in enumerate(layers)
        if not isinstance(layer, PassiveEnvChecker)  # it records the first call of each method
        for key, value in _iter_attributes(layer)
        if _is_numeric_state(value)
    }


def _iter_attributes(layer: Any) -> Iterator[tuple[Any, Any]]:
    """Yield a key and a value for each attribute and, in a base environment, for its members."""
    for name, value in vars(layer).items():
        if "render" in name or "viewer" in name:
            continue
        yield name, value
        if layer is not layer.unwrapped or _is_numeric_state(value):
            continue
        if not isinstance(value, list | tuple | deque | dict):
            value = getattr(value, "__dict__", ())
        if len(value) <= MAX_MEMBER_COUNT:
            # Iterate over a copy, because a hardware driver's thread may change the container.
            members = dict(value) if isinstance(value, Mapping) else dict(enumerate(tuple(value)))
            yield from (((name, key), member) for key, member in members.items())


def _get_env_ids(env: gym.Env | VectorEnv) -> set[int]:
    return {id(chain.unwrapped) for chain in _list_envs(env)}


def _list_envs(env: gym.Env | VectorEnv) -> list[Any]:
    """Return `env` and its sub-environments in this process."""
    return [env, *getattr(env.unwrapped, "envs", ())] if isinstance(env, VectorEnv) else [env]


def _is_numeric_state(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size <= MAX_STATE_SIZE
    if isinstance(value, list | tuple):
        return 0 < len(value) <= MAX_STATE_SIZE and isinstance(value[0], int | float | np.number)
    return isinstance(value, int | float | np.number)
