"""Select the wrapper and the agent from an environment's spaces."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod, sqrt
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from somrl.agents import BaseAgent, get_agent_class
from somrl.common.flattening import (
    MAX_FEATURES,
    drop_unsupported_entries,
    iter_leaves,
    select_entries,
)
from somrl.common.settings import Count, format_unknown_name, validate_value
from somrl.encoding.history import LAYOUT_SETTINGS, get_layout_settings, make_layout
from somrl.quantisers import MapStack, PrototypeEnsemble, RandomPrototypes, get_quantiser_class
from somrl.quantisers.ensemble import get_stepwise_defaults
from somrl.tabular.actions import DiscreteActions, count_integer_actions, is_integer_box
from somrl.training.env_context import Env, get_raw_observation_space, get_single_spaces
from somrl.training.env_io import has_sub_env_attribute
from somrl.wrappers import SOMObservation
from somrl.wrappers.base import find_wrapper

AUTO = "auto"
MAX_SMALL_TASK_FEATURES = 6
SMALL_TASK_STEPS, LARGE_TASK_STEPS = 50_000, 300_000
MAX_ENUMERATED_ACTIONS = 1_024  # of an integer Box: more columns are too slow to learn
# Discrete observations get maps if a table has many rows, too few steps to fill them, and
# features that many rows share. Maps cannot generalise over the values of one Discrete.
MIN_SPARSE_ROWS, MIN_STEPS_PER_ENTRY, MIN_ROWS_PER_FEATURE = 1_000, 8, 5
BOX_COLUMNS = 5  # the column count of a Box of actions in that rule
LEARN_KEYWORDS = "callback", "log", "progress"
NO_HISTORY = "history_length", 1


def train(
    env: str | Env, steps: int | None = None, *, seed: int | None = None, **settings: Any
) -> BaseAgent:
    """Select the maps and the agent from the spaces, and train.

    Continuous actions, and an integer Box of more than 1,024 actions, get `ActorCritic`. Other
    actions get `ReplayQLearning`. Any exception during training, `KeyboardInterrupt` included,
    propagates with the partly trained agent as its attribute `agent`.

    Args:
        env: A Gymnasium id, or a single or vector environment.
        steps: Number of environment steps. By default 50,000, or 300,000 for more than 6 features.
        seed: Seed of the maps, the agent and the episodes. By default, a random one.
        **settings: Settings of the agent or the quantiser; `agent` and `quantiser`, to select
            others by name; `history_length` and `observation_keys`, as in `SOMObservation`; and
            `callback`, `log` and `progress`, as in `Agent.learn`.

    Returns:
        The trained agent.

    Raises:
        ValueError: If a setting is unknown or invalid, or a space is not supported.
    """
    env = gym.make(env) if isinstance(env, str) else env
    steps = validate_value("steps", steps, Count | None)
    steps = steps or get_default_steps(env, settings.get("observation_keys"))
    learn_arguments = {name: settings.pop(name) for name in LEARN_KEYWORDS if name in settings}
    agent_name = resolve_agent_name(env, settings.pop("agent", AUTO))
    quantiser = settings.pop("quantiser", None)
    agent_settings, quantiser_settings = split_settings(settings, agent_name, quantiser)
    agent = make_agent(env, steps, seed, agent_name, agent_settings, quantiser, quantiser_settings)
    try:
        return agent.learn(steps, **learn_arguments)
    except BaseException as error:
        # Through `vars`, since an exception class may be a frozen dataclass or define __setattr__.
        vars(error)["agent"] = agent
        with suppress(AttributeError):
            error.add_note(
                f"The agent, trained for {agent.steps:,} steps, is this exception's attribute "
                "`agent`: use `error.agent`, or `sys.last_exc.agent` in an interactive session."
            )
        raise


def resolve_agent_name(env: Env, name: str) -> str:
    """Return `name`, or for "auto" the default agent for the action space."""
    if name.lower() != AUTO:
        return name
    space = get_single_spaces(env)[1]
    is_small = is_integer_box(space) and count_integer_actions(space) <= MAX_ENUMERATED_ACTIONS
    return "actor-critic" if isinstance(space, spaces.Box) and not is_small else "replay-q"


def get_default_steps(env: Env, observation_keys: Sequence[str] | None = None) -> int:
    """Return the default budget, which depends on the number of features of one observation."""
    space = select_entries(get_raw_observation_space(env), observation_keys)
    feature_count = sum(prod(leaf.shape) for leaf in iter_leaves(drop_unsupported_entries(space)))
    return SMALL_TASK_STEPS if feature_count <= MAX_SMALL_TASK_FEATURES else LARGE_TASK_STEPS


def split_settings(
    settings: dict[str, Any], agent: str, quantiser: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the agent's settings and the quantiser's, or raise `ValueError` for an unknown one."""
    agent_class = get_agent_class(agent)
    agent_class.check_setting_names(settings)
    agent_names = agent_class.get_setting_types()
    known = [*agent_names, *get_quantiser_class(quantiser or "som").get_setting_types(), "learning"]
    known += LAYOUT_SETTINGS
    for name in settings:
        if name not in known:
            raise ValueError(format_unknown_name("setting", name, known))
    agent_settings = {name: settings[name] for name in settings if name in agent_names}
    return agent_settings, {name: settings[name] for name in settings if name not in agent_names}


