import json

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import somrl
from somrl import SOMObservation

MIXED_SPACE = spaces.Dict(
    picture=spaces.Box(0, 255, (2, 3), np.uint8),
    parts=spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.Box(-1, 1, ())]
    ),
    dials=spaces.MultiDiscrete([2, 3], start=[5, 0]),
)


def run_random_steps(env, step_count):
    """Return the step at which each generation began, negated if it began at a reset."""
    env.reset(seed=0)
    env.action_space.seed(0)
    start_steps = {}
    for step in range(1, step_count + 1):
        ended = any(env.step(env.action_space.sample())[2:4])
        start_steps.setdefault(env.generation, step)
        if ended:
            env.reset()
            start_steps.setdefault(env.generation, -step)
    return list(start_steps.values())[1:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings", [{}, {"maps": 1}, {"learning": "continual"}, {"hierarchy": [[0, 1], [2, 3]]}]
)
def test_wrapper_passes_check_env_learning_and_frozen(settings):
    env = SOMObservation(gym.make("CartPole-v1"), seed=0, **settings)
    check_env(env, skip_render_check=True)
    run_random_steps(env, 600)
    env.freeze()
    check_env(env, skip_render_check=True)
    assert env.generation == 1


def test_wrapper_space_and_spec_reflect_settings():
    env = SOMObservation(
        gym.make("CartPole-v1"), maps=3, shape=(3, 5), rule="batch", seed=np.int64(4)
    )
    assert env.observation_space == spaces.MultiDiscrete([15] * 3)
    assert json.loads(env.spec.to_json())["additional_wrappers"][0]["kwargs"]["shape"] == [3, 5]
    recreated = gym.make(env.spec)
    run_random_steps(env, 800)
    run_random_steps(recreated, 800)
    np.testing.assert_array_equal(recreated.prototypes, env.prototypes)
    assert SOMObservation(env.env, maps=1, shape=7).observation_space == spaces.Discrete(7)


def test_generations_without_budget_freeze_after_warmup():
    env = toy_envs.Sampled(spaces.Box(0, 1, (2,)))
    env = SOMObservation(env, maps=2, learning="generations", seed=0)
    assert run_random_steps(env, 7000) == [-500, -750, -1130, -1700, -2550, -3830]
    assert env.frozen


def test_generations_continue_to_70_percent_of_budget():
    env = SOMObservation(toy_envs.Sampled(spaces.Box(0, 1, (2,))), maps=2, budget=13_000, seed=0)
    assert run_random_steps(env, 13_000)[-2:] == [-5750, -8630]


def test_generation_begins_mid_episode_after_max_delay():
    env = toy_envs.Sampled(spaces.Box(0, 1, (2,)), endless=True)
    env = SOMObservation(env, maps=2, learning="generations", seed=0)
    assert run_random_steps(env, 1600) == [1500]


@pytest.mark.parametrize(
    ("learning", "expect_change"), [("generations", False), ("continual", True)]
)
def test_only_continual_maps_change_within_a_generation(learning, expect_change):
    env = SOMObservation(gym.make("Line-v0"), learning=learning, seed=0)
    run_random_steps(env, 600)
    env.reset()
    before = env.prototypes
    run_random_steps(env, 50)
    assert env.generation == 1
    assert np.array_equal(before, env.prototypes) != expect_change
    env.freeze()
    before = env.prototypes
    run_random_steps(env, 600)
    np.testing.assert_array_equal(before, env.prototypes)


def test_mixed_space_flattens_like_gymnasium():
    env = SOMObservation(
        toy_envs.Sampled(MIXED_SPACE), hierarchy=["picture", ["dials", "parts"]], maps=2
    )
    run_random_steps(env, 600)
    observation = MIXED_SPACE.sample()
    features = env.encoder.layout.flatten(observation)[0]
    np.testing.assert_allclose(features, spaces.flatten(MIXED_SPACE, observation))
    assert env.generation == 1
    assert env.reset()[0] in env.observation_space


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"a": [0], "b": [0, np.nan]}, r"feature 2 \(b\[1\]\) is nan"),
        ({"a": [0], "b": [0]}, r"b has shape \(1,\)"),
        ({"b": [0, 0]}, "cannot read a"),
    ],
)
def test_invalid_observation_is_reported_and_changes_nothing(observation, message):
    inner = toy_envs.Sampled(spaces.Dict(a=spaces.Box(0, 1, (1,)), b=spaces.Box(0, 1, (2,))))
    env = SOMObservation(inner)
    env.reset()
    inner.step = lambda action: (observation, 0, False, False, {})
    with pytest.raises(ValueError, match=message):
        env.step(0)
    assert (env.encoder.steps, env.encoder.reservoir.seen_count) == (0, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"maps": 0}, "maps=0"),
        ({"rarety": 1}, "did you mean 'rarity'"),
        ({"quantiser": "tile"}, "did you mean 'tiles'"),
        ({"hierarchy": [[0], [1, 2]]}, r"observation\[3\] is missing"),
        ({"hierarchy": ["pole", "cart"]}, "use feature indices"),
        ({"learning": "frozen"}, "requires fitted maps"),
        ({"learning": "continual", "quantiser": "grid"}, "requires quantiser='som', got Grid"),
    ],
)
def test_constructor_error_names_invalid_argument(settings, message):
    with pytest.raises(ValueError, match=message):
        SOMObservation(gym.make("CartPole-v1"), **settings)


def test_wrapper_uses_saved_som(tmp_path):
    som = somrl.SOM((3, 4), seed=0).fit(np.random.default_rng(0).normal(0, 0.05, (500, 4)))
    som.save(tmp_path / "map.somrl")
    env = gym.make(SOMObservation(gym.make("CartPole-v1"), maps=tmp_path / "map.somrl").spec)
    assert env.frozen
    assert env.observation_space == spaces.Discrete(12)
    for seed in range(20):
        index, info = env.reset(seed=seed)
        assert index == som.predict(info["features"])
    with pytest.raises(ValueError, match="4 features"):
        SOMObservation(gym.make("MountainCar-v0"), maps=tmp_path / "map.somrl")


@pytest.mark.parametrize("learning", ["continual", "generations"])
@pytest.mark.parametrize(
    ("lattice", "wrap", "unit_count"),
    [("hexagonal", True, 56), ("ring", False, 49), ("chain", False, 49)],
)
def test_default_shape_fits_the_lattice(learning, lattice, wrap, unit_count):
    settings = {"learning": learning, "lattice": lattice, "wrap": wrap}
    env = somrl.SOMObservation(gym.make("CartPole-v1"), maps=2, **settings)
    assert env.reset(seed=0)[0] in env.observation_space
    assert env.observation_space.nvec.tolist() == [unit_count] * 2


def test_spec_describes_the_maps_that_an_agent_chose():
    env = somrl.SOMObservation(gym.make("CartPole-v1"))
    assert gym.make(env.spec).observation_space == env.observation_space
    somrl.QLearning(env)
    assert gym.make(env.spec).observation_space == env.observation_space


def test_agent_updates_an_outer_wrapper_that_copied_the_default_space():
    env = gym.Wrapper(inner := somrl.SOMObservation(gym.make("CartPole-v1")))
    env.observation_space = inner.observation_space
    assert somrl.QLearning(env).learn(5).steps == 5
    assert env.observation_space == inner.observation_space
