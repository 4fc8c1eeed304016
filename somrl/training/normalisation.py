"""The statistics of Gymnasium's `NormalizeObservation`, which are part of a trained policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import NormalizeObservation
from gymnasium.wrappers.utils import RunningMeanStd
from gymnasium.wrappers.vector import NormalizeObservation as VectorNormalizeObservation

from somrl.training.env_io import has_sub_env_attribute
from somrl.wrappers.base import iter_layers

NORMALISERS = NormalizeObservation, VectorNormalizeObservation


class Normalisation(NamedTuple):
    """features = (raw features - mean) / std, with arrays of shape (feature_count,)."""

    mean: np.ndarray
    std: np.ndarray


class ObservationStatistics(NamedTuple):
    """The state of a `NormalizeObservation` wrapper, with arrays in the observation's shape."""

    mean: np.ndarray
    var: np.ndarray
    sample_count: float
    epsilon: float

    def is_equal(self, other: ObservationStatistics) -> bool:
        return self.sample_count == other.sample_count and np.array_equal(self.mean, other.mean)

    def to_normalisation(self) -> Normalisation:
        std = np.sqrt(self.var + self.epsilon)
        return Normalisation(np.ravel(self.mean).astype(float), np.ravel(std).astype(float))


def find_normaliser(env: gym.Env | VectorEnv) -> Any:
    """Return the outermost `NormalizeObservation` in a chain of wrappers, or None."""
    return next((layer for layer in iter_layers(env) if isinstance(layer, NORMALISERS)), None)


def read_statistics(env: gym.Env | VectorEnv) -> ObservationStatistics | None:
    """Return a copy of the statistics. If each sub-environment has its own, take the first's."""
    if normaliser := find_normaliser(env):
        running, epsilon = normaliser.obs_rms, normaliser.epsilon
    elif has_sub_env_attribute(env, "obs_rms"):
        vector_env: Any = env.unwrapped
        running, epsilon = vector_env.get_attr("obs_rms")[0], vector_env.get_attr("epsilon")[0]
    else:
        return None
    return ObservationStatistics(
        np.array(running.mean), np.array(running.var), running.count, epsilon
    )


def write_statistics(env: gym.Env | VectorEnv, statistics: ObservationStatistics) -> None:
    """Replace the statistics of an environment that normalises its observations."""
    running = RunningMeanStd()
    running.mean, running.var, running.count, epsilon = deepcopy(statistics)
    if normaliser := find_normaliser(env):
        normaliser.obs_rms, normaliser.epsilon = running, epsilon
    else:
        vector_env: Any = env.unwrapped
        vector_env.set_attr("obs_rms", [deepcopy(running) for _ in range(vector_env.num_envs)])
        vector_env.set_attr("epsilon", epsilon)


@contextmanager
def use_statistics(env: gym.Env, statistics: ObservationStatistics | None) -> Iterator[None]:
    """Normalise with fixed `statistics`, if given, and restore the wrapper's own on exit."""
    if not (normaliser := find_normaliser(env)):
        yield
        return
    previous = normaliser.obs_rms, normaliser.epsilon, normaliser.update_running_mean
    normaliser.obs_rms = deepcopy(normaliser.obs_rms)
    if statistics:
        write_statistics(env, statistics)
        normaliser.update_running_mean = False
    try:
        yield
    finally:
        normaliser.obs_rms, normaliser.epsilon, normaliser.update_running_mean = previous
