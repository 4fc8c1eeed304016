"""The short names of built-in contenders, and conversion between objects and `module:Name`."""

from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from somrl.common.registry import import_object

BASELINES = {
    "dqn": "stable_baselines3:DQN",
    "ppo": "stable_baselines3:PPO",
    "a2c": "stable_baselines3:A2C",
    "trpo": "sb3_contrib:TRPO",
    "ars": "sb3_contrib:ARS",
    "sac": "stable_baselines3:SAC",
    "td3": "stable_baselines3:TD3",
}
PLANNERS = {
    "potential-field": "somrl.envs.planner:PotentialField",
    "dynamic-window": "somrl.envs.dynamic_window:DynamicWindow",
}


def expand_name(name: str) -> str:
    """Return the `module:Name` of a baseline or a planner, and any other `name` unchanged."""
    return (BASELINES | PLANNERS).get(name, name)


def import_agent(agent: object) -> Any:
    """Import `agent` if it is a name, and otherwise return it unchanged."""
    return import_object(expand_name(agent), "agent") if isinstance(agent, str) else agent


def get_import_name(value: Any) -> str | None:
    """Return the `module:Name` that imports `value`, or None if there is none."""
    with suppress(ImportError, AttributeError, ValueError):
        name = f"{value.__module__}:{value.__qualname__}"
        if resolve_name(name) is value:
            return name
    return None
