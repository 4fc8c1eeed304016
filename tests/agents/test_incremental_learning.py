"""Results do not depend on how training is split into calls of `learn`."""

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium.vector import AutoresetMode

import somrl

ENV_ID = "MountainCar-v0"


OBSERVATIONS = np.random.default_rng(0).uniform([-1.2, -0.07], [0.6, 0.07], (50, 2))


def make_agent(env=None, agent_class=somrl.ReplayQLearning, budget=50_000):
    return agent_class(somrl.SOMObservation(env or gym.make(ENV_ID), seed=0), seed=0, budget=budget)


@pytest.mark.parametrize("agent_class", [somrl.ReplayQLearning, somrl.SARSALambda])
def test_split_learn_calls_give_same_tables(agent_class):
    reference, parts = (
        make_agent(agent_class=agent_class).learn(3000),
        make_agent(agent_class=agent_class),
    )
    for steps in 1, 99, 100, 777, 23, 2000:
        parts.learn(steps)
    np.testing.assert_array_equal(parts.q_values(OBSERVATIONS), reference.q_values(OBSERVATIONS))
    assert parts.episodes == reference.episodes >= 15


@pytest.mark.parametrize("mode", AutoresetMode)
def test_split_learn_calls_give_same_tables_in_vector_env(mode):
    def make_envs():
        return gym.make_vec("Line-v0", 2, vector_kwargs={"autoreset_mode": mode})

    parts = make_agent(make_envs())
    for _ in range(100):
        parts.learn(7)
    reference = make_agent(make_envs()).learn(parts.steps)
    np.testing.assert_array_equal(parts.a.array, reference.a.array)


@pytest.mark.parametrize("budget", [None, 1000])
def test_short_first_call_does_not_limit_learning(budget):
    agent = make_agent(budget=budget).learn(1000).learn(24_000)
    assert agent.generation >= 9
    assert somrl.evaluate(agent, gym.make(ENV_ID), 10).mean_return > -110


def test_frozen_maps_stay_frozen_after_budget_extension():
    agent = make_agent(budget=1000).learn(1000)
    agent.env.reset()
    agent.env.freeze()
    before = agent.generation
    assert agent.learn(3000).generation == agent.env.generation == before


def test_wrapper_learning_does_not_change_idle_agent():
    agent = make_agent(gym.make("Line-v0")).learn(600)
    env, before = agent.env, agent.q_values(OBSERVATIONS)
    for _ in range(100):
        env.reset()
        [env.step(0) for _ in range(5)]
    assert env.generation > agent.generation
    np.testing.assert_array_equal(agent.q_values(OBSERVATIONS), before)


@pytest.mark.parametrize("num_envs", [1, 3])
def test_learn_uses_assigned_env(num_envs):
    agent, other = make_agent(gym.make("Line-v0")).learn(600), toy_envs.Line()
    agent.env = (
        other
        if num_envs == 1
        else gym.vector.SyncVectorEnv([lambda: other, toy_envs.Line, toy_envs.Line])
    )
    assert agent.learn(300).steps >= 900
    assert other.total >= 300 / num_envs - 30
    agent.env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="expected observations in"):
        agent.learn(1)


def test_set_env_equals_saving_and_loading(tmp_path):
    agent = make_agent(gym.make("Line-v0")).learn(600)
    agent.save(tmp_path / "agent.somrl")
    loaded = somrl.load(tmp_path / "agent.somrl", env=gym.make_vec("Line-v0", 3)).learn(600)
    agent.set_env(gym.make_vec("Line-v0", 3))
    np.testing.assert_array_equal(agent.learn(600).a.array, loaded.a.array)
