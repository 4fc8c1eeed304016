"""The tasks of suite_tuning.toml and suite_reporting.toml, for the scripts that run them."""

import tomllib
from pathlib import Path
from typing import Any


def load_suite() -> dict[str, dict[str, Any]]:
    """Return each task's configuration, including `steps`, keyed by its label or id."""
    tasks = {}
    for path in sorted(Path(__file__).parent.glob("suite_*.toml"), reverse=True):
        experiment = tomllib.loads(path.read_text(encoding="utf-8"))
        for task in experiment["environments"]:
            tasks[task.get("label", task["id"])] = {"steps": experiment["steps"]} | task
    return tasks
