"""Compare Versino and Gambardella's hierarchical map with a flat one, imitating the planner.

python benchmarks/hierarchy.py [--figures DIR]
"""

import argparse
import timeit
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from tables import print_table

import somrl
from somrl.envs import ENV_ID
from somrl.envs.planner import Planner, demonstrations

SEEDS = range(7000, 7010)
TRANSITION_COUNT = 500
EPOCHS = 20
EPISODES = 50
SENSORS = slice(24)
GOAL = slice(24, 26)
HIERARCHICAL = [(4, 6), 10], [24, 2]  # (shapes, parts)
FLAT = [(12, 20)], [26]


def flatten_observation(observation: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([observation["proximity"], observation["goal"]], axis=-1)


class MapPolicy:
    """A policy that takes the extended map's output as its action."""

    def __init__(self, som: somrl.ExtendedSOM) -> None:
        self.som = som

    def predict(self, observation: Any, deterministic: bool) -> tuple[np.ndarray, None]:
        return self.som.output(flatten_observation(observation))[0], None


def train_map(
    env: gym.Env,
    architecture: tuple,
    radius: float,
    seed: int,
    epochs: int = EPOCHS,
    init: str = "sample",
) -> somrl.ExtendedSOM:
    """Train online on demonstrations, with a rate and radius that decay linearly to 0."""
    transitions = demonstrations(env, pairs=TRANSITION_COUNT, seed=seed)
    order = np.random.default_rng(seed).integers(TRANSITION_COUNT, size=TRANSITION_COUNT * epochs)
    schedules = {"rate": (0.5, 0), "width": (radius, 0), "decay": "linear", "steps": len(order)}
    som = somrl.ExtendedSOM(
        *architecture, outputs=3, init=init, scale=False, seed=seed, **schedules
    )
    return som.partial_fit(
        flatten_observation(transitions.observations)[order], transitions.actions[order]
    )


def evaluate_map(env: gym.Env, som: somrl.ExtendedSOM, held_out: Any) -> list[float]:
    samples = flatten_observation(held_out.observations)
    residuals = som.transform(samples) - np.hstack([samples, held_out.actions])
    result = somrl.evaluate(MapPolicy(som), env, EPISODES, seed=1)
    return [
        sum(level.weights.size for level in som.fit_state.codebook.levels),
        min(timeit.repeat(lambda: som.predict(samples), number=1, repeat=5)) / len(samples) * 1e6,
        *(
            np.linalg.norm(residuals[:, part], axis=1).mean()
            for part in (SENSORS, GOAL, slice(26, 29))
        ),
        result.mean_return,
        100 * result.success_rate,
    ]


def compare_maps(env: gym.Env) -> None:
    held_out, rows = demonstrations(env, pairs=3000, seed=0), []
    for name, architecture, radius in [
        ("4 x 6, chains of 10", HIERARCHICAL, 1.5),
        ("flat 12 x 20", FLAT, 3),
    ]:
        seeds = [
            evaluate_map(env, train_map(env, architecture, radius, seed), held_out)
            for seed in SEEDS
        ]
        rows.append([name, *np.mean(seeds, axis=0)])
    planner = somrl.evaluate(Planner(env), env, EPISODES, seed=1)
    rows.append(["the planner", *[""] * 5, planner.mean_return, 100 * planner.success_rate])
    errors = "Sensor error", "Goal error", "Action error"
    print_table(["Map", "Weights", "Search, µs", *errors, "Return", "Success, %"], rows)


def compare_radii(env: gym.Env) -> None:
    held_out, rows = demonstrations(env, pairs=3000, seed=0), []
    for init, epochs in product(("random", "sample"), (1, EPOCHS)):
        rows.append([f"{init} initialisation, epochs: {epochs}"])
        for radius in 1.5, 0:
            maps = (train_map(env, HIERARCHICAL, radius, seed, epochs, init) for seed in SEEDS)
            *_, error, _, success = np.mean(
                [evaluate_map(env, som, held_out) for som in maps], axis=0
            )
            rows[-1] += [error, success]
    variants = "Neighbours", "Winner only"
    columns = (
        f"{variant}: {metric}" for variant in variants for metric in ("action error", "success, %")
    )
    print_table(["4 x 6, chains of 10", *columns], rows)


def compare_warm_start(make_env: Callable[[], gym.Env]) -> None:
    rows = []
    for name, pairs in ("from scratch", 0), ("from 3,000 planner steps", 3000):
        successes = []
        for seed in SEEDS[:5]:
            env = somrl.SOMObservation(make_env(), hierarchy=["proximity", "goal"], seed=seed)
            agent = somrl.ReplayQLearning(env, seed=seed, budget=20_000)
            if pairs:
                agent.warm_start(demonstrations(make_env(), pairs=pairs, seed=seed))
            successes.append([])
            for steps in 0, 5_000, 15_000:
                result = somrl.evaluate(agent.learn(steps) if steps else agent, make_env(), 30, 1)
                successes[-1].append(100 * result.success_rate)
        rows.append([name, *np.mean(successes, axis=0)])
    print_table(["Success in clutter, %", "At the start", "5,000 steps", "20,000 steps"], rows)


def save_figures(som: somrl.ExtendedSOM, directory: Path) -> None:
    somrl.plots.super_net(som).figure.savefig(directory / "super_net.png", dpi=90)
    somrl.plots.sub_net(som, 0).figure.savefig(directory / "sub_net.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figures", type=Path, help="directory for the first seed's figures")
    figure_directory = parser.parse_args().figures
    workspace = gym.make(ENV_ID, world="workspace", continuous=True, guidance="path")
    if figure_directory:
        save_figures(train_map(workspace, HIERARCHICAL, 1.5, SEEDS[0]), figure_directory)
    compare_maps(workspace)
    compare_radii(workspace)
    compare_warm_start(lambda: gym.make(ENV_ID))
