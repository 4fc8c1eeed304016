import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

import somrl
from somrl.exploration.noise import ActionNoise


@pytest.mark.parametrize(("size", "scale"), [(1, 1), (8, 0.66), (500, 0.5)])
def test_initial_noise_decreases_with_dimension_count(size, scale):
    env = toy_envs.Sampled(spaces.Discrete(3), spaces.Box(-1, 1, (size,)))
    samples = somrl.ActorCritic(env, noise=0.1, seed=0).predict(np.zeros(4000, int))[0]
    assert samples.std() == pytest.approx(0.1 * scale, rel=0.04)


@pytest.mark.parametrize("lag", [0, 1, 2, 10])
def test_noise_is_a_stationary_ar1_process(lag):
    noise, means = ActionNoise(40_000, 1, 1, np.random.default_rng(0)), np.zeros((40_000, 1))
    samples = [noise.sample(means, 0.5)[:, 0] / 0.5 for _ in range(lag + 1)]
    covariance = 0.45**lag
    assert np.mean(samples[0] * samples[-1]) == pytest.approx(covariance, abs=0.02)


@pytest.mark.parametrize("lag", [0, 1, 10, 30])
def test_slow_component_keeps_the_variance_and_extends_the_correlation(lag):
    noise, means = ActionNoise(1, 40_000, 1, np.random.default_rng(0)), np.zeros((1, 40_000))
    noise.reset(0, has_slow_component=True)
    samples = [noise.sample(means, 0.5) for _ in range(lag + 1)]
    first, last = (sample[:, 0] / sample[:, 2] for sample in (samples[0], samples[-1]))
    assert np.mean(first * last) == pytest.approx(0.85 * 0.45**lag + 0.15 * 0.97**lag, abs=0.02)


@pytest.mark.parametrize(("endless", "expected"), [(True, 0), (False, 0.15 * 0.97**10)])
def test_actor_has_slow_noise_only_if_episodes_terminate(endless, expected):
    env = toy_envs.Sampled(spaces.Discrete(3), spaces.Box(-1, 1, (200,)), endless)
    agent = somrl.ActorCritic(TimeLimit(env, 12), seed=0).learn(15)
    samples = np.array([agent.action_noise.sample(np.zeros((1, 200)), 0.5) for _ in range(1000)])
    noise = samples[:, 0, 0] / samples[:, 0, 2]
    assert np.mean(noise[10:] * noise[:-10]) == pytest.approx(expected, abs=0.02)


def test_reset_decorrelates_one_sub_env():
    noise, means = ActionNoise(2, 40_000, 1, np.random.default_rng(0)), np.zeros((2, 40_000))
    before = noise.sample(means, 0.5)[:, 0]
    noise.reset(0)
    after = noise.sample(means, 0.5)[:, 0]
    correlations = [np.corrcoef(*pair)[0, 1] for pair in zip(before, after, strict=True)]
    assert correlations == pytest.approx([0, 0.45], abs=0.02)
