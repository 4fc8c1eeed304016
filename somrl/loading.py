"""Load an agent, an exported policy or a map from a file."""

import os
from typing import Any

from somrl.agents import BaseAgent, BasePolicy, TablePolicy
from somrl.agents.policy import CANNOT_LEARN_MESSAGE
from somrl.common.serialisation import SaveFileError, find_subclass, read_archive
from somrl.training.env_context import Env, Task
lazy from somrl.som.estimator import BaseSOM


def load(path: str | os.PathLike, env: Env | None = None) -> Any:
    """Load a `.somrl` file. It executes no code from the file, and imports no module for it.

    Args:
        path: A file from `save` or `somrl.export`.
        env: An environment to continue training in, with or without `SOMObservation`. The agent
            uses its own maps in either case.

    Returns:
        The agent, the map, or the `TablePolicy`, which is also what an export loads as.

    Raises:
        SaveFileError: If the file is damaged, needs a class that is not imported, or does not
            match `env`.
    """
    with read_archive(path) as saved:
        if "map" in saved:
            return BaseSOM.from_saved(saved["map"])
        if "policy" in saved:
            if env is not None:
                raise SaveFileError(f"{CANNOT_LEARN_MESSAGE}, or omit `env` to predict")
            return TablePolicy.from_saved(saved)
        if not saved.keys() & {"agent", "table_policy"} and "indexer" in saved:
            raise SaveFileError("it holds a wrapper's maps: use SOMObservation(env, maps=path)")
        task = Task.from_saved(saved)
        if env is not None:
            try:
                task.attach(env)
            except (ValueError, TypeError) as error:
                raise SaveFileError(error) from None
        if "table_policy" in saved:
            return TablePolicy.from_state(saved["table_policy"], task)
        cls = find_subclass(BaseAgent, saved["agent"]["class"])  # type: ignore[type-abstract]
        return cls.from_saved(saved, task)


def load_policy(path: str | os.PathLike, env: Env | None = None) -> BasePolicy:
    """Load an agent or an exported policy, or raise `ValueError` for a map."""
    policy = load(path, env)
    if not isinstance(policy, BasePolicy):
        raise ValueError(f"{path} holds a map, not an agent")
    return policy
