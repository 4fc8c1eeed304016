"""Ablate each part of the default agents, and compare the maps with other prototypes.

    python -m benchmarks.ablation [--only COLUMN ...] [--out DIR]

Run it from the repository's root, with the packages that the suite needs. Runs are short, since
there are hundreds. A part is not ablated on tasks that it hardly affects. Optimism affects only
the textbook agents, so it is in textbook.toml. The model is off: short_suite.toml ablates it.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, override
from unittest.mock import patch

import numpy as np

import somrl
from benchmarks.suite import load_suite
from benchmarks.tables import print_table
from somrl.experiments.statistics import compute_improvement_probability, estimate_paired_gain
from somrl.quantisers import MapStack

FIRST_SEED = 7100
SUITE = load_suite()
SPARSE_TASKS = ["MountainCarContinuous-v0", "ball_in_cup-catch", "reacher-easy"]
SCORE_RANGES = {  # the returns that score 0 and 1
    "CartPole-v1": (22, 500),
    "MountainCar-v0": (-200, -100),
    "Acrobot-v1": (-500, -80),
    "LunarLander-v3": (-180, 200),
}


class Column(NamedTuple):
    tasks: dict[str, dict]
    steps: int
    seeds: int
    budget: int | None = None  # set if `steps` covers only the start of the budget


def select_suite_tasks(*names: str) -> dict[str, dict]:
    return {
        name: SUITE[name] | {"episodes": max(SUITE[name].get("episodes", 0) // 4, 3)}
        for name in names
    }


def make_discrete_task(
    task: str, score_range: tuple[int, int] | None = None, **perturbation: object
) -> dict[str, dict]:
    config = {"id": "benchmarks.perturbed_envs:Perturbed-v0", "args": {"task": task} | perturbation}
    return {
        task: config
        | {"label": task, "score_range": score_range or SCORE_RANGES[task], "episodes": 10}
    }


COLUMNS = {
    "Suite": Column(select_suite_tasks(*SUITE), 20_000, 2),
    "Double pendulum": Column(select_suite_tasks("InvertedDoublePendulum-v5"), 50_000, 4, 300_000),
    "Hopper": Column(select_suite_tasks("Hopper-v5"), 60_000, 4),
    "Continuous lander": Column(select_suite_tasks("LunarLanderContinuous-v3"), 60_000, 5, 300_000),
    "CartPole": Column(make_discrete_task("CartPole-v1"), 6_000, 20),
    "MountainCar": Column(make_discrete_task("MountainCar-v0"), 4_000, 20, 50_000),
    "Short MountainCar": Column(make_discrete_task("MountainCar-v0"), 8_000, 20),
    "Acrobot": Column(make_discrete_task("Acrobot-v1"), 6_000, 20),
    "Rotated CartPole": Column(make_discrete_task("CartPole-v1", features="rotated"), 50_000, 15),
    "Noisy MountainCar": Column(make_discrete_task("MountainCar-v0", features="noisy"), 15_000, 20),
    "Sparse MountainCar": Column(
        make_discrete_task("MountainCar-v0", (0, 1), sparse=True), 30_000, 10
    ),
    "LunarLander": Column(make_discrete_task("LunarLander-v3"), 30_000, 5),
}


class NoActionDecay(somrl.ActorCritic):
    action_decay = 0.0


class FixedNoise(somrl.ActorCritic):
    @override
    def replay_segments(self, *args) -> None:
        before = self.action_noise.log_scales.copy()
        super().replay_segments(*args)
        self.action_noise.log_scales[...] = before


class NoWhitening(MapStack):
    @override
    def rescale(self, states: np.ndarray) -> np.ndarray:
        with patch("somrl.quantisers.ensemble.compute_partial_whitening", return_value=None):
            return super().rescale(states)


ABLATIONS = {
    "default": {},
    "shaping": {"settings": {"shaping_scale": 0}, "environments": [*SPARSE_TASKS, *SCORE_RANGES]},
    "held actions": {"settings": {"hold": 1}, "environments": [*SPARSE_TASKS, *SCORE_RANGES]},
    "warm-up": {
        "settings": {"without": ["opening"]},
        "environments": [*SPARSE_TASKS, *SCORE_RANGES],
    },
    "relevance, metric": {"settings": {"relevance": False}},
    "whitening": {"quantiser": "benchmarks.ablation:NoWhitening", "environments": [*SCORE_RANGES]},
    "averaging": {"settings": {"average": False}, "environments": [*SCORE_RANGES]},
    "action decay": {"agent": "benchmarks.ablation:NoActionDecay", "environments": [*SUITE]},
    "learnt noise": {"agent": "benchmarks.ablation:FixedNoise", "environments": [*SUITE]},
    "k-means": {"quantiser": "k-means"},
    "random prototypes": {"quantiser": "random"},
}


def run_ablations(column: Column, output_directory: Path) -> dict[str, dict[str, list[float]]]:
    """Return normalised scores by ablation and task, in seed order."""
    tasks, budget = column.tasks, {"budget": column.budget or column.steps, "model_steps": 0}
    contenders = [
        somrl.Contender(
            label=label,
            **ablation | {"environments": names, "settings": ablation.get("settings", {}) | budget},
        )
        for label, ablation in ABLATIONS.items()
        if (names := [name for name in ablation.get("environments", tasks) if name in tasks])
    ]
    experiment = somrl.Experiment(
        environments=[task | {"steps": column.steps} for task in tasks.values()],
        contenders=contenders,
        seeds=list(range(FIRST_SEED, FIRST_SEED + column.seeds)),
        check_every=0,
        pictures=False,
    )
    scores = defaultdict(lambda: defaultdict(list))
    for run in somrl.compare(experiment, output_directory, report=False).runs:
        low, high = tasks[run["environment"]]["score_range"]
        score = (run["mean_return"] - low) / (high - low)
        scores[run["contender"]][run["environment"]].append(score)
    return scores


def format_score_change(default: dict, other: dict) -> str:
    """Format the change in mean score, in bold if its paired 95% interval excludes 0."""
    before, after = (
        [score for task in other for score in scores[task]] for scores in (default, other)
    )
    if before == after:
        return "0" if other else ""
    mean, low, high = estimate_paired_gain(after, before)
    return f"**{mean:+.2f}**" if low * high > 0 else f"{mean:+.2f}"


def compute_win_rate(default: dict, other: dict) -> float:
    """Return the fraction of run pairs within a task in which the default scores higher."""
    return np.mean(
        [
            compute_improvement_probability(np.array(default[task]), np.array(other[task]))
            for task in other
        ]
    )


def print_results(results: dict[str, dict]) -> None:
    columns = results.values()
    rows = [
        ["Default score", *(f"{np.mean([*scores['default'].values()]):.2f}" for scores in columns)]
    ]
    for name in list(ABLATIONS)[1:]:
        changes = [format_score_change(scores["default"], scores[name]) for scores in columns]
        rows.append([name, *changes])
    print_table(["Without", *results], rows)

    rows = []
    for name in "k-means", "random prototypes":
        win_rates = [compute_win_rate(scores["default"], scores[name]) for scores in columns]
        rows.append([name, *(f"{rate:.0%}" for rate in win_rates)])
    print_table(["Win rate of maps against", *results], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--out", type=Path, default="runs/ablation")
    options = parser.parse_args()
    print_results({name: run_ablations(COLUMNS[name], options.out / name) for name in options.only})
