"""Agents with known tables, for the tests of plots and explanations."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Sampled

import somrl


@pytest.fixture
def switch_agent():
    """An agent without maps: 8 equally visited states, and only the last entry matters."""
    env = Sampled(gym.spaces.MultiDiscrete([2, 2, 2]), gym.spaces.Discrete(3))
    env.metadata = {"feature_names": ["day", "door", "cold"]}
    env.metadata["action_names"] = ["rest", "heat", "air"]
    agent = somrl.QLearning(env, seed=0)
    agent.visits.array[...], agent.q.array[0] = 1, [[2, 0, -1], [0, 2, -1]] * 4
    return agent


@pytest.fixture(scope="session")
def car_agent():
    env = somrl.SOMObservation(gym.make("MountainCar-v0"), maps=3, shape=(4, 5), seed=0)
    agent = somrl.QLearning(env, seed=0).learn(1500)
    agent.q.array[...] = np.random.default_rng(0).normal(size=agent.q.array.shape)
    return agent
