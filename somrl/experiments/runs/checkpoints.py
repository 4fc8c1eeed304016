"""Callbacks that save an agent during training, and clean shutdown on a signal."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path
from threading import Event
from typing import override

from somrl.agents import BaseAgent
from somrl.tabular.transitions import Episode
from somrl.training.callbacks import Callback

CHECKPOINT_SECONDS = 2.0


class CheckpointCallback(Callback[BaseAgent]):
    """Saves the agent every few seconds, and stops training once `stop_event` is set.

    It waits briefly for the end of an episode, because resuming from there is exact.
    """

    every = 50

    def __init__(self, path: Path, stop_event: Event) -> None:
        self.path = path
        self.stop_event = stop_event
        self._next_save_time = time.monotonic() + CHECKPOINT_SECONDS

    @override
    def on_episode(self, agent: BaseAgent, episode: Episode) -> bool:
        return self._save_if_due(agent, max_delay_seconds=0)

    @override
    def on_step(self, agent: BaseAgent) -> bool:
        return self._save_if_due(agent, max_delay_seconds=CHECKPOINT_SECONDS)

    def _save_if_due(self, agent: BaseAgent, max_delay_seconds: float) -> bool:
        start = time.monotonic()
        if start > self._next_save_time + max_delay_seconds:
            agent.save(self.path)
            end = time.monotonic()
            # A large agent is saved less often, so that saving takes at most 5% of the time.
            self._next_save_time = end + max(CHECKPOINT_SECONDS, 20 * (end - start))
        return not self.stop_event.is_set()


class SnapshotCallback(Callback[BaseAgent]):
    """Saves the agent at each of `steps`, to `get_path(agent.steps)`."""

    def __init__(self, get_path: Callable[[int], Path], steps: Sequence[int]) -> None:
        self.get_path = get_path
        self.steps = steps

    @override
    def next_call(self, steps: int) -> float:
        return min((step for step in self.steps if step > steps), default=inf)

    @override
    def on_step(self, agent: BaseAgent) -> None:
        agent.save(self.get_path(agent.steps))


@contextmanager
def defer_signals() -> Iterator[Event]:
    """Yield an event that SIGINT and SIGTERM set, so that no update is interrupted halfway.

    A second signal raises `KeyboardInterrupt` at once.
    """
    stop_event = Event()

    def handle_signal(number: int, frame: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt
        stop_event.set()

    numbers = signal.SIGINT, signal.SIGTERM
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
