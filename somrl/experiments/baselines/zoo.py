"""The baselines' hyperparameters: published ones where a task has them, else general ones."""

import re
import tomllib
from copy import deepcopy
from importlib.resources import files
from typing import Any, NamedTuple

from somrl.experiments.baselines.registry import BASELINES
from somrl.experiments.runs.config import RunConfig

PUBLISHED = tomllib.loads(files(__package__).joinpath("zoo.toml").read_text(encoding="utf-8"))
SHORT_NAMES = {path: name for name, path in BASELINES.items()}


def _remove_budget(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != "steps"}


# The library's defaults suit Atari's millions of steps (DQN), update too rarely for a short run
# (PPO), or do not explore (TD3). DQN, TRPO and ARS use values that the zoo shares between tasks.
GENERAL: dict[str, dict[str, Any]] = {
    "dqn": _remove_budget(PUBLISHED["dqn"]["Acrobot-v1"]),
    "ppo": {"copies": 8, "n_steps": 128, "batch_size": 128, "learning_rate": 1e-3}
    | {"normalize": True},
    "a2c": {"copies": 8, "normalize": True},
    "trpo": _remove_budget(PUBLISHED["trpo"]["LunarLanderContinuous-v3"]),
    "ars": _remove_budget(PUBLISHED["ars"]["Acrobot-v1"]),
    "td3": {"noise_type": "normal", "noise_std": 0.1},
}


class TuningStatus(NamedTuple):
    """Whether a baseline's hyperparameters were tuned for its task, and their source."""

    label: str  # "tuned", "tuned for v4" or "untuned"
    reason: str


def get_hyperparameters(agent: str, env_id: str, published: bool = True) -> dict[str, Any]:
    """Return the values that replace the library's defaults, with any `steps` and `copies`."""
    agent = SHORT_NAMES.get(agent, agent)
    task = published and _find_published_task(agent, env_id)
    return deepcopy(PUBLISHED[agent][task] if task else GENERAL.get(agent, {}))


def get_tuning_status(config: RunConfig) -> TuningStatus:
    """Classify a baseline by the hyperparameters that it ran with, whatever its label."""
    agent = SHORT_NAMES.get(config.agent, config.agent)
    used = config.agent_settings | {"copies": config.copies}
    task = _find_published_task(agent, config.env)
    if not task or used != {"copies": 1} | _remove_budget(PUBLISHED[agent][task]):
        if used != {"copies": 1} | GENERAL.get(agent, {}):
            return TuningStatus("untuned", "custom settings")
        return TuningStatus("untuned", f"{'general' if agent in GENERAL else 'default'} settings")
    source = "the best of a small search" if "/" in task else "RL Baselines3 Zoo's settings"
    reason = f"{source} for {PUBLISHED[agent][task]['steps']:,} steps of {task}"
    module, _, name = config.env.rpartition(":")
    is_custom_env = module.partition(".")[0] not in ("", "gymnasium", "somrl")
    if is_custom_env or config.env_args or config.wrappers or config.quantiser:
        return TuningStatus("untuned", f"{reason}, which is modified here")
    return TuningStatus("tuned" if name == task else f"tuned for {task.rpartition('-')[2]}", reason)


def _find_published_task(agent: str, env_id: str) -> str | None:
    """Return the id of the version of `env_id` that has published hyperparameters."""
    name = re.sub(r"-v\d+$", "", env_id.rpartition(":")[2])
    tasks = PUBLISHED.get(agent, ())
    return next((task for task in tasks if task.rpartition("-")[0] == name), None)
