import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium.spaces import Box

import somrl
from somrl.common.flattening import Layout
from somrl.quantisers import QUANTISERS, MapStack
from somrl.quantisers.metric_learning import (
    MIN_RELEVANCE,
    TARGET_VARIANCE,
    compute_partial_whitening,
    compute_relevance,
)

ISOTROPIC = np.random.default_rng(0).standard_normal((4000, 3))
CORRELATED = ISOTROPIC[:, :2] @ [[1, 1], [0.02, -0.02]]  # the second factor appears only in x - y


def test_whitening_stretches_low_variance_direction_at_any_scale():
    states = 1e6 + CORRELATED * [1e-3, 1e3]
    variances = np.linalg.eigvalsh(np.cov((states @ compute_partial_whitening(states)).T))
    np.testing.assert_allclose(variances, [TARGET_VARIANCE, 2], rtol=1e-2)


@pytest.mark.parametrize(
    "states", [ISOTROPIC, ISOTROPIC[:, [0, 0, 1]], ISOTROPIC * [1, 0, 1], ISOTROPIC * 0]
)
def test_whitening_skips_isotropic_duplicate_and_constant_features(states):
    assert compute_partial_whitening(states) is None


def test_whitening_keeps_constant_feature_constant():
    states = np.insert(CORRELATED, 1, 7.0, axis=1)
    assert set((states @ compute_partial_whitening(states))[:, 1]) == {7.0}


@pytest.mark.parametrize(
    ("name", "settings"), [("som", {}), ("som", {"rule": "batch"}), ("random", {}), ("k-means", {})]
)
def test_ensemble_resolves_low_variance_direction_in_data_units(name, settings):
    ensemble = QUANTISERS[name](Layout(Box(-np.inf, np.inf, (2,))), keep=1, seed=0, **settings)
    ensemble.begin_generation(CORRELATED)
    nearest = ensemble.locate(CORRELATED)[
        np.arange(ensemble.maps), ensemble.encode(CORRELATED)
    ].mean(axis=1)
    assert np.corrcoef(nearest @ [1, -1], ISOTROPIC[:, 1])[0, 1] > 0.9
    assert np.abs(nearest - CORRELATED).mean() < 0.1


def test_mixing_matrix_is_restored_and_shape_checked():
    ensemble, other = (MapStack(Layout(Box(-9, 9, (2,))), seed=seed) for seed in (0, 1))
    ensemble.begin_generation(CORRELATED)
    other.set_state(state := ensemble.get_state())
    np.testing.assert_array_equal(other.encode(CORRELATED), ensemble.encode(CORRELATED))
    state["codebook"]["mixing"] = np.ones((2, 1))
    with pytest.raises(ValueError, match="mixing has shape"):
        other.set_state(state)


def test_relevance_matches_hand_calculation():
    def compute_values(x):  # the mean depends on features 0 and 1, and the advantages on feature 2
        return (1000 * x[:, :1] + 300 * x[:, 1:2]) + x[:, 2:3] * [1, -1]

    relevance = compute_relevance(compute_values, np.array([[0.0, 0, 0, 0], [1, 1, 1, 1]]))
    np.testing.assert_allclose(relevance, [1, 0.3**2 / 0.3, 1, MIN_RELEVANCE])


def test_relevance_is_uniform_for_constant_values():
    np.testing.assert_array_equal(compute_relevance(lambda x: np.ones((len(x), 2)), ISOTROPIC), 1)


@pytest.mark.parametrize("uses_relevance", [True, False])
def test_relevance_damps_noise_features(uses_relevance):
    rng, space = np.random.default_rng(0), Box(-np.inf, np.inf, (5,), np.float64)
    env = gym.wrappers.TransformObservation(
        gym.make("Line-v0"), lambda x: np.append(x[0], rng.standard_normal(4)), space
    )
    wrapper = somrl.SOMObservation(env, seed=0)
    agent = somrl.ReplayQLearning(wrapper, relevance=uses_relevance, seed=0).learn(6_000)
    assert (
        wrapper.quantiser.relevance[1:] < 0.2 * wrapper.quantiser.relevance[0]
    ).all() == uses_relevance
    if uses_relevance:
        assert somrl.evaluate(agent, env, 100).mean_return > toy_envs.LINE_SOLVED
