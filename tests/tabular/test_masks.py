import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList

import somrl
from somrl.agents import AGENTS
from somrl.tabular.actions import DiscreteActions


class MaskChecker(gym.Wrapper):
    """Fails on an action that the mask forbade."""

    def reset(self, **arguments):
        observation, self.info = self.env.reset(**arguments)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *result, self.info = self.env.step(action)
        return *result, self.info


TAXI = max(name for name in gym.registry if name.startswith("Taxi"))


@pytest.mark.parametrize(
    "name", sorted(AGENTS.keys() - {"actor-critic", "neighbourhood-q", "action-map-q"})
)
def test_masks_apply_in_training_and_evaluation(name):
    agent = AGENTS[name](MaskChecker(gym.make(TAXI)), hold=5, seed=0).learn(600)
    assert somrl.evaluate(agent, MaskChecker(gym.make(TAXI)), 2).mean_return >= -200


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_masks_apply_in_vector_envs(mode):
    envs = gym.vector.SyncVectorEnv([lambda: MaskChecker(gym.make(TAXI))] * 3, autoreset_mode=mode)
    assert somrl.QLearning(envs, seed=0).learn(3000).episodes >= 12


def test_predict_uses_cached_masks_by_default():
    env = gym.make(TAXI)
    agent = somrl.QLearning(env, seed=0).learn(5000)
    visited = np.flatnonzero(agent.visits.array[0].sum(axis=1))
    for state, action in zip(visited, agent.predict(visited, deterministic=True)[0], strict=True):
        assert env.unwrapped.action_mask(state)[action]


def make_wrapped_env(env=None, **settings):
    return somrl.SOMObservation(env or gym.make("Line-v0"), seed=0, **settings)


class TupleMasked(toy_envs.Sampled):
    """Allows only the action (1, 0) or (1, 2)."""

    mask = np.int8([0, 1]), np.int8([1, 0, 1])

    def __init__(self):
        super().__init__(spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([2, 3]))

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": self.mask}

    def step(self, action):
        assert action.tolist() in ([1, 0], [1, 2])
        return *super().step(action)[:4], {"action_mask": self.mask}


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_tuple_masks_work_in_every_autoreset_mode(mode, as_list):
    envs = make_wrapped_env(gym.vector.SyncVectorEnv([TupleMasked] * 3, autoreset_mode=mode))
    agent = somrl.QLearning(DictInfoToList(envs) if as_list else envs, seed=0).learn(600)
    assert agent.episodes >= 57
    assert somrl.evaluate(agent, TupleMasked(), 2).lengths.tolist() == [10, 10]


@pytest.mark.parametrize(
    ("space", "mask", "columns"),
    [
        (spaces.MultiDiscrete([2, 2]), (np.int8([1, 0]), np.int8([0, 1])), [1]),
        (spaces.MultiDiscrete([2, 2]), np.int8([1, 0, 0, 1]), [0, 3]),
        (spaces.MultiDiscrete([[2], [2]]), ((np.int8([0, 1]),), (np.int8([1, 1]),)), [2, 3]),
        (spaces.MultiBinary(2), np.int8([2, 1]), [1, 3]),
    ],
)
def test_read_mask_returns_expected_columns(space, mask, columns):
    assert np.flatnonzero(DiscreteActions(space).read_mask(mask, 1)).tolist() == columns
