import gc
import weakref

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from toy_envs import Sampled, Scripted

import somrl


@pytest.mark.parametrize(
    ("agent_class", "exponent"), [(somrl.ActorCritic, 15), (somrl.ReplayQLearning, 5)]
)
def test_policy_average_matches_hand_computation(agent_class, exponent):
    env = toy_envs.Sampled(spaces.Discrete(3), spaces.Box(-1, 1, (1,)))
    agent = agent_class(env, replays=0, budget=1000, seed=0).learn(320)
    _, policy, mean = agent.get_replay_tables()
    policy.array[...] = 1
    agent.learn(32)
    np.testing.assert_allclose(mean.array, 1 - (320 / 352) ** exponent)


@pytest.mark.parametrize(
    ("features", "actions", "settings", "expected"),
    [
        (6, 2, {}, False),
        (7, 2, {}, True),
        (7, 2, {"slopes": False}, False),
        (7, 65, {}, False),
        (129, 2, {}, False),
        (7, 2, {"maps": 1}, False),
        (7, 2, {"quantiser": "tiles"}, False),
        (7, 2, {"hierarchy": [[0, 1, 2], [3, 4, 5, 6]]}, False),
    ],
)
def test_slopes_default_depends_on_task(features, actions, settings, expected):
    env = toy_envs.Sampled(spaces.Box(0, 1, (features,)), spaces.Discrete(actions))
    assert somrl.train(env, 1, seed=0, **settings).slopes is expected


def test_replay_q_with_slopes_learns_and_saves(tmp_path):
    somrl.train("Line-v0", 3000, seed=0, slopes=True).save(tmp_path / "agent")
    agent = somrl.load(tmp_path / "agent")
    assert agent.v.slopes.any()
    assert somrl.evaluate(agent, gym.make("Line-v0")).mean_return > toy_envs.LINE_SOLVED


def test_replay_q_calls_overridden_update_for_each_transition():
    class Recorder(somrl.ReplayQLearning):
        def update(self, step):
            rewards.append(step.reward)

    rewards = []
    agent = Recorder(Scripted([(0, reward, False, False) for reward in range(40)])).learn(40)
    assert rewards == list(range(40))
    assert agent.v.array.any()


def test_actor_critic_rejects_subclass_with_update():
    class Custom(somrl.ActorCritic):
        def update(self, step): ...

    with pytest.raises(TypeError, match="never be called"):
        Custom(Sampled(spaces.Discrete(2), spaces.Box(-1, 1)))


def test_replay_buffer_is_freed_without_garbage_collection():
    gc.disable()
    try:
        buffer = weakref.ref(somrl.ReplayQLearning(Sampled(spaces.Discrete(2))).replay_buffer)
        assert buffer() is None
    finally:
        gc.enable()
