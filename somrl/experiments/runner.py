"""`compare`: runs the trials that are not yet stored, and reports all of them."""

import json
import os
import warnings
from contextlib import ExitStack, closing
from pathlib import Path

from joblib import cpu_count

from somrl.common.atomic_files import write_atomically
from somrl.common.locking import lock_directory
from somrl.common.optional_dependencies import require_module
from somrl.common.settings import Count, validate_value
from somrl.experiments.comparison.config import Environment, Experiment
from somrl.experiments.comparison.loading import load_comparison
from somrl.experiments.comparison.resolution import resolve_entries
from somrl.experiments.comparison.results import Comparison, EntryResults
from somrl.experiments.comparison.store import EXPERIMENT_FILE, RANDOM_RETURNS_FILE, ResultStore
from somrl.experiments.execution.local_backend import run_locally
from somrl.experiments.execution.trial import Entry, Trial
from somrl.experiments.reporting.table_files import write_tables
from somrl.experiments.runs.reference_returns import evaluate_random_policy
from somrl.experiments.runs.reward_threshold import Summary
from somrl.training.progress import make_progress_bar
lazy from somrl.experiments.execution.dask_backend import run_on_cluster
lazy from somrl.experiments.reporting.html_report import write_report


def compare(
    experiment: Experiment | str | os.PathLike,
    out: str | os.PathLike | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    redo_changed: bool = False,
    report: bool = True,
    command: str | None = None,
) -> Comparison:
    """Run an experiment and write its tables and report. Stored runs are not repeated.

    Args:
        experiment: An `Experiment`, the path of its file, or a results directory. A directory is
            reported as stored, and nothing runs.
        out: The output directory. It is required unless `experiment` is a directory.
        jobs: The number of parallel runs; by default one for each core. With 1, they run in this
            process.
        scheduler: The address of a Dask scheduler whose workers execute the runs.
        redo_changed: Whether to replace stored runs whose settings, code or files differ.
        report: Whether to write `report.html` and the figures, besides the tables.
        command: The command line that the report shows for reproducing it.

    Returns:
        The results. A failed run raises nothing: it is listed in `failed`.

    Raises:
        ValueError: If the experiment is invalid, or a stored run differs and `redo_changed` is
            False.
        BlockingIOError: If another command is using `out`.
        ConnectionError: If the cluster is lost.
    """
    jobs = validate_value("jobs", jobs, Count | None) or cpu_count()
    with ExitStack() as stack:
        if not isinstance(experiment, Experiment) and (directory := Path(experiment)).is_dir():
            if redo_changed or (out and Path(out).resolve() != directory.resolve()):
                raise ValueError(
                    f"{directory} is a results directory, which is only reported in place: "
                    f"to run it, pass its {EXPERIMENT_FILE}"
                )
            if (directory / EXPERIMENT_FILE).exists():  # otherwise leave no lock file
                stack.enter_context(lock_directory(directory))
            comparison = load_comparison(ResultStore(directory))
        elif out is None:
            raise ValueError("out=None is not valid: expected the directory for the results")
        else:
            if not isinstance(experiment, Experiment):
                experiment = Experiment.read(experiment)
            store = ResultStore(Path(out))
            # Lock before the slow resolution, but create nothing until the experiment is valid.
            if existed := store.root.exists():
                stack.enter_context(lock_directory(store.root))
            entries = resolve_entries(experiment)
            if not existed:
                store.root.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock_directory(store.root))
            comparison = _run_missing(experiment, entries, store, jobs, scheduler, redo_changed)
        write_tables(comparison)
        if report:
            write_report(comparison, command)
    return comparison


def _run_missing(
    experiment: Experiment,
    entries: list[Entry],
    store: ResultStore,
    jobs: int,
    scheduler: str | None,
    redo_changed: bool,
) -> Comparison:
    seeds = experiment.seed_list
    # Ordered by seed, so that a temporary slowdown of the machine affects all contenders equally.
    trials = [
        Trial(entry, seed, experiment.pictures and seed == seeds[0], experiment.keep_agents)
        for seed in seeds
        for entry in entries
    ]
    stale = [path for entry in entries for path in entry.dependencies.find_stale_modules()]
    missing = [trial for trial in trials if store.needs_run(trial, redo_changed)]
    if missing and stale:
        raise ValueError(f"{stale[0]} was edited after its import: restart Python, or reload it")
    if missing and scheduler:
        require_module("distributed", "cluster")
    random_results = _record_random_returns(experiment, entries, missing, store)
    write_atomically(store.root / EXPERIMENT_FILE, experiment.to_json())
    missing = [
        trial._replace(random_result=random_results.get(trial.entry.environment))
        for trial in missing
    ]
    if missing:
        outcomes = run_on_cluster(missing, scheduler) if scheduler else run_locally(missing, jobs)
        with make_progress_bar(show_elapsed=True) as bar, closing(outcomes):
            for trial, outcome in bar.track(outcomes, len(missing), description="Runs"):
                store.write_outcome(trial, outcome)
    scores = []
    for entry in entries:
        results = [store.read_result(*Trial(entry, seed).key) or {} for seed in seeds]
        scores.append(EntryResults(entry, results))
    return Comparison(experiment, store, scores, len(missing))


def _record_random_returns(
    experiment: Experiment, entries: list[Entry], missing: list[Trial], store: ResultStore
) -> dict[str, Summary]:
    """Evaluate the random policy where a missing run or the aggregate needs it; store its means.

    An unchanged environment with no missing run keeps its stored mean, and is not stepped.
    """
    stored_means, stored_experiment = store.read_random_returns(), store.read_experiment()
    stored_environments = stored_experiment.environments if stored_experiment else []
    stored_settings = list(map(_serialise_environment, stored_environments))
    entry_by_name = {entry.environment: entry for entry in entries}
    unfinished = {trial.entry.environment for trial in missing}
    results, means = {}, {}
    for environment in experiment.environments:
        name, entry = environment.name, entry_by_name[environment.name]
        is_unchanged = _serialise_environment(environment) in stored_settings
        needs_scale = len(experiment.environments) > 1 and not environment.score_range
        needs_reference = name in unfinished and entry.evaluation.solved is not None
        if is_unchanged and name not in unfinished and name in stored_means:
            means[name] = stored_means[name]
        elif (needs_scale or needs_reference) and (result := _evaluate_reference(entry)):
            results[name], means[name] = result, result["mean_return"]
    write_atomically(store.root / RANDOM_RETURNS_FILE, json.dumps(means))
    return results


def _evaluate_reference(entry: Entry) -> Summary | None:
    """Evaluate the random policy in the evaluation environment. Return None if that fails."""
    try:
        with entry.evaluation.make_env(entry.config) as env:
            return evaluate_random_policy(env).summary()
    except Exception as error:  # a contender may still avoid the actions that raise
        warnings.warn(f"random policy failed on {entry.environment!r}: {error!r}", stacklevel=2)
    return None


def _serialise_environment(environment: Environment) -> str:
    return json.dumps(vars(environment), default=str)
