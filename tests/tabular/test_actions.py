import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.common.serialisation import serialise_space
from somrl.common.serialisation.migrations import _preserve_integer_action_grid
from somrl.tabular.actions import ContinuousActions, DiscreteActions


def test_box_actions_become_grid():
    env = toy_envs.Sampled(spaces.Discrete(2), spaces.Box(np.float32([0, -2]), np.float32([1, 2])))
    somrl.QLearning(env, seed=0).learn(300)
    assert set(map(tuple, env.taken)) == {(x, y) for x in (0, 0.5, 1) for y in (-2, 0, 2)}


INTEGER_BOXES = [
    (spaces.Box(-3, 9, (1,), np.int8), 13),
    (spaces.Box(np.array([0, 5]), np.array([6, 8]), dtype=np.int32), 28),
    (spaces.Box(0, 255, (), np.uint8), 256),
    (spaces.Box(0, 1, (2, 2), bool), 16),
]


@pytest.mark.parametrize(("space", "expected_count"), INTEGER_BOXES)
@pytest.mark.parametrize("action_map", [False, True])
def test_integer_box_has_one_column_for_each_value(space, expected_count, action_map):
    env = toy_envs.Sampled(spaces.Discrete(2), space)
    grid = somrl.ReplayQLearning(env, action_map=action_map).actions
    actions = grid.decode(np.arange(grid.count))
    assert len({action.tobytes() for action in actions}) == grid.count == expected_count
    assert all(space.contains(np.asarray(action)) for action in actions)


class TargetAction(gym.Env):
    """One step, whose reward is the negative distance of the action from `target`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, target, reward_scale=1.0):
        self.action_space, self.target, self.reward_scale = action_space, target, reward_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, -self.reward_scale * float(np.abs(action - self.target).sum()), True, False, {}


def test_best_integer_action_is_learnt_in_two_dimensions():
    agent = somrl.train(TargetAction(spaces.Box(0, 5, (2,), int), [1, 4]), 1_000, seed=0)
    assert agent.predict(0, deterministic=True)[0].tolist() == [1, 4]


def test_large_integer_box_gets_rounded_actor(tmp_path):
    env = TargetAction(spaces.Box(0, 50_000, (2,), np.int32), [10_000, 35_000])
    agent = somrl.train(env, 2_000, seed=0)
    action = agent.predict(0, deterministic=True)[0]
    assert env.action_space.contains(action)
    assert action == pytest.approx(env.target, abs=2_500)
    agent.save(tmp_path / "agent.somrl")
    assert (somrl.load(tmp_path / "agent.somrl").predict(0, deterministic=True)[0] == action).all()


def test_actor_rounds_to_nearest_integer():
    actions = ContinuousActions(spaces.Box(-10, 10, (4,), int))
    assert actions.decode(np.array([[-2, -0.27, 0.27, 0.96]])).tolist() == [[-10, -3, 3, 10]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
def test_decoded_actions_have_dtype_and_shape_of_space(shape, dtype):
    codec = ContinuousActions(spaces.Box(1, 5, shape, dtype))
    actions = codec.decode(np.tile([[-3], [0.25], [1]], codec.dimension_count))
    expected = np.array([np.full(shape, value) for value in (1, 3.5, 5)], dtype)
    np.testing.assert_array_equal(actions, expected, strict=True)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_decode_rejects_non_finite_action_in_any_row(value):
    with pytest.raises(ValueError, match="not finite"):
        ContinuousActions(spaces.Box(-1, 1, (2,))).decode(np.array([[0, value], [0, 0]]))


def test_table_rejects_large_integer_box():
    env = TargetAction(spaces.Box(0, 10**9, (3,), int), 0)
    with pytest.raises(ValueError, match=r"actor-critic.*action_levels"):
        somrl.train(env, 10, agent="replay-q")


@pytest.mark.parametrize(("shape", "expected"), [((1,), [0, 2, 5, 7, 10]), ((2,), [0, 5, 10] * 3)])
def test_migration_preserves_integer_action_grid(shape, expected):
    space = spaces.Box(0, 10, shape, int)
    settings = {"action_levels": None}
    _preserve_integer_action_grid(
        {"agent": {"settings": settings}, "spaces": [{}, serialise_space(space)]}
    )
    grid = DiscreteActions(space, settings["action_levels"])
    assert grid.decode(np.arange(grid.count))[:, -1].tolist() == expected


@pytest.mark.parametrize("agent", ["auto", "replay-q"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, np.finfo(np.float32).max, (1,)),
        spaces.Box(np.array([-1, np.finfo(float).min]), np.ones(2), dtype=float),
        spaces.Box(0, np.finfo(np.float16).max, (1,), np.float16),
        spaces.Box(0, np.iinfo(np.int64).max, (1,), np.int64),
    ],
)
def test_train_rejects_dtype_maximum_as_bound(space, agent):
    with pytest.raises(ValueError, match="finite bounds"):
        somrl.train(TargetAction(space, 0), 10, agent=agent)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_raises_before_step_receives_nan():
    env = TargetAction(spaces.Box(-1, 1, (1,)), 0.5, reward_scale=1e300)
    with pytest.raises(ValueError, match="diverged") as raised:
        somrl.train(env, 2_000, seed=0)
    with pytest.raises(ValueError, match="diverged"):
        raised.value.agent.predict(0)
