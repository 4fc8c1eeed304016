"""Loads a comparison from its directory, without importing user code or making environments."""

from dataclasses import fields, replace
from typing import Any

from somrl.experiments.comparison.results import Comparison, EntryResults
from somrl.experiments.comparison.store import EXPERIMENT_FILE, ResultStore
from somrl.experiments.execution.kinds import BUILTIN_KINDS, AgentKind
from somrl.experiments.execution.trial import Entry, TrialResult
from somrl.experiments.runs.config import EvaluationConfig, RunConfig
from somrl.experiments.runs.reward_threshold import NEUTRAL_ARGUMENTS

KINDS_BY_NAME = {kind.name: kind for kind in BUILTIN_KINDS.values()}


def load_comparison(store: ResultStore) -> Comparison:
    """Return the stored runs, whatever has changed since they were made."""
    if not (experiment := store.read_experiment()):
        raise ValueError(f"{store.root} holds no comparison: it has no {EXPERIMENT_FILE}")
    scores = []
    for environment in experiment.environments:
        for variant in experiment.variants(environment):
            labels = environment.name, variant.label
            stored = (store.read_result(*labels, seed) for seed in experiment.seed_list)
            results = list(filter(None, stored))
            if len({_format_inputs(result) for result in results if "error" not in result}) > 1:
                raise ValueError(
                    f"the runs of {variant.label!r} on {environment.name!r} are only partly "
                    "redone: finish the command that has --redo-changed"
                )
            if results:
                entry = _restore_entry(*labels, results[0])
                if environment.solved == "spec" and _has_unverified_threshold(entry, results):
                    entry = replace(entry, evaluation=replace(entry.evaluation, solved=None))
                scores.append(EntryResults(entry, results))
    if not scores:
        raise ValueError(f"{store.root} holds no finished run")
    return Comparison(experiment, store, scores, 0, reopened=True)


def _has_unverified_threshold(entry: Entry, results: list[TrialResult]) -> bool:
    """Results with no `random_result` key hold the registered threshold even for a changed task."""
    config = entry.evaluation.apply_overrides(entry.config)
    is_modified = bool(config.wrappers or config.env_args.keys() - NEUTRAL_ARGUMENTS)
    return is_modified and any("final" in row and "random_result" not in row for row in results)


def _format_inputs(result: TrialResult) -> str:
    fingerprint: Any = result.get("fingerprint", {})
    digests = [sorted(fingerprint.get(key, {}).values()) for key in ("code", "read")]
    return repr((sorted(result["settings"].items()), digests, result["versions"]["somrl"]))


def _restore_entry(environment: str, contender: str, result: TrialResult) -> Entry:
    settings = result["settings"]

    def restore_config(cls: Any) -> Any:
        names = {field.name for field in fields(cls)} & settings.keys()
        return cls(**{name: settings[name] for name in names})

    # Results of 0.2.0 have no `kind`.
    kind = KINDS_BY_NAME.get(result.get("kind", "")) or BUILTIN_KINDS.get(settings["agent"])
    config, evaluation = restore_config(RunConfig), restore_config(EvaluationConfig)
    return Entry(environment, contender, kind or AgentKind(), config, evaluation, settings)
