"""The statistics of `NormalizeObservation` stay with the agent."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers import NormalizeObservation

import somrl
from somrl.training.preprocessing import get_wrapper_names


def make_env():
    return NormalizeObservation(gym.make("Line-v0", offset=300, scale=20))


def make_vector_env():
    return wrappers.vector.NormalizeObservation(gym.make_vec("Line-v0", 2, offset=300, scale=20))


def clip_observations(env):
    return wrappers.TransformObservation(env, lambda features: features.clip(-9, 9), None)


@pytest.mark.parametrize(
    "make_training_env",
    [make_env, make_vector_env, lambda: gym.vector.SyncVectorEnv([make_env] * 2)],
)
def test_loaded_agent_applies_its_statistics(make_training_env, tmp_path):
    agent = somrl.train(make_training_env(), 1_500, seed=0)
    expected = somrl.evaluate(agent, make_env(), 20).returns
    assert expected.mean() > -12  # a random policy averages about -25
    agent.save(tmp_path / "agent.somrl")
    loaded = somrl.load(tmp_path / "agent.somrl")
    for env in make_env(), make_env().env:
        np.testing.assert_array_equal(somrl.evaluate(loaded, env, 20).returns, expected)
    resumed = somrl.load(tmp_path / "agent.somrl", env=make_training_env())
    np.testing.assert_array_equal(resumed.task.normalisation, agent.task.normalisation)


def test_evaluate_leaves_the_statistics_unchanged():
    env = make_env()
    agent = somrl.train(env, 100, seed=0)
    sample_count = env.obs_rms.count
    somrl.evaluate(agent, env, 2)
    somrl.evaluate(lambda _: 0, env, 2)
    assert env.obs_rms.count == sample_count
    assert env.update_running_mean


def test_load_adds_a_missing_normaliser(tmp_path):
    agent = somrl.train(make_env(), 600, seed=0)
    agent.save(tmp_path / "agent.somrl")
    resumed = somrl.load(tmp_path / "agent.somrl", env=make_env().env).learn(100)
    assert resumed.task.statistics.sample_count > agent.task.statistics.sample_count + 100


def test_load_rejects_a_missing_normaliser_of_unknown_position(tmp_path):
    somrl.train(clip_observations(make_env()), 10, seed=0).save(tmp_path / "agent.somrl")
    with pytest.raises(somrl.SaveFileError, match="NormalizeObservation"):
        somrl.load(tmp_path / "agent.somrl", env=make_env().env)


@pytest.mark.parametrize(
    ("wrap_env", "expected"),
    [
        (lambda env: wrappers.NormalizeReward(wrappers.ClipReward(env, -1, 1)), []),
        (lambda env: NormalizeObservation(clip_observations(env)), ["TransformObservation"]),
        (lambda env: wrappers.StickyAction(NormalizeObservation(env), 0.1), ["StickyAction"]),
        (
            lambda env: clip_observations(NormalizeObservation(env)),
            ["TransformObservation", "NormalizeObservation"],
        ),
    ],
)
def test_wrapper_names_list_what_an_export_omits(wrap_env, expected):
    assert get_wrapper_names(somrl.SOMObservation(wrap_env(gym.make("Line-v0")))) == expected
    assert get_wrapper_names(gym.make_vec("Line-v0", 2, wrappers=[wrap_env])) == expected


def test_statistics_change_only_while_the_agent_learns():
    env = make_env()
    agent = somrl.train(env, 100, seed=0)
    expected = agent.task.statistics
    somrl.train(env, 300, seed=1)
    np.testing.assert_equal(agent.task.statistics, expected)
    assert 0 < agent.learn(1).task.statistics.sample_count - expected.sample_count < 3


def test_evaluate_rejects_a_missing_normaliser_of_unknown_position():
    agent = somrl.train(clip_observations(make_env()), 10, seed=0)
    with pytest.raises(ValueError, match="NormalizeObservation"):
        somrl.evaluate(agent, make_env().env, 1)


def test_normaliser_beneath_a_wrapper_with_its_own_space_is_not_exported():
    env = gym.Wrapper(make_env())
    env.observation_space = gym.spaces.Box(-1, 1, (7,))
    assert get_wrapper_names(env) == ["Wrapper", "NormalizeObservation"]


@pytest.mark.parametrize("is_normalised", [False, True])
def test_agent_is_saved_after_its_worker_processes_have_exited(is_normalised, tmp_path):
    env_wrappers = [NormalizeObservation] * is_normalised
    env = gym.make_vec("CartPole-v1", 2, "async", wrappers=env_wrappers)
    agent = somrl.train(env, 20, seed=0)
    expected = agent.task.statistics
    assert bool(expected) == is_normalised
    env.close()
    agent.save(tmp_path / "agent.somrl")
    np.testing.assert_equal(somrl.load(tmp_path / "agent.somrl").task.statistics, expected)
