import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import somrl
from somrl.envs import ENV_ID
from somrl.envs.dynamic_window import DynamicWindow
from somrl.envs.planner import Gains, Planner, PotentialField, demonstrations

EXAMPLES = Path(__file__).parents[2] / "envs"
WORLDS = [path for path in sorted(EXAMPLES.iterdir()) if path.suffix in (".txt", ".map", ".yaml")]


def make_attraction_only_policy(envs):
    return PotentialField(envs, Gains(0, influence=1, falloff=1, turning=3, sliding=0, caution=8))


@pytest.mark.parametrize("continuous", [False, True])
def test_potential_fields_outperform_straight_driving_in_clutter(measure_success_rate, continuous):
    assert 0.1 < measure_success_rate(make_attraction_only_policy, 300, continuous=continuous) < 0.4
    assert measure_success_rate(PotentialField, 100, continuous=continuous) > 0.8
    assert measure_success_rate(Planner, 100, continuous=continuous, dead_ends=True) > 0.97


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("world", ["workspace", *WORLDS], ids=lambda world: Path(world).name)
def test_planner_solves_example_worlds(measure_success_rate, world, continuous):
    assert measure_success_rate(Planner, 20, world=world, continuous=continuous) >= 0.95


@pytest.mark.parametrize("continuous", [False, True])
def test_only_planner_escapes_local_minimum(measure_success_rate, continuous):
    trap = {"world": EXAMPLES / "trap.txt", "start": (5.5, 3.5, 1.5), "continuous": continuous}
    trap["guidance"] = "straight"
    assert measure_success_rate(PotentialField, 1, **trap) == 0
    assert measure_success_rate(Planner, 1, **trap) == 1


@pytest.mark.parametrize("continuous", [False, True])
def test_planner_supports_differential_drive(measure_success_rate, continuous):
    robot = {"drive": "differential", "continuous": continuous}
    assert measure_success_rate(Planner, 20, world="office", **robot) >= 0.9


def test_barn_courses_are_solved_by_following_path(measure_success_rate, shared_maps):
    barn = {"start": (-2.25, 3, math.pi / 2), "goal": (-2.25, 13), "goal_radius": 1}
    courses = sorted(shared_maps.glob("barn/*.yaml"))
    assert (
        measure_success_rate(
            make_attraction_only_policy, 200, world=courses, guidance="path", **barn
        )
        > 0.97
    )


@pytest.mark.parametrize("continuous", [False, True])
def test_demonstrations_replay_exactly(continuous):
    env = gym.make(ENV_ID, world="workspace", continuous=continuous)
    recorded = demonstrations(env, pairs=150, seed=4)
    assert len(recorded.actions) == 150
    assert recorded.terminated.any()
    assert recorded.truncated[-1]
    observation, _ = env.reset(seed=4)
    for row, action in enumerate(recorded.actions):
        assert env.action_space.contains(action)
        assert data_equivalence(observation, {k: v[row] for k, v in recorded.observations.items()})
        observation, reward, terminated, _, _ = env.step(action)
        assert (observation["goal"] == recorded.next_observations["goal"][row]).all()
        assert (reward, terminated) == (recorded.rewards[row], recorded.terminated[row])
        if terminated:
            observation, _ = env.reset()


def test_demonstrations_count_episodes():
    env = gym.make(ENV_ID)
    assert demonstrations(env, 3, seed=0).terminated.sum() == 3
    with pytest.raises(ValueError, match="either episodes or pairs"):
        demonstrations(env)


class BufferWrapper(gym.Wrapper):
    """Reuses its observation and reward arrays, and overwrites the action."""

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        self.reward = np.zeros(1)
        return self.observation, info

    def step(self, action):
        observation, self.reward[:], *rest = self.env.step(action)
        for key, value in observation.items():
            self.observation[key][:] = value
        action[:] = 0
        return self.observation, self.reward, *rest


def test_demonstrations_copy_reused_arrays():
    expected = demonstrations(gym.make(ENV_ID, continuous=True), pairs=10, seed=0)
    actual = demonstrations(BufferWrapper(gym.make(ENV_ID, continuous=True)), pairs=10, seed=0)
    assert data_equivalence(actual, expected, exact=True)


def test_demonstrations_respect_action_mask():
    env = gym.make(ENV_ID)
    assert 0 in demonstrations(env, pairs=30, seed=0).actions
    env.action_masks = lambda: np.arange(7) > 0
    assert 0 not in demonstrations(env, pairs=30, seed=0).actions


@pytest.mark.parametrize("planner_class", [Planner, PotentialField, DynamicWindow])
def test_planners_respect_action_mask(planner_class):
    env = gym.make(ENV_ID)
    planner, (observation, _) = planner_class(env), env.reset(seed=0)
    for action, mask in enumerate(np.eye(7, dtype=bool)):
        assert planner.predict(observation, action_masks=mask)[0] == action
    expected = planner_class(env).predict(observation)
    assert planner_class(env).predict(observation, action_masks=[0] * 7) == expected


def test_planner_rejects_observations_of_another_env():
    env, other = gym.make(ENV_ID), gym.make(ENV_ID)
    with pytest.raises(ValueError, match="not the latest"):
        somrl.evaluate(Planner(env), other, 1)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not the latest"):
        somrl.evaluate(Planner(env), other, 1)
