"""Compare quantisers under a user's own one-step Q-learning loop.

    python -m benchmarks.plain_loop TABLE... [--tasks ID ...] [--seeds 10] [--out DIR]

The loop sets no budget, and never carries or freezes anything. Finished runs are kept in DIR.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from joblib import Memory, Parallel, delayed

import somrl
from benchmarks.perturbed_envs import make_perturbed_env
from benchmarks.tables import print_table
from somrl.experiments.statistics import compute_improvement_probability
from somrl.tabular.table import Table

FIRST_SEED, GAMMA = 7300, 0.99
CHECK_COUNT, CHECK_EPISODES, FINAL_EPISODES = 10, 3, 10
LOOPS = {  # the step size, and epsilon as a function of progress
    "decaying": (0.1, lambda progress: max(0.02, 1 - 2 * progress)),
    "constant": (0.3, lambda progress: 0.1),
}
CLASSIC_TASKS = ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1"]
# The best bin counts on other seeds, for the decaying and the constant loop.
BEST_BINS = {
    "CartPole-v1": {"tiles": (4, 4), "grid": (14, 14)},
    "MountainCar-v0": {"tiles": (4, 6), "grid": (10, 20)},
    "Acrobot-v1": {"tiles": (2, 3), "grid": (4, 6)},
    "Pendulum-v1": {"tiles": (4, 4), "grid": (10, 14)},
    "LunarLander-v3": {"tiles": (3, 3)},
}
OTHER_BINS = {"tiles": (8, 8), "grid": (14, 4)}
NOISY_BINS = 2  # with four more features, finer tiles are too sparse
MAX_TILES = 2**17  # per tiling, so that few tiles are hashed together


class Run(NamedTuple):
    task: str
    quantiser: str
    steps: int = 50_000
    perturbation: str | None = None
    has_checks: bool = False


def make_env(run: Run) -> gym.Env:
    env = make_perturbed_env(run.task, run.perturbation) if run.perturbation else gym.make(run.task)
    if isinstance(space := env.action_space, gym.spaces.Box):
        levels = np.linspace(space.low, space.high, 3)
        env = gym.wrappers.TransformAction(env, levels.__getitem__, gym.spaces.Discrete(3))
    return env


def wrap_env(run: Run, loop: str, seed: int) -> gym.Env:
    best_bins = BEST_BINS.get(run.task, OTHER_BINS).get(run.quantiser, (None, None))
    bins = NOISY_BINS if run.perturbation == "noisy" else best_bins[[*LOOPS].index(loop)]
    env = make_env(run)
    # As many tilings as there are maps, which is better than 16, if the table stays small.
    tiling_count = 64 if bins and (bins + 1) ** env.observation_space.shape[0] <= 4_096 else 16
    settings: dict[str, Any] = {
        "maps": {},
        "one map": {"maps": 1},
        "online k-means": {},
        "tiles": {"quantiser": "tiles", "maps": tiling_count, "bins": bins, "max_units": MAX_TILES},
        "grid": {"quantiser": "grid", "bins": bins},
    }[run.quantiser]
    return somrl.SOMObservation(env, seed=seed, **settings)


def train_table(run: Run, loop: str, seed: int) -> list[float]:
    """Return the greedy return at each check, and then at the end."""
    env, rng, (alpha, get_epsilon) = (
        wrap_env(run, loop, seed),
        np.random.default_rng(seed),
        LOOPS[loop],
    )
    q = Table(env.quantiser.maps, env.quantiser.units, env.action_space.n)
    state, returns = env.reset(seed=seed)[0], []
    for step in range(1, run.steps + 1):
        values = q[state]
        is_random = rng.random() < get_epsilon(step / run.steps)
        action = int(rng.integers(len(values)) if is_random else values.argmax())
        next_state, reward, terminated, truncated, _ = env.step(action)
        target = reward + (0 if terminated else GAMMA * q[next_state].max())
        q.add(state, action, alpha * (target - values[action]))
        state = env.reset()[0] if terminated or truncated else next_state
        if step == run.steps or (run.has_checks and step % (run.steps // CHECK_COUNT) == 0):
            episodes = FINAL_EPISODES if step == run.steps else CHECK_EPISODES
            policy = somrl.TablePolicy(env, q.array)
            returns.append(somrl.evaluate(policy, make_env(run), episodes, seed).mean_return)
    return returns


def train_with_quantiser(run: Run, loop: str, seed: int) -> list[float]:
    """Online k-means is the same rule with no neighbourhood, in its initialisation too."""
    if run.quantiser != "online k-means":
        return train_table(run, loop, seed)
    with (
        patch("somrl.encoding.continual.WIDTH", 0.0),
        patch("somrl.quantisers.MapStack._compute_widths", lambda _, progress, __: [0 * progress]),
    ):
        return train_table(run, loop, seed)


type Measure = Callable[[Run, str], np.ndarray]  # gives returns of shape (seeds, checks)


def print_returns(measure: Measure, tasks: list[str], rows: dict[str, Run]) -> None:
    """Print the median final return under each loop, for each row's run on each task."""

    def format_cell(run: Run) -> str:
        return " / ".join(f"{np.median(measure(run, loop)[:, -1]):,.0f}" for loop in LOOPS)

    cells = (
        [name, *(format_cell(run._replace(task=task)) for task in tasks)]
        for name, run in rows.items()
    )
    print_table(["", *tasks], cells)


