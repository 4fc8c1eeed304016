import numpy as np
import pytest
from gymnasium.spaces import Box

from somrl.experiments.comparison.resolution import resolve_entries


def test_resolve_entries_uses_equal_budgets_unless_published(make_experiment):
    settings = {"environments": ["MountainCar-v0"], "contenders": ["replay-q", "dqn", "ppo"]}
    assert [entry.config.steps for entry in resolve_entries(make_experiment(**settings))] == [
        600
    ] * 3
    published = [
        entry.config
        for entry in resolve_entries(make_experiment(baseline_steps="published", **settings))
    ]
    assert [(config.steps, config.copies) for config in published] == [
        (600, 1),
        (120_000, 1),
        (10**6, 16),
    ]


def test_resolve_entries_rejects_normalisation_in_training_only(make_experiment, monkeypatch):
    monkeypatch.setattr("custom_components.Corridor.observation_space", Box(-np.inf, np.inf, (2,)))
    task = {
        "id": "custom_components:Corridor-v0",
        "wrappers": ["NormalizeObservation"],
        "eval_wrappers": [],
    }
    with pytest.raises(ValueError, match="normalising"):
        resolve_entries(make_experiment(environments=[task]))
