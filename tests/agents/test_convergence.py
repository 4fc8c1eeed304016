"""Agents against known values, and against results from Sutton and Barto (2018)."""

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.agents import AGENTS


def test_q_learning_converges_on_frozen_lake():
    env = gym.make("FrozenLake-v1")
    agent = somrl.QLearning(env, gamma=0.95, epsilon=(1, 0.5), alpha=(0.2, 0.001), seed=0)
    agent.learn(250_000)
    optimum = toy_envs.compute_optimal_values(env, 0.95)
    actions = agent.predict(np.arange(16), deterministic=True)[0]
    np.testing.assert_allclose(optimum[np.arange(16), actions], optimum.max(axis=1), atol=0.01)
    np.testing.assert_allclose(agent.q_values(0), optimum[0], atol=0.02)


def test_q_learning_converges_on_cliff_walking():
    env = gym.make("CliffWalking-v1")
    agent = somrl.QLearning(env, seed=0).learn(30_000)
    assert somrl.evaluate(agent, env, 1).mean_return == -13
    np.testing.assert_allclose(
        agent.q_values(36), toy_envs.compute_optimal_values(env, agent.gamma)[36], atol=1e-3
    )


class Corridor(gym.Env):
    """Three cells. Action 1 moves on and earns 1 at the end; action 0 gives up for 0.5."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    def step(self, action):
        if action == 0 or self.cell == 2:
            return self.cell, 1.0 if action else 0.5, True, False, {}
        self.cell += 1
        return self.cell, 0.0, False, False, {}


@pytest.mark.parametrize("name", sorted(AGENTS.keys() - {"random", "action-map-q", "actor-critic"}))
def test_algorithm_converges_to_known_values(name):
    env = Corridor()
    if name == "neighbourhood-q":
        env = somrl.SOMObservation(env, maps=1, shape=12, seed=0)
    agent = AGENTS[name](env, gamma=0.9, epsilon=0.4, hold=1, alpha=(0.2, 0.001), seed=0).learn(
        12_000
    )
    # On-policy algorithms evaluate the behaviour policy, which takes action 0 one time in five.
    keep = 0.8 if "sarsa" in name else 1
    middle = 0.9 * (keep + (1 - keep) * 0.5)
    expected = [[0.5, 0.9 * (keep * middle + (1 - keep) * 0.5)], [0.5, middle], [0.5, 1]]
    np.testing.assert_allclose(agent.q_values(np.arange(3)), expected, atol=0.02)


class EpisodeRecorder(somrl.Callback):
    def __init__(self, episodes):
        self.episodes, self.history = episodes, []

    def on_episode(self, agent, episode):
        self.history.append(episode)
        return len(self.history) < self.episodes


def test_sarsa_learns_safer_path_than_q_learning():
    online, greedy = {}, {}
    for agent_class in (somrl.QLearning, somrl.SARSA):
        returns, env = EpisodeRecorder(1200), gym.make("CliffWalking-v1")
        agent = agent_class(env, gamma=1, alpha=0.1, epsilon=0.1, seed=0).learn(
            10**6, callback=returns
        )
        online[agent_class] = np.mean([episode.reward for episode in returns.history[-500:]])
        greedy[agent_class] = somrl.evaluate(agent, env, 1).mean_return
    assert greedy[somrl.QLearning] == -13
    assert greedy[somrl.SARSA] in (-15, -17)
    assert online[somrl.SARSA] > online[somrl.QLearning] + 10


class MaximisationBias(gym.Env):
    """Example 6.7: from state 0, action 1 ends at once; action 0 leads to ten bets of mean -0.1."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside = False
        return 0, {"action_mask": np.arange(10) < 2}

    def step(self, action):
        if self.inside:
            return 1, self.np_random.normal(-0.1), True, False, {}
        self.inside = action == 0
        return 1, 0.0, not self.inside, False, {}


def test_double_q_learning_avoids_maximisation_bias():
    def measure_biased_action_rate(agent_class):
        runs = [EpisodeRecorder(60) for _ in range(40)]
        for seed, run in enumerate(runs):
            agent_class(MaximisationBias(), gamma=1, alpha=0.1, epsilon=0.1, seed=seed).learn(
                999, callback=run
            )
        return np.mean([episode.length == 2 for run in runs for episode in run.history[20:]])

    assert measure_biased_action_rate(somrl.QLearning) > 0.7
    assert measure_biased_action_rate(somrl.DoubleQLearning) < 0.35


class OffGridBandit(gym.Env):
    """One throw, best at 0.3, which lies between the points of the action grid."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -abs(action.item() - 0.3), True, False, {}


@pytest.mark.parametrize("agent_class", [somrl.ActionMapQLearning, somrl.ReplayQLearning])
def test_action_map_learns_action_between_grid_points(agent_class):
    def measure_error(action_map):
        env = somrl.SOMObservation(OffGridBandit(), maps=1, shape=3, seed=0)
        agent = agent_class(env, action_map=action_map, seed=0).learn(6000)
        return -somrl.evaluate(agent, OffGridBandit(), 10).mean_return

    assert measure_error(False) == pytest.approx(0.2)
    assert measure_error(True) < 0.03


@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (0, 1e-8)])
def test_learning_is_robust_to_feature_offset_and_scale(offset, scale):
    env = gym.make("Line-v0", offset=offset, scale=scale)
    agent = somrl.ReplayQLearning(somrl.SOMObservation(env, seed=0), seed=0).learn(3000)
    assert somrl.evaluate(agent, env).mean_return > toy_envs.LINE_SOLVED


def test_replay_q_solves_mountain_car():
    env = somrl.SOMObservation(gym.make("MountainCar-v0"), seed=0)
    agent = somrl.ReplayQLearning(env, seed=0).learn(50_000)
    assert (
        somrl.evaluate(agent, gym.make("MountainCar-v0"), episodes=100, seed=1).mean_return > -110
    )
