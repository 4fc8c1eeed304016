"""Progress displays on standard error."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import override

lazy from rich.console import Console
lazy from rich.file_proxy import FileProxy
lazy from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from somrl.tabular.transitions import Episode
from somrl.training.callbacks import Callback
from somrl.training.learner import Learner

STATUS_DELAY_SECONDS = 2.0  # a shorter evaluation shows no status
STATUS_INTERVAL_SECONDS = 0.1


def make_progress_bar(*, force: bool = False, show_elapsed: bool = False) -> Progress:
    """Return a transient progress bar.

    Args:
        force: Show the bar even if standard error is not a terminal.
        show_elapsed: Show the elapsed time in place of the percentage and the remaining time.
    """
    console, columns = Console(stderr=True), [*Progress.get_default_columns(), MofNCompleteColumn()]
    if show_elapsed:
        columns = [*columns[:2], columns[-1], TimeElapsedColumn()]
    is_visible = force or console.is_terminal
    return Progress(*columns, console=console, transient=True, disable=not is_visible)


class ProgressBar(Callback[Learner]):
    """Shows the step count and the last return."""

    every = 500

    @override
    def on_start(self, agent: Learner, steps: int) -> None:
        self._bar = make_progress_bar(force=True)
        self._row = self._bar.add_task("Training", total=agent.steps + steps, completed=agent.steps)
        self._label = "Training" if agent.episodes else "Training, no episode has ended"
        self._bar.start()

    @override
    def on_episode(self, agent: Learner, episode: Episode) -> None:
        self._label = f"Training, last return {episode.reward:8.1f}"

    @override
    def on_step(self, agent: Learner) -> None:
        self._bar.update(self._row, completed=agent.steps, description=self._label)

    @override
    def on_end(self, agent: Learner) -> None:
        self._bar.stop()


def make_status_updater(stack: ExitStack, episode_count: int) -> Callable[[int, int], None] | None:
    """Return a function that shows an evaluation's episode and step, or None without a terminal."""
    # Rich installs a FileProxy while a bar is showing, and two displays would overwrite each other.
    if not sys.stderr.isatty() or isinstance(sys.stderr, FileProxy):
        return None
    next_update, status = time.monotonic() + STATUS_DELAY_SECONDS, None

    def update_status(episode: int, step: int) -> None:
        nonlocal next_update, status
        if time.monotonic() >= next_update:
            status = status or stack.enter_context(Console(stderr=True).status(""))
            status.update(f"Evaluating: episode {episode} of {episode_count}, step {step:,}")
            next_update = time.monotonic() + STATUS_INTERVAL_SECONDS

    return update_status
