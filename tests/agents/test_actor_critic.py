import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from matplotlib.figure import Figure

import somrl
from somrl.agents.base import DISCRETE_ACTION_SETTINGS
from somrl.tabular.replay_buffer import ReplayBatch
from somrl.tabular.transitions import TERMINATED


class ContinuousBandit(gym.Env):
    """One step: the best action is (10 + x, -y), in a range that is not centred on 0."""

    observation_space = spaces.Box(-1, 1, (2,), np.float64)
    action_space = spaces.Box(np.float32([8, -2]), np.float32([12, 2]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 2)
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.x, -float(np.sum((action - get_optimal_action(self.x)) ** 2)), True, False, {}


def get_optimal_action(x):
    return [10, 0] + x * [1, -1]


POINTS = np.random.default_rng(0).uniform(-0.9, 0.9, (200, 2))


@pytest.fixture(scope="module")
def trained_agent():
    return somrl.train(ContinuousBandit(), 15_000, seed=0)


def test_actor_critic_learns_optimal_action(trained_agent):
    assert (
        np.abs(
            trained_agent.predict(POINTS, deterministic=True)[0] - get_optimal_action(POINTS)
        ).mean()
        < 0.15
    )
    assert ContinuousBandit.action_space.contains(trained_agent.predict(POINTS[0])[0])


def test_actor_critic_learns_in_vector_env():
    agent = somrl.train(gym.vector.SyncVectorEnv([ContinuousBandit] * 8), 15_000, seed=0)
    assert (
        np.abs(agent.predict(POINTS, deterministic=True)[0] - get_optimal_action(POINTS)).mean()
        < 0.15
    )


def test_votes_and_policy_plot_use_action_units(trained_agent):
    explanation = trained_agent.explain(POINTS[0])
    np.testing.assert_allclose(explanation.votes.mean(axis=0), explanation.action, atol=1e-3)
    assert "action[1]" in str(explanation)
    ax = somrl.plots.policy_over(trained_agent, Figure().add_subplot(), dimension=1)
    plotted = ax.collections[0].get_array()
    assert plotted[0].mean() > 0.7
    assert plotted[-1].mean() < -0.7


def replay_rows(agent, rows, is_simulated=False):
    segments = np.array([rows])
    adjustments, discounts = np.zeros(segments.shape), np.full(segments.shape, 0.9)
    arrays = agent.replay_buffer.rows, segments, adjustments, discounts
    agent.replay_segments(ReplayBatch(*arrays, -np.inf, np.inf, is_simulated))


def test_replay_segments_matches_hand_computation():
    env = toy_envs.Scripted([(1, 1, False, False), (2, 3, True, False)])
    env.action_space, env.step = spaces.Box(-1, 1, (1,)), lambda _: (*next(env.script), {})
    agent = somrl.ActorCritic(env, gamma=0.9, lam=0.5, alpha=0.5, alpha_actor=0.1).learn(2)
    agent.v.array[0, :, 0], agent.mu.array[0, :, 0], agent.scale.array[...] = [1, 2, 7], 0.1, 4
    # (action, mu_b, sigma_b): the first is on-policy, and the second is from when mu was 0.6.
    agent.replay_buffer.action[0, 1:3, :, 0] = [0.3, 0.1, 0.5], [0.6, 0.6, 0.5]
    replay_rows(agent, [0, 1, 2])
    rho = np.exp(-0.5 * 0.4)
    last, first = 3 - 2, 1 + 0.9 * (2 + 0.5 * rho) - 1
    np.testing.assert_allclose(agent.v.array[0, :, 0], [1 + 0.5 * first, 2 + 0.5 * rho, 7], 1e-6)
    weights = [adv / np.sqrt(4 + 0.01 * (adv**2 - 4)) for adv in (first, last)]
    changes = [weights[0] * 0.2, rho * weights[1] * 0.5 + 0.07 * 0.5, 0]
    np.testing.assert_allclose(agent.mu.array[0, :, 0], 0.1 + 0.1 * np.array(changes), 1e-6)
    # Both actions were near their means and had positive advantages, so the noise decreases.
    log_scale_change = weights[0] * (0.4**2 - 1) - rho * weights[1]
    np.testing.assert_allclose(
        agent.get_state()["noise"]["log_shares"], 1.25e-5 * log_scale_change, 1e-6
    )


def make_one_step_agent(reward):
    env = toy_envs.Scripted([(1, reward, True, False)])
    env.action_space, env.step = spaces.Box(-1, 1, (1,)), lambda _: (*next(env.script), {})
    return somrl.ActorCritic(env, alpha_actor=0.1, budget=4).learn(1)


def test_action_decay_moves_mean_towards_centre():
    agent = make_one_step_agent(reward=0)
    agent.mu.array[...], agent.replay_buffer.action[0, 1, :, 0] = 0.8, [0.5, 0.8, 0.5]
    replay_rows(agent, [0, 1])
    assert agent.mu.array[0, 0, 0] == pytest.approx(0.8 * (1 - 0.1 * 0.02 * 3 / 4))


def test_saturated_mean_returns_towards_the_action_range():
    agent = make_one_step_agent(reward=0)
    agent.mu.array[...], agent.replay_buffer.action[0, 1, :, 0] = 1.5, [0.5, 1, 0.5]
    replay_rows(agent, [0, 1])
    change = (0.07 + 0.4) * 0.5 + 0.02 * 3 / 4 * 1.5
    assert agent.mu.array[0, 0, 0] == pytest.approx(1.5 - 0.1 * change)


def test_simulated_step_has_the_full_ratio_and_a_larger_step_size():
    agent = make_one_step_agent(reward=2)
    agent.scale.array[...], agent.replay_buffer.action[0, 1, :, 0] = 4, [0.5, 0.5, 0.5]
    replay_rows(agent, [0, 1], is_simulated=True)
    assert agent.mu.array[0, 0, 0] == pytest.approx(3 * 0.1 * (np.exp(-0.5) + 0.07) * 0.5)
    assert not agent.v.array.any()  # with no model, there is no trust


@pytest.mark.parametrize(("error", "factor"), [(0, 3), (0.06, 3), (0.1, 2), (0.4, 0.5)])
def test_actor_step_in_rollout_shrinks_with_model_error(error, factor):
    env = somrl.SOMObservation(ContinuousBandit(), seed=0)
    agent = somrl.ActorCritic(env, alpha_actor=0.1, seed=0).learn(1)
    agent._model.held_out_errors[0, 0] = error
    agent.replay_buffer.reward[0, 1], agent.scale.array[...] = 2, 4
    agent.replay_buffer.step_type[0, 1], agent.replay_buffer.action[0, 1] = TERMINATED, 0.5
    replay_rows(agent, [0, 1], is_simulated=True)
    ratio = np.exp(-0.5 * agent.actions.dimension_count)
    assert agent.mu.array.max() == pytest.approx(factor * 0.1 * (ratio + 0.07) * 0.5)


@pytest.mark.parametrize(("steps", "remaining"), [(0, 1), (25_000, 1 / 4), (100_000, 0)])
def test_step_size_decays_with_steps_and_progress(steps, remaining):
    agent = somrl.ActorCritic(somrl.SOMObservation(ContinuousBandit()), budget=100_000)
    agent.steps = steps
    assert agent.get_step_size((0.5, 0.1)) == pytest.approx(0.1 + 0.4 * remaining)
    assert agent.get_step_size(0.3) == 0.3
    simulated = {0: 0.5, 25_000: 0.5 * 0.825 / 2, 100_000: 0.5 * 0.3 / 5}[steps]
    assert agent.get_step_size((0.5, 0.1), is_simulated=True) == pytest.approx(simulated)


def test_predict_uses_average_unless_disabled():
    env = toy_envs.Sampled(spaces.Discrete(3), spaces.Box(-1, 1, (1,)))
    for settings, action in ({"average": False}, 0.5), ({}, -0.25):
        agent = somrl.ActorCritic(env, **settings)
        agent.mu.array[...], agent.mean_mu.array[...] = 0.5, -0.25
        assert agent.predict(0, deterministic=True)[0] == [action]


def test_noise_decreases_in_penalised_dimension():
    class OneDimensionPenalty(ContinuousBandit):
        def step(self, action):
            return self.x, -float((action[0] - 10) ** 2), True, False, {}

    agent = somrl.train(OneDimensionPenalty(), 8_000, seed=0)
    penalised, free = np.exp(agent.get_state()["noise"]["log_shares"])
    assert penalised < 0.65
    assert free > 0.8  # both start at 0.87


def test_actor_critic_finds_sparse_goal_despite_action_cost():
    agent = somrl.train("MountainCarContinuous-v0", 20_000, seed=0)
    assert somrl.evaluate(agent, gym.make("MountainCarContinuous-v0"), 3).mean_return > 85


def test_effective_gamma_follows_time_limit():
    agent = somrl.train(gym.make("Pendulum-v1", max_episode_steps=100), 150)
    assert agent.effective_gamma == pytest.approx(1 - 1 / 70)


def test_warm_start_imitates_demonstrations():
    class Demonstrations:
        observations, actions, rewards = POINTS, get_optimal_action(POINTS), np.zeros(200)
        terminated = truncated = np.ones(200, bool)

    agent = somrl.ActorCritic(somrl.SOMObservation(ContinuousBandit(), seed=0), seed=0).warm_start(
        Demonstrations
    )
    assert (
        np.abs(agent.predict(POINTS, deterministic=True)[0] - get_optimal_action(POINTS)).mean()
        < 0.05
    )


@pytest.mark.parametrize("name", DISCRETE_ACTION_SETTINGS)
def test_discrete_action_setting_error_suggests_replay_q(name):
    assert name not in somrl.ActorCritic.get_setting_types()
    with pytest.raises(ValueError, match=f"{name}.*'replay-q'"):
        somrl.ActorCritic(somrl.SOMObservation(ContinuousBandit()), **{name: 1})
    with pytest.raises(ValueError, match=f"{name}.*'replay-q'"):
        somrl.train(ContinuousBandit(), 10, **{name: 1})
