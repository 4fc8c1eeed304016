"""The greedy policy of a user's own table."""

import pickle
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from export_runners import run_exports
from gymnasium import spaces, wrappers
from matplotlib.figure import Figure

import somrl
from somrl import plots
from somrl.envs.navigation.deployment.scan_controller import EMPTY_SCAN
from somrl.wrappers.base import find_wrapper

SMALL_MAPS = {"maps": 3, "shape": (3, 4), "seed": 0}
PROTOTYPE_SETTINGS = {
    "stack": SMALL_MAPS,
    "one map": SMALL_MAPS | {"maps": 1},
    "hierarchy": SMALL_MAPS | {"hierarchy": [[0, 1], [2, 3]], "shape": [(2, 2), 3]},
}
GRID_SETTINGS = {"grid": {"quantiser": "grid"}, "tiles": {"quantiser": "tiles"}}
ALL_SETTINGS = PROTOTYPE_SETTINGS | GRID_SETTINGS


def run_random_steps(env, step_count=700):
    """Return the observations of a random policy."""
    env.action_space.seed(0)
    observations = [env.reset(seed=0)[0]]
    for _ in range(step_count):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        is_done = isinstance(env, gym.Env) and (terminated or truncated)
        observations.append(env.reset()[0] if is_done else observation)
    return np.array(observations)


def make_wrapper_and_table(env=None, action_count=2, **settings):
    env = somrl.SOMObservation(env or gym.make("CartPole-v1"), **settings or SMALL_MAPS)
    run_random_steps(env)
    shape = env.quantiser.maps, env.quantiser.units, action_count
    return env, np.random.default_rng(0).normal(size=shape)


def compute_expected_values(env, q, observations):
    return q[np.arange(len(q)), find_wrapper(env).quantiser.encode(observations)].mean(axis=1)


@pytest.fixture(scope="module")
def observations():
    return run_random_steps(gym.make("CartPole-v1"), 60)


@pytest.fixture(scope="module")
def policy():
    return somrl.TablePolicy(*make_wrapper_and_table())


@pytest.mark.parametrize("name", ALL_SETTINGS)
def test_table_policy_averages_the_winners_rows(name, observations):
    env, q = make_wrapper_and_table(**ALL_SETTINGS[name])
    expected = compute_expected_values(env, q, observations)
    for table in q, q.reshape(-1, 2):
        policy = somrl.TablePolicy(wrappers.RecordEpisodeStatistics(env), table)
        np.testing.assert_allclose(policy.q_values(observations), expected)
        np.testing.assert_array_equal(policy.predict(observations)[0], expected.argmax(axis=1))
    explanation = policy.explain(observations[0])
    assert explanation.action == expected[0].argmax()
    assert explanation.margin == pytest.approx(np.ptp(expected[0]))
    rows = q[np.arange(len(q)), explanation.units]
    np.testing.assert_allclose(explanation.votes, rows - rows.max(axis=1, keepdims=True))
    assert policy.novelty(observations[0]) < policy.novelty(observations[0] + 100) == 1


def test_table_policy_accepts_a_vector_wrapper(observations):
    envs, q = make_wrapper_and_table(gym.make_vec("CartPole-v1", 2))
    values = somrl.TablePolicy(envs, q).q_values(observations)
    np.testing.assert_allclose(values, compute_expected_values(envs, q, observations))


def test_table_policy_counts_visits_in_the_sample_of_states():
    env, q = make_wrapper_and_table()
    winners = env.quantiser.encode(states := env.encoder.reservoir.states)
    visits = somrl.TablePolicy(env, q).explain(states[0]).visits
    np.testing.assert_array_equal(visits, (winners == winners[0]).sum(axis=0))


