"""`history_length` in the single and the vector wrapper."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import somrl

SETTINGS = {"history_length": 3, "maps": 2, "shape": 2, "seed": 0}


class Squares(gym.Env):
    """Observes 100 + step^2, and overwrites the action that it is given."""

    observation_space, action_space = spaces.Box(0, 999, (1,)), spaces.Box(-9, 9, (1,))

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.float32([100]), {}

    def step(self, action):
        self.step_count, action[0] = self.step_count + 1, -9
        return np.float32([100 + self.step_count**2]), 0, self.step_count == self.length, False, {}


EXPECTED = [[100, 0, 0, 0, 0], [101, 1, 1, 0, 0], [104, 3, 2, 1, 1], [109, 5, 3, 3, 2]]


def get_step_count(features):
    return np.sqrt(features[..., :1] - 100)


def test_single_wrapper_restarts_history_on_autoreset():
    env = somrl.SOMObservation(gym.wrappers.Autoreset(Squares(3)), **SETTINGS)
    rows = [env.reset()[1]["features"]]
    for _ in range(7):
        rows.append(env.step(get_step_count(rows[-1]) + 1)[4]["features"])
    assert np.array(rows).tolist() == EXPECTED * 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_wrapper_keeps_history_of_each_sub_env(mode):
    envs = SyncVectorEnv([lambda: Squares(2), lambda: Squares(3)], autoreset_mode=mode)
    envs = somrl.SOMObservation(envs, **SETTINGS)
    features, rows = envs.reset()[1]["features"], []
    for _ in range(12):
        _, _, done, _, info = envs.step(get_step_count(features) + 1)
        if "final_obs" in info:
            rows += info["final_info"]["features"][done].tolist()
        if mode == AutoresetMode.DISABLED and done.any():
            rows += info["features"].tolist()
            info = envs.reset(options={"reset_mask": done})[1]
        features = info["features"]
        rows += features.tolist()
    assert np.unique(rows, axis=0).tolist() == EXPECTED


def test_wrapper_history_passes_check_env_and_is_in_spec_and_file(tmp_path):
    env = somrl.SOMObservation(gym.make("CartPole-v1"), **SETTINGS)
    check_env(env, skip_render_check=True)
    env.save(path := tmp_path / "maps.somrl")
    for copy in gym.make(env.spec), somrl.SOMObservation(gym.make("CartPole-v1"), maps=path):
        assert copy.reset()[1]["features"].shape == (4 + 2 * 6,)
    with pytest.raises(somrl.SaveFileError, match="expected actions"):
        other = gym.wrappers.TransformAction(gym.make("CartPole-v1"), int, spaces.Discrete(3))
        somrl.SOMObservation(other, maps=path)
