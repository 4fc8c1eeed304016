"""Maps that keep learning under a loop that knows nothing of generations."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import somrl
from somrl.agents import AGENTS
from somrl.som.codebook import Codebook
from somrl.som.lattice import Lattice


class Walk(gym.Env):
    """A mean-reverting random walk, observed as `transform(position, step count)`."""

    action_space = spaces.Discrete(2)

    def __init__(self, transform=lambda position, step_count: position):
        self.transform, self.step_count, self.position = transform, 0, np.zeros(2)
        self.observation_space = spaces.Box(-np.inf, np.inf, self.observe().shape, float)

    def observe(self):
        return np.array(self.transform(self.position, self.step_count), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.step_count += 1
        self.position = 0.9 * self.position + 0.44 * self.np_random.standard_normal(2)
        return self.observe(), 0.0, False, self.step_count % 100 == 0, {}


PROBES = np.random.default_rng(0).standard_normal((200, 2))
STRUCTURES = [{}, {"maps": 1}, {"hierarchy": [[0], [1]]}]


def run_steps(env, step_count, seed=0):
    env.reset(seed=seed)
    return np.array([env.step(0)[0] for _ in range(step_count)])


def make_trained_env(transform=lambda position, _: position, step_count=2_000, **settings):
    env = somrl.SOMObservation(Walk(transform), seed=0, **settings)
    run_steps(env, step_count)
    return env


def compute_relative_error(env, states, targets):
    """Return the relative error of a table that holds the mean of `targets` in each cell."""
    estimates = []
    for cells in env.quantiser.encode(states).T:
        estimates.append((np.bincount(cells, targets) / np.bincount(cells).clip(1))[cells])
    return np.var(np.mean(estimates, axis=0) - targets) / np.var(targets)


@pytest.mark.parametrize(("sample", "step_size"), [(1.1, 0.0), (4.0, 0.01 * 1.8**3), (90.0, 0.08)])
def test_magnified_rule_matches_hand_computation(sample, step_size):
    codebook = Codebook(1, [Lattice(2)], [[0]])
    codebook.prototypes, mean_errors = np.array([[[0.0], [1.0]]]), np.ones((1, 1))
    codebook.learn_magnified(np.array([[sample]]), 0.01, 1.0, mean_errors, 0.5)
    expected = [step_size * np.exp(-0.5) * sample, 1 + step_size * (sample - 1)]
    np.testing.assert_allclose(codebook.prototypes.ravel(), expected, rtol=1e-3)
    np.testing.assert_allclose(mean_errors, (1 + (sample - 1) ** 2) / 2, rtol=1e-5)


@pytest.mark.parametrize("settings", STRUCTURES)
def test_default_maps_keep_learning_slowly(settings):
    env = make_trained_env(step_count=6_000, **settings)
    indices, prototypes = env.quantiser.encode(PROBES), env.prototypes
    run_steps(env, 400, seed=1)
    assert (env.generation, env.frozen) == (1, False)
    assert not np.array_equal(env.prototypes, prototypes)
    assert (env.quantiser.encode(PROBES) == indices).mean() > 0.85


def test_first_steps_get_informative_indices_in_any_units():
    env = make_trained_env(lambda position, _: 1e6 + 1e-3 * position, step_count=50)
    assert compute_relative_error(env, 1e6 + 1e-3 * PROBES, PROBES[:, 0]) < 0.3


def test_indices_do_not_depend_on_units():
    plain = run_steps(somrl.SOMObservation(Walk(), seed=0), 1_000)
    rescaled = Walk(lambda position, _: position * [1e-8, 1e3] + [0, 1e6])
    assert (run_steps(somrl.SOMObservation(rescaled, seed=0), 1_000) == plain)[20:].mean() > 0.99


@pytest.mark.parametrize(
    "transform",
    [
        lambda position, step_count: position * (1 if step_count > 1_000 else 0.02),
        lambda position, step_count: position * [1, step_count > 1_000],
        lambda position, step_count: position if step_count % 97 != 96 else [-9999, 1e300],
        lambda position, step_count: position * (1 if step_count > 30 else 1e6),
    ],
    ids=["growing region", "late feature", "sentinels", "initial outliers"],
)
def test_maps_resolve_the_usual_states(transform):
    env = make_trained_env(transform, step_count=3_000)
    assert compute_relative_error(env, PROBES, PROBES[:, 1]) < 0.2


@pytest.mark.parametrize("noise_std", [0, 1])
def test_constant_and_independent_features_take_few_maps(noise_std):
    rng = np.random.default_rng(0)
    env = make_trained_env(lambda position, _: [*position, *rng.normal(5, noise_std, 6)])
    usage = (env.quantiser.codebook.levels[0].metric > 0).mean(axis=0)
    assert usage[:2].min() > 0.75
    assert usage[2:].max() <= 0.3 * noise_std


def test_feature_that_begins_to_alternate_keeps_its_maps():
    env = make_trained_env(lambda x, step: x if step < 500 else [x[0], (-1) ** step], 3_000)
    assert (env.quantiser.codebook.levels[0].metric > 0).mean(axis=0).min() > 0.75


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_wrapper_learns_continually(mode):
    envs = gym.vector.SyncVectorEnv([lambda: Walk(lambda x, _: 1e3 * x)] * 3, autoreset_mode=mode)
    envs = somrl.SOMObservation(envs, seed=0)
    envs.reset(seed=0)
    for _ in range(400):
        truncated = envs.step(np.zeros(3, int))[3]
        if mode == AutoresetMode.DISABLED and truncated.any():
            envs.reset(options={"reset_mask": truncated})
    assert (envs.generation, envs.frozen) == (1, False)
    assert compute_relative_error(envs, 1e3 * PROBES, PROBES[:, 0]) < 0.2


def test_carry_keeps_a_table_unchanged():
    table = np.random.default_rng(0).random((64, 49, 2))
    np.testing.assert_array_equal(make_trained_env(step_count=600).carry(table), table)


def test_evaluate_changes_no_map():
    env = make_trained_env(step_count=600)
    prototypes = env.prototypes
    somrl.evaluate(lambda _: 0, env, episodes=5)
    np.testing.assert_array_equal(env.prototypes, prototypes)


@pytest.mark.parametrize("learning", [None, "continual"])
def test_saved_maps_keep_their_indices(learning, tmp_path):
    env = make_trained_env()
    env.save(tmp_path / "maps.somrl")
    other = somrl.SOMObservation(Walk(), maps=tmp_path / "maps.somrl", learning=learning)
    run_steps(other, 600, seed=1)
    agreement = (other.quantiser.encode(PROBES) == env.quantiser.encode(PROBES)).mean()
    assert agreement > 0.95 if learning else agreement == 1
    somrl.export(somrl.TablePolicy(other, np.zeros((64, 49, 2))), tmp_path / "policy.somrl")


def test_copy_of_wrapper_continues_identically():
    env = make_trained_env(step_count=700)
    np.testing.assert_array_equal(run_steps(deepcopy(env), 500), run_steps(env, 500))


def test_agent_on_continual_maps_resumes_exactly(tmp_path):
    settings = {"seed": 0, "agent": "q-learning", "learning": "continual", "budget": 1_200}
    somrl.train("MountainCar-v0", 600, **settings).save(tmp_path / "agent.somrl")
    resumed = somrl.load(tmp_path / "agent.somrl", env=gym.make("MountainCar-v0")).learn(600)
    expected = somrl.train("MountainCar-v0", 1_200, **settings)
    np.testing.assert_array_equal(resumed.q.array, expected.q.array)


@pytest.mark.parametrize(("agent_name", "map_count"), [("q-learning", 64), ("replay-q", 32)])
def test_agent_replaces_unfitted_maps_by_those_of_train(agent_name, map_count):
    env = somrl.SOMObservation(Walk(), seed=0)
    env.reset()
    agent = AGENTS[agent_name](env).learn(1_000)
    assert agent.generation > 1
    assert env.observation_space == spaces.MultiDiscrete([49] * map_count)
    trained = somrl.train(Walk(), 1, seed=0, agent=agent_name)
    assert trained.env.quantiser.settings == env.quantiser.settings


def test_agent_keeps_fitted_continual_maps():
    assert somrl.QLearning(make_trained_env(step_count=600)).learn(1_500).generation == 1


@pytest.mark.slow
def test_plain_q_learning_reaches_the_mountain_car_goal():
    env, rng = somrl.SOMObservation(gym.make("MountainCar-v0"), seed=0), np.random.default_rng(0)
    q, maps = np.zeros((64, 49, 3)), np.arange(64)
    state = env.reset(seed=0)[0]
    for _ in range(30_000):
        values = q[maps, state].mean(axis=0)
        action = rng.integers(3) if rng.random() < 0.1 else values.argmax()
        next_state, reward, terminated, truncated, _ = env.step(action)
        target = reward + (0 if terminated else 0.99 * q[maps, next_state].mean(axis=0).max())
        q[maps, state, action] += 0.3 * (target - values[action])
        state = env.reset()[0] if terminated or truncated else next_state
    assert somrl.evaluate(somrl.TablePolicy(env, q), env, episodes=10).mean_return > -180
