"""Collecting several steps per rollout does not change what an agent learns."""

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl


def train_agent(make_env, steps, callback=(), **settings):
    env = somrl.SOMObservation(make_env(), maps=4, shape=(4, 4), seed=0)
    return somrl.ReplayQLearning(env, seed=0, **settings).learn(steps, callback=callback)


def make_endless_env():
    env = toy_envs.Sampled(spaces.Box(0, 1, (2,)), endless=True)
    return gym.wrappers.TransformReward(env, lambda _: -1.0)


@pytest.mark.parametrize("every", [1, 7])
@pytest.mark.parametrize(
    "make_env",
    [lambda: gym.make("MountainCar-v0"), lambda: gym.make("CartPole-v1"), make_endless_env],
)
def test_collector_results_do_not_depend_on_callbacks(make_env, every):
    call_steps = []
    recorder = somrl.Every(every, lambda agent: call_steps.append(agent.steps))
    interrupted, expected = (train_agent(make_env, 3400, callback) for callback in (recorder, ()))
    assert call_steps == list(range(every, 3401, every))
    assert expected.generation >= 2
    np.testing.assert_array_equal(interrupted.a.array, expected.a.array)
    np.testing.assert_array_equal(interrupted.replay_buffer.action, expected.replay_buffer.action)
    np.testing.assert_array_equal(interrupted.visits.array, expected.visits.array)


class RepeatAction(gym.Wrapper):
    def step(self, action):
        return [self.env.step(action) for _ in range(3)][-1]


def test_collector_leaves_no_stale_index_after_a_refit_within_a_rollout():
    env = somrl.SOMObservation(make_endless_env(), seed=0)
    agent = somrl.ReplayQLearning(RepeatAction(env), seed=0).learn(600)
    features, indices = agent.replay_buffer.features[0, :601], agent.replay_buffer.indices[0, :601]
    assert agent.generation == 1
    np.testing.assert_array_equal(indices, env.quantiser.encode(features))


def test_collector_accepts_a_one_element_reward():
    def make_env():
        return gym.wrappers.TransformReward(gym.make("Line-v0"), lambda reward: np.array([reward]))

    assert set(train_agent(make_env, 100).replay_buffer.reward.ravel()) == {0, -1}


def test_collector_names_the_step_of_a_non_finite_reward():
    with pytest.raises(ValueError, match="not finite after step 44: nan"):
        train_agent(lambda: gym.make("Line-v0", nan_at=45), 100)
