"""The wrapper for a single environment."""

import os
from collections.abc import Sequence
from typing import Any, SupportsFloat, override

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import Autoreset

from somrl.common.flattening import Hierarchy
from somrl.encoding.quantising_encoder import LearningMode, QuantisingEncoder
from somrl.wrappers.base import BaseSOMObservation, iter_layers
from somrl.wrappers.history import HistoryBuffer
from somrl.wrappers.vector import VectorSOMObservation


class SOMObservation(gym.Wrapper, BaseSOMObservation):
    """Replaces each observation by its winners in maps that learn from the observations.

    The observation space is `Discrete` for one map, and `MultiDiscrete` for several.
    `info["features"]` contains the flattened observation and any history, with shape (features,).

    Args:
        env: The environment. For a vector environment, the result is a `VectorSOMObservation`.
        maps: The number of maps, or the path of a saved agent, wrapper or SOM whose maps to use.
            Saved maps are frozen unless `learning` is given.
        shape: The lattice shape of each map. With a hierarchy, a list with one shape per level.
        hierarchy: The features of each level, as Dict keys or lists of feature indices.
        history_length: The number of observations in a state, 1 by default. Each earlier one
            enters as a difference, with the action that followed it.
        observation_keys: The keys of a Dict observation to use. By default, all.
        quantiser: "som", "grid", "tiles", "k-means", "random" or "module:Class".
        learning: "continual" moves the maps at every step, slowly enough that a table stays valid.
            It is the default for "som" with no `budget` and no somrl agent. "generations" refits
            them in steps that `generation` announces. "frozen" requires saved maps.
        budget: The planned number of steps. New generations begin during the first 70% of it or,
            without a budget, the first 5,000 steps. somrl's agents set it.
        seed: Seeds the quantiser.
        **settings: Other settings of the quantiser, such as `rule="batch"`.

    Raises:
        ValueError: If a setting is unknown or invalid, or the observation space is not supported.
        SaveFileError: If `maps` is a file that contains no maps for this observation space.
    """

    def __new__(cls, env: Any = None, **arguments: Any) -> Any:
        """Return a `VectorSOMObservation` if `env` is a vector environment."""
        if isinstance(env, gym.vector.VectorEnv):
            return VectorSOMObservation(env, **arguments)
        return super().__new__(cls)

    def __init__(
        self,
        env: gym.Env,
        *,
        maps: int | str | os.PathLike | None = None,
        shape: Any = None,
        hierarchy: Hierarchy | None = None,
        history_length: int | None = None,
        observation_keys: Sequence[str] | None = None,
        quantiser: str = "som",
        learning: LearningMode | None = None,
        budget: int | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        gym.Wrapper.__init__(self, env)
        settings |= {"maps": maps, "shape": shape, "hierarchy": hierarchy, "seed": seed}
        settings |= {"history_length": history_length, "observation_keys": observation_keys}
        spaces = env.observation_space, env.action_space
        self._configure(*spaces, quantiser, learning, budget, **settings)
        self._history_buffer, self._is_done = HistoryBuffer(1), False
        self._has_autoreset = any(isinstance(layer, Autoreset) for layer in iter_layers(env))

    @override
    def set_encoder(self, encoder: QuantisingEncoder) -> None:
        super().set_encoder(encoder)
        self.observation_space = encoder.space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if history := self.encoder.history:
            features = self._history_buffer.reset(history, history.frame.flatten(observation))
            self._is_done = False
        else:
            features = self.encoder.layout.flatten(observation)
        return self._encode_features(features, info, step_count=0)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if history := self.encoder.history:
            state = self._history_buffer.get_state(history, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if history:
            frames = history.frame.flatten(observation)
            if self._is_done and self._has_autoreset:
                features = self._history_buffer.reset(history, frames)
            else:
                features = self._history_buffer.step(history, frames, state)
            self._is_done = terminated or truncated
        else:
            features = self.encoder.layout.flatten(observation)
        indices, info = self._encode_features(features, info, 1)
        return indices, reward, terminated, truncated, info

    def _encode_features(self, features: np.ndarray, info: dict, step_count: int) -> tuple:
        """Learn from the features, and return their indices and the extended `info`."""
        encoder = self.encoder = self.encoder.observe(features, step_count, not step_count)
        indices = encoder.encode(features)
        self.last_encoding = features, indices
        self._last_observation = indices[0] if encoder.map_count > 1 else indices[0, 0]
        return self._last_observation, {**info, "features": features[0]}
