"""The four kinds of contender, behind one interface.

They are somrl agents, Stable-Baselines3 baselines, linear search, and fixed policies (rules).
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, override

import gymnasium as gym

from somrl.agents import AGENTS, BaseAgent
from somrl.agents.factory import AUTO
from somrl.common.settings import format_unknown_name
from somrl.encoding.history import get_layout_settings
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.experiments.baselines import zoo
from somrl.experiments.baselines.base import TimedLearner
from somrl.experiments.baselines.linear_search import LinearSearch
from somrl.experiments.baselines.policy_adapter import (
    PolicyAdapter,
    PolicyStateWrapper,
    make_fixed_policy,
)
from somrl.experiments.baselines.registry import BASELINES, PLANNERS, import_agent
from somrl.experiments.execution.dependencies import Dependencies
from somrl.experiments.runs.config import EvaluationConfig, RunConfig
from somrl.experiments.runs.directory import Run
from somrl.quantisers import get_quantiser_class
from somrl.training.callbacks import Callback
from somrl.training.evaluation import evaluate
from somrl.training.inference import PolicyLike
lazy from somrl.experiments.baselines import sb3

RAW = "raw"  # the quantiser name that stands for none
WARMUP_STEPS = 2_000  # enough for one generation of the maps, and so to compile every kernel

type Resolution = tuple[RunConfig, dict[str, Any]]


class Variant(NamedTuple):
    """One of a contender's combinations of agent, quantiser and swept settings."""

    label: str
    agent: Any  # a name, or a fixed policy that cannot be imported by name
    quantiser: str | None
    settings: dict[str, Any]
    copies: int | None
    published: bool


class Request(NamedTuple):
    """A variant to resolve for one environment. `config` has no settings yet."""

    config: RunConfig
    variant: Variant
    evaluation: EvaluationConfig
    use_published_steps: bool


class ContenderKind(ABC):
    """How contenders of one kind are configured and evaluated."""

    name: str  # stored in result.json
    is_baseline = False  # whether speed-ups are measured against it
    uses_baseline_budget = False  # whether `baseline_steps` and `baseline_seconds` apply
    has_figures = False

    @abstractmethod
    def resolve_config(self, request: Request) -> Resolution:
        """Validate `request`, and return its config and the settings in effect, defaults too."""

    def add_dependencies(self, dependencies: Dependencies, config: RunConfig) -> None:
        """Add the code that the results depend on, besides that which `config` names."""
        if config.quantiser:
            dependencies.add_somrl("learner")

    def wrap_eval_env(self, env: gym.Env) -> gym.Env:
        return PolicyStateWrapper(env)

    def get_policy(self, model: Any, env: Any) -> PolicyLike:
        """Return `model` in the form that `evaluate` takes. `env` is from `wrap_eval_env`."""
        return PolicyAdapter(model, env)


class LearningKind(ContenderKind):
    """A kind of contender that is trained before its final evaluation."""

    @abstractmethod
    def train(
        self, config: RunConfig, callback: Callback | None, log: Path, max_seconds: float | None
    ) -> BaseAgent | TimedLearner:
        """Build a learner, train it for `config.steps`, and write its episodes to `log`."""

    @abstractmethod
    def save(self, learner: Any, config: RunConfig, directory: Path) -> None:
        """Write the result of `train` into `directory`."""

    def make_warmup_config(self, config: RunConfig) -> RunConfig:
        """Return the configuration of a short run that triggers imports and compilation."""
        return replace(config, steps=min(WARMUP_STEPS, config.steps or 1))


class AgentKind(LearningKind):
    """A somrl agent, built in or the user's."""

    name = "agent"
    has_figures = True

    @override
    def resolve_config(self, request: Request) -> Resolution:
        config = request.config.with_settings(request.variant.settings)
        agent = config.make_agent()
        if request.variant.quantiser == RAW and agent.task.indexer:
            raise ValueError("quantiser cannot be 'raw': a table needs discrete observations")
        quantiser_settings = _get_quantiser_settings(config, agent.task.indexer)
        return config, {"agent_settings": agent.settings} | quantiser_settings

    @override
    def add_dependencies(self, dependencies: Dependencies, config: RunConfig) -> None:
        dependencies.add_somrl("learner")

    @override
    def wrap_eval_env(self, env: gym.Env) -> gym.Env:
        return env

    @override
    def get_policy(self, model: BaseAgent, env: gym.Env) -> PolicyLike:
        return model

    @override
    def train(
        self, config: RunConfig, callback: Callback | None, log: Path, max_seconds: float | None
    ) -> BaseAgent:
        assert config.steps
        agent = config.make_agent()
        agent.learn(config.steps, callback=callback, log=log, progress=False)
        agent.task.env.close()  # type: ignore[union-attr]
        return agent

    @override
    def save(self, learner: BaseAgent, config: RunConfig, directory: Path) -> None:
        run = Run(directory, config)
        learner.save(run.checkpoint_path)
        if not config.wrappers:  # the directory is then a run, like one from `somrl train`
            run.write_config()


