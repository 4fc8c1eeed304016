"""`history_length` and `observation_keys` from training to prediction, plots and distillation."""

import copy
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from history_fixtures import SMALL_MAPS, HiddenDrift, run_episodes, train_drift_agent
from matplotlib.figure import Figure
from toy_envs import Sampled

import somrl

MISSION_SPACE = spaces.Dict(
    mission=spaces.Text(5), noise=spaces.Box(0, 1, (2,)), speed=spaces.Box(0, 1, (1,))
)


@pytest.fixture(scope="module")
def agent():
    return train_drift_agent()


def compute_return(policy, env=None):
    return somrl.evaluate(policy, env or HiddenDrift(), 10).mean_return


def test_train_needs_history_for_hidden_speed(agent):
    assert compute_return(agent) == 10
    assert compute_return(train_drift_agent(history_length=1)) < 7


@pytest.mark.parametrize("mode", AutoresetMode)
def test_train_uses_history_in_vector_env(mode):
    envs = SyncVectorEnv([HiddenDrift] * 4, autoreset_mode=mode)
    agent = train_drift_agent(envs)
    assert compute_return(agent) == 10
    assert abs(agent.task.indexer.reservoir.states[:, 1]).max() < 0.011  # none spans a reset


def test_predict_computes_features_of_training():
    agent = train_drift_agent(steps=1, history_length=4)
    steps = run_episodes(agent, HiddenDrift(), 2)
    env = somrl.SOMObservation(HiddenDrift(), history_length=4, maps=1)
    seeds, expected = iter(range(2)), []
    for _, is_start, action, _ in steps:
        if is_start:
            info = env.reset(seed=next(seeds))[1]
        expected.append(info["features"])
        info = env.step(action)[4]
    observations, starts, actions, states = zip(*steps, strict=True)
    np.testing.assert_array_equal([state.features[0] for state in states], expected)
    frames = agent.task.flatten(np.array(observations))[0]
    features = agent.task.history.compute_episode_features(frames, actions, np.array(starts))
    np.testing.assert_array_equal(features, expected)


def test_predict_restarts_only_flagged_rows(agent):
    _, state = agent.predict([[1.0], [2.0]], None, [True, True])
    _, state = agent.predict([[4.0], [4.0]], state, np.array([False, True]))
    assert state.features[:, 1].tolist() == [3, 0]


@pytest.mark.slow
def test_predict_works_with_evaluate_policy(agent):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    assert evaluate_policy(agent, make_vec_env(HiddenDrift, 3, seed=0), 9) == (10, 0)


def test_predict_warns_if_state_is_discarded(agent):
    with warnings.catch_warnings(action="error"):
        agent.predict([0.0], None, True)
        _, state = agent.predict([0.0])
    with pytest.warns(UserWarning, match="state is None"):
        agent.predict([0.0])
    with pytest.raises(ValueError, match="state must be"):
        agent.predict([[0.0], [0.0]], state)


def test_explain_uses_state_of_same_observation(agent):
    observation, _, action, state = run_episodes(agent, HiddenDrift(), 1)[5]
    explanation = agent.explain(observation, state)
    assert explanation.action == action == agent.q_values(observation, state).argmax()
    assert "Decided by:        observation change" in str(explanation)
    with pytest.raises(ValueError, match="another observation"):
        agent.novelty(observation + 1, state)
    with pytest.warns(UserWarning, match="state is None"):
        agent.explain(observation)


def test_history_survives_saving_and_copying(tmp_path):
    expected = train_drift_agent(steps=660)
    expected.save(path := tmp_path / "agent.somrl")
    agents = somrl.load(path, env=HiddenDrift()), copy.deepcopy(expected)
    values = expected.learn(330).q_values([1.0], state := expected.predict([1.0])[1])
    for agent in agents:
        np.testing.assert_array_equal(agent.learn(330).q_values([1.0], state), values)


def test_table_policy_uses_history_of_wrapper(tmp_path):
    env = somrl.SOMObservation(HiddenDrift(), history_length=2, quantiser="grid", bins=2)
    q = (env.prototypes[..., 1:2] * [-1, 1]).astype(float)
    somrl.TablePolicy(env, q).save(path := tmp_path / "table.somrl")
    assert compute_return(somrl.load(path)) == 10


def test_distil_policy_keeps_history(agent, monkeypatch):
    monkeypatch.setattr("somrl.distillation.search.ROUND_STEPS", (200, 200))
    student = somrl.distil_policy(agent, HiddenDrift(), shape=1, seed=0)
    assert compute_return(student) == 10
    assert "observation change" in student.table()


def test_time_series_plots_history(agent):
    axes = somrl.plots.time_series(agent, HiddenDrift(), Figure(), features=[0, 1])
    positions, changes = (ax.lines[0].get_ydata() for ax in axes[:2])
    np.testing.assert_allclose(changes, np.diff(positions, prepend=positions[0]))


def test_history_rejects_other_actions_or_history(agent):
    env = somrl.SOMObservation(HiddenDrift(), history_length=2, maps=1)
    with pytest.raises(ValueError, match="StickyAction may change"):
        somrl.QLearning(gym.wrappers.StickyAction(env, 0.5))
    with pytest.raises(ValueError, match="another history_length"):
        compute_return(agent, somrl.SOMObservation(HiddenDrift(), maps=1))
    with pytest.raises(ValueError, match="history_length=2"):
        somrl.ScanController(agent, gym.make("somrl/Navigation-v0"), speed=1)


def test_train_ignores_default_layout_settings():
    agent = somrl.train("FrozenLake-v1", 1, history_length=1, observation_keys=None)
    assert agent.task.indexer is None


@pytest.mark.parametrize("history_length", [1, 2])
def test_observation_keys_are_saved_with_agent(tmp_path, history_length):
    env = Sampled(MISSION_SPACE)
    env.metadata = {"feature_names": {"noise": "ignored", "speed": "speed (m/s)"}}
    with pytest.raises(ValueError, match=r"'mission'.* observation_keys"):
        somrl.train(env)
    settings = {"observation_keys": ["speed"], "history_length": history_length, **SMALL_MAPS}
    somrl.train(env, 20, **settings).save(path := tmp_path / "agent.somrl")
    agent = somrl.load(path, env=env).learn(20)
    somrl.export(agent, path := tmp_path / "policy.somrl")
    assert str(agent.task.names.features[0]) == "speed (m/s)"
    assert agent.task.encoder.feature_count == [1, 4][history_length - 1]
    for policy in agent, somrl.load(path):
        assert somrl.evaluate(policy, env, 2).lengths.tolist() == [10, 10]
        assert len(run_episodes(policy, env, 1)) == 10
