"""The benchmarks' use of internal names, which no type checker covers."""

import importlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import somrl

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def ablation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    return importlib.import_module("benchmarks.ablation")


def compute_values(env_id, **settings):
    agent = somrl.train(env_id, 1_500, seed=0, model_steps=0, **settings)
    return agent.q_values(gym.make(env_id).reset(seed=0)[0])


@pytest.mark.parametrize(
    ("name", "component", "env_id"),
    [
        ("action decay", "agent", "Pendulum-v1"),
        ("learnt noise", "agent", "Pendulum-v1"),
        ("whitening", "quantiser", "CartPole-v1"),
    ],
)
def test_ablation_subclass_changes_learning(ablation, name, component, env_id):
    """An override of a renamed attribute or hook would silently ablate nothing."""
    ablated = compute_values(env_id, **{component: ablation.ABLATIONS[name][component]})
    assert not np.array_equal(ablated, compute_values(env_id))
