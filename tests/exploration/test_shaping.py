from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import toy_envs

import somrl
from somrl.exploration.shaping import MAX_SHAPING_STEPS, RewardShaping


def make_agent(env, **settings):
    return somrl.ReplayQLearning(somrl.SOMObservation(env, seed=0), seed=0, **settings)


def make_transformed_env(change, task="MountainCar-v0"):
    return gym.wrappers.TransformReward(gym.make(task), change)


def fit_shaping(path):
    shaping = RewardShaping(make_agent(toy_envs.Sampled(gym.spaces.Box(-9, 9, path.shape[1:]))))
    shaping.fit([path.astype(float)])
    return shaping


def get_shaping(agent):
    return agent.heuristics.active["shaping"]


def test_shaping_rewards_match_hand_computation_across_wraparound():
    shaping = fit_shaping(np.array([[-1, 7], [-1, 7], [3, 7], [3, 7]]))
    # Mean 1 and variance 4. The mean squared change is 16 / 3, so the autocorrelation is 1 / 3.
    np.testing.assert_allclose(shaping.weights, [1 / 3 / 4, 0])
    shaping.get_strength, shaping.last_fit_step = lambda agent: 2, 1
    features = np.array([[[99.0, 7], [1, 7], [0, 7]]])  # 6 (clipped), 0 and 1 from the mean
    buffer = SimpleNamespace(rows=SimpleNamespace(features=features[0]))
    rewards = shaping.compute_rewards(
        SimpleNamespace(replay_buffer=buffer, steps=1, schedule_start=0), np.array([[1, 2, 0, 1]])
    )
    np.testing.assert_allclose(rewards[0, :3], 2 * np.array([1, 5, -6]) / 12**0.5)


def test_fit_gives_noise_feature_zero_weight():
    noise = np.random.default_rng(0).standard_normal(5000)
    wave = 2**0.5 * np.sin(np.arange(5000) / 20)
    weights = fit_shaping(np.column_stack([wave, noise])).weights
    np.testing.assert_allclose(weights, [1 / 2, 0], atol=0.03)


def test_strength_scales_with_step_cost_and_decays():
    agent = make_agent(
        make_transformed_env(lambda reward: 3 * reward), shaping_scale=2, budget=50_000
    )
    agent.learn(MAX_SHAPING_STEPS // 4)
    assert get_shaping(agent).get_strength(agent) == pytest.approx(2 * 3 * 0.75)
    assert set(agent.replay_buffer.reward.ravel()) == {0, -3}
    assert get_shaping(agent).get_strength(agent.learn(MAX_SHAPING_STEPS)) == 0


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
def test_shaping_is_inactive_for_positive_or_varying_rewards(task):
    shaped, without = (make_agent(gym.make(task), shaping_scale=w).learn(1000) for w in (16, 0))
    np.testing.assert_array_equal(shaped.a.array, without.a.array)


def test_shaping_is_inactive_for_discrete_observations():
    assert "shaping" not in somrl.ReplayQLearning(gym.make("CliffWalking-v1")).heuristics.active


def test_reward_scale_does_not_change_actions():
    plain, scaled = (
        make_agent(make_transformed_env(lambda r, k=k: k * r)).learn(1500) for k in (1, 1024)
    )
    np.testing.assert_array_equal(plain.replay_buffer.action, scaled.replay_buffer.action)


def test_shaping_increases_goal_count():
    def count_episodes(shaping_scale):
        agents = (
            somrl.ReplayQLearning(
                somrl.SOMObservation(gym.make("MountainCar-v0"), seed=seed),
                seed=seed,
                budget=50_000,
                shaping_scale=shaping_scale,
            )
            for seed in range(4)
        )
        return sum(agent.learn(2500).episodes for agent in agents)

    assert count_episodes(16) > count_episodes(0)


def test_shaping_allows_goal_at_mean_state():
    agent = make_agent(gym.make("Line-v0")).learn(3000)
    assert somrl.evaluate(agent, gym.make("Line-v0")).mean_return > toy_envs.LINE_SOLVED


def test_max_return_caps_bootstrapped_values():
    # Episodes are too short to reach the goal. Uncapped, values of 1,000 would decay slowly.
    agent = make_agent(
        gym.make("MountainCar-v0", max_episode_steps=50), gamma=1, alpha=0.5, budget=1000
    )
    agent.learn(1000).v.array[...] = 1000
    agent.replay(20_000)
    assert get_shaping(agent).get_max_return(agent) == 0
    assert np.median(agent.q_values(agent.replay_buffer.features[0, :1000])) < 10


def test_positive_reward_removes_max_return():
    env = make_transformed_env(lambda reward: reward or 100, "Acrobot-v1")
    agent = make_agent(env).learn(4000)
    assert get_shaping(agent).has_shaped
    assert get_shaping(agent).get_max_return(agent) == np.inf


def test_shaping_resumes_bit_for_bit(tmp_path):
    def should_continue(agent, episode):
        return agent.steps < 1000

    stop = somrl.Callback()
    stop.on_episode = should_continue
    first = make_agent(gym.make("MountainCar-v0"), budget=3000).learn(3000, callback=stop)
    first.save(tmp_path / "half")
    parts = somrl.load(tmp_path / "half", env=gym.make("MountainCar-v0")).learn(3000 - first.steps)
    reference = make_agent(gym.make("MountainCar-v0"), budget=3000).learn(3000)
    np.testing.assert_array_equal(parts.a.array, reference.a.array)


def test_shaping_supports_zero_replays():
    assert make_agent(gym.make("MountainCar-v0"), replays=0).learn(1500).steps == 1500
