import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from toy_envs import Tracking

import somrl
from somrl.tabular.transitions import TERMINATED, TRUNCATED


def measure_error(agent, env):
    x = np.linspace(-1, 1, 100)
    return env.compute_error(agent.predict(x[:, None], deterministic=True)[0], x).mean()


@pytest.mark.parametrize("num_envs", [1, 4])
def test_fixed_length_termination_learns_as_truncation(num_envs):
    env = Tracking() if num_envs == 1 else gym.vector.SyncVectorEnv([Tracking] * num_envs)
    agent = somrl.train(env, 6_000, seed=0)
    truncated_agent = somrl.train(Tracking(terminates=False), 6_000, seed=0)
    assert agent.effective_gamma == truncated_agent.effective_gamma
    assert measure_error(agent, Tracking()) < measure_error(truncated_agent, Tracking()) + 0.03
    assert TERMINATED not in agent.replay_buffer.step_type


@pytest.mark.parametrize(
    "settings",
    [
        {"length": 1},
        {"clock": lambda step: [step]},
        {"clock": lambda step: [step % 4, step // 4 % 4, step // 16]},
        {"clock": lambda step: [np.sin(step / 7), np.cos(step / 7)]},
    ],
)
def test_observable_termination_stays_terminal(settings):
    agent = somrl.train(Tracking(**settings), 700, seed=0)
    assert agent.hidden_time_limit == 0
    assert TRUNCATED not in agent.replay_buffer.step_type


@pytest.mark.parametrize(("has_clock", "expected"), [(False, 10), (True, 0)])
def test_discrete_states_are_tested_for_clock(has_clock, expected):
    episode = [(step if has_clock else step % 2, 1.0, step == 10, False) for step in range(1, 11)]
    agent = somrl.train(toy_envs.Scripted(episode * 60, states=11), 600, seed=0)
    assert agent.hidden_time_limit == expected


def make_episodes(lengths):
    steps = [(0, 1.0, step == length - 1, False) for length in lengths for step in range(length)]
    return toy_envs.Scripted(steps)


def test_time_limit_is_detected_among_real_terminations():
    lengths = [70, 9, 70, 31] * 4
    agent = somrl.train(make_episodes(lengths), sum(lengths), seed=0)
    assert np.bincount(agent.replay_buffer.step_type.ravel())[[TRUNCATED, TERMINATED]].tolist() == [
        8,
        8,
    ]


def test_longer_episode_restores_terminations():
    agent = somrl.train(make_episodes([200] * 3 + [201]), 600, seed=0)
    assert agent.hidden_time_limit == 200
    agent.learn(201)
    assert (agent.hidden_time_limit, np.sum(agent.replay_buffer.step_type == TERMINATED)) == (0, 4)


def test_detectors_resume_bit_for_bit(tmp_path):
    settings = {"seed": 0, "budget": 1_600}
    expected = somrl.train(Tracking(offset=500), 1_600, **settings)
    somrl.train(Tracking(offset=500), 800, **settings).save(tmp_path / "agent.somrl")
    resumed = somrl.load(tmp_path / "agent.somrl", env=Tracking(offset=500)).learn(800)
    np.testing.assert_array_equal(resumed.q_values([0.5]), expected.q_values([0.5]))


@pytest.mark.parametrize("clock", [None, lambda step: [step]])
def test_final_reward_is_learnt(clock):
    class FinalReward(Tracking):
        def sample_observation(self):
            self.x = self.x if self.step_count else self.np_random.uniform(-1, 1)
            return np.array([self.x, *self.clock(self.step_count)])

        def step(self, action):
            self.x += 0.3 * float(action[0])
            observation, _, terminated, truncated, info = super().step(action)
            return observation, -abs(self.x + 0.4) * terminated, terminated, truncated, info

    env = FinalReward(length=8, clock=clock)
    assert somrl.evaluate(somrl.train(env, 6_000, seed=0), env, 30).mean_return > -0.15
