from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from somrl.experiments.baselines.sb3_vec_env import VecEnvAdapter


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("limit", [4, 500])
def test_vec_env_adapter_matches_single_env_episodes(mode, limit):
    make_env = partial(gym.make, "CartPole-v1", max_episode_steps=limit)
    single, envs = (
        make_env(),
        VecEnvAdapter(gym.vector.SyncVectorEnv([make_env] * 2, autoreset_mode=mode)),
    )
    envs.seed(3)
    envs.reset()
    single.reset(seed=4)
    for _ in range(2):
        length, done, episode_return, dones = 0, False, 0, [False] * 2
        while not done:
            last, _, terminated, truncated, _ = single.step(0)
            length, done = length + 1, terminated or truncated
        while not dones[1]:
            observations, rewards, dones, infos = envs.step(np.zeros(2, int))
            episode_return += rewards[1]
        assert infos[1]["episode"] == {"r": episode_return, "l": length}
        assert episode_return == length
        assert infos[1]["TimeLimit.truncated"] == (limit == 4)
        assert (infos[1]["terminal_observation"] == last).all()
        assert (observations[1] == single.reset()[0]).all()
