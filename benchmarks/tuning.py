"""Measure the gain from `somrl tune` on suite tasks, named by label or id.

    python benchmarks/tuning.py Pendulum-v1 Hopper-v5 cartpole-swingup [--minutes 5]

Run it from the repository's root on a quiet machine, with the packages that the suite needs.
"""

import argparse
import json
import subprocess
import sys
from statistics import fmean
from tempfile import TemporaryDirectory

from suite import load_suite
from tables import print_table

HEADINGS = ["Task", "Trials", "of steps", "New seeds", "of steps", "Default", "Tuned"]
HEADINGS += ["Gain from", "to", "Verdict", "Settings"]


def tune_task(name: str, task: dict, minutes: str) -> list:
    arguments = [task["id"], f"--steps={task['steps']}", f"--minutes={minutes}"]
    arguments += [f"--env-arg={key}={value}" for key, value in task.get("args", {}).items()]
    with TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "somrl", "tune", *arguments, "--out", directory, "--json"]
        result = json.loads(subprocess.check_output(command))
    means = [fmean(result[variant]) if result[variant] else "" for variant in ("default", "tuned")]
    sizes = result["trials"], result["trial_steps"], len(result["tuned"]), result["confirmed_at"]
    gain = result["gain"]["low"], result["gain"]["high"]
    return [name, *sizes, *means, *gain, result["verdict"], json.dumps(result["winner"])]


if __name__ == "__main__":
    tasks, parser = load_suite(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=tasks)
    parser.add_argument("--minutes", default="5")
    options = parser.parse_args()
    print_table(HEADINGS, (tune_task(name, tasks[name], options.minutes) for name in options.names))
