import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

import somrl
from somrl.training.greedy_returns import read_greedy_returns

TRAIN = "train SharedDevice-v0 --out run"


class SharedDevice(gym.Env):
    """All instances share a log and a generator, like handles of one device."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, state):
        self.state = state()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([0.5]), {}

    def step(self, action):
        self.state["steps"].append((self, int(action)))
        value = self.state["rng"].random()
        return np.array([value]), action + value, False, False, {}


@pytest.fixture
def device(monkeypatch):
    state = {"steps": [], "rng": random.Random(0)}
    spec = gym.envs.registration.EnvSpec(
        "SharedDevice-v0", SharedDevice, max_episode_steps=4, kwargs={"state": lambda: state}
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return state


def count_episodes():
    return {step: len(values) for step, values in read_greedy_returns(Path("run")).items()}


def test_evaluations_follow_training_and_do_not_change_it(cli, device):
    assert cli(f"{TRAIN} --steps 808")[0] == 0
    assert count_episodes() == {101: 10, 202: 10, 404: 20, 606: 10, 808: 100}
    envs, actions = zip(*device["steps"], strict=True)
    assert len(actions) == 808 + 4 * (100 + 20 + 50)
    assert len(set(envs[:808])) == 1

    device.update(steps=[], rng=random.Random(0))
    expected = somrl.train("SharedDevice-v0", 808, seed=0)
    assert actions[:808] == tuple(action for _, action in device["steps"])
    observations = np.linspace(0, 1, 20)[:, None]
    values = somrl.load("run/agent.somrl").q_values(observations)
    np.testing.assert_array_equal(values, expected.q_values(observations))


def test_zero_episodes_take_only_training_steps(cli, device):
    assert cli(f"{TRAIN} --steps 200 --episodes 0")[0] == 0
    assert (len(device["steps"]), count_episodes()) == (200, {})
    assert cli(f"{TRAIN} --resume --steps 300 --episodes 2")[0] == 0
    assert len(device["steps"]) == 300 + 4 * 3 * 2
    assert count_episodes() == {200: 2, 300: 2}


def test_resumed_run_keeps_evaluations_and_plots_them(cli, device):
    cli(f"{TRAIN} --steps 200 --episodes 5")
    before = read_greedy_returns(Path("run"))
    device["steps"].clear()
    cli(f"{TRAIN} --resume --steps 400 --episodes 5")
    returns = read_greedy_returns(Path("run"))
    assert count_episodes() == {25: 1, 50: 1, 100: 5, 150: 1, 200: 5, 300: 1, 400: 5}
    assert len(device["steps"]) == 200 + 4 * (5 + 5 + 1)
    np.testing.assert_array_equal(returns[200], before[200])

    (errorbar,) = somrl.plots.learning_curve("run", Figure().add_subplot()).containers
    expected = [(step, values.mean()) for step, values in returns.items()]
    np.testing.assert_allclose(errorbar.lines[0].get_xydata(), expected)


@pytest.mark.parametrize("text", ["steps,return\n5,high\n", "steps,return\n5\n", "a,b\n1,2\n"])
def test_read_greedy_returns_names_corrupt_file(tmp_path, text):
    (tmp_path / "greedy_returns.csv").write_text(text)
    with pytest.raises(ValueError, match=r"greedy_returns\.csv is corrupt"):
        read_greedy_returns(tmp_path)
