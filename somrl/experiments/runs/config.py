"""The configuration of one training run and of its evaluation, as names and JSON values."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from textwrap import shorten
from typing import Any

import gymnasium as gym

from somrl.agents import BaseAgent, factory, get_agent_class
from somrl.common.registry import import_object
from somrl.common.settings import Configurable, Count, Seed, format_unknown_name
from somrl.quantisers import get_quantiser_class
from somrl.training.env_io import read_reward


class RunConfig(Configurable):
    """Everything that is needed to build the environment and the agent of a run.

    Attributes:
        env: A Gymnasium id, or `module:Id`. It is empty for a run that has only learnt from a log.
        env_args: Arguments of `gym.make`.
        agent: A key of `AGENTS`, `module:Class`, or "auto" to choose by the spaces.
        agent_settings: Keyword arguments of the agent.
        quantiser: A key of `QUANTISERS`, or `module:Class`. By default maps, unless observations
            are discrete. They use the hierarchy in the environment's metadata, if there is one.
        quantiser_settings: Keyword arguments of `SOMObservation` and its quantiser.
        steps: The training budget; by default 50,000, or 300,000 for more than 6 features.
        copies: The number of environments. Above 1, training uses a vector environment.
        seed: The seed of the agent and the quantiser.
        wrappers: The `id` and `args` of each wrapper, innermost first.
    """

    env: str
    env_args: dict[str, Any] = field(default_factory=dict)
    agent: str = factory.AUTO
    agent_settings: dict[str, Any] = field(default_factory=dict)
    quantiser: str | None = None
    quantiser_settings: dict[str, Any] = field(default_factory=dict)
    steps: Count | None = None
    copies: Count = 1
    seed: Seed = 0
    wrappers: list[dict[str, Any]] = field(default_factory=list)

    def import_classes(self) -> None:
        """Import the agent and quantiser classes, so that a saved file can refer to them."""
        if self.agent.lower() != factory.AUTO:
            get_agent_class(self.agent)
        get_quantiser_class(self.quantiser or "som")

    def with_settings(self, settings: dict[str, Any]) -> RunConfig:
        """Return a copy with "auto" resolved and `settings` added to the agent or the quantiser."""
        config = deepcopy(self)
        if self.agent.lower() == factory.AUTO:
            with self.make_env() as env:
                config.agent = factory.resolve_agent_name(env, self.agent)
        for_agent, for_quantiser = factory.split_settings(settings, config.agent, self.quantiser)
        config.agent_settings |= for_agent
        config.quantiser_settings |= for_quantiser
        return config

    def make_env(self, copies: int = 1, **overrides: Any) -> Any:
        """Make the environment, with `wrappers` but no quantiser. `overrides` update `env_args`."""
        if self.wrappers and copies > 1:  # a native vector environment cannot take these wrappers
            factories = [partial(self.make_env, **overrides)] * copies
            return _convert_rewards(gym.vector.SyncVectorEnv(factories))
        env = self._make_registered_env(copies, self.env_args | overrides)
        for wrapper in self.wrappers:
            env = _apply_wrapper(env, wrapper["id"], wrapper["args"])
        if self.wrappers and env.observation_space != env.unwrapped.observation_space:
            # The suggested hierarchy refers to the features of the unwrapped environment.
            env.metadata = {key: value for key, value in env.metadata.items() if key != "hierarchy"}
        return env

    def wrap_env(self, env: Any) -> Any:
        """Wrap `env` in the configured quantiser."""
        return factory.wrap_env(env, self.seed, self.quantiser, self.quantiser_settings)

    def make_agent(self) -> BaseAgent:
        """Make an untrained agent on a new environment, with its budget set."""
        env = self.make_env(self.copies)
        keys = self.quantiser_settings.get("observation_keys")
        steps = self.steps or factory.get_default_steps(env, keys)
        components = self.agent, self.agent_settings, self.quantiser, self.quantiser_settings
        return factory.make_agent(env, steps, self.seed, *components)

    def _make_registered_env(self, copies: int, arguments: dict[str, Any]) -> Any:
        if not self.env:
            raise ValueError("the run was trained from a dataset: name an environment for it")
        if self.env.count(":") > 1:
            raise ValueError(
                f"env={self.env!r} is not a valid environment id: expected `Id` or `module:Id`"
            )
        try:
            if copies > 1:
                return _convert_rewards(gym.make_vec(self.env, copies, **arguments))
            for name in "vectorization_mode", "vector_kwargs":  # only `make_vec` accepts these
                arguments.pop(name, None)
            return gym.make(self.env, **arguments)
        except TypeError as error:
            cause = str(error).partition(" was raised from the environment creator")[0]
            text = shorten(str(arguments), 200, placeholder=" ...")
            raise ValueError(f"{self.env} cannot be made with {text}: {cause}") from error


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """How a run is evaluated and when it stops. The field names are keys of `result.json`.

    A check is a periodic evaluation. Fields that are not listed are those of `Environment`.

    Attributes:
        solved: The reward threshold, if there is one.
        seconds: The limit on training time, if there is one.
    """

    solved: float | None
    check_every: int
    check_episodes: int
    episodes: int
    check_growth: float = 0.0
    best_return: float | None = None
    stop_when_solved: bool = False
    seconds: float | None = None
    eval_args: dict[str, Any] = field(default_factory=dict)
    eval_wrappers: list[dict[str, Any]] | None = None

    def apply_overrides(self, config: RunConfig) -> RunConfig:
        """Return a copy of `config` with the arguments and wrappers of evaluation."""
        wrappers = config.wrappers if self.eval_wrappers is None else self.eval_wrappers
        return replace(config, env_args=config.env_args | self.eval_args, wrappers=wrappers)

    def make_env(self, config: RunConfig) -> gym.Env:
        """Make the environment in which a run of `config` is evaluated."""
        return self.apply_overrides(config).make_env()


def _convert_rewards(env: gym.vector.VectorEnv) -> gym.vector.VectorEnv:
    """Make sub-environments return floats, since `SyncVectorEnv` raises on a reward array."""
    if isinstance(base := env.unwrapped, gym.vector.SyncVectorEnv):
        base.envs = [gym.wrappers.TransformReward(sub_env, read_reward) for sub_env in base.envs]
    return env


def _apply_wrapper(env: gym.Env, name: str, arguments: dict[str, Any]) -> gym.Env:
    try:
        env = _find_wrapper_class(name)(env, **arguments)
    except (TypeError, AssertionError) as error:
        raise ValueError(f"the wrapper {name} rejects args={arguments}: {error}") from error
    if not isinstance(env, gym.Env):
        raise ValueError(f"the wrapper {name} returned {env!r}, expected an environment")
    return env


def _find_wrapper_class(name: str) -> Any:
    if not name.isidentifier():
        return import_object(name, "wrapper")
    class_names = {class_name.lower(): class_name for class_name in gym.wrappers.__all__}
    if name.lower() not in class_names:
        raise ValueError(format_unknown_name("wrapper", name, class_names.values()))
    return getattr(gym.wrappers, class_names[name.lower()])
