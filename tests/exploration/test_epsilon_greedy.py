import numpy as np
import pytest
from scipy.stats import zipf
from toy_envs import Scripted

import somrl
from somrl.exploration.epsilon_greedy import EpsilonGreedy

RNG = np.random.default_rng(0)


def measure_frequencies(values, epsilon=0.0, temperature=0.0, allowed=(True, True, True)):
    rows = np.tile(np.array(values, float), (20_000, 1)), np.tile(allowed, (20_000, 1))
    return (
        np.bincount(
            EpsilonGreedy(20_000, 1, temperature, RNG).select_actions(*rows, epsilon), minlength=3
        )
        / 2e4
    )


def test_select_actions_breaks_ties_uniformly():
    frequencies = measure_frequencies([1, 1, 0])
    assert frequencies[2] == 0
    assert frequencies[0] == pytest.approx(0.5, abs=0.02)


def test_select_actions_follows_epsilon_temperature_and_mask():
    np.testing.assert_allclose(
        measure_frequencies([1, 0, 0], epsilon=0.3), [0.8, 0.1, 0.1], atol=0.01
    )
    values = 1e4 + 2 * np.log([1, 2, 5])
    np.testing.assert_allclose(
        measure_frequencies(values, temperature=2), [1 / 8, 2 / 8, 5 / 8], atol=0.01
    )
    frequencies = measure_frequencies([9, 1, 0], epsilon=0.5, allowed=(False, True, True))
    assert frequencies[0] == 0
    assert frequencies[1] == pytest.approx(0.75, abs=0.01)


def test_hold_lengths_follow_truncated_zipf_law():
    explorer, values = EpsilonGreedy(2000, 5, 0.0, RNG), np.zeros((2000, 500))
    actions = np.array([explorer.select_actions(values, values == 0, 1.0) for _ in range(7)])
    lengths = (actions == actions[0]).cumprod(axis=0).sum(axis=0)
    expected = [*zipf.pmf([1, 2, 3, 4], 1.7), zipf.sf(4, 1.7), 0, 0]
    np.testing.assert_allclose(np.bincount(lengths, minlength=8)[1:] / 2000, expected, atol=0.03)


@pytest.mark.parametrize(("reward", "exponent"), [(1, 1.7 + 2 * 0.2), (0, 1.7), (-1, 1.7)])
def test_only_failures_shorten_holds_without_replay(reward, exponent):
    env = Scripted([(0, reward, False, False), (0, reward, True, False)] * 2)
    explorer = somrl.SARSA(env, hold=5, seed=0).learn(4).explorer
    np.testing.assert_allclose(explorer.hold_cdf, zipf.cdf([1, 2, 3, 4], exponent))


@pytest.mark.parametrize(("terminated", "exponent"), [(True, 1.7 + 3 * 0.2), (False, 1.7)])
def test_terminations_shorten_replay_q_holds(terminated, exponent):
    env = Scripted([(0, 1, terminated, not terminated)] * 3)
    explorer = somrl.ReplayQLearning(env, hold=5, seed=0).learn(3).explorer
    np.testing.assert_allclose(explorer.hold_cdf, zipf.cdf([1, 2, 3, 4], exponent))
