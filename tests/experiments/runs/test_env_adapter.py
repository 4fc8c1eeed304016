"""Contenders on an environment with reused buffers, reward arrays and action masks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from somrl.experiments.baselines.sb3 import SB3Learner
from somrl.experiments.comparison.resolution import resolve_entries
from somrl.experiments.runs.env_adapter import EnvAdapter
from somrl.experiments.runs.reference_returns import evaluate_random_policy

PPO_SETTINGS = {"n_steps": 8, "n_epochs": 1, "batch_size": 8, "normalize": False}


class BufferedEnv(gym.Env):
    """Returns reward 1 for each of 4 steps. With a `mask_source`, it raises on a masked action."""

    observation_space = spaces.Box(0, 4, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, mask_source=None, reward_size=1):
        self.mask_source, self.reward = mask_source, np.ones(reward_size)
        self.observation, self.mask, self.info = np.zeros(1, np.float32), np.ones(3, np.int8), {}
        if mask_source == "method":
            self.action_masks = lambda: self.mask
        elif mask_source == "info":
            self.info["action_mask"] = self.mask

    def update_mask(self):
        self.mask[:] = np.arange(3) != self.np_random.integers(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation[0] = 0
        self.update_mask()
        return self.observation, self.info

    def step(self, action):
        assert not self.mask_source or self.mask[action], f"action {action} is masked"
        self.observation += 1
        self.update_mask()
        return self.observation, self.reward, False, bool(self.observation[0] == 4), self.info


@pytest.fixture(autouse=True)
def register_env(monkeypatch):
    spec = EnvSpec("Buffered-v0", BufferedEnv, max_episode_steps=4, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)


@pytest.mark.parametrize("mask_source", ["info", "method"])
def test_random_policy_and_linear_search_send_no_masked_action(run_comparison, mask_source):
    assert evaluate_random_policy(BufferedEnv(mask_source)).mean_return == 4
    task = {"id": "Buffered-v0", "args": {"mask_source": mask_source}}
    comparison = run_comparison(
        environments=[task], contenders=["linear-search"], seeds=1, steps=200
    )
    assert comparison.failed == []
    assert comparison.runs[0]["mean_return"] == 4


def test_sb3_map_fitting_sends_no_masked_action(make_experiment):
    task = {"id": "Buffered-v0", "args": {"mask_source": "method"}}
    [entry] = resolve_entries(make_experiment(environments=[task], contenders=["ppo+som"]))
    assert SB3Learner(entry.config)._fit_maps(50) == 50


@pytest.mark.parametrize(
    ("copies", "args"), [(1, {}), (2, {}), (2, {"vectorization_mode": "sync"})]
)
def test_reward_arrays_are_read_in_training_and_evaluation(run_comparison, copies, args):
    contenders = [{"agent": "ppo", "settings": PPO_SETTINGS}, {"agent": "q-learning"}]
    comparison = run_comparison(
        environments=[{"id": "Buffered-v0", "args": args}],
        contenders=[contender | {"copies": copies} for contender in contenders],
        seeds=1,
        steps=16,
    )
    assert comparison.failed == []
    assert [row["mean_return"] for row in comparison.runs] == [4, 4]


def test_env_adapter_rejects_reward_vector(run_comparison):
    task = {"id": "Buffered-v0", "args": {"reward_size": 2}}
    [failure] = run_comparison(environments=[task], contenders=["linear-search"], seeds=1).failed
    assert "reward has shape (2,)" in failure["error"]


def test_env_adapter_keeps_final_observation_of_reused_buffer(make_experiment):
    contender = {"agent": "ppo", "copies": 1, "settings": PPO_SETTINGS}
    [entry] = resolve_entries(make_experiment(environments=["Buffered-v0"], contenders=[contender]))
    envs = SB3Learner(entry.config)._make_vec_env()
    envs.reset()
    infos = [envs.step(np.zeros(1, int))[3][0] for _ in range(5)]
    assert infos[3]["terminal_observation"] == [4]
    assert "episode" not in infos[4]


def test_env_adapter_protects_action_from_mutation():
    env = gym.wrappers.TransformAction(BufferedEnv(), lambda action: action.fill(0), None)
    adapter, action = EnvAdapter(env), np.ones(1)
    adapter.reset()
    adapter.step(action)
    assert action == [1]
