import gymnasium as gym
import numpy as np
import pytest

import somrl

FAILURE, SUCCESS = ([0.1] * 99 + [-1], True), ([0.1] * 99 + [10], True)
STALL, SURVIVAL = ([-1, 1] * 50, False), ([0.1] * 100, False)


class Episodes(gym.Env):
    """Repeats the last of `episodes`, which are pairs (rewards, terminated)."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, *episodes):
        self.episodes = list(episodes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rewards, self.terminates = self.episodes.pop(0) if self.episodes[1:] else self.episodes[0]
        self.rewards = list(rewards)
        return np.float32(self.np_random.random(1)), {}

    def step(self, action):
        reward, observation = self.rewards.pop(0), np.float32(self.np_random.random(1))
        is_last = not self.rewards
        return observation, reward, is_last and self.terminates, is_last and not self.terminates, {}


def train_agent(env, steps=5_000, **settings):
    return somrl.train(env, steps, seed=0, epsilon=0.1, maps=1, shape=2, replays=1, **settings)


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ([FAILURE], 0.01),
        ([SUCCESS], 0.1),
        ([([-1] * 100, True)], 0.1),
        ([FAILURE, SURVIVAL], 0.1),
        ([FAILURE, STALL], 0.5),
        ([FAILURE, ([-1] * 100, False)], 0.1),  # a regulator, for which a timeout is normal
        ([STALL], 0.1),  # a task that never terminates
        ([([1], True)], 0.1),
    ],
)
def test_epsilon_follows_the_outcomes_of_episodes(episodes, expected):
    assert train_agent(Episodes(*episodes)).exploration == pytest.approx(expected, rel=1e-3)


def test_epsilon_is_unchanged_in_the_first_steps_or_if_disabled():
    assert train_agent(Episodes(FAILURE), 4_900).exploration == 0.1
    assert train_agent(Episodes(FAILURE), without=["adaptive_epsilon"]).exploration == 0.1


def test_episodes_of_sub_environments_are_not_mixed():
    env = gym.vector.SyncVectorEnv([lambda: Episodes(FAILURE)] * 3)
    assert train_agent(env).exploration == pytest.approx(0.01, rel=1e-3)


def test_adapted_epsilon_is_saved(tmp_path):
    train_agent(Episodes(FAILURE)).save(tmp_path / "agent.somrl")
    assert somrl.load(tmp_path / "agent.somrl").exploration == pytest.approx(0.01, rel=1e-3)


def test_episode_longer_than_the_buffer_counts_its_stored_steps():
    assert train_agent(Episodes(FAILURE), capacity=50).exploration == pytest.approx(0.02, rel=1e-3)
