import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.encoding.novelty import NOVELTY_THRESHOLD
from somrl.quantisers import QUANTISERS

# Features with very different scales and offsets, and a constant.
LOW, HIGH = np.array([0, 1e6, -1e-8, -50, 0.1]), np.array([1, 1e6 + 3, 1e-8, 50, 0.1])
SPACE = spaces.Box(LOW, HIGH, dtype=np.float64)
HELD_OUT = np.random.default_rng(0).uniform(LOW, HIGH, (2_000, 5))


def train_agent(env=None, agent_class=somrl.QLearning, steps=1_500, **settings):
    env = somrl.SOMObservation(env or toy_envs.Sampled(SPACE), seed=0, **settings)
    return agent_class(env, seed=0).learn(steps)


def get_novel_fraction(agent, states):
    return (agent.novelty(states) > NOVELTY_THRESHOLD).mean()


def shift_feature(feature):
    return HELD_OUT + 3 * np.eye(5)[feature] * np.where(HIGH > LOW, HIGH - LOW, 0.01)


@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_novelty_is_uniform_in_distribution_and_high_for_shifted_feature(quantiser):
    agent = train_agent(quantiser=quantiser, **({"maps": 4} if quantiser == "k-means" else {}))
    deciles = np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(np.quantile(agent.novelty(HELD_OUT), deciles), deciles, atol=0.07)
    assert 0.002 < get_novel_fraction(agent, HELD_OUT) < 0.025
    assert [get_novel_fraction(agent, shift_feature(feature)) for feature in range(5)] == [1] * 5
    assert agent.novelty(HELD_OUT[7]) == agent.novelty(HELD_OUT)[7]
    assert isinstance(agent.novelty(HELD_OUT[7]), float)


def test_novelty_detects_feature_that_maps_ignore():
    agent = train_agent()
    agent.env.quantiser.codebook.levels[0].metric[:, 3] = 0
    assert get_novel_fraction(agent, shift_feature(3)) == 1
    assert get_novel_fraction(agent, HELD_OUT) < 0.025


def test_frequent_sentinel_is_not_novel_and_hides_no_anomaly():
    def insert_sentinel(observation):
        return np.r_[9999.0, observation[1:]] if observation[3] > 45 else observation

    agent = train_agent(
        gym.wrappers.TransformObservation(toy_envs.Sampled(SPACE), insert_sentinel, SPACE)
    )
    assert get_novel_fraction(agent, np.array([*map(insert_sentinel, HELD_OUT)])) < 0.025
    assert (
        get_novel_fraction(agent, shift_feature(0))
        == get_novel_fraction(agent, shift_feature(1))
        == 1
    )


def test_novelty_updates_with_training_and_is_saved(tmp_path):
    agent, shifted_states = train_agent(), shift_feature(3)
    assert get_novel_fraction(agent, shifted_states) == 1
    agent.env = toy_envs.Sampled(
        spaces.Box(shifted_states.min(0), shifted_states.max(0), dtype=np.float64)
    )
    assert get_novel_fraction(agent.learn(4_000), shifted_states) < 0.025
    agent.save(tmp_path / "agent")
    loaded = somrl.load(tmp_path / "agent")
    np.testing.assert_array_equal(loaded.novelty(HELD_OUT), agent.novelty(HELD_OUT))


def test_novelty_on_frozen_maps_uses_agent_states(tmp_path):
    train_agent().env.save(tmp_path / "maps")
    agent = train_agent(maps=tmp_path / "maps")
    wrapper = somrl.SOMObservation(agent.env.env, maps=tmp_path / "maps")
    assert agent.generation == wrapper.generation
    assert 0.002 < get_novel_fraction(agent, HELD_OUT) < 0.025
    assert get_novel_fraction(agent, shift_feature(0)) == 1


def test_discrete_novelty_follows_visit_counts():
    script = [(state, 0.0, False, False) for state in [0, 0, 0, 1, 1, 2, 2, 0]]
    agent = somrl.QLearning(toy_envs.Scripted(script, states=4)).learn(8)
    assert agent.novelty(np.arange(4)).tolist() == [0, 0.5, 0.5, 1]


@pytest.mark.parametrize("env", [gym.make("FrozenLake-v1"), somrl.SOMObservation(toy_envs.Line())])
def test_novelty_raises_before_training(env):
    with pytest.raises(ValueError, match="call learn first"):
        somrl.QLearning(env).novelty(env.unwrapped.observation_space.sample())
