"""A trial: one contender on one environment with one seed. It is a worker's unit of work."""

import gc
import platform
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from itertools import pairwise
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypedDict, cast, override

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from somrl.agents import BaseAgent
from somrl.common.formatting import collapse_whitespace
from somrl.experiments.baselines.base import TimedLearner
from somrl.experiments.baselines.policy_adapter import make_fixed_policy
from somrl.experiments.execution.dependencies import Dependencies
from somrl.experiments.execution.fingerprint import Fingerprint
from somrl.experiments.execution.kinds import ContenderKind, LearningKind
from somrl.experiments.runs.config import EvaluationConfig, RunConfig
from somrl.experiments.runs.reward_threshold import Summary, is_solved
from somrl.training.callbacks import Callback
from somrl.training.evaluation import Evaluation, evaluate
from somrl.training.inference import PolicyLike
from somrl.training.monitor import MONITOR_FILE
from somrl.training.rollout import sample_episode_seeds
lazy from somrl.plots.agent_figures import iter_overview_figures
lazy from somrl.plots.summary import save_figure

CANCELLATION_POLL_STEPS = 100  # used if there are no checks
TRIAL_LOCK = threading.RLock()  # trials in two threads would share torch's generator and a core

_warmed_up: set[str] = set()


@dataclass(frozen=True)
class Entry:
    """One contender on one environment.

    Attributes:
        resolved: Every setting in effect, as JSON values.
        fingerprint: Digests of `dependencies`. Stored runs must match this and `resolved`.
        policy_object: A fixed policy that cannot be imported by name.
    """

    environment: str
    contender: str
    kind: ContenderKind
    config: RunConfig
    evaluation: EvaluationConfig
    resolved: dict[str, Any]
    policy_object: Any = None
    dependencies: Dependencies = field(default_factory=Dependencies)
    fingerprint: Fingerprint = field(default_factory=lambda: Dependencies().compute_fingerprint({}))

    @property
    def learns(self) -> bool:
        return isinstance(self.kind, LearningKind)


class Trial(NamedTuple):
    """An entry with a seed, and the options of its execution."""

    entry: Entry
    seed: int
    draw_figures: bool = False
    keep_agent: bool = False
    warm_up: bool = True
    deadline: float = inf  # a `time.time` value, after which the trial fails
    random_result: Summary | None = None  # what a run must exceed to count as solved

    @property
    def key(self) -> tuple[str, str, int]:
        """The environment's name, the contender's label and the seed."""
        return self.entry.environment, self.entry.contender, self.seed


class TrialResult(TypedDict, total=False):
    """The content of result.json. A failed trial has `error` and no measurements."""

    steps: int
    seconds: float
    final: Summary
    returns: list[float]
    checks: list[Summary]  # each also has `steps` and `seconds`
    random_result: Summary | None
    versions: dict[str, str]
    pictures: list[str]
    picture_error: str
    error: str
    # The store adds these.
    environment: str
    contender: str
    seed: int
    kind: str
    settings: dict[str, Any]
    fingerprint: Fingerprint


class Outcome(NamedTuple):
    """A trial's result and its files, as bytes because a worker may not share the driver's disk."""

    result: TrialResult
    files: dict[str, bytes]

    @staticmethod
    def from_error(error: BaseException) -> Outcome:
        trace = "".join(traceback.format_exception(error)).encode(errors="replace")
        return Outcome({"error": _format_error(error)}, {"traceback.txt": trace})


class TrialEvaluationCallback(Callback[BaseAgent | TimedLearner]):
    """Runs a trial's checks (periodic evaluations), and stops it if cancelled or solved.

    The interval is `check_every`, or `check_growth` times the steps so far if that is more.
    """

    def __init__(self, trial: Trial, env: gym.Env, is_cancelled: Callable[[], bool]) -> None:
        self.trial = trial
        self.env = env
        self.is_cancelled = is_cancelled
        self.config = trial.entry.evaluation
        self.every = self.config.check_every or CANCELLATION_POLL_STEPS
        self.next_check_step = self.config.check_every
        self.checks: list[Summary] = []

    @override
    def on_start(self, agent: BaseAgent | TimedLearner, steps: int) -> None:
        env = agent.task.env if isinstance(agent, BaseAgent) else None
        if env and env.unwrapped is self.env.unwrapped:
            raise ValueError("the entry point returned one instance for training and evaluation")

    @override
    def on_step(self, agent: BaseAgent | TimedLearner) -> bool:
        if self.is_cancelled() or time.time() >= self.trial.deadline:
            raise InterruptedError("the trial was cancelled")
        config = self.config
        if not config.check_every or agent.steps < self.next_check_step:
            return True
        while self.next_check_step <= agent.steps:
            intervals = int(self.next_check_step * config.check_growth / self.every)
            self.next_check_step += self.every * max(intervals, 1)
        result = self._evaluate(self.trial.entry.kind.get_policy(agent, self.env))
        self.checks.append({"steps": agent.steps, "seconds": agent.seconds, **result.summary()})
        if config.solved is None or not config.stop_when_solved:
            return True
        return find_solved_index(self.checks[-2:], config.solved, self.trial.random_result) is None

    def _evaluate(self, policy: PolicyLike) -> Evaluation:
        """End early once the threshold is unreachable: failing checks can dominate the run time."""
        best, threshold = self.config.best_return, self.config.solved
        # Checks use even seeds and final evaluations odd ones, the same for every contender.
        episodes, seed = self.config.check_episodes, 2 * self.trial.seed
        if best is None or threshold is None:
            return evaluate(policy, self.env, episodes, seed)
        returns, lengths = [], []
        for episode_seed in sample_episode_seeds(seed, episodes):
            result = evaluate(policy, self.env, 1, episode_seed)
            returns.append(result.mean_return)
            lengths.append(result.lengths[0])
            if returns[-1] > best:
                raise ValueError(f"a return of {returns[-1]:g} is above best_return={best:g}")
            if sum(best - value for value in returns) > (best - threshold) * episodes:
                break
        return Evaluation(np.array(returns), np.array(lengths))


