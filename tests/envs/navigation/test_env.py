import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from somrl.envs import ENV_ID

VARIANTS = [
    {},
    {"continuous": True, "guidance": "path"},
    {"world": ["workspace", "clutter"], "guidance": "path", "sparse_reward": True},
    {"drive": "differential", "world": "office", "unmapped": 2, "pedestrians": 3},
    {"drive": "differential", "continuous": True, "field_of_view": 4, "pedestrians": 2},
]
NOISY = {"sensor_noise": 0.02, "motion_noise": 0.1, "sensors": 7}


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize("settings", [*VARIANTS, NOISY], ids=str)
def test_env_passes_checkers_and_spec_round_trips(settings, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    env = gym.make(ENV_ID, **settings)
    check_env(env.unwrapped)
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env)
    restored = gym.make(type(env.spec).from_json(env.spec.to_json()))
    assert data_equivalence(env.reset(seed=1), restored.reset(seed=1), exact=True)
    hierarchy = None if "drive" in settings else ["proximity", "goal"]
    assert env.metadata.get("hierarchy") == hierarchy


def test_env_deep_copy_steps_identically():
    env = gym.make(ENV_ID, guidance="path", **NOISY)
    env.reset(seed=0)
    copied = copy.deepcopy(env)
    assert data_equivalence(env.step(1), copied.step(1), exact=True)


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_vector_env_equals_single_envs(settings):
    native = gym.make_vec(ENV_ID, 3, max_episode_steps=25, **settings)
    singles = gym.make_vec(ENV_ID, 3, "sync", max_episode_steps=25, **settings)
    assert type(native).__name__ == "NavigationVectorEnv"
    assert native.metadata["autoreset_mode"] == singles.metadata["autoreset_mode"]
    assert data_equivalence(native.reset(seed=5), singles.reset(seed=5), exact=True)
    native.action_space.seed(0)
    done_flags = []
    for _ in range(150):
        actions = native.action_space.sample()
        step = native.step(actions)
        assert data_equivalence(step, singles.step(actions), exact=True)
        done_flags.append(step[2:4])
    assert np.any(done_flags, axis=(0, 2)).all()  # both termination and truncation occurred


def test_env_runs_in_spawned_process():
    spawned = gym.make_vec(f"somrl.envs:{ENV_ID}", 1, "async", {"context": "spawn"})
    assert data_equivalence(spawned.reset(seed=3), gym.make_vec(ENV_ID).reset(seed=3), exact=True)
    spawned.close()


def test_default_spaces_match_saved_agents():
    env = gym.make(ENV_ID)
    assert {key: space.shape for key, space in env.observation_space.items()} == {
        "proximity": (24,),
        "goal": (2,),
    }
    assert env.action_space == gym.spaces.Discrete(7)
    assert gym.make(ENV_ID, continuous=True).action_space == gym.spaces.Box(-1, 1, (3,))


def test_spl_matches_analytic_value(make_text_env):
    env = make_text_env("......... " * 3, continuous=True, start=(2, 1.5, 0), goal=(4.35, 1.5))
    env.reset()
    for forward in [-1] * 5 + [1] * 15:
        assert env.spl() == 0
        arrived = env.step([forward, 0, 0])[4]["is_success"]
    assert arrived
    assert env.spl() == pytest.approx(1.95 / 4, abs=0.01)


def test_entry_point_of_stored_specs_resolves():
    entry_point = "somrl.envs.navigation:NavigationEnv"
    assert gym.spec(ENV_ID).entry_point == entry_point
    assert gym.make(gym.envs.registration.EnvSpec("Stored-v0", entry_point)).reset(seed=0)