def make_agent(
    env: Env,
    steps: int,
    seed: int | None,
    agent: str,
    agent_settings: dict[str, Any],
    quantiser: str | None,
    quantiser_settings: dict[str, Any],
) -> BaseAgent:
    """Return an untrained agent with a budget of `steps`."""
    cls = get_agent_class(resolve_agent_name(env, agent))
    cls.check_setting_names(agent_settings)
    env = wrap_env(env, seed, quantiser, quantiser_settings, cls, steps)
    defaults: dict[str, Any] = {"seed": seed, "budget": steps}
    return cls(env, **defaults | cls.validate_settings(agent_settings))


def wrap_env(
    env: Any,
    seed: int | None,
    quantiser: str | None,
    quantiser_settings: dict[str, Any],
    agent_class: type[BaseAgent] | None = None,
    steps: int | None = None,
) -> Any:
    """Add `SOMObservation`, unless `env` has it or `steps` suffice for a table of its states."""
    space, actions = get_single_spaces(env)
    quantiser_settings = {  # a default does not call for maps
        name: value
        for name, value in quantiser_settings.items()
        if name not in LAYOUT_SETTINGS or not (value is None or (name, value) == NO_HISTORY)
    }
    if not (
        quantiser
        or quantiser_settings
        or any(isinstance(leaf.space, spaces.Box) for leaf in iter_leaves(space))
        or _is_table_sparse(env, steps or get_default_steps(env))
    ):
        return env
    if find_wrapper(env):
        names = [*quantiser_settings] or ["quantiser"]
        raise ValueError(f"env is already wrapped in SOMObservation: omit the settings {names}")
    cls = get_quantiser_class(quantiser or "som")
    defaults: dict[str, Any] = {"seed": seed}
    loads_maps = not isinstance(quantiser_settings.get("maps"), int | None)
    if not loads_maps:
        defaults["learning"] = "generations"
    if issubclass(cls, PrototypeEnsemble) and not loads_maps:
        layout = make_layout(space, actions, *map(quantiser_settings.get, LAYOUT_SETTINGS))
        if agent_class and agent_class.on_policy and not quantiser_settings.get("hierarchy"):
            defaults |= _get_actor_map_settings(layout.size)
        elif issubclass(cls, MapStack | RandomPrototypes) and not get_layout_settings(layout):
            defaults["hierarchy"] = env.metadata.get("hierarchy")  # it lists the usual features
        if agent_class and agent_class.is_stepwise:
            defaults |= get_stepwise_defaults(defaults | quantiser_settings)
    return SOMObservation(env, quantiser=quantiser or "som", **defaults | quantiser_settings)


def _is_table_sparse(env: Env, steps: int) -> bool:
    """Return whether the discrete observations of `env` are learnt better on maps in `steps`."""
    if find_wrapper(env) or has_sub_env_attribute(env, "last_encoding"):
        return False  # the observations are map indices
    space, actions = get_single_spaces(env)
    row_count = prod(int(count) for leaf in iter_leaves(space) for count in leaf.categories[1])
    feature_count = spaces.flatdim(space)
    if feature_count > MAX_FEATURES:
        return False
    if row_count < max(MIN_SPARSE_ROWS, MIN_ROWS_PER_FEATURE * feature_count):
        return False
    columns = BOX_COLUMNS if isinstance(actions, spaces.Box) else DiscreteActions(actions).count
    return steps < MIN_STEPS_PER_ENTRY * row_count * columns


def _get_actor_map_settings(feature_count: int) -> dict[str, Any]:
    """Slopes resolve the detail within a cell, so the maps can be small and use more features."""
    side, keep = 8 if feature_count <= 8 else 6, min(0.8, 3 / sqrt(feature_count))
    return {"maps": 24, "shape": (side, side), "keep": keep, "spread": 0.5}
