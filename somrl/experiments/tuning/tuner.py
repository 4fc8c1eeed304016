"""A search for better settings within a time budget, and its confirmation on new seeds."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from math import ceil
from pathlib import Path
from statistics import median, median_low
from typing import Annotated, Any, cast

from joblib import cpu_count
from pydantic import Field

from somrl.common.atomic_files import write_atomically
from somrl.common.locking import lock_directory
from somrl.common.optional_dependencies import require_module
from somrl.common.settings import Configurable, Count
from somrl.experiments.comparison.config import Experiment, NonNegativeInt, PositiveFloat
from somrl.experiments.comparison.resolution import resolve_entries
from somrl.experiments.comparison.store import describe_differences
from somrl.experiments.execution.fingerprint import find_changed_names
from somrl.experiments.execution.kinds import WARMUP_STEPS
from somrl.experiments.execution.local_backend import run_locally
from somrl.experiments.execution.trial import (
    CANCELLATION_POLL_STEPS,
    DeadlineWrapper,
    Entry,
    Trial,
    TrialResult,
)
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.migrations import migrate_config
from somrl.experiments.runs.reference_returns import is_non_terminating
from somrl.experiments.statistics import Estimate, estimate_paired_gain
from somrl.experiments.tuning import successive_halving
from somrl.experiments.tuning.successive_halving import Candidate, SearchSpace, select_promoted
from somrl.experiments.tuning.time_budget import MAX_CONFIRMATION_PAIRS, Throughput, TimeBudget
from somrl.training.callbacks import Every
from somrl.training.evaluation import NON_TERMINATING_EPISODES
from somrl.training.rollout import DEFAULT_MAX_EPISODE_STEPS

TUNING_FILE = "tuning.json"
TIMEOUT_MESSAGE = (
    "the time budget expired before any settings were compared: "
    "increase --minutes, or reduce --steps"
)
DEFAULT_EPISODES = 10
SEED_STRIDE = 1_000  # between the first seeds of two searches
CONFIRMATION_SEED_OFFSET = 100  # from a search's first seed

type RunSpecs = Sequence[tuple[dict[str, Any], int]]  # each run's settings and seed offset
type IndexedResults = Iterator[tuple[int, TrialResult]]


class TuningConfig(Configurable):
    """The limits of a search.

    Attributes:
        minutes: The time for the search and the confirmation, including earlier invocations.
        trials: The maximum number of candidates, including the default.
        trial_steps: The length of a trial's first run; by default as long as the time allows.
        seeds: The number of seeds that a trial runs on, unless it is pruned.
        episodes: The number of episodes that evaluate a run.
        jobs: The number of parallel runs; by default one for each core.
        seed: The seed of the whole search.
    """

    minutes: PositiveFloat = 5.0
    trials: Annotated[int, Field(ge=2)] = 1_000
    trial_steps: Count | None = None
    seeds: Annotated[int, Field(ge=1, le=CONFIRMATION_SEED_OFFSET)] = 3
    episodes: Count | None = None
    jobs: Count | None = None
    seed: NonNegativeInt = 0


@dataclass
class Confirmation:
    """The mean returns, by seed, of the `tuned` settings and of the `default` after `steps`."""

    settings: dict[str, Any]
    steps: int
    tuned: dict[str, float] = field(default_factory=dict)
    default: dict[str, float] = field(default_factory=dict)

    @property
    def pairs(self) -> tuple[list[float], list[float]]:
        """The tuned and the default returns, on the seeds that have both."""
        seeds = sorted(self.tuned.keys() & self.default.keys())
        return [self.tuned[seed] for seed in seeds], [self.default[seed] for seed in seeds]

    @property
    def gain(self) -> Estimate:
        return estimate_paired_gain(*self.pairs)


class Tuner:
    """A resumable search. Each run is recorded as it ends. The first candidate is the default.

    Args:
        run_config: The run to tune. The settings that it specifies stay fixed.
        directory: The directory of `tuning.json`.
        config: The limits of the search.
        start_time: The `time.time` value from which the time budget counts.
    """

    def __init__(
        self, run_config: RunConfig, directory: Path, config: TuningConfig, start_time: float
    ) -> None:
        require_module("optuna", "tune")
        self.directory = directory
        self.config = config
        self.jobs = config.jobs or cpu_count()
        self._start_time = start_time
        self._first_seed = SEED_STRIDE * (config.seed + 1)
        self.entry, self.space = _resolve_search(run_config, config.episodes, self._deadline)
        self.steps = cast(int, self.entry.config.steps)
        self.trial_steps = min(config.trial_steps or 0, self.steps)  # 0 until `run` chooses it
        self.candidates = [Candidate(dict.fromkeys(self.space, 1.0), {})]
        self.confirmation = Confirmation({}, 0)
        self.is_confirming = False

    @property
    def seconds(self) -> float:
        """The elapsed time, including that of earlier invocations."""
        return time.time() - self._start_time

    @property
    def _deadline(self) -> float:
        return self._start_time + 60 * self.config.minutes

    def run(self, on_progress: Callable[[Tuner], object] = lambda _: None) -> Tuner:
        """Resume any recorded search, and continue until the time budget is spent."""
        self._on_progress, config = on_progress, self.config
        with lock_directory(self.directory):
            is_resumed = (self.directory / TUNING_FILE).exists()
            rate = self._read_record() if is_resumed else self._measure_throughput()
            self.budget = TimeBudget(60 * config.minutes, self.jobs, self.steps, config.seeds, rate)
            if not self.trial_steps:
                self.trial_steps = self.budget.choose_first_steps(self.seconds, config.trials)
            on_progress(self)
            while time.time() < self._deadline and self._run_round():
                pass
            self.is_confirming = True
            self._confirm_settings()
        return self

    def _measure_throughput(self) -> Throughput:
        """Run twice on every worker: they may share cores, and a first run loads the kernels."""
        steps = min(WARMUP_STEPS, ceil(self.steps / 10))
        results = [result for _, result in self._run_trials([({}, 0)] * 2 * self.jobs, steps, 1)]
        if not results:
            raise ValueError(TIMEOUT_MESSAGE)
        seconds, steps = median_low((result["seconds"], result["steps"]) for result in results)
        episode_length = results[0]["final"]["mean_length"]
        return Throughput(seconds, steps, self.entry.evaluation.episodes * episode_length)

    def _plan_round(self) -> tuple[int, list[Candidate]]:
        """Choose a rung and its candidates. Equally long runs keep the workers from idling.

        New candidates are added while the time left still covers the higher rungs.
        """
        candidates, budget, first_steps = self.candidates, self.budget, self.trial_steps
        remaining, total = budget.get_remaining_seconds(self.seconds), len(candidates)
        run_counts = [len(candidate.returns) or bool(candidate.error) for candidate in candidates]

        def is_affordable(count: int) -> bool:
            return (
                budget.estimate_search_seconds(total + count, first_steps, run_counts) <= remaining
            )

        pending_count = len(select_promoted(candidates, 0))
        max_new = min(2 * self.jobs - pending_count, self.config.trials - total)
        min_new = max(2 - total, 0)  # a comparison needs two candidates
        if count := max(filter(is_affordable, range(1, max_new + 1)), default=min_new):
            seed = self._first_seed
            candidates += successive_halving.sample_candidates(candidates, self.space, count, seed)
        for rung in range(self.config.seeds):
            runs = budget.count_affordable_runs(budget.get_rung_steps(rung, first_steps), remaining)
            if selected := select_promoted(candidates, rung)[: runs * self.jobs if rung else None]:
                return rung, selected
        return 0, []

    def _run_round(self) -> bool:
        """Run the next round, and return whether there was one."""
        rung, selected = self._plan_round()
        steps, start_time = self.budget.get_rung_steps(rung, self.trial_steps), time.time()
        runs, eval_steps = [(candidate.settings, rung) for candidate in selected], []
        for index, result in self._run_and_record(runs, steps):
            if final := result.get("final"):
                selected[index].returns.append(final["mean_return"])
                eval_steps.append(final["episodes"] * final["mean_length"])
            else:
                selected[index].error = result["error"]
        if runs and len(eval_steps) == len(runs):
            seconds = (time.time() - start_time) / ceil(len(runs) / self.jobs)
            self.budget.throughput = self.budget.throughput.with_run(
                seconds, steps, median(eval_steps)
            )
        return bool(runs)

    def _confirm_settings(self) -> None:
        """Compare with the default on new seeds. Their number depends on time, never on results."""
        if not any(candidate.returns and not candidate.error for candidate in self.candidates[1:]):
            return
        settings = successive_halving.blend_best_candidates(self.candidates, self.space)
        settings = json.loads(json.dumps(settings))  # tuples become lists, as in the record
        steps = self.budget.choose_confirmation_steps(self.seconds)
        if settings != self.confirmation.settings or steps > self.confirmation.steps:
            self.confirmation = Confirmation(settings, steps)
        tuned, default = self.confirmation.tuned, self.confirmation.default
        first, pair_count = CONFIRMATION_SEED_OFFSET, MAX_CONFIRMATION_PAIRS if settings else 0
        runs: RunSpecs = [
            (run_settings, offset)
            for offset in range(first, first + pair_count)
            for run_settings, returns in ((settings, tuned), ({}, default))
            if str(self._first_seed + offset) not in returns
        ]
        for index, result in self._run_and_record(runs, self.confirmation.steps):
            if "error" in result:
                raise ValueError(f"a run with the settings {settings} failed: {result['error']}")
            run_settings, offset = runs[index]
            returns = tuned if run_settings else default
            returns[str(self._first_seed + offset)] = result["final"]["mean_return"]

    def _run_and_record(self, runs: RunSpecs, steps: int) -> IndexedResults:
        """Write the record after the caller has processed each result, and again at the end."""
        if not runs or time.time() >= self._deadline:  # a finished search's record stays unchanged
            return
        for indexed_result in self._run_trials(runs, steps, self.entry.evaluation.episodes):
            yield indexed_result
            self._write_record()
            self._on_progress(self)
        self._write_record()  # with the time of any runs that missed the deadline

    def _run_trials(self, runs: RunSpecs, steps: int, episodes: int) -> IndexedResults:
        """Yield the index and the result of each run that ends before the deadline."""
        if time.time() >= self._deadline:
            return
        trials, evaluation = [], replace(self.entry.evaluation, episodes=episodes)
        for settings, offset in runs:
            config = replace(self.entry.config.with_settings(settings), steps=steps)
            entry = replace(self.entry, config=config, evaluation=evaluation)
            seed = self._first_seed + offset
            trials.append(Trial(entry, seed, warm_up=False, deadline=self._deadline))
        indices = {id(trial): index for index, trial in enumerate(trials)}
        with closing(run_locally(trials, self.jobs)) as outcomes:
            for trial, (result, _) in outcomes:
                index, error = indices[id(trial)], result.get("error")
                if error and time.time() >= self._deadline:
                    continue
                if error and not runs[index][0]:
                    raise ValueError(f"a run with the default settings failed: {error}")
                yield index, result

    def _get_fixed_settings(self) -> dict[str, Any]:
        """Return the settings that must not change when a search resumes."""
        seeds = {"seeds": self.config.seeds, "seed": self.config.seed}
        ranges = {name: [tunable.low, tunable.high] for name, (tunable, _) in self.space.items()}
        return self.entry.resolved | seeds | {"ranges": ranges, "trial_steps": self.trial_steps}

    def _write_record(self) -> None:
        record = {
            "terms": self._get_fixed_settings(),
            "fingerprint": self.entry.fingerprint,
            "seconds": self.seconds,
            "pace": asdict(self.budget.throughput),
            "trials": list(map(asdict, self.candidates)),
            "confirmation": asdict(self.confirmation),
        }
        write_atomically(self.directory / TUNING_FILE, json.dumps(record, indent=2))

    def _read_record(self) -> Throughput:
        path = self.directory / TUNING_FILE
        try:
            record = json.loads(path.read_bytes())
            stored = migrate_config(record["terms"])
            self.trial_steps = self.trial_steps or int(stored["trial_steps"])
            changes = [*describe_differences(stored, self._get_fixed_settings())]
            changed_names = find_changed_names(record["fingerprint"], self.entry.fingerprint)
            changes += [f"another version of {name}" for name in changed_names]
            self.candidates = [Candidate(**candidate) for candidate in record["trials"]]
            self.confirmation = Confirmation(**record["confirmation"])
            self._start_time -= record["seconds"]
            throughput = Throughput(**record["pace"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is corrupt ({error}): choose another --out") from error
        if changes:
            raise ValueError(f"{self.directory} was tuned with {changes[0]}: choose another --out")
        return throughput


def _resolve_search(
    config: RunConfig, episodes: int | None, deadline: float
) -> tuple[Entry, SearchSpace]:
    fixed = config.agent_settings | config.quantiser_settings
    contender = {"agent": config.agent, "quantiser": config.quantiser, "settings": fixed}
    experiment = Experiment(
        environments=[{"id": config.env, "args": config.env_args, "wrappers": config.wrappers}],
        contenders=[contender | {"copies": config.copies}],
        steps=config.steps,
        check_every=0,
    )
    (entry,) = resolve_entries(experiment)
    agent = entry.config.make_agent()
    with closing(agent.task.env), entry.config.make_env() as env:  # type: ignore[type-var]
        # Some defaults are resolved only in training. This also compiles the kernels for workers.
        callback = Every(CANCELLATION_POLL_STEPS, lambda _: time.time() < deadline)
        agent.learn(min(WARMUP_STEPS, entry.config.steps or 1), callback=callback, progress=False)
        needs_limit = is_non_terminating(agent, DeadlineWrapper(env, deadline))
    tunables = successive_halving.get_search_space(agent)
    if not (space := {name: tunables[name] for name in tunables if name not in fixed}):
        raise ValueError("nothing is left to tune: --set fixes every setting that has a range")
    overrides: dict[str, Any] = {
        "episodes": episodes or (NON_TERMINATING_EPISODES if needs_limit else DEFAULT_EPISODES),
        "eval_args": {"max_episode_steps": DEFAULT_MAX_EPISODE_STEPS} if needs_limit else {},
    }
    evaluation = replace(entry.evaluation, **overrides)
    return replace(entry, evaluation=evaluation, resolved=entry.resolved | overrides), space
