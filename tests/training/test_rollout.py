"""The episode loop, and the time limit that it is given."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from somrl.training import rollout


class MutatingEnv(gym.Env):
    """Reuses its observation, overwrites the action, and terminates at step 3."""

    observation_space = action_space = spaces.Box(0, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.position = np.zeros(1, np.float32)
        return self.position, {"seed": seed}

    def step(self, action):
        self.position += 1
        action[0] = -1
        return self.position, self.position * 2, self.position[0] == 3, False, {}


def select_action(observation, info):
    return observation + 5


def test_run_episode_yields_the_reset_and_each_step():
    steps = list(rollout.run_episode(MutatingEnv(), select_action, seed=7))
    assert steps[0].info == {"seed": 7}
    assert [step.length for step in steps] == [0, 1, 2, 3]
    assert [step.reward for step in steps] == [0, 2, 4, 6]
    assert [step.episode_return for step in steps] == [0, 2, 6, 12]
    assert [step.done for step in steps] == [False, False, False, True]
    assert steps[-1].terminated is True


def test_run_episode_stops_at_max_steps_without_truncating():
    *_, last = rollout.run_episode(MutatingEnv(), select_action, max_steps=2)
    assert last.length == 2
    assert not last.done


@pytest.mark.parametrize(("max_steps", "expected"), [(2, [0, 2]), (9, [0, 3])])
def test_run_episode_can_skip_intermediate_steps(max_steps, expected):
    steps = rollout.run_episode(MutatingEnv(), select_action, 0, max_steps, skip_intermediate=True)
    assert [step.length for step in steps] == expected


def test_run_episode_copies_what_the_environment_mutates():
    steps = list(rollout.run_episode(MutatingEnv(), select_action, copy=True))
    assert [step.observation.item() for step in steps] == [0, 1, 2, 3]
    assert [step.action.item() for step in steps[1:]] == [5, 6, 7]


def test_get_time_limit_is_the_step_at_which_gymnasium_truncates():
    env = TimeLimit(MutatingEnv(), 2)
    *_, last = rollout.run_episode(env, select_action)
    assert last.truncated
    assert rollout.get_time_limit(env) == last.length


@pytest.mark.parametrize(
    ("make_env", "expected"),
    [
        (MutatingEnv, rollout.DEFAULT_MAX_EPISODE_STEPS),
        (lambda: gym.make("CartPole-v1"), 500),
        (lambda: TimeLimit(gym.make("CartPole-v1"), 30), 30),
        (lambda: TimeLimit(gym.make("CartPole-v1"), 900), 500),
    ],
)
def test_get_max_episode_steps_returns_the_lowest_limit(make_env, expected):
    assert rollout.get_max_episode_steps(make_env()) == expected
