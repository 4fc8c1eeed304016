import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import somrl
from somrl.training.action_space import get_action_space


def make_pendulum():
    return gym.make("Pendulum-v1")


def make_clipped():
    return wrappers.ClipAction(make_pendulum())


def make_nested():
    return wrappers.RecordEpisodeStatistics(wrappers.ClipAction(make_clipped()))


CLIPPED_FACTORIES = {
    "single": make_clipped,
    "nested": make_nested,
    "sync": lambda: gym.vector.SyncVectorEnv([make_nested] * 2),
    "async": lambda: gym.vector.AsyncVectorEnv(
        [lambda: wrappers.RecordEpisodeStatistics(make_clipped())]
    ),
    "vector": lambda: wrappers.vector.NormalizeReward(
        wrappers.vector.ClipAction(gym.vector.SyncVectorEnv([make_pendulum] * 2))
    ),
}


@pytest.mark.parametrize("name", CLIPPED_FACTORIES)
def test_clip_action_has_inner_bounds(name):
    env = CLIPPED_FACTORIES[name]()
    assert get_action_space(env) == spaces.Box(-2, 2, (1,))
    env.close()


def test_rescaled_bounds_beneath_clip_action_are_used():
    env = wrappers.RescaleAction(make_pendulum(), np.float32(0), np.float32(1))
    assert get_action_space(wrappers.ClipAction(env)) == spaces.Box(0, 1, (1,))


def test_transform_above_clip_action_keeps_declared_bounds():
    env = wrappers.TransformAction(make_clipped(), lambda action: action / 10, None)
    assert get_action_space(env) == env.action_space


@pytest.mark.parametrize("name", ["single", "sync", "vector"])
def test_training_under_clip_action_uses_inner_bounds(name):
    agent = somrl.train(CLIPPED_FACTORIES[name](), 100, seed=0)
    assert agent.task.action_space == spaces.Box(-2, 2, (1,))
