"""Exploration noise for continuous actions in [-1, 1]."""

import numpy as np

from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful, saves
from somrl.exploration.epsilon_greedy import EpsilonGreedy

# Each row is an AR(1) component: its autocorrelation, and its fraction of the variance.
FAST_NOISE, FAST_AND_SLOW_NOISE = np.array([[0.45, 1.0]]), np.array([[0.45, 0.85], [0.97, 0.15]])
MIN_LOG_SCALE = -0.7  # with less noise, the actor forgets how to recover from errors


class ActionNoise(Stateful):
    """Gaussian noise around the actor's action: a fast AR(1) process, and optionally a slow one.

    During the warm-up, each dimension instead holds one bound of its range for several steps.
    That explores widely, and makes any action cost the same at every step.

    Attributes:
        log_scales: For each dimension, the log of a factor on the standard deviation. It is learnt.
    """

    _saved = saves("holds", log_shares="log_scales")

    def __init__(
        self, num_envs: int, dimension_count: int, max_hold: int, rng: np.random.Generator
    ) -> None:
        self.holds = EpsilonGreedy(num_envs * dimension_count, max_hold, 0.0, rng)
        self._rng, self._components = rng, FAST_NOISE
        self._noise = np.zeros((num_envs, dimension_count, len(FAST_AND_SLOW_NOISE)))
        self._noise[..., 0] = rng.standard_normal((num_envs, dimension_count))
        # The effects of many dimensions add up, so each starts with less noise.
        log_scale = max(-0.2 * np.log(dimension_count), MIN_LOG_SCALE)
        self.log_scales = np.full(dimension_count, log_scale)

    def reset(self, env_index: int, has_slow_component: bool = False) -> None:
        """Resample one sub-environment's noise and end its holds. The components apply to all."""
        self._components = FAST_AND_SLOW_NOISE if has_slow_component else FAST_NOISE
        size, count = len(self.log_scales), len(self._components)
        self._noise[env_index, :, :count] = self._rng.standard_normal((size, count))
        self.holds.reset(slice(env_index * size, (env_index + 1) * size))

    def sample(self, means: np.ndarray, std: float) -> np.ndarray:
        """Return (num_envs, 3, dimensions): actions, means and sigmas. `std=1` is the warm-up."""
        out = add_noise(means, std, self.log_scales, self._components, self._noise, self._rng)
        if std == 1:
            ties = np.zeros((means.size, 2))
            out[:, 0] = 2 * self.holds.select_actions(ties, ties == 0, 1.0).reshape(means.shape) - 1
        return out


def add_noise(
    means: np.ndarray, std: float, log_scales: np.ndarray, components: np.ndarray,
    noise: np.ndarray, rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    """Advance `noise`, of shape (*means.shape, components), and return as `ActionNoise.sample`."""
    row_count, dimension_count = means.shape
    normals = rng.standard_normal((row_count, dimension_count, len(components)))
    out = np.empty((row_count, 3, dimension_count))  # an array costs more to return than to pass
    _add_noise(means, std, log_scales, components, normals, noise, out)
    return out


@jit_no_refcount
def _add_noise(
    means: np.ndarray, std: float, log_scales: np.ndarray, components: np.ndarray,
    normals: np.ndarray, noise: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for j in range(means.shape[1]):
        sigma = std * np.exp(log_scales[j])
        for i in range(len(means)):
            total = 0.0
            for k in range(len(components)):
                rho, variance = components[k, 0], components[k, 1]
                noise[i, j, k] = rho * noise[i, j, k] + np.sqrt(1 - rho**2) * normals[i, j, k]
                total += np.sqrt(variance) * noise[i, j, k]
            mean = min(max(means[i, j], -1.0), 1.0)
            out[i, 0, j], out[i, 1, j], out[i, 2, j] = mean + sigma * total, mean, sigma
