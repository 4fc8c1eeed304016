"""Write and read `monitor.csv`, the episode log in the format of Stable-Baselines3's `Monitor`."""

import json
import os
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import override

import numpy as np

from somrl.common.atomic_files import write_atomically
from somrl.tabular.transitions import Episode
from somrl.training.callbacks import Callback
from somrl.training.learner import Learner

MONITOR_FILE = "monitor.csv"
HEADER_LINES = 2


class MonitorWriter(AbstractContextManager):
    """Writes one line per episode, and flushes it, so that a killed run keeps its log.

    Args:
        path: The log file. Its directory is created if necessary.
        env_id: The environment's ID, for the header.
        elapsed_seconds: The training time before this log starts.
        append: Whether to continue an existing file.
    """

    def __init__(
        self, path: Path, env_id: str | None, elapsed_seconds: float = 0.0, *, append: bool = False
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a" if append else "w", buffering=1, encoding="utf-8")
        if not self._file.tell():
            header = {"t_start": time.time() - elapsed_seconds, "env_id": env_id}
            self._file.write(f"#{json.dumps(header)}\nr,l,t\n")

    def write_episode(self, episode: Episode, seconds: float) -> None:
        """Log an episode that ended after `seconds` of training."""
        self._file.write(f"{episode.reward!r},{episode.length},{seconds:.6f}\n")

    def close(self) -> None:
        self._file.close()

    def __exit__(self, *exception: object) -> None:
        self.close()


class MonitorCallback(Callback[Learner]):
    """Logs an agent's episodes. A trained agent's are appended to an existing log.

    Args:
        path: A directory, or a file whose name ends in `monitor.csv`.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        path = Path(path)
        if path.suffix == ".csv" and not path.name.endswith(MONITOR_FILE):
            raise ValueError(f"log={path} must be a directory or end in {MONITOR_FILE}")
        self.path = path if path.suffix == ".csv" else path / MONITOR_FILE

    @override
    def on_start(self, agent: Learner, steps: int) -> None:
        if self.path.exists() and not agent.steps:
            raise FileExistsError(f"{self.path} holds an earlier run: choose another log")
        spec = getattr(agent.task.env and agent.task.env.unwrapped, "spec", None)
        self._writer = MonitorWriter(self.path, spec and spec.id, agent.seconds, append=True)

    @override
    def on_episode(self, agent: Learner, episode: Episode) -> None:
        self._writer.write_episode(episode, agent.seconds)

    @override
    def on_end(self, agent: Learner) -> None:
        self._writer.close()


def read_monitor(path: str | os.PathLike) -> np.ndarray:
    """Read a log, or the one in a directory, as returns and lengths of shape (episode_count, 2)."""
    path = Path(path, MONITOR_FILE) if Path(path).is_dir() else Path(path)
    lines = path.read_text(encoding="utf-8").split("\n")[:-1]  # a killed run leaves a partial line
    rows = [line.split(",")[:2] for line in lines[HEADER_LINES:]]
    try:
        return np.array(rows, float).reshape(len(rows), 2)
    except ValueError as error:
        raise ValueError(f"{path} is not a monitor log: {error}") from None


def truncate_monitor(path: Path, episode_count: int) -> None:
    """Keep only the first `episode_count` episodes of a log, if it exists."""
    if path.exists():
        lines = path.read_bytes().split(b"\n")[:-1][: HEADER_LINES + episode_count]
        write_atomically(path, b"".join(line + b"\n" for line in lines))
