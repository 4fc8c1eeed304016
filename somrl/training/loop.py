"""The training loop of every agent."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from time import perf_counter

import numpy as np

from somrl.training.callbacks import Callback, CallbackLike, Every
from somrl.training.collectors import Collector
from somrl.training.learner import Learner
from somrl.training.monitor import MonitorCallback
from somrl.training.progress import ProgressBar


@contextmanager
def start_callbacks(
    learner: Learner,
    steps: int,
    callback: CallbackLike | Sequence[CallbackLike] | None,
    log: str | os.PathLike | None,
    progress: bool | None,
) -> Iterator[list[Callback]]:
    """Yield the started callbacks for the arguments of `learn`, and end them on exit."""
    if callback is None:
        callback = ()
    items = callback if isinstance(callback, Sequence) else [callback]
    callbacks = [item if isinstance(item, Callback) else Every(1, item) for item in items]
    if log:
        callbacks.append(MonitorCallback(log))
    if sys.stderr.isatty() if progress is None else progress:
        callbacks.append(ProgressBar())
    with ExitStack() as stack:
        for item in callbacks:
            item.on_start(learner, steps)
            stack.callback(item.on_end, learner)
        yield callbacks


def run_training(
    learner: Learner, collector: Collector, steps: int, callbacks: Sequence[Callback]
) -> None:
    """Train for `steps` more steps, or until a callback returns False."""
    final_step, encoder = learner.steps + steps, collector.task.encoder
    due_steps = [callback.next_call(learner.steps) for callback in callbacks]
    next_pause, start_time = min([*due_steps, final_step]), perf_counter()

    def get_step_limit() -> int:
        # The step that triggers a refit is collected alone, so that the table transfer includes
        # all earlier steps.
        return int(min(next_pause - learner.steps, max(encoder.steps_until_refit, 1)))

    try:
        for batch, step_count, reset_envs, episodes in collector.collect(learner, get_step_limit):
            if learner.sync_generation():
                batch = collector.reencode(batch)
            learner.steps += step_count
            learner.process_transitions(batch)
            for env_index in reset_envs:
                learner.begin_episode(env_index)
            if not episodes and learner.steps < next_pause:
                continue
            results = []
            for episode, terminated in episodes:
                learner.episodes += 1
                if not terminated:
                    collector.time_limit = max(collector.time_limit, episode.length)
                learner.end_episode(terminated)
                learner.seconds += perf_counter() - start_time
                results += [callback.on_episode(learner, episode) for callback in callbacks]
                start_time = perf_counter()
            learner.seconds += perf_counter() - start_time
            for index, callback in enumerate(callbacks):
                if learner.steps >= due_steps[index]:
                    due_steps[index] = callback.next_call(learner.steps)
                    results.append(callback.on_step(learner))
            next_pause, start_time = min([*due_steps, final_step]), perf_counter()
            is_stopped = any(result is False or result is np.False_ for result in results)
            if is_stopped or learner.steps >= final_step:
                return collector.pause()
    except BaseException:
        collector.discard_episodes()  # the environment's state is unknown
        raise
    finally:
        learner.sync_generation()  # the tables must match the quantiser, even after an error
        learner.seconds += perf_counter() - start_time
