"""Rewards, masks, `info` and observations in the forms that real environments return."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import TransformReward

import somrl
from somrl.training.env_io import get_action_mask, read_reward


@pytest.mark.parametrize("reward", [2, 2.0, np.float32(2), np.array(2), [2], np.float32([[2]])])
def test_read_reward_accepts_one_number(reward):
    assert read_reward(reward) == 2.0
    assert type(read_reward(reward)) is float


@pytest.mark.parametrize("reward", [np.zeros(2), [], None, np.nan, [np.inf], {"a": 1}])
def test_read_reward_rejects_anything_else(reward):
    with pytest.raises(ValueError, match="reward"):
        read_reward(reward)


def test_train_gives_the_same_results_for_an_array_reward():
    def make_env():
        return TransformReward(gym.make("Line-v0"), lambda reward: np.array([reward]))

    agent, expected = somrl.train(make_env(), 700, seed=0), somrl.train("Line-v0", 700, seed=0)
    np.testing.assert_array_equal(agent.a.array, expected.a.array)
    np.testing.assert_array_equal(
        somrl.evaluate(agent, make_env(), 3).returns,
        somrl.evaluate(agent, gym.make("Line-v0"), 3).returns,
    )


class MaskedEnv(gym.Env):
    """Masks its best action, 2, at levels above 0.5. Reuses its `info` and observation."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.level, self.info, self.episode_count = np.zeros(1, np.float32), {}, 0

    def action_masks(self):
        return [True, True, self.level[0] <= 0.5]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level[0], self.step_count = self.np_random.random(), 0
        self.episode_count += 1
        self.info["is_success"] = False
        return self.level, self.info

    def step(self, action):
        assert self.action_masks()[action]
        self.level[0] = self.np_random.random()
        self.step_count += 1
        self.info["is_success"] = self.episode_count % 5 > 1
        return self.level, float(action), self.step_count == 4, False, self.info


def test_evaluate_counts_successes_in_a_reused_info():
    assert somrl.evaluate(lambda _: 0, MaskedEnv(), 10).success_rate == 0.6


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_train_uses_the_action_masks_method(mode):
    env = gym.vector.SyncVectorEnv([MaskedEnv] * 2, autoreset_mode=mode) if mode else MaskedEnv()
    agent = somrl.train(env, 1_500, seed=0, gamma=0)
    optimum = somrl.evaluate(lambda level: 1 + (level[0] <= 0.5), MaskedEnv(), 100).mean_return
    assert somrl.evaluate(agent, gym.Wrapper(MaskedEnv()), 100).mean_return > 0.98 * optimum


def test_evaluate_passes_masks_to_a_maskable_policy():
    class MaskablePolicy:
        def predict(self, observation, deterministic, action_masks=None):
            return np.flatnonzero(action_masks)[-1], None

    assert somrl.evaluate(MaskablePolicy(), MaskedEnv(), 100).mean_return > 5.5


@pytest.mark.parametrize(
    ("action_space", "flags", "expected"),
    [
        (spaces.MultiDiscrete([2, 2]), [1, 0, 1, 1], [[1, 0], [1, 1]]),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], [0, 1, 2]),
    ],
)
def test_get_action_mask_converts_concatenated_masks(action_space, flags, expected):
    env = MaskedEnv()
    env.action_space, env.action_masks = action_space, lambda: np.array(flags, bool)
    np.testing.assert_array_equal(get_action_mask(env, {}), expected)


@pytest.mark.parametrize("map_count", [1, 4])
def test_predict_accepts_integers_in_a_float_space(map_count):
    agent = somrl.train("CartPole-v1", 600, seed=0, maps=map_count)
    observation = np.array([1, 0, 0, 2])
    np.testing.assert_array_equal(agent.q_values(observation), agent.q_values(1.0 * observation))
    with pytest.raises(ValueError, match="map indices"):
        agent.predict(agent.env.reset()[0])
