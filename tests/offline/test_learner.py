from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.envs.planner import demonstrations
from somrl.offline import planning
from somrl.tabular.transitions import RESET, STEPPED, TERMINATED, TRUNCATED


def test_warm_start_supports_many_actions():
    agent = somrl.QLearning(toy_envs.Sampled(spaces.Discrete(2), spaces.Box(-1, 1, (6,))))
    steps, action = 200_000, [1, 0, -1, 0, 1, 1]
    zeros, actions = np.zeros(steps, int), np.tile(0.9 * np.array(action), (steps, 1))
    flags = {"terminated": zeros, "truncated": zeros}
    agent.warm_start(SimpleNamespace(observations=zeros, actions=actions, rewards=zeros, **flags))
    assert agent.predict(0, deterministic=True)[0].tolist() == action


def make_demonstrations(**changes):
    """Forty times two episodes: 0 -> 1 -> end, and 0 -> 1 -> time limit."""
    steps = {"observations": [0, 1, 0, 1], "actions": [1, 0, 1, 0], "rewards": [1, 4, 1, 9]}
    ends = {"terminated": [0, 1, 0, 0], "truncated": [0, 0, 0, 1]}
    return SimpleNamespace(**{key: value * 40 for key, value in (steps | ends).items()} | changes)


@pytest.mark.parametrize(
    "agent_class", [somrl.QLearning, somrl.DoubleQLearning, somrl.ReplayQLearning]
)
def test_warm_start_matches_hand_computation(agent_class):
    agent = agent_class(toy_envs.Scripted([]), gamma=0.5, seed=0).warm_start(make_demonstrations())
    # A truncated step has no next state, so its reward of 9 is not learnt: V is 1 + 4 / 2, and 4.
    values = agent.q_values(np.arange(2))
    np.testing.assert_allclose(values.max(axis=1), [3, 4], atol=0.05)
    assert values.argmax(axis=1).tolist() == [1, 0]
    assert agent.visits.array[0].tolist() == [[0, 80], [80, 0], [0, 0]]


def test_warm_start_rejects_invalid_demonstrations():
    agent = somrl.QLearning(toy_envs.Scripted([(0, 0, False, False)]))
    with pytest.raises(ValueError, match="for each of the 2 in 'rewards'"):
        agent.warm_start(make_demonstrations(rewards=[1, 2]))
    with pytest.raises(ValueError, match="row 159, column 'rewards'"):
        agent.warm_start(make_demonstrations(rewards=[1] * 159 + [np.nan]))
    assert not agent.q.array.any()
    with pytest.raises(ValueError, match="overwrite"):
        agent.learn(1).warm_start(make_demonstrations())


def test_warm_start_stores_transitions_in_replay_buffer():
    agent = somrl.ReplayQLearning(toy_envs.Scripted([])).warm_start(make_demonstrations())
    rows = agent.replay_buffer.rows
    assert rows.step_type[:5].tolist() == [RESET, STEPPED, TERMINATED, RESET, TRUNCATED]
    assert rows.reward[:5].tolist() == [0, 1, 4, 0, 1]
    assert rows.action[[1, 2, 4]].tolist() == [1, 0, 1]


def test_train_from_dataset_improves_only_on_supported_actions():
    # In both states, action 1 pays 1 and the usual one 0. In state 1, it was tried only twice.
    rng, states = np.random.default_rng(0), np.arange(2_000) % 2
    actions = (rng.random(2_000) < 0.2) & (states == 0)
    actions[[1, 3]] = True
    log = {"state": states, "action": actions, "reward": actions, "terminated": states >= 0}
    agent = somrl.train_from_dataset(log, seed=0)
    assert agent.predict(np.arange(2), deterministic=True)[0].tolist() == [1, 0]
    report = agent.dataset_report
    assert (report.episodes, report.held_out_episodes, report.coverage) == (2_000, 200, 1)
    assert report.log_return == actions.mean()
    assert report.estimated_value == pytest.approx(1 - report.agreement, abs=0.05)
    assert 0.4 < report.agreement < 0.6


