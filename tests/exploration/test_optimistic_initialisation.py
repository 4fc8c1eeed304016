import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Scripted

import somrl


def test_optimism_selects_every_action():
    env = Scripted([(0, 1, True, False)] * 4, actions=4)
    somrl.QLearning(env, optimism=5, epsilon=0, seed=0).learn(4)
    assert sorted(env.taken) == [0, 1, 2, 3]


def make_line_agent(agent_class=somrl.QLearning, **settings):
    return agent_class(somrl.SOMObservation(gym.make("Line-v0"), seed=0), seed=0, **settings)


@pytest.mark.parametrize(("optimism", "start"), [(None, -8), (0, 0), (3, 3)])
def test_initial_value_follows_constant_reward(optimism, start):
    agent = make_line_agent(alpha=0, gamma=0.9, optimism=optimism).learn(1000)
    np.testing.assert_allclose(agent.q.array, start)  # 0.8 x -1 / (1 - 0.9)
    assert agent.visits.array.min() >= 0
