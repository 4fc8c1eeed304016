"""The wrapper for a vector environment, whose sub-environments share one set of maps."""

from typing import Any, override

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.wrappers.base import BaseSOMObservation
from somrl.wrappers.history import HistoryBuffer


def get_autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Return the mode, preferring the attribute, because environments can share `metadata`."""
    default = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", default))


class VectorSOMObservation(VectorWrapper, BaseSOMObservation):
    """`SOMObservation` for a vector environment in any autoreset mode.

    A generation begins between two steps. With same-step resets, `info["final_obs"]` also contains
    indices, and `info["final_info"]["features"]` their features, with shape (num_envs, features).

    Args:
        env: The vector environment. Its `info` must be a dict.
        **arguments: The keyword arguments of `SOMObservation`.
    """

    def __init__(self, env: VectorEnv, **arguments: Any) -> None:
        VectorWrapper.__init__(self, env)
        self._configure(env.single_observation_space, env.single_action_space, **arguments)
        self._history_buffer = HistoryBuffer(self.num_envs)
        self._is_done = np.zeros(self.num_envs, bool)  # updated only with a history
        self._autoreset_mode = get_autoreset_mode(env)

    @override
    def set_encoder(self, encoder: QuantisingEncoder) -> None:
        super().set_encoder(encoder)
        self.single_observation_space = encoder.space
        self.observation_space = batch_space(encoder.space, self.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        reset_mask = (options or {}).get("reset_mask", slice(None))  # the inner reset removes it
        observations, info = self.env.reset(seed=seed, options=options)
        features = self._flatten_observations(observations, batch=True)
        if history := self.encoder.history:
            features = self._history_buffer.reset(history, features, reset_mask)
            self._is_done[reset_mask] = False
        self.encoder = self.encoder.observe(features[reset_mask], step_count=0, at_boundary=True)
        return self._encode_features(features), self._add_features(info, features)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if history := self.encoder.history:
            state = self._history_buffer.get_state(history, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        features = frames = self._flatten_observations(observations, batch=True)
        if history:
            is_start = self._find_autoresets(np.logical_or(terminated, truncated))
            features = self._history_buffer.step(history, frames, state, is_start)
        info, visited = self._add_features(info, features), features
        if "final_obs" in info:
            ended, final_features = np.flatnonzero(info["_final_obs"]), np.zeros_like(frames)
            for index in ended:
                final_features[index] = self._flatten_observations(
                    info["final_obs"][index], batch=False
                )
            if history:
                final_features = history.compute_features(final_features, state)
                final_features[~info["_final_obs"]] = 0
            visited = np.concatenate([final_features[ended], features])
        self.encoder = self.encoder.observe(visited, step_count=self.num_envs, at_boundary=True)
        if "final_obs" in info:
            final_indices = self.encoder.encode(final_features[ended])
            self.final_encoding = final_features[ended], final_indices
            info["final_obs"] = np.full(self.num_envs, None)
            for env_index, indices in zip(ended, self._as_observations(final_indices), strict=True):
                info["final_obs"][env_index] = indices
            added = {"features": final_features, "_features": info["_final_obs"].copy()}
            info["final_info"] = info.get("final_info", {}) | added
        return self._encode_features(features), rewards, terminated, truncated, info

    def _flatten_observations(self, observations: Any, batch: bool) -> np.ndarray:
        """Return the features of the observations alone, without any history."""
        history = self.encoder.history
        return (history.frame if history else self.encoder.layout).flatten(observations, batch)

    def _find_autoresets(self, is_done: np.ndarray) -> np.ndarray | None:
        """Record which episodes a step has ended, and return which it has started."""
        was_done, self._is_done = self._is_done, is_done
        starts = {AutoresetMode.NEXT_STEP: was_done, AutoresetMode.SAME_STEP: is_done}
        return starts.get(self._autoreset_mode)

    def _encode_features(self, features: np.ndarray) -> np.ndarray:
        self.last_encoding = features, self.encoder.encode(features)
        self._last_observation = self._as_observations(self.last_encoding[1])
        return self._last_observation

    def _as_observations(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.encoder.map_count > 1 else indices[:, 0]

    def _add_features(self, info: dict[str, Any], features: np.ndarray) -> dict[str, Any]:
        if isinstance(info, list):
            raise ValueError("info is a list, not a dict: put DictInfoToList above SOMObservation")
        return {**info, "features": features, "_features": np.ones(self.num_envs, bool)}