def test_table_policy_is_a_snapshot_and_leaves_the_wrapper_learning(observations):
    (env, q), (twin, _) = make_wrapper_and_table(), make_wrapper_and_table()
    encoder, policy = env.encoder, somrl.TablePolicy(env, q)
    expected = compute_expected_values(env, q, observations)
    expected_novelty = somrl.TablePolicy(env, q).novelty(observations)
    q[...] = 0
    np.testing.assert_array_equal(run_random_steps(env), run_random_steps(twin))
    assert env.encoder is encoder
    for copy in pickle.loads(pickle.dumps(policy)), deepcopy(policy), policy:
        np.testing.assert_allclose(copy.q_values(observations), expected)
        np.testing.assert_array_equal(copy.novelty(observations), expected_novelty)


def test_table_policy_evaluates_equally_on_the_task_and_the_wrapper():
    env, q = make_wrapper_and_table()
    policy, prototypes = somrl.TablePolicy(env, q), env.prototypes.copy()
    expected = somrl.evaluate(lambda state: q[np.arange(3), state].mean(axis=0).argmax(), env, 5)
    for evaluation_env in gym.make("CartPole-v1"), env:
        result = somrl.evaluate(policy, evaluation_env, 5)
        np.testing.assert_array_equal(result.returns, expected.returns)
    np.testing.assert_array_equal(env.prototypes, prototypes)


def test_table_policy_honours_action_start_and_masks(observations, tmp_path):
    actions = spaces.Discrete(2, start=5)
    shifted = wrappers.TransformAction(gym.make("CartPole-v1"), lambda action: action - 5, actions)
    env, q = make_wrapper_and_table(shifted)
    policy = somrl.TablePolicy(env, q)
    assert set(policy.predict(observations, action_mask=[[0, 1]] * len(observations))[0]) == {6}
    expected = 5 + compute_expected_values(env, q, observations).argmax(axis=1)
    for exported in run_exports(policy, tmp_path, observations).values():
        np.testing.assert_array_equal(exported, expected)


@pytest.mark.parametrize("name", PROTOTYPE_SETTINGS)
def test_table_policy_export_includes_normalisation(name, observations, tmp_path):
    normalised = wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    env, q = make_wrapper_and_table(normalised, **PROTOTYPE_SETTINGS[name])
    policy, statistics = somrl.TablePolicy(env, q), normalised.obs_rms
    features = (observations - statistics.mean) / np.sqrt(statistics.var + normalised.epsilon)
    expected = compute_expected_values(env, q, features).argmax(axis=1)
    run_random_steps(env, 100)
    for exported in run_exports(policy, tmp_path, observations).values():
        np.testing.assert_array_equal(exported, expected)


@pytest.mark.parametrize("name", GRID_SETTINGS)
def test_table_policy_export_rejects_grids(name, tmp_path):
    policy = somrl.TablePolicy(*make_wrapper_and_table(**GRID_SETTINGS[name]))
    with pytest.raises(ValueError, match="not found by the nearest prototype"):
        somrl.export(policy, tmp_path / "policy.h")


def test_table_policy_accepts_discrete_observations(tmp_path):
    env, q = gym.make("Blackjack-v1"), np.zeros((32, 11, 2, 2))
    q[4:17, ..., 1] = q[17:22, ..., 0] = 1
    policy = somrl.TablePolicy(env, q)
    somrl.export(policy, tmp_path / "policy.somrl")
    for copy in policy, somrl.load(tmp_path / "policy.somrl"):
        assert [copy.predict((total, 5, 0))[0] for total in (16, 17)] == [1, 0]
        assert [copy.novelty((total, 5, 0)) for total in (16, 30)] == [0, 1]
    assert policy.explain((16, 5, 0)).influence.tolist() == [1, 0, 0]
    plots.policy(policy, Figure().add_subplot())
    plots.policy_over(policy, Figure().add_subplot())


def test_table_policy_without_sampled_states_has_no_novelty(observations):
    env = somrl.SOMObservation(gym.make("CartPole-v1"), **SMALL_MAPS)
    policy = somrl.TablePolicy(env, np.arange(72).reshape(3, 12, 2))
    assert policy.explain(observations[0]).action == 1
    assert somrl.evaluate(policy, env, 1).novel_share is None
    with pytest.raises(ValueError, match="no training states"):
        policy.novelty(observations[0])