class ExternalKind(LearningKind):
    """A kind whose learners are `TimedLearner`s."""

    uses_baseline_budget = True

    @abstractmethod
    def make_learner(self, config: RunConfig) -> TimedLearner:
        """Build an untrained learner."""

    @override
    def train(
        self, config: RunConfig, callback: Callback | None, log: Path, max_seconds: float | None
    ) -> TimedLearner:
        assert config.steps
        learner = self.make_learner(config)
        learner.learn(config.steps, callback, log, max_seconds)
        return learner

    @override
    def save(self, learner: TimedLearner, config: RunConfig, directory: Path) -> None:
        learner.save(directory)


class BaselineKind(ExternalKind):
    """A Stable-Baselines3 algorithm."""

    name = "baseline"
    is_baseline = True

    @override
    def resolve_config(self, request: Request) -> Resolution:
        config, variant = request.config, request.variant
        names = sb3.get_setting_names(config.agent)
        quantiser_names = (
            config.quantiser and get_quantiser_class(config.quantiser).get_setting_types()
        )
        known_names = {*names, *(quantiser_names or ())} - {"seed"}
        for name in variant.settings:
            if name not in known_names:
                raise ValueError(format_unknown_name("setting", name, known_names))
        defaults = zoo.get_hyperparameters(config.agent, config.env, variant.published)
        steps, copies = defaults.pop("steps", config.steps), defaults.pop("copies", 1)
        settings = variant.settings.items()
        config = replace(
            config,
            steps=steps if request.use_published_steps else config.steps,
            copies=variant.copies or copies,
            agent_settings=defaults | {name: value for name, value in settings if name in names},
            quantiser_settings={name: value for name, value in settings if name not in names},
        )
        return config, _get_quantiser_settings(config, sb3.SB3Learner(config).encoder)

    @override
    def add_dependencies(self, dependencies: Dependencies, config: RunConfig) -> None:
        dependencies.add_object(import_agent(config.agent))
        super().add_dependencies(dependencies, config)

    @override
    def make_learner(self, config: RunConfig) -> TimedLearner:
        return sb3.SB3Learner(config)

    @override
    def make_warmup_config(self, config: RunConfig) -> RunConfig:
        return sb3.make_warmup_config(config)


class LinearSearchKind(ExternalKind):
    """Random search over linear policies."""

    name = "search"

    @override
    def resolve_config(self, request: Request) -> Resolution:
        config, settings = replace(request.config, copies=1), request.variant.settings
        if settings or config.quantiser:
            raise ValueError(
                "agent 'linear-search' does not accept settings or a quantiser; "
                f"got settings={settings!r}, quantiser={config.quantiser!r}"
            )
        LinearSearch(config).env.close()
        return config, {}

    @override
    def make_learner(self, config: RunConfig) -> TimedLearner:
        return LinearSearch(config)


class FixedPolicyKind(ContenderKind):
    """A rule or a planner, which does not learn."""

    name = "rule"

    @override
    def resolve_config(self, request: Request) -> Resolution:
        config, variant = request.config, request.variant
        if config.quantiser:
            raise ValueError(f"a rule or planner takes no quantiser, got {config.quantiser!r}")
        with self.wrap_eval_env(request.evaluation.make_env(config)) as env:
            if config.agent in PLANNERS and not hasattr(env.unwrapped, "simulator"):
                raise ValueError("a planner supports only the robot: set its `environments`")
            try:
                policy = make_fixed_policy(variant.agent, env, variant.settings)
                evaluate(self.get_policy(policy, env), env, episodes=1, max_steps=1)
            except (TypeError, AssertionError) as error:
                raise ValueError(f"the policy fails on its first action: {error}") from error
        return replace(config, steps=None, copies=1, agent_settings=variant.settings), {}


BUILTIN_KINDS: dict[str, ContenderKind] = {
    **dict.fromkeys([AUTO, *AGENTS], AgentKind()),
    **dict.fromkeys(BASELINES, BaselineKind()),
    "linear-search": LinearSearchKind(),
    **dict.fromkeys(PLANNERS, FixedPolicyKind()),
}


def get_kind(agent: object) -> ContenderKind:
    """Return the kind of a short name, a `module:Name`, a class, a function or an object."""
    if isinstance(agent, str) and ":" not in agent:
        if agent.startswith("<"):
            raise ValueError(f"agent={agent!r} was an in-memory object: name it as module:Name")
        if agent.lower() not in BUILTIN_KINDS:
            raise ValueError(format_unknown_name("agent", agent, BUILTIN_KINDS))
        return BUILTIN_KINDS[agent.lower()]
    value = import_agent(agent)
    if isinstance(value, type) and issubclass(value, BaseAgent):
        return AgentKind()
    if any(base.__name__ == "BaseAlgorithm" for base in getattr(value, "__mro__", ())):
        return BaselineKind()  # matched by name, so that a fixed policy needs no torch
    return FixedPolicyKind()


def is_somrl_agent(agent: object) -> bool:
    return isinstance(get_kind(agent), AgentKind)


def _get_quantiser_settings(config: RunConfig, encoder: QuantisingEncoder | None) -> dict[str, Any]:
    if encoder is None:
        return {}
    settings = encoder.quantiser.settings | {"learning": encoder.learning}
    settings |= get_layout_settings(encoder.layout)
    if isinstance(path := config.quantiser_settings.get("maps"), str):
        settings["maps"] = path
    return {"quantiser": config.quantiser or "som", "quantiser_settings": settings}
