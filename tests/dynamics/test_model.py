"""The learnt model and its rollouts, on systems whose equations are known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Sampled

import somrl
from somrl.dynamics import model as model_module
from somrl.dynamics.rollouts import sample_references, simulate_rollouts
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.transitions import STEPPED, TERMINATED

SMALL = {"seed": 0, "maps": 4, "shape": (4, 4), "model_steps": 16}


class LinearSystem(gym.Env):
    """x' = x + 0.1 v and v' = 0.9 v + 0.1 a, with the reward x - a^2."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, is_terminal=lambda x, v: False, noise=0.0, offset=0.0, is_discrete=False):
        self.action_space = spaces.Discrete(3, start=-1) if is_discrete else spaces.Box(-1, 1, (1,))
        self.is_terminal, self.noise, self.offset = is_terminal, noise, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-0.5, 0.5, 2), 0
        return self.state, {}

    def step(self, action):
        (x, v), a, self.steps = self.state, np.asarray(action, float).item(), self.steps + 1
        self.state = np.array([x + 0.1 * v, 0.9 * v + 0.1 * a])
        if self.is_terminal(*self.state):
            return self.state, -7.0, True, False, {}
        reward = self.offset + x - a**2 + self.noise * self.np_random.normal()
        return self.state, reward, False, self.steps == 50, {}


def encode(agent, features):
    features = np.array(features, float)
    return EncodedObservations(features, agent.task.indexer.encode(features))


def predict_step(agent, features, action):
    return agent._model.predict(encode(agent, [features]), action, np.array([-1]))


def simulate_constant_action(agent, step_count, action):
    references = sample_references(agent._model, step_count, None, np.random.default_rng(0))

    def select_actions(states):
        return np.full((len(states.features), 3, 1), action)

    encoder = agent.task.indexer
    return simulate_rollouts(agent._model, references, select_actions, encoder.encode, 0.9)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_model_recovers_the_equations(offset):
    agent = somrl.train(LinearSystem(offset=offset), 900, **SMALL)
    features, rewards = predict_step(agent, [0.2, -0.1], np.full((1, 3, 1), 0.5, np.float32))
    np.testing.assert_allclose(features, [[0.19, -0.04]], atol=1e-4)
    assert rewards - offset == pytest.approx(0.2 - 0.25, abs=1e-3)
    assert agent.model_trust > 0.99


def test_model_recovers_the_equations_of_discrete_actions():
    agent = somrl.train(LinearSystem(is_discrete=True), 900, **SMALL)
    features, rewards = predict_step(agent, [0.2, -0.1], np.array([2], np.int32))
    np.testing.assert_allclose(features, [[0.19, 0.01]], atol=1e-4)
    assert rewards == pytest.approx(0.2 - 1, abs=1e-3)


def test_residual_reproduces_the_real_step():
    agent = somrl.train(LinearSystem(noise=0.1), 900, **SMALL)
    buffer = agent.replay_buffer
    rows = np.flatnonzero(buffer.rows.step_type[:500] == STEPPED)
    states, actions = buffer.get_observations(rows - 1), buffer.rows.action[rows]
    features, rewards = agent._model.predict(states, actions, rows)
    np.testing.assert_allclose(features, buffer.rows.features[rows], atol=1e-5)
    np.testing.assert_allclose(rewards, buffer.rows.reward[rows], atol=1e-5)


def test_rollouts_follow_the_equations():
    batch = simulate_constant_action(somrl.train(LinearSystem(), 900, **SMALL), 64, action=0.0)
    assert batch.segments.shape == (2, 33)
    x, v = batch.rows.features[batch.segments].T
    np.testing.assert_allclose(v[1:], 0.9 * v[:-1], atol=1e-3)
    np.testing.assert_allclose(batch.rows.reward[batch.segments.T[1:]], x[:-1], atol=1e-2)
    assert (batch.discounts == 0.9).all()


def test_large_residuals_shorten_rollouts():
    agent = somrl.train(LinearSystem(), 900, **SMALL)
    for size, length in (0.03, 14), (1, 4):  # the residuals may sum to 0.4
        agent._model.residual_sizes[:] = size
        assert simulate_constant_action(agent, 3 * length, action=0.0).segments.shape == (
            3,
            length + 1,
        )


def test_limit_on_a_feature_ends_rollouts():
    agent = somrl.train(LinearSystem(lambda x, v: x > 0.6), 1_200, **SMALL)
    probabilities, rewards = agent._model.termination.predict(
        encode(agent, [[0.55, 0], [0.61, -3]])
    )
    assert (probabilities.tolist(), rewards[1]) == ([0, 1], -7)
    rows, segments, _, discounts, min_return, *_ = simulate_constant_action(agent, 320, action=1.0)
    lengths = (segments >= 0).sum(axis=1) - 1
    last_rows = segments[np.arange(len(segments)), lengths]
    assert (rows.step_type[last_rows] == TERMINATED).all()
    assert (rows.features[segments[:, :-1][segments[:, 1:] >= 0], 0] <= 0.6).all()
    np.testing.assert_allclose(rows.reward[last_rows], -7)
    assert not discounts[np.arange(len(segments)), lengths - 1].any()
    assert min_return == pytest.approx(10 * agent._model.reward_bounds[0] - 7)


