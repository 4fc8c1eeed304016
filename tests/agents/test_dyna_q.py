"""Tabular Dyna-Q and its model."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Scripted

import somrl
from somrl.dynamics import tabular_model


def test_planning_repeats_the_update_of_the_only_observed_pair():
    env = Scripted([(1, 8, True, False)])
    agent = somrl.DynaQ(env, alpha=0.5, epsilon=0, model_steps=2, seed=0).learn(1)
    assert agent.q.array[0, 0, env.taken[0]] == 4 + 2 + 1


def test_without_planning_it_is_q_learning():
    dyna_q = somrl.DynaQ(gym.make("FrozenLake-v1"), model_steps=0, optimism=1, seed=0).learn(500)
    q_learning = somrl.QLearning(gym.make("FrozenLake-v1"), optimism=1, seed=0).learn(500)
    np.testing.assert_array_equal(dyna_q.q.array, q_learning.q.array)


def test_planning_converges_to_the_optimal_value():
    env = gym.make("CliffWalking-v1")
    agent = somrl.DynaQ(env, gamma=1, alpha=1, model_steps=30, seed=0).learn(2_500)
    assert agent.q_values(36).max() == -13


def test_model_keeps_the_latest_outcome_and_replaces_the_oldest_pair(monkeypatch):
    monkeypatch.setattr(tabular_model, "MAX_PAIRS", 2)
    model, mask = tabular_model.TabularModel(), np.ones(1, bool)
    for state, reward in (0, 1.0), (1, 2.0), (1, 3.0), (2, 4.0):
        model.add(somrl.Step(np.array([state]), mask, 0, reward, np.array([0]), mask, False, 0))
    steps = model.sample(50, np.random.default_rng(0))
    assert {(step.state.item(), step.reward) for step in steps} == {(1, 3), (2, 4)}


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CartPole-v1"])
def test_model_is_saved(env_id, tmp_path):
    agent = somrl.train(env_id, 700, agent="dyna-q", seed=0)
    agent.save(tmp_path / "agent.somrl")
    loaded = somrl.load(tmp_path / "agent.somrl")
    expected, actual = (item.model.sample(20, item.rng) for item in (agent, loaded))
    np.testing.assert_equal(actual, expected)
