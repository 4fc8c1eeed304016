"""Runs trials in worker processes on this machine."""

import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor

from joblib import Parallel, delayed, parallel_config

from somrl.experiments.execution.trial import Outcome, Trial, run_trial

PARENT_POLL_SECONDS = 0.5


def run_locally(
    trials: list[Trial], jobs: int, max_attempts: int = 2
) -> Generator[tuple[Trial, Outcome]]:
    """Yield each trial with its outcome, in order of completion.

    A worker that dies breaks the whole pool. The trials that were running are then bisected, so
    that a trial fails only if it kills its worker `max_attempts` times when it runs alone.
    """
    queue = deque(enumerate(trials))
    while queue:
        running: dict[int, Trial] = {}
        try:
            with warnings.catch_warnings():
                # joblib replaces a worker whose memory grew, as on importing torch. No run is lost.
                warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
                for index, outcome in _make_pool(jobs, trials)(_dispatch_trials(queue, running)):
                    yield running.pop(index), outcome
        except BrokenExecutor as error:
            interrupted = list(running.values())
            if len(trials) > 1:
                yield from run_locally(interrupted[::2], jobs)
                yield from run_locally(interrupted[1::2], jobs)
            elif max_attempts > 1:
                yield from run_locally(interrupted, jobs, max_attempts - 1)
            else:
                yield from ((trial, Outcome.from_error(error)) for trial in interrupted)


def _make_pool(jobs: int, trials: list[Trial]) -> Parallel:
    # joblib reuses workers only while `initargs` are equal, so edited code gets new workers.
    digests = sorted({item for trial in trials for item in trial.entry.dependencies.code.items()})
    args = os.getcwd(), list(sys.path), os.getpid(), digests  # noqa: PTH109
    with parallel_config("loky", inner_max_num_threads=1, initializer=_init_worker, initargs=args):
        return Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)


def _init_worker(directory: str, path: list[str], parent_pid: int, digests: object) -> None:
    os.chdir(directory)
    sys.path[:] = path
    if os.name == "posix":  # elsewhere the parent PID of an orphan does not change
        threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Poll the parent, which cannot stop its workers if it is killed."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _dispatch_trials(queue: deque[tuple[int, Trial]], running: dict[int, Trial]) -> Iterator[tuple]:
    while queue:
        index, trial = queue.popleft()
        running[index] = trial
        yield delayed(_run_indexed_trial)(index, trial)


def _run_indexed_trial(index: int, trial: Trial) -> tuple[int, Outcome]:
    return index, run_trial(trial)
