import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import somrl
from somrl.common.flattening import Layout
from somrl.common.outliers import compute_clip_bounds
from somrl.quantisers import MapStack, RandomPrototypes

PLANE = Layout(Box(-np.inf, np.inf, (2,)))
STATES = np.random.default_rng(0).random((3000, 2))
UNIFORM = np.linspace(0, 1, 50)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (UNIFORM, [-1, 2]),
        ([*UNIFORM, *[-9999] * 500], [-1, 2]),
        ([*UNIFORM, *np.linspace(1e3, 1e6, 10)], [-1, 2]),
        ([*np.linspace(0, 1, 1001), 2.5, -1], [0.009 - 0.982, 0.991 + 0.982]),
        ([0] * 999 + [1], [-1, 2]),
        ([7, 7], [7, 7]),
    ],
)
def test_clip_bounds_match_hand_calculation(values, expected):
    np.testing.assert_allclose(
        compute_clip_bounds(np.array(values, float)[:, None])[:, 0], expected
    )


def make_mountain_car(transform):
    counter = itertools.count()
    space = Box(-np.inf, np.inf, transform(np.zeros(2), 0).shape, np.float64)
    env = gym.make("MountainCar-v0")
    return gym.wrappers.TransformObservation(
        env, lambda x: transform(x.astype(float), next(counter)), space
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, step: np.array([x[0], 99]) if step % 997 == 300 else x,
        lambda x, step: 1e6 * np.sin([step, step * step]) if step < 50 else x,
        lambda x, step: np.append(x, np.ones(30)),
        lambda x, step: x * [1, step > 5000],
    ],
    ids=["sentinels", "initial outliers", "constants", "late variation"],
)
def test_agent_solves_mountain_car_despite_sensor_faults(transform):
    env = somrl.SOMObservation(make_mountain_car(transform), seed=0)
    agent = somrl.ReplayQLearning(env, seed=0).learn(30_000)
    clean_env = make_mountain_car(lambda x, _: transform(x, 10**6))
    assert somrl.evaluate(agent, clean_env, 10).mean_return > -110


def test_rarity_increases_prototypes_in_sparse_regions():
    states = np.random.default_rng(0).normal(size=(3000, 2))

    def get_outer_fraction(rarity):
        ensemble = RandomPrototypes(PLANE, maps=16, shape=(10, 10), rarity=rarity, keep=1, seed=0)
        for _ in range(4):
            ensemble.begin_generation(states)
        return np.mean(np.linalg.norm(ensemble.codebook.prototypes, axis=2) > 2)

    assert get_outer_fraction(0.8) > 1.1 * get_outer_fraction(0)


def test_ensemble_searches_with_metric_of_each_map():
    ensemble = MapStack(PLANE, seed=0)
    ensemble.begin_generation(STATES)
    weights = ensemble.codebook.levels[0].metric / STATES.var(axis=0)
    differences = STATES[:50, None, None] - ensemble.codebook.prototypes
    expected = (differences**2 * weights[:, None]).sum(axis=3).argmin(axis=2)
    np.testing.assert_array_equal(ensemble.encode(STATES[:50]), expected)
