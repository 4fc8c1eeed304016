"""A run's directory: its configuration, checkpoint and monitor log."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from math import ceil
from pathlib import Path
from typing import Any

from somrl.agents import BaseAgent, BasePolicy
from somrl.common.atomic_files import remove_temporary_files, write_atomically
from somrl.common.locking import LOCK_FILE_NAME
from somrl.experiments.runs.checkpoints import CheckpointCallback, SnapshotCallback, defer_signals
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.diagnostics import SNAPSHOT_FRACTIONS
from somrl.experiments.runs.migrations import RUN_FORMAT, migrate_commands, migrate_run_file
from somrl.loading import load, load_policy
from somrl.training.callbacks import Callback
from somrl.training.greedy_returns import read_greedy_returns
from somrl.training.monitor import MONITOR_FILE, truncate_monitor

RUNS_DIRECTORY = Path("runs")
EVALUATION_FILE = "evaluation.json"
SNAPSHOT_NAME = re.compile(r"\.earlier-(\d+)\.somrl")


class Run:
    """A training run that is stored in `directory`."""

    def __init__(self, directory: Path, config: RunConfig) -> None:
        self.directory = directory
        self.config = config
        self.checkpoint_path = directory / "agent.somrl"
        self.monitor_path = directory / MONITOR_FILE

    @staticmethod
    def create(config: RunConfig, directory: Path) -> Run:
        """Create a run in `directory`, which must be empty or absent."""
        directory.mkdir(parents=True, exist_ok=True)
        Run.check_empty(directory)
        run = Run(directory, config)
        run.write_config()
        return run

    @staticmethod
    def check_empty(directory: Path) -> None:
        """Raise `FileExistsError` unless `directory` is empty or absent."""
        if directory.exists() and any(path.name != LOCK_FILE_NAME for path in directory.iterdir()):
            raise FileExistsError(
                f"{directory} is not empty: choose another --out, or add --resume"
            )

    @staticmethod
    def open(path: Path, env: str | None = None) -> Run:
        """Open a stored run.

        Args:
            path: The run's directory, or a file in it. An agent file replaces the checkpoint.
            env: An id that replaces the run's environment. With it, an agent file needs no run.
        """
        directory = path.parent if path.is_file() else path
        file = directory / "run.json"
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if not file.is_file() and path.is_file() and not env:
            raise FileNotFoundError(f"{directory} has no run.json: name the environment with --env")
        if not file.is_file() and not path.is_file():
            raise FileNotFoundError(f"{directory} has no run.json, so it is not a run directory")
        try:
            content = json.loads(file.read_bytes()) if file.is_file() else {}
            # `compare` used to omit `format`, but has kept agents only since format 2.
            settings = migrate_run_file(content, 2 if is_comparison_run(directory) else 1)
            if env and env != settings.get("env"):
                settings |= {"env": env, "env_args": {}}
            run = Run(directory, RunConfig(**RunConfig.validate_settings(settings)))
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{file} is corrupt: {error}") from error
        if path.is_file() and path != file:
            run.checkpoint_path = path
        return run

    @staticmethod
    def open_latest(env: str) -> Run:
        """Open the most recent run of `env` in `runs/`."""
        files = list(RUNS_DIRECTORY.glob(f"{get_directory_stem(env)}-*/run.json"))
        if not files:
            raise FileNotFoundError(
                f"no run of {env} in {RUNS_DIRECTORY}: name its directory with --out"
            )
        return Run.open(max(files, key=lambda file: file.stat().st_mtime))

    def write_config(self) -> None:
        """Write run.json."""
        content = self.config.settings | {"format": RUN_FORMAT}
        if not self.config.wrappers:
            del content["wrappers"]
        self.write_json("run.json", content)

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.directory / name, json.dumps(content, default=str, indent=2))

    def read_evaluation(self, steps: int) -> dict[str, Any] | None:
        """Return the stored final evaluation, if it is that of the agent after `steps`."""
        with suppress(FileNotFoundError, ValueError):
            text = (self.directory / EVALUATION_FILE).read_text(encoding="utf-8-sig")
            result = json.loads(migrate_commands(text))
            return result if result.get("steps") == steps else None
        return None

    def load_agent(self, env: Any = None) -> BaseAgent:
        """Load the last checkpoint."""
        self.config.import_classes()
        path = self.checkpoint_path
        if not isinstance(agent := load(path, env), BaseAgent):
            raise ValueError(f"{path} holds a map, or a distilled or exported policy, not an agent")
        return agent

    def load_policy(self, env: Any = None) -> BasePolicy:
        """Load the last checkpoint, which may also hold a distilled policy or a `TablePolicy`."""
        self.config.import_classes()
        return load_policy(self.checkpoint_path, env)

    def get_snapshot_path(self, steps: int) -> Path:
        """Return the file that holds the agent after `steps`, until the final evaluation."""
        return self.directory / f".earlier-{steps}.somrl"

    def find_snapshot_steps(self) -> list[int]:
        """Return the training steps that have a snapshot."""
        matches = (SNAPSHOT_NAME.fullmatch(path.name) for path in self.directory.iterdir())
        return [int(match[1]) for match in matches if match]

    def remove_snapshots(self) -> None:
        """Delete the snapshots, and the temporary files of any that a kill interrupted."""
        for pattern in ".earlier*.somrl", "..earlier*.somrl.*.part":
            for path in list(self.directory.glob(pattern)):
                path.unlink()

    def restore_agent(self) -> BaseAgent:
        """Return the agent to resume training with, and truncate the log to its episodes."""
        remove_temporary_files(self.checkpoint_path)
        if not self.checkpoint_path.exists():
            if (self.directory / EVALUATION_FILE).exists() or is_comparison_run(self.directory):
                raise FileNotFoundError(
                    f"{self.checkpoint_path} is missing from a finished run: restore it, or start "
                    "a new run with another --out"
                )
            self.monitor_path.unlink(missing_ok=True)
            return self.config.make_agent()
        agent = self.load_agent(self.config.make_env(self.config.copies))
        truncate_monitor(self.monitor_path, agent.episodes)
        return agent

    def train_agent(self, agent: BaseAgent, steps: int, callbacks: Sequence[Callback] = ()) -> None:
        """Train until `agent.steps` reaches `steps`, and save even after an error or Ctrl-C."""
        if agent.steps >= steps:
            return
        stored_steps = [*self.find_snapshot_steps(), *read_greedy_returns(self.directory)]
        if max(stored_steps, default=0) < agent.steps / 2:  # an earlier command did not evaluate
            agent.save(self.get_snapshot_path(agent.steps))
        snapshot_steps = [ceil(fraction * steps) for fraction in SNAPSHOT_FRACTIONS]
        snapshot = SnapshotCallback(self.get_snapshot_path, snapshot_steps)
        with defer_signals() as stop_event:
            callbacks = [CheckpointCallback(self.checkpoint_path, stop_event), snapshot, *callbacks]
            try:
                agent.learn(steps - agent.steps, callback=callbacks, log=self.monitor_path)
            except Exception, SystemExit:  # some simulators exit when their window is closed
                if agent.steps:
                    agent.save(self.checkpoint_path)
                raise
            agent.save(self.checkpoint_path)
        if stop_event.is_set():
            raise KeyboardInterrupt


def create_run_directory(env_id: str) -> Path:
    """Create the first unused `runs/ENV-N`. Concurrent calls get different directories."""
    RUNS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    numbers = count(1)
    while True:
        with suppress(FileExistsError):
            directory = RUNS_DIRECTORY / f"{get_directory_stem(env_id)}-{next(numbers)}"
            directory.mkdir()
            return directory


def is_comparison_run(directory: Path) -> bool:
    """Return whether `compare` wrote `directory`."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return "contender" in json.loads((directory / "result.json").read_bytes())
    return False


def get_directory_stem(env_id: str) -> str:
    """Return `env_id` without the characters that are unsafe in a directory name."""
    return re.sub(r"[^\w.-]", "-", env_id)