class DeadlineWrapper(gym.Wrapper):
    """Raises `TimeoutError` in `step` once `time.time()` has passed `deadline`."""

    def __init__(self, env: gym.Env, deadline: float) -> None:
        super().__init__(env)
        self.deadline = deadline

    @override
    def step(self, action: Any) -> Any:
        if time.time() > self.deadline:
            raise TimeoutError("the time budget expired during an episode")
        return self.env.step(action)


def find_solved_index(
    checks: Sequence[Summary], threshold: float, random_result: Summary | None = None
) -> int | None:
    """Return the index of the first of two consecutive checks that count as solved, or None."""
    for index, pair in enumerate(pairwise(checks)):
        if all(is_solved(check, threshold, random_result) for check in pair):
            return index
    return None


def run_trial(trial: Trial, is_cancelled: Callable[[], bool] = lambda: False) -> Outcome:
    """Train and evaluate. An exception is returned as a failed outcome, not raised."""
    with TRIAL_LOCK, TemporaryDirectory() as name:
        try:
            result = _train_and_evaluate(trial, Path(name), is_cancelled)
        except (Exception, SystemExit) as error:
            return Outcome.from_error(error)
        return Outcome(result, {path.name: path.read_bytes() for path in Path(name).iterdir()})


def _train_and_evaluate(
    trial: Trial, directory: Path, is_cancelled: Callable[[], bool]
) -> TrialResult:
    entry, monitor_path = trial.entry, directory / MONITOR_FILE
    kind, evaluation, config = entry.kind, entry.evaluation, replace(entry.config, seed=trial.seed)
    if time.time() > trial.deadline:
        raise TimeoutError("the time budget expired before the trial started")
    if trial.warm_up:
        _warm_up(entry, monitor_path)
    with threadpool_limits(1), evaluation.make_env(config) as env:
        if trial.deadline < inf:
            env = DeadlineWrapper(env, trial.deadline)
        env = kind.wrap_eval_env(env)
        callback = TrialEvaluationCallback(trial, env, is_cancelled)
        if isinstance(kind, LearningKind):
            agent = kind.train(config, callback, monitor_path, evaluation.seconds)
        else:
            env.action_space.seed(trial.seed)
            policy = config.agent if entry.policy_object is None else entry.policy_object
            agent = make_fixed_policy(policy, env, config.agent_settings)
        final = evaluate(kind.get_policy(agent, env), env, evaluation.episodes, 2 * trial.seed + 1)
    result: TrialResult = {
        "steps": agent.steps if entry.learns else 0,
        "seconds": agent.seconds if entry.learns else 0.0,
        "final": final.summary(),
        "returns": final.returns.tolist(),
        "checks": callback.checks,
        "random_result": trial.random_result,
        "versions": _get_versions(kind.is_baseline),
    }
    if trial.keep_agent and isinstance(kind, LearningKind):
        kind.save(agent, config, directory)
    if trial.draw_figures and kind.has_figures:
        try:
            figures = iter_overview_figures(cast(BaseAgent, agent), monitor_path)
            paths = [save_figure(figure, directory / f"{name}.png") for name, figure in figures]
            result["pictures"] = [path.name for path in paths]
        except Exception as error:  # a plotting error must not discard the run
            result["picture_error"] = _format_error(error)
    return result


def _warm_up(entry: Entry, monitor_path: Path) -> None:
    """Run an untimed short training once in each process, for imports and compilation."""
    key = repr((entry.config, entry.fingerprint))
    if key not in _warmed_up and isinstance(kind := entry.kind, LearningKind):
        kind.train(kind.make_warmup_config(entry.config), None, monitor_path, None)
        monitor_path.unlink()
        _warmed_up.add(key)
        gc.collect()  # otherwise the first timed run would collect the garbage of the imports


def _format_error(error: BaseException) -> str:
    return collapse_whitespace(f"{type(error).__name__}: {error}")


@cache
def _get_versions(is_baseline: bool) -> dict[str, str]:
    packages = ["somrl", "gymnasium", "numpy", "numba"]
    packages += ["stable-baselines3", "torch"] if is_baseline else []
    machine = {"python": platform.python_version(), "platform": platform.platform()}
    return {name: version(name) for name in packages} | machine