def test_curved_terminal_region_is_learnt():
    env = LinearSystem(lambda x, v: x**2 + v**2 > 0.3)
    agent = somrl.train(env, 7_000, seed=0, model_steps=1, alpha_actor=0)
    other_rows = somrl.train(env, 2_000, seed=1, model_steps=0, alpha_actor=0).replay_buffer.rows
    probabilities, rewards = agent._model.termination.predict(encode(agent, other_rows.features))
    assert probabilities[other_rows.step_type == STEPPED].mean() < 0.05
    assert probabilities[other_rows.step_type == TERMINATED].mean() > 0.5
    assert (rewards == -7).all()


def test_unpredictable_rewards_stop_the_rollouts(monkeypatch):
    agent = somrl.train(LinearSystem(noise=30), 900, **SMALL)
    monkeypatch.setattr(agent, "make_rollout_policy", lambda _: pytest.fail("simulated"))
    assert agent.learn(300).model_trust < 0.1


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_model_learns_from_a_vector_env(mode):
    env = gym.vector.SyncVectorEnv([LinearSystem] * 5, autoreset_mode=mode)
    assert somrl.train(env, 1_200, **SMALL).model_trust > 0.99


@pytest.mark.parametrize("is_discrete", [False, True])
def test_resumed_agent_matches_an_uninterrupted_one(is_discrete, tmp_path):
    def make_env():
        return LinearSystem(noise=0.1, is_discrete=is_discrete)

    uninterrupted = somrl.train(make_env(), 1_000, budget=2_000, **SMALL)
    uninterrupted.save(tmp_path / "agent.somrl")
    resumed = somrl.load(tmp_path / "agent.somrl", env=make_env())
    assert resumed.model_trust == uninterrupted.model_trust > 0.5
    uninterrupted._collector.discard_episodes()
    np.testing.assert_array_equal(resumed.learn(400).v.array, uninterrupted.learn(400).v.array)


@pytest.mark.parametrize(("before", "after"), [(0, 16), (16, 0)])
def test_model_steps_can_change_before_saving(before, after, tmp_path):
    agent = somrl.train(LinearSystem(), 700, **SMALL | {"model_steps": before})
    agent.model_steps = after
    agent.save(tmp_path / "agent.somrl")
    agent = somrl.load(tmp_path / "agent.somrl", env=LinearSystem()).learn(200)
    assert (agent.model_trust > 0.9) == bool(after)


def test_refits_are_bounded_in_size_and_rate(monkeypatch):
    model, row_counts = somrl.train(LinearSystem(), 900, **SMALL)._model, []
    monkeypatch.setattr(model_module, "MAX_FIT_ROWS", 200)
    monkeypatch.setattr(model_module, "fit_regression", lambda _, x, *a: row_counts.append(len(x)))
    for step in range(1_000_000, 1_030_000, 1_000):
        model.update(step, 1_000, np.random.default_rng(0))
    assert row_counts == [200] * 3


def test_rollouts_become_fewer_in_a_long_run(monkeypatch):
    monkeypatch.setattr("somrl.agents.replay_agent.FULL_MODEL_STEPS", 250)
    agent, calls = somrl.train(LinearSystem(), 1_000, **SMALL), []
    make_policy = agent.make_rollout_policy
    monkeypatch.setattr(agent, "make_rollout_policy", lambda n: calls.append(n) or make_policy(n))
    agent.learn(640)  # 20 replays, of which every fourth to seventh has rollouts
    assert 3 <= len(calls) <= 5


@pytest.mark.parametrize(("settings", "has_model"), [({}, True), ({"model_steps": 0}, False)])
def test_default_uses_the_model_on_a_large_budget(settings, has_model):
    agent = somrl.train(LinearSystem(), 700, seed=0, maps=4, budget=10**6, **settings)
    assert (agent.model_trust > 0) == has_model


@pytest.mark.parametrize(("budget", "is_used"), [(59_000, True), (61_000, False)])
def test_large_budget_requires_a_small_error(budget, is_used, monkeypatch):
    agent, calls = somrl.train(LinearSystem(), 700, budget=budget, **SMALL), []
    monkeypatch.setattr(model_module, "ERROR_WINDOW", 10**12)  # so the errors stay as they are set
    agent._model.held_out_errors[...] = [0.1, 0], [1, 1]
    make_policy = agent.make_rollout_policy
    monkeypatch.setattr(agent, "make_rollout_policy", lambda n: calls.append(n) or make_policy(n))
    agent.learn(64)
    assert bool(calls) == is_used


def test_unused_model_is_refitted_less_often():
    model = somrl.train(LinearSystem(noise=30), 900, **SMALL)._model
    model.update(16_000, 20_000, np.random.default_rng(0))
    assert model.next_fit_step == 16_000 + 8 * 2_000


def test_many_features_get_no_model():
    env = Sampled(spaces.Box(-1, 1, (60,)), spaces.Box(-1, 1, (2,)))
    assert somrl.train(env, 1, seed=0)._model is None


def test_model_solves_pendulum_in_few_steps():
    agent = somrl.train("Pendulum-v1", 2_400, seed=0)
    assert somrl.evaluate(agent, gym.make("Pendulum-v1"), 10, seed=0).mean_return > -250