def record_regulator(step_noise, action_noise, row_count=2_400):
    """Return a log of x += a / 2 with the reward -x^2, under the weak controller a = -x / 5."""
    rng, shape = np.random.default_rng(0), (row_count // 20, 20)
    x, actions = np.empty(shape), action_noise * rng.standard_normal(shape)
    state = rng.uniform(-1, 1, len(x))
    for step in range(20):
        x[:, step] = state
        actions[:, step] -= state / 5
        state = state + actions[:, step] / 2 + step_noise * rng.standard_normal(len(x))
    columns = {"x": x, "action": actions, "reward": -(x**2), "episode": np.indices(shape)[0]}
    return {name: column.ravel() for name, column in columns.items()}


@pytest.mark.parametrize(
    ("step_noise", "action_noise", "uses_model", "bounds"),
    [(0, 0.2, True, (0.35, 1)), (0.1, 0.2, False, (0.17, 1)), (0, 0, None, (0.08, 0.12))],
)
def test_train_from_dataset_raises_gain_only_if_log_explores(
    step_noise, action_noise, uses_model, bounds, monkeypatch
):
    monkeypatch.setattr(planning, "ROLLOUT_COUNT", 20)
    log, space = record_regulator(step_noise, action_noise), spaces.Box(-1, 1, (1,))
    agent = somrl.train_from_dataset(log, action_space=space, seed=0, maps=8, shape=4)
    left, right = agent.predict(np.array([[-0.5], [0.5]]), deterministic=True)[0][:, 0]
    assert bounds[0] < (left - right) / 2 < bounds[1]  # the log's is 0.1
    assert uses_model in (None, agent.dataset_report.uses_model)


def make_cloned_agent():
    observations = np.random.default_rng(0).normal(size=(400, 4)) * [0.5, 0.5, 0.05, 0.5]
    actions = (observations[:, 2] > 0).astype(int)  # a poor controller, which Q-learning replaces
    log = {"observations": observations, "actions": actions, "rewards": np.ones(400)}
    return somrl.train_from_dataset(log, seed=0, maps=8, shape=3), observations, actions


def test_online_training_keeps_the_policy_of_a_log_at_first(tmp_path):
    agent, observations, actions = make_cloned_agent()
    agent.save(tmp_path / "agent.somrl")
    agent = somrl.load(tmp_path / "agent.somrl", env=gym.make("CartPole-v1")).learn(2_000)
    assert (agent.predict(observations, deterministic=True)[0] == actions).mean() > 0.9


def test_prior_is_discarded_once_its_rate_is_negligible(tmp_path, monkeypatch):
    monkeypatch.setattr("somrl.agents.replay_agent.PRIOR_END_STEP", 200)
    agent, *_ = make_cloned_agent()
    agent.set_env(gym.make("CartPole-v1"))
    assert agent.learn(100).get_state()["prior"]
    agent.learn(200).save(tmp_path / "agent.somrl")
    assert somrl.load(tmp_path / "agent.somrl").get_state()["prior"] is None


def test_online_training_improves_on_a_poor_log():
    (agent, *_), env = make_cloned_agent(), gym.make("CartPole-v1")
    assert somrl.evaluate(agent, env, 5, seed=0).mean_return < 75
    agent.set_env(env)
    assert somrl.evaluate(agent.learn(35_000), env, 5, seed=0).mean_return > 150


def test_train_from_dataset_result_saves_distils_and_trains_on(tmp_path):
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)
    observations = rng.normal(size=(400, 4))
    actions = (observations[:, 2] > 0).astype(int)
    log = {"observations": observations, "actions": actions, "rewards": np.ones(400)}
    agent = somrl.train_from_dataset(log, seed=0, maps=4, shape=3)
    assert agent.env is None
    agent.save(tmp_path / "agent.somrl")
    loaded = somrl.load(tmp_path / "agent.somrl", env=env)
    assert loaded.dataset_report == agent.dataset_report
    assert loaded.explain(observations[0]).action == actions[0]
    student = somrl.distil_policy(agent, shape=1, seed=0)
    assert (student.predict(observations)[0] == actions).mean() > 0.95
    assert loaded.learn(64).steps == 64
    with pytest.raises(ValueError, match="Pass the spaces of env"):
        agent.set_env(gym.make("Acrobot-v1"))


def test_train_from_dataset_supports_history():
    x = np.random.default_rng(0).normal(size=600)
    log = {"x": x, "action": np.diff(x, prepend=0) > 0, "reward": 0 * x}
    agent = somrl.train_from_dataset(log, seed=0, maps=4, shape=3, history_length=2)
    for previous, expected in (-1.0, 1), (1.0, 0):
        state = agent.predict(np.array([previous]), deterministic=True)[1]
        assert agent.predict(np.zeros(1), state, deterministic=True)[0] == expected


@pytest.mark.parametrize(("drive", "guidance"), [("omni", "path"), ("differential", "straight")])
def test_warm_start_gives_working_navigation_policy(drive, guidance):
    plain = gym.make("somrl/Navigation-v0", drive=drive, guidance=guidance)
    env = somrl.SOMObservation(plain, hierarchy=plain.metadata.get("hierarchy"), seed=0)
    agent = somrl.ReplayQLearning(env, seed=0)
    assert somrl.evaluate(agent, plain, 20).success_rate < 0.2
    agent.warm_start(demonstrations(plain, pairs=3000, seed=0))
    assert somrl.evaluate(agent, plain, 20).success_rate > 0.5
