"""`evaluate` reports novel states, and limits episodes that never end."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.training import novelty_counter, progress, rollout

SENSORS = spaces.Dict({name: spaces.Box(0, 1) for name in ("flow", "heat", "level")})


@pytest.fixture
def endless_env(monkeypatch):
    monkeypatch.setattr(rollout, "DEFAULT_MAX_EPISODE_STEPS", 20)
    return toy_envs.Sampled(spaces.Discrete(2), endless=True)


@pytest.mark.parametrize("quantiser", ["som", "grid"])
def test_evaluate_reports_novel_states_by_feature(quantiser, monkeypatch):
    monkeypatch.setattr(novelty_counter, "BATCH_SIZE", 64)
    agent = somrl.train(toy_envs.Sampled(SENSORS), 600, seed=0, quantiser=quantiser)
    assert somrl.evaluate(agent, toy_envs.Sampled(SENSORS), 30).novel_share < 0.04

    def add_drift(observation):
        return observation | {"heat": observation["heat"] + 9 * (observation["flow"] > 0.5)}

    drifted = gym.wrappers.TransformObservation(toy_envs.Sampled(SENSORS), add_drift, SENSORS)
    result = somrl.evaluate(agent, drifted, 30)
    worst, *others = result.novel_features.items()
    assert worst == ("heat", pytest.approx(0.5, abs=0.08))
    assert result.summary()["novel_share"] == pytest.approx(worst[1], abs=0.03)
    assert all(fraction < 0.02 for _, fraction in others)


def test_evaluate_reports_a_new_value_of_a_discrete_entry():
    space = spaces.Dict({"gear": spaces.Discrete(3), "mode": spaces.Discrete(2)})

    def make_env(gear):
        return gym.wrappers.TransformObservation(toy_envs.Sampled(space), lambda x: x | gear, space)

    agent = somrl.train(make_env({"gear": 0}), 50, seed=0)
    assert somrl.evaluate(agent, make_env({"gear": 2}), 1).novel_features == {"gear": 1}


@pytest.mark.parametrize("quantiser", ["som", "grid"])
def test_evaluate_accepts_an_agent_with_few_or_no_states(quantiser):
    env = gym.make("Line-v0")
    agent = somrl.QLearning(somrl.SOMObservation(gym.make("Line-v0"), quantiser=quantiser), seed=0)
    assert "novel_share" not in somrl.evaluate(agent, env, 1).summary()
    assert somrl.evaluate(agent.learn(1), env, 5).novel_share > 0.5


def test_evaluate_defaults_to_three_episodes_if_none_ends(endless_env):
    with pytest.warns(UserWarning, match="was truncated"), pytest.warns(match="only 3 episodes"):
        assert somrl.evaluate(lambda _: 0, endless_env).lengths.tolist() == [20] * 3
    with pytest.warns(UserWarning, match="was truncated"):
        assert len(somrl.evaluate(lambda _: 0, endless_env, 100).returns) == 100
    assert len(somrl.evaluate(lambda _: 0, endless_env, max_steps=2).returns) == 100


def test_evaluate_runs_all_episodes_if_one_terminates(endless_env):
    terminations = np.arange(3_000) == 25
    env = toy_envs.Scripted([(0, 0.0, terminated, False) for terminated in terminations])
    with pytest.warns(UserWarning, match="was truncated"):
        assert len(somrl.evaluate(lambda _: 0, env).returns) == 100


@pytest.mark.parametrize("is_terminal", [False, True])
def test_evaluate_shows_its_progress_only_on_a_terminal(
    is_terminal, endless_env, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "STATUS_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    somrl.evaluate(lambda _: 0, endless_env, 2, max_steps=5)
    assert ("Evaluating: episode" in capsys.readouterr().err) == is_terminal
