"""Resolution of an experiment into entries: fills in defaults, and validates before any run."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from somrl.agents.factory import get_default_steps
from somrl.common.optional_dependencies import require_module
from somrl.experiments.baselines.registry import BASELINES, expand_name
from somrl.experiments.comparison.config import (
    Environment,
    Experiment,
    add_error_context,
    check_unique_labels,
    format_agent,
)
from somrl.experiments.execution.data_files import iter_files
from somrl.experiments.execution.dependencies import Dependencies
from somrl.experiments.execution.kinds import RAW, LearningKind, Request, Variant, get_kind
from somrl.experiments.execution.trial import Entry
from somrl.experiments.runs.config import EvaluationConfig, RunConfig
from somrl.experiments.runs.reward_threshold import get_reward_threshold
from somrl.wrappers.base import iter_layers


class _ResolvedEnvironment(NamedTuple):
    """What all entries on one environment share."""

    environment: Environment
    config: RunConfig
    evaluation: EvaluationConfig
    dependencies: Dependencies


def resolve_entries(experiment: Experiment) -> list[Entry]:
    """Return an entry for each variant on each environment. Each is built once, to validate it."""
    entries: list[Entry] = []
    digest_cache: dict[Path, str] = {}
    for environment in experiment.environments:
        with add_error_context(f"environment {environment.name!r}"):
            shared = _resolve_environment(experiment, environment)
            variants = experiment.variants(environment)
            check_unique_labels("contenders", [variant.label for variant in variants])
            if not variants:
                raise ValueError("no contender runs on it")
        for variant in variants:
            with add_error_context(f"contender {variant.label!r} on {environment.name!r}"):
                entry = _resolve_entry(experiment, shared, variant)
            dependencies = shared.dependencies | entry.dependencies
            fingerprint = dependencies.compute_fingerprint(digest_cache)
            entries.append(replace(entry, dependencies=dependencies, fingerprint=fingerprint))
    return entries


def _resolve_environment(experiment: Experiment, environment: Environment) -> _ResolvedEnvironment:
    config = RunConfig(env=environment.id, env_args=environment.args, wrappers=environment.wrappers)
    names = "check_every", "check_growth", "check_episodes", "episodes"
    evaluation = EvaluationConfig(
        eval_args=environment.eval_args,
        eval_wrappers=environment.eval_wrappers,
        solved=None if isinstance(environment.solved, str) else environment.solved,
        best_return=environment.best_return,
        stop_when_solved=experiment.stop_when_solved,
        **{name: experiment.chosen(name, environment) for name in names},
    )
    dependencies = _find_declared_dependencies(environment, experiment.files)
    with (
        dependencies.track_opened_files(),
        config.make_env() as train_env,
        evaluation.make_env(config) as eval_env,
    ):
        _check_eval_env(eval_env, train_env)
        for env in train_env, eval_env:
            env.reset(seed=0)
            dependencies.add_env(env)
        config.steps = experiment.chosen("steps", environment) or get_default_steps(train_env)
        if environment.solved == "spec":
            threshold = get_reward_threshold(eval_env, evaluation.apply_overrides(config))
            evaluation = replace(evaluation, solved=threshold)
    return _ResolvedEnvironment(environment, config, evaluation, dependencies)


def _find_declared_dependencies(environment: Environment, files: list[str]) -> Dependencies:
    dependencies = Dependencies()
    for path in map(Path, files):
        if path.anchor or ".." in path.parts or not path.exists():
            raise ValueError(f"files: {path} must be a relative path within the working directory")
        dependencies.read.update(iter_files(path))
    wrappers = [*environment.wrappers, *(environment.eval_wrappers or [])]
    for name in environment.id, *(wrapper["id"] for wrapper in wrappers):
        if ":" in name:
            dependencies.add_name(name)
    wrapper_args = [wrapper["args"] for wrapper in wrappers]
    dependencies.add_named_files([environment.args, environment.eval_args, wrapper_args])
    spec = gym.registry.get(environment.id)
    if spec and isinstance(spec.entry_point, str):
        dependencies.add_name(spec.entry_point)
    elif spec:
        dependencies.add_object(spec.entry_point)
    return dependencies


def _check_eval_env(eval_env: gym.Env, train_env: gym.Env) -> None:
    for name in "observation_space", "action_space":
        if (space := getattr(eval_env, name)) != getattr(train_env, name):
            raise ValueError(f"eval_args or eval_wrappers must not change {name}, got {space}")
    layers = [*iter_layers(eval_env)]
    if any(isinstance(layer, NormalizeReward) for layer in layers) or any(
        isinstance(layer, NormalizeObservation) for layer in [*layers, *iter_layers(train_env)]
    ):
        raise ValueError(
            "a normalising wrapper would have different statistics in evaluation and in training: "
            "use the setting `normalize` for a baseline; somrl's agents need no normalisation"
        )


def _resolve_entry(experiment: Experiment, shared: _ResolvedEnvironment, variant: Variant) -> Entry:
    environment, config, evaluation, _ = shared
    agent, dependencies = format_agent(variant.agent), Dependencies()
    policy_object = None if isinstance(variant.agent, str) else variant.agent
    if agent in BASELINES:
        require_module(BASELINES[agent].partition(":")[0], "baselines")
    dependencies.add_named_files(variant.settings)
    for name in expand_name(agent), variant.quantiser or "":
        if ":" in name:
            dependencies.add_name(name)
    if policy_object is not None:  # its runs are never reused, but a cluster needs its module
        dependencies.add_name(getattr(policy_object, "__module__", None) or "builtins")
    if "seed" in variant.settings:
        raise ValueError("seed is not a contender setting: use the experiment's `seeds`")
    quantiser = None if variant.quantiser == RAW else variant.quantiser
    config = replace(config, agent=agent, quantiser=quantiser, copies=variant.copies or 1)
    budget = experiment.chosen("baseline_steps", environment)
    with dependencies.track_opened_files():
        kind = get_kind(variant.agent)
        if policy_object is not None and isinstance(kind, LearningKind):
            raise ValueError(f"the class {agent} must be defined at the top level of a module")
        if kind.uses_baseline_budget:
            config.steps = budget if isinstance(budget, int) else config.steps
            max_seconds = experiment.chosen("baseline_seconds", environment)
            evaluation = replace(evaluation, seconds=max_seconds)
        request = Request(config, variant, evaluation, use_published_steps=budget == "published")
        config, settings = kind.resolve_config(request)
    kind.add_dependencies(dependencies, config)
    resolved = _serialise_settings(config.settings | settings | asdict(evaluation))
    labels = environment.name, variant.label
    return Entry(*labels, kind, config, evaluation, resolved, policy_object, dependencies)


def _serialise_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert to JSON values, and drop the seeds, which differ between an entry's runs."""
    values = json.loads(json.dumps(settings, default=str))
    for table in values, values["agent_settings"], values["quantiser_settings"]:
        table.pop("seed", None)
    return values
