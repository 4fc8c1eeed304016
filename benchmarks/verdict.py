"""Run `somrl train`, follow the advice of its verdict, and measure whether that helped.

python -m benchmarks.verdict [FIRST_SEED]    # by default 7500; each run has the next seed
"""

import json
import shlex
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np

import somrl
from benchmarks.tables import print_table
from somrl.cli import app
from somrl.experiments.runs.diagnostics import MIN_SUCCESS_RATE
from somrl.experiments.runs.directory import Run
from somrl.training.greedy_returns import read_greedy_returns

TUNE_OPTIONS = "--minutes 0.5 --jobs 1"
VISIBLE = '--wrapper "benchmarks.verdict:SelectFeatures(indices={})"'.format
TASKS = {  # the arguments of `somrl train`
    "CartPole": "CartPole-v1",
    "MountainCar": "MountainCar-v0",
    "Acrobot": "Acrobot-v1",
    "Pendulum, 3 actions": 'Pendulum-v1 --wrapper "DiscretizeAction(bins=3)"',
    "FrozenLake 8x8": "FrozenLake8x8-v1",
    "Taxi": "Taxi-v4",
    "Blackjack": "Blackjack-v1",
    "CartPole, no speeds": f"CartPole-v1 {VISIBLE([0, 2])}",
    "CartPole, no angular speed": f"CartPole-v1 {VISIBLE([0, 1, 2])}",
    "CartPole, delay of 2": 'CartPole-v1 --wrapper "DelayObservation(delay=2)"',
    "MountainCar, no speed": f"MountainCar-v0 {VISIBLE([0])}",
    "Acrobot, no speeds": f"Acrobot-v1 {VISIBLE([0, 1, 2, 3])}",
    "Robot": "somrl/Navigation-v0 --copies 16",
    "Robot in clutter": "somrl/Navigation-v0 -e world=clutter --copies 16",
    "Robot in office": "somrl/Navigation-v0 -e world=office --copies 16",
}
RUNS = [  # a task and its budgets, in the order of the seeds
    ("CartPole", 800, 6_000),
    ("MountainCar", 2_000, 6_000, 20_000),
    ("Acrobot", 3_000, 8_000),
    ("Pendulum, 3 actions", 800, 6_000, 50_000),
    ("FrozenLake 8x8", 8_000, 25_000),
    ("Taxi", 3_000, 12_000),
    ("Blackjack", 10_000),
    ("CartPole, no speeds", 800, 50_000),
    ("CartPole, no angular speed", 50_000),
    ("CartPole, delay of 2", 50_000),
    ("MountainCar, no speed", 50_000),
    ("Acrobot, no speeds", 50_000),
    ("Robot", 4_000, 40_000),
    ("Robot in clutter", 60_000),
    ("Robot in office", 32_000),
    ("Taxi", 50_000),
    ("Blackjack", 50_000),
]
HEADINGS = ["Task", "Steps", "Verdict", "Advice", "Return", "Then", "Outcome"]


class SelectFeatures(gym.wrappers.TransformObservation):
    def __init__(self, env: gym.Env, indices: list[int]) -> None:
        box = env.observation_space
        space = gym.spaces.Box(box.low[indices], box.high[indices])
        super().__init__(env, lambda values: values[indices], space)


def run_command(line: str) -> dict[str, Any]:
    """Run a command in this process, which saves its imports, and return its JSON output."""
    with redirect_stdout(output := StringIO()):
        app([*shlex.split(line)[1:], "--json"], standalone_mode=False)
    return json.loads(output.getvalue())


def read_final_returns(result: dict[str, Any]) -> np.ndarray:
    return read_greedy_returns(Path(result["run"]))[result["steps"]]


def check_export_advice(result: dict[str, Any]) -> tuple[float, str]:
    """Return the mean return on 100 new episodes, and whether the verdict holds on them."""
    run = Run.open(Path(result["run"]))
    evaluation = somrl.evaluate(run.load_agent(), run.config.make_env(), seed=1)
    if result["diagnosis"] == "solved":
        holds = evaluation.mean_return >= result["mark"]
    else:
        holds = evaluation.success_rate >= MIN_SUCCESS_RATE
    return evaluation.mean_return, "confirmed" if holds else "not confirmed"


def follow_advice(result: dict[str, Any], seed: int) -> tuple[str, float, str]:
    """Return the advice in short, the mean return after following it, and the outcome."""
    command = result["next"][result["next"].index("somrl ") :]
    if command.startswith("somrl export"):
        return "export", *check_export_advice(result)
    returns, advice = read_final_returns(result), None
    if command.startswith("somrl tune"):
        advice, command = "tune", run_command(f"{command} {TUNE_OPTIONS} --seed {seed}")["command"]
    new_result = run_command(f"{command} --seed {seed}")
    if not advice:
        history = [word for word in command.split() if word.startswith("history_length")]
        advice = ", ".join([*history, f"{new_result['steps']:,} steps"])
    gains = read_final_returns(new_result) - returns  # the episodes have the same seeds
    outcome = "helped" if gains.mean() > 0 else "worse"
    is_significant = abs(gains.mean()) > 2 * gains.std(ddof=1) / np.sqrt(len(gains))
    return advice, new_result["mean_return"], outcome if is_significant else "no change"


def measure_run(name: str, steps: int, seed: int) -> list[Any]:
    with TemporaryDirectory() as directory, chdir(directory):
        result = run_command(f"somrl train {TASKS[name]} --steps {steps} --seed {seed}")
        advice, new_return, outcome = follow_advice(result, seed)
    row = [name, f"{steps:,}", result["diagnosis"], advice]
    return [*row, result["mean_return"], new_return, outcome]


if __name__ == "__main__":
    runs = [(name, steps) for name, *budgets in RUNS for steps in budgets]
    seeded_runs = enumerate(runs, int(sys.argv[1]) if sys.argv[1:] else 7500)
    print_table(HEADINGS, (measure_run(*run, seed) for seed, run in seeded_runs))
