"""Unusual arguments either work or raise an error, and are never misread."""

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.quantisers import QUANTISERS


def make_wrapped_env(env=None, **settings):
    return somrl.SOMObservation(env or gym.make("Line-v0"), seed=0, **settings)


@pytest.mark.parametrize(
    ("result", "steps"), [(0.0, 50), (0, 50), (np.zeros(2), 50), (False, 1), (np.False_, 1)]
)
def test_only_false_stops_training(result, steps):
    assert (
        somrl.QLearning(make_wrapped_env()).learn(50, callback=lambda agent: result).steps == steps
    )


def test_evaluate_respects_wrapper_time_limit():
    env = gym.wrappers.TimeLimit(toy_envs.Sampled(spaces.Discrete(2), endless=True), 10_500)
    assert somrl.evaluate(lambda observation: 0, env, 1).lengths.tolist() == [10_500]


@pytest.mark.parametrize("name", QUANTISERS)
@pytest.mark.parametrize("method", ["encode", "fit", "begin_generation"])
@pytest.mark.parametrize("features", [np.zeros((1, 3)), np.zeros((2, 900)), [[0, np.nan]]])
def test_quantiser_rejects_invalid_features(name, method, features):
    with pytest.raises(ValueError, match="feature"):
        getattr(make_wrapped_env(quantiser=name).quantiser, method)(features)


def test_loaded_agent_keeps_action_dtype(tmp_path):
    env = toy_envs.Sampled(spaces.Discrete(2), spaces.Discrete(3, dtype=np.int32))
    somrl.QLearning(env).save(tmp_path / "agent")
    assert somrl.load(tmp_path / "agent").predict(0)[0].dtype == np.int32


class FeaturesInInfo(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"features": np.ones(500)}


def test_learn_ignores_features_in_info():
    plain = somrl.ReplayQLearning(make_wrapped_env(), seed=0).learn(900)
    env = FeaturesInInfo(make_wrapped_env(FeaturesInInfo(gym.make("Line-v0"))))
    agent = somrl.ReplayQLearning(env, seed=0).learn(900)
    np.testing.assert_array_equal(agent.a.array, plain.a.array)
    assert (
        somrl.evaluate(agent, env, 5).mean_return == somrl.evaluate(plain, plain.env, 5).mean_return
    )


def test_learn_rejects_indices_changed_by_outer_wrapper():
    env = gym.wrappers.TransformObservation(make_wrapped_env(), lambda indices: indices + 1, None)
    with pytest.raises(ValueError, match="put it beneath"):
        somrl.QLearning(env).learn(1)


def test_evaluate_accepts_different_bounds():
    agent = somrl.QLearning(
        make_wrapped_env(toy_envs.Sampled(spaces.Box(0, 1, (2,)), spaces.Box(-2, 2)))
    )
    other = toy_envs.Sampled(
        spaces.Box(-5, 5, (2,)), spaces.Box(-1, 1)
    )  # it evaluation each action
    assert somrl.evaluate(agent, other, 1).lengths.tolist() == [10]
