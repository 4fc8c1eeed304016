"""The base class of external learners, which are timed and logged as somrl agents are."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from somrl.tabular.transitions import Episode
from somrl.training.callbacks import Callback
from somrl.training.monitor import MonitorWriter


class StopTrainingError(Exception):
    """Raised to end training, because some algorithms ignore a callback's return value."""


class TimedLearner(ABC):
    """Counts `steps` and `seconds`. Logging and callbacks are excluded from `seconds`."""

    def __init__(self, env_id: str) -> None:
        self.env_id = env_id
        self.steps = 0
        self.seconds = 0.0

    @abstractmethod
    def train(self, steps: int) -> None:
        """Train for `steps`, and call `record_steps` after each environment step."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the trained policy into `directory`."""

    def learn(
        self,
        steps: int,
        callback: Callback | None,
        monitor_path: Path,
        max_seconds: float | None = None,
    ) -> None:
        """Train and log. `callback.on_step` is not called while a rollout overshoots `steps`."""
        self._callback = callback or Callback()
        self._budget = steps
        self._max_seconds = max_seconds or inf
        self._next_callback_step = self._callback.next_call(0)
        with MonitorWriter(monitor_path, self.env_id) as self._monitor:
            self._start_time = time.perf_counter()
            with suppress(StopTrainingError):
                self.train(steps)
            self.seconds += time.perf_counter() - self._start_time

    def record_steps(self, step_count: int, episodes: Sequence[Episode] = ()) -> None:
        """Count steps, log the `episodes` that they ended, and raise if training must stop."""
        self.steps += step_count
        seconds = self.seconds + time.perf_counter() - self._start_time
        is_callback_due = self._next_callback_step <= min(self.steps, self._budget)
        should_continue = seconds < self._max_seconds
        if is_callback_due or episodes:
            self.seconds = seconds
            for episode in episodes:
                self._monitor.write_episode(episode, seconds)
            if is_callback_due and should_continue:
                self._next_callback_step = self._callback.next_call(self.steps)
                should_continue = self._callback.on_step(self) is not False
            self._start_time = time.perf_counter()
        if not should_continue:
            raise StopTrainingError