@pytest.mark.parametrize(
    "name", ["policy", "value", "policy_over", "value_over", "hits", "lattice", "u_matrix"]
)
def test_table_policy_is_plotted(policy, name):
    assert getattr(plots, name)(policy, Figure().add_subplot()).collections


def test_value_plot_uses_median_states_for_prototypes_outside_the_data():
    env, q = make_wrapper_and_table()
    env.quantiser.codebook.levels[0].weights[0] *= 1_000
    states = env.encoder.reservoir.states
    winners, expected = env.quantiser.encode(states)[:, 0], np.full(12, np.nan)
    for unit in np.unique(winners):
        median = np.median(states[winners == unit], axis=0, keepdims=True)
        expected[unit] = compute_expected_values(env, q, median).max()
    cells = plots.value(somrl.TablePolicy(env, q), Figure().add_subplot()).collections[0]
    np.testing.assert_allclose(cells.get_array().filled(np.nan), expected)


def test_table_policy_plots_episodes_with_its_names(policy):
    policy, env = deepcopy(policy).rename(list("abcd"), ["left", "right"]), gym.make("CartPole-v1")
    assert plots.path(policy, plots.episode(policy, env), Figure().add_subplot()).collections
    labels = [ax.get_ylabel() for ax in plots.time_series(policy, env, Figure())]
    assert labels == [*"abcd", "action", "reward", "value", "novelty"]


def test_table_policy_drives_a_scan_controller():
    env, q = make_wrapper_and_table(robot := gym.make("somrl/Navigation-v0"), 1)
    policy = somrl.TablePolicy(env, q.repeat(robot.action_space.n, axis=2))
    assert any(somrl.ScanController(policy, robot, speed=0.3).command(EMPTY_SCAN, (2, 0)))


@pytest.mark.parametrize(
    "use",
    [
        lambda policy: policy.q_values(np.zeros(4)),
        lambda policy: policy.explain(np.zeros(4)),
        lambda policy: plots.time_series(policy, gym.make("CartPole-v1")),
        plots.policy,
        plots.value_over,
        plots.hits,
    ],
)
def test_loaded_export_rejects_what_needs_values(policy, use, tmp_path):
    somrl.export(policy, tmp_path / "policy.somrl")
    loaded = deepcopy(somrl.load(tmp_path / "policy.somrl"))
    assert type(loaded) is somrl.TablePolicy
    with pytest.raises(ValueError, match="has no values"):
        use(loaded)


@pytest.mark.parametrize(
    ("q", "message"),
    [
        (np.zeros((12, 2)), r"q has shape \(12, 2\), expected \(3, 12, 2\) or \(36, 2\)"),
        (np.zeros((12, 3, 2)), r"q has shape \(12, 3, 2\)"),
        (np.full((36, 2), [0, np.nan]), r"q\[0, 1\] is nan, expected a finite"),
        (np.full((36, 2), -np.inf), r"q\[0, 0\] is -inf"),
        ({0: [0, 1]}, "q must be an array .* got a dict"),
    ],
)
def test_table_policy_rejects_invalid_tables(q, message):
    with pytest.raises((ValueError, TypeError), match=message):
        somrl.TablePolicy(somrl.SOMObservation(gym.make("CartPole-v1"), **SMALL_MAPS), q)


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: "CartPole-v1", "env must come from gym.make"),
        (lambda: gym.make("CartPole-v1"), "(?s)env has the observation space Box.*SOMObservation"),
        (lambda: somrl.SOMObservation(gym.make("Pendulum-v1")), "env has the action space Box"),
        (
            lambda: wrappers.FlattenObservation(somrl.SOMObservation(gym.make("CartPole-v1"))),
            "expected the indices",
        ),
        (
            lambda: gym.make_vec("CartPole-v1", 2, "sync", wrappers=[somrl.SOMObservation]),
            "separate maps",
        ),
    ],
)
def test_table_policy_rejects_invalid_environments(make_env, message):
    with pytest.raises((ValueError, TypeError), match=message):
        somrl.TablePolicy(make_env(), np.zeros((1, 2)))
