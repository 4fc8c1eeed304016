"""Create an agent from a log, with no environment."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from somrl.agents import BaseAgent, ReplayAgent, get_agent_class
from somrl.agents.factory import AUTO, resolve_agent_name, split_settings, wrap_env
from somrl.common.settings import Seed, resolve_seed, validate_value
from somrl.offline.dataset import Dataset, DatasetLike
from somrl.offline.placeholder_env import PlaceholderEnv
from somrl.offline.reading import read_dataset
from somrl.training.env_context import Env, Task

MAX_SLOPE_FEATURES = 128


def train_from_dataset(
    dataset: DatasetLike,
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    seed: int | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
    **settings: Any,
) -> BaseAgent:
    """Learn a policy from logged steps, and estimate its return on held-out episodes.

    The policy improves on the log where the log supports that, and imitates it elsewhere.

    Args:
        dataset: A CSV path, a data frame, a mapping of arrays or a Minari dataset, with a row for
            each step in time order. Columns named action, reward, terminated, truncated and
            episode have those roles, and the others are features.
        observation_space: By default, a Box of the features.
        action_space: By default, discrete for texts or a few integers, and else the logged range.
        seed: Seed of the maps and the fits. By default, a random one.
        rename: A new name for some of the columns, such as `{"valve": "action"}`.
        drop: Columns to ignore.
        **settings: As in `train`, without those of `learn`.

    Returns:
        An agent with a `dataset_report` and no environment. `set_env` lets it train on.

    Raises:
        TypeError: If `dataset` has none of those types.
        ValueError: If a setting or the log is invalid, or the log has fewer than 100 rows.
    """
    seed = resolve_seed(validate_value("seed", seed, Seed))
    steps = read_dataset(dataset, observation_space, action_space, rename, drop)
    env = PlaceholderEnv(steps.observation_space, steps.action_space)
    name = resolve_agent_name(env, settings.pop("agent", AUTO))
    quantiser = settings.pop("quantiser", None)
    agent_settings, quantiser_settings = split_settings(settings, name, quantiser)
    agent = make_fitted_agent(steps, env, seed, name, agent_settings, quantiser, quantiser_settings)
    saved = agent.to_saved()
    return agent.from_saved(saved, Task.from_saved(saved))  # without the placeholder


def make_fitted_agent(
    dataset: Dataset,
    env: Env,
    seed: int | None,
    agent_name: str,
    agent_settings: dict[str, Any],
    quantiser: str | None,
    quantiser_settings: dict[str, Any],
) -> BaseAgent:
    """Return an agent for `env` that has learnt from `dataset`. Compare `make_agent`."""
    cls = get_agent_class(agent_name)
    env = wrap_env(env, seed, quantiser, quantiser_settings, cls, len(dataset.rewards))
    defaults: dict[str, Any] = {"seed": seed}
    if (
        issubclass(cls, ReplayAgent)
        and spaces.flatdim(dataset.observation_space) <= MAX_SLOPE_FEATURES
    ):
        defaults["slopes"] = True  # a log cannot correct a policy's errors, so precision matters
    agent = cls(env, **defaults | cls.validate_settings(agent_settings))
    agent.task.rename(dataset.feature_names, dataset.action_names)
    agent.fit_dataset(dataset, hold_out=True)
    return agent
