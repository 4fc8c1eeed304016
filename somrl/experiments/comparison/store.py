"""Storage of a comparison's runs. A run's directory is complete once it has `result.json`."""

import json
import re
import shlex
from collections.abc import Iterator
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from somrl.common.atomic_files import write_atomically
from somrl.experiments.comparison.config import Experiment
from somrl.experiments.execution.fingerprint import find_changed_names
from somrl.experiments.execution.trial import Outcome, Trial, TrialResult
from somrl.experiments.runs.migrations import get_legacy_label, migrate_config
from somrl.training.monitor import MONITOR_FILE

EXPERIMENT_FILE = "experiment.json"
RANDOM_RETURNS_FILE = "random-play.json"
RESULT_FILE = "result.json"
RUN_FILES = RESULT_FILE, MONITOR_FILE, "traceback.txt", "run.json", "agent.*", "agent-*", "*.png"
MAX_VALUE_LENGTH = 120  # characters of a changed value in an error message


class ResultStore:
    """Reads and writes the output directory `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.version = version("somrl")

    def get_run_directory(self, environment: str, contender: str, seed: int) -> Path:
        parent = self.root / "runs" / slugify(environment)
        legacy = parent / slugify(get_legacy_label(contender))
        return (legacy if legacy.exists() else parent / slugify(contender)) / f"seed-{seed}"

    def read_experiment(self) -> Experiment | None:
        return Experiment.read(path) if (path := self.root / EXPERIMENT_FILE).exists() else None

    def read_random_returns(self) -> dict[str, float]:
        """Return the random policy's mean return on each environment that has needed it."""
        path = self.root / RANDOM_RETURNS_FILE
        return json.loads(path.read_bytes()) if path.exists() else {}

    def read_result(self, environment: str, contender: str, seed: int) -> TrialResult | None:
        path = self.get_run_directory(environment, contender, seed) / RESULT_FILE
        if not path.exists():
            return None
        try:
            result = json.loads(path.read_bytes())
            return result | {"settings": migrate_config(dict(result["settings"]))}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is corrupt ({error}): delete it to repeat the run") from error

    def write_outcome(self, trial: Trial, outcome: Outcome) -> None:
        """Replace the trial's stored files. `result.json` is written last."""
        directory, entry = self.get_run_directory(*trial.key), trial.entry
        for path in [path for pattern in RUN_FILES for path in directory.glob(pattern)]:
            path.unlink(missing_ok=True)
        for name, content in outcome.files.items():
            write_atomically(directory / name, content)
        key = {"environment": entry.environment, "contender": entry.contender, "seed": trial.seed}
        inputs = {"kind": entry.kind.name, "settings": entry.resolved}
        result = {**key, **inputs, "fingerprint": entry.fingerprint, **outcome.result}
        write_atomically(directory / RESULT_FILE, json.dumps(result))

    def needs_run(self, trial: Trial, redo_changed: bool) -> bool:
        """Return whether `trial` is missing, failed, changed, or has a policy with no fingerprint.

        Raises:
            ValueError: If the stored run differs and `redo_changed` is False.
        """
        stored = self.read_result(*trial.key)
        if stored is None or "error" in stored:
            return True
        change = next(self._describe_changes(stored, trial), None)
        if change and not redo_changed:
            raise ValueError(
                f"{self.get_run_directory(*trial.key)} was run with {change}: choose another "
                "--out or label, or add --redo-changed to replace the affected runs. "
                f"`somrl compare {shlex.quote(str(self.root))}` reports them unchanged"
            )
        return bool(change) or trial.entry.policy_object is not None

    def _describe_changes(self, stored: TrialResult, trial: Trial) -> Iterator[str]:
        entry = trial.entry
        if (stored_version := stored["versions"]["somrl"]) != self.version:
            yield f"somrl {stored_version}, not {self.version}"
        if "fingerprint" not in stored:
            yield "no record of its code and files"
        changes = describe_differences(stored["settings"], entry.resolved)
        # `solved` comes last, since it may change only because an argument or a wrapper did.
        yield from sorted(changes, key=lambda change: change.startswith("solved="))
        for name in find_changed_names(stored["fingerprint"], entry.fingerprint):
            yield f"another version of {entry.dependencies.modules.get(name, name)}"
        agent_files = self.get_run_directory(*trial.key).glob("agent.*")
        if trial.keep_agent and entry.learns and not any(agent_files):
            yield "keep_agents=False, not True"


def slugify(label: str) -> str:
    """Return a directory name for `label`. A hash suffix keeps different labels distinct."""
    name = re.sub(r"[^A-Za-z0-9+=_-]+", "-", label)[:60].strip("-")
    return name if name == label else f"{name}_{sha256(label.encode()).hexdigest()[:8]}"


def describe_differences(old: dict, new: dict, prefix: str = "") -> Iterator[str]:
    """Yield "name=old, not new" for each value that differs between two nested dicts."""
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from describe_differences(before, after, f"{prefix}{name}.")
        elif before != after and json.dumps(before) != json.dumps(after):  # NaN != NaN
            yield _describe_difference(f"{prefix}{name}", before, after)


def _describe_difference(name: str, old: Any, new: Any) -> str:
    """For long lists, report the first differing item: truncated, they would look the same."""
    if isinstance(old, list) and isinstance(new, list) and len(repr(old + new)) > MAX_VALUE_LENGTH:
        if len(old) != len(new):
            return f"{len(old)} items in {name}, not {len(new)}"
        index = next(i for i in range(len(old)) if json.dumps(old[i]) != json.dumps(new[i]))
        return _describe_difference(f"{name}[{index}]", old[index], new[index])
    return f"{name}={old!r:.{MAX_VALUE_LENGTH}}, not {new!r:.{MAX_VALUE_LENGTH}}"
