import pytest

from somrl.experiments.baselines import zoo
from somrl.experiments.comparison.resolution import resolve_entries


@pytest.mark.parametrize(
    ("environment", "contender", "expected"),
    [
        ({}, {}, "tuned"),
        ({}, {"agent": "stable_baselines3:PPO", "settings": {"gamma": 0.98}}, "tuned"),
        ({"id": "CartPole-v0"}, {}, "tuned for v1"),
        ({}, {"settings": {"gamma": 0.5}}, "untuned"),
        ({}, {"copies": 4}, "untuned"),
        ({}, {"quantiser": "grid"}, "untuned"),
        ({}, {"published_settings": False}, "untuned"),
        ({"args": {"sutton_barto_reward": True}}, {}, "untuned"),
        ({"wrappers": ["custom_components:ScaledReward"]}, {}, "untuned"),
        ({"id": "FrozenLake-v1"}, {}, "untuned"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_tuning_status_requires_published_settings_on_their_task(
    make_experiment, environment, contender, expected
):
    task, settings = {"id": "CartPole-v1"} | environment, {"agent": "ppo"} | contender
    [entry] = resolve_entries(make_experiment(environments=[task], contenders=[settings]))
    assert zoo.get_tuning_status(entry.config).label == expected
