"""Your own quantiser: write `setup`, `fit` and `encode`. Run this file, or name the class:

somrl train CartPole-v1 --quantiser agents.my_quantiser:Quantiles --set bins=5
"""

import gymnasium as gym
import numpy as np

import somrl


class Quantiles(somrl.Quantiser):
    """A grid in which each bin of a feature holds an equal fraction of the states seen."""

    bins: int = 4  # an annotated attribute is a setting

    def setup(self) -> tuple[int, int]:
        self.edges = np.zeros((self.bins - 1, self.layout.size))  # arrays on `self` are saved
        return 1, self.bins**self.layout.size  # indices per state, values per index

    def fit(self, states: np.ndarray) -> None:
        self.edges = np.quantile(states, np.arange(1, self.bins) / self.bins, axis=0)

    def encode(self, features: np.ndarray) -> np.ndarray:
        bin_indices = (features[:, None] > self.edges).sum(axis=1)
        return bin_indices @ self.bins ** np.arange(self.layout.size)[:, None]


if __name__ == "__main__":
    env = somrl.SOMObservation(gym.make("CartPole-v1"), quantiser=f"{__name__}:Quantiles", seed=0)
    agent = somrl.ReplayQLearning(env, seed=0).learn(10_000)
    result = somrl.evaluate(agent, gym.make("CartPole-v1"), episodes=10)
    print(f"Mean return {result.mean_return:.1f}")