def count_checks_to_reach(curves: np.ndarray, target: float) -> float:
    """Return the first check at which the median curve reaches `target`, or else infinity."""
    reached = np.flatnonzero(np.median(curves, axis=0) >= target)
    return reached[0] + 1 if len(reached) else np.inf


def compare_stacks(measure: Measure, tasks: list[str]) -> None:
    maps, tiles = Run("", "maps", has_checks=True), Run("", "tiles", has_checks=True)
    print_returns(measure, tasks, {"Maps": maps, "Tiles": tiles, "Grid": Run("", "grid")})

    def compare_curves(task: str, loop: str) -> list[Any]:
        ours, theirs = (measure(run._replace(task=task), loop) for run in (maps, tiles))
        target = np.median(theirs[:, -1])
        ratio = count_checks_to_reach(ours, target) / count_checks_to_reach(theirs, target)
        return [task, loop, ratio, compute_improvement_probability(ours[:, -1], theirs[:, -1])]

    headings = ["Task", "Loop", "Steps to the tiles' return, maps / tiles", "P(maps end ahead)"]
    print_table(headings, (compare_curves(task, loop) for task in tasks for loop in LOOPS))


def compare_k_means(measure: Measure, tasks: list[str]) -> None:
    runs = Run("", "maps", has_checks=True), Run("", "online k-means")
    print_returns(measure, tasks, {"Online k-means": runs[1]})
    probabilities = [
        compute_improvement_probability(
            *(measure(run._replace(task=task), loop)[:, -1] for run in runs)
        )
        for task in tasks
        for loop in LOOPS
    ]
    print(f"Maps end ahead in {np.mean(probabilities):.0%} of pairs of runs.")


def compare_perturbed(measure: Measure, tasks: list[str]) -> None:
    rows = {
        "Maps, other units and no bounds": Run("", "maps", perturbation="rescaled"),
        "Maps, four noise features": Run("", "maps", perturbation="noisy"),
        "Tiles, four noise features": Run("", "tiles", perturbation="noisy"),
    }
    print_returns(measure, tasks, rows)


def compare_single(measure: Measure, tasks: list[str]) -> None:
    print_returns(measure, tasks, {name: Run("", name, 200_000) for name in ("one map", "grid")})


def compare_lander(measure: Measure, _: Iterable[str]) -> None:
    rows = {name: Run("", name, 300_000) for name in ("maps", "tiles")}
    print_returns(measure, ["LunarLander-v3"], rows)


TABLES = {
    "stack": compare_stacks,
    "k-means": compare_k_means,
    "perturbed": compare_perturbed,
    "single": compare_single,
    "lander": compare_lander,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--tasks", nargs="+", default=CLASSIC_TASKS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default="runs/plain_loop")
    arguments = parser.parse_args()

    @Memory(arguments.out, verbose=0).cache
    def train_seeds(run: Run, loop: str, seed_count: int) -> np.ndarray:
        seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
        jobs = (delayed(train_with_quantiser)(run, loop, seed) for seed in seeds)
        return np.array(Parallel(arguments.jobs)(jobs))

    for name in arguments.tables:
        TABLES[name](partial(train_seeds, seed_count=arguments.seeds), arguments.tasks)
