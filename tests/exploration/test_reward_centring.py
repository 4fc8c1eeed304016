import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from toy_envs import Tracking

import somrl


def measure_error(agent, env):
    x = np.linspace(-1, 1, 100)
    return env.compute_error(agent.predict(x[:, None], deterministic=True)[0], x).mean()


@pytest.mark.parametrize("offset", [-1e5, 300])
def test_reward_offset_does_not_change_policy(offset):
    env = Tracking(terminates=False, offset=offset, is_discrete=True)
    agent = somrl.train(env, 4_000, seed=0, gamma=0.9)
    assert measure_error(agent, env) < 0.14  # 0.125 is optimal, and a constant action gives 0.25
    assert agent.q_values([0.0]).max() == pytest.approx((offset - 0.125) / 0.1, abs=1)


def test_reward_offset_counts_if_actions_change_episode_length():
    class Quitting(toy_envs.Sampled):
        def step(self, action):
            return 0, 100 + self.np_random.random() + action, bool(action), False, {}

    agent = somrl.train(Quitting(spaces.Discrete(1)), 1_500, seed=0)
    assert agent.predict(0, deterministic=True)[0] == 0
