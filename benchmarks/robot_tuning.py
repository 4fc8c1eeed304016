"""Search for the Dynamic Window's weights, on worlds and seeds that no result is reported on.

python benchmarks/robot_tuning.py MAP_DIRECTORY [--drive omni] [--guidance straight] [--continuous]
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from robot import BARN_ARGUMENTS, split_barn_courses
from scipy.optimize import differential_evolution

from somrl.envs import ENV_ID
from somrl.envs.dynamic_window import OBJECTIVES, DynamicWindow, Objective

BOUNDS = Objective((0, 2), (0, 1), (0, 1.5), (0, 1.5), (0.2, 1.4), (0, 0.12), (1, 5))
EPISODES = 64
STEPS = 200
DURATION_PENALTY = 0.2  # of a success after STEPS steps; favours short paths


def compute_loss(weights: np.ndarray, worlds: list[gym.vector.VectorEnv]) -> float:
    total = 0.0
    for envs in worlds:
        policy, is_running = DynamicWindow(envs, Objective(*weights)), np.ones(EPISODES, bool)
        observations, _ = envs.reset(seed=0)
        for step in range(STEPS):
            observations, _, terminated, _, info = envs.step(policy.predict(observations)[0])
            total -= info["is_success"][is_running].sum() * (1 - DURATION_PENALTY * step / STEPS)
            is_running &= ~terminated
            if not is_running.any():
                break
    return total / EPISODES / len(worlds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("maps", type=Path)
    parser.add_argument("--drive", default="differential", choices=["differential", "omni"])
    parser.add_argument("--guidance", default="path", choices=["straight", "path"])
    parser.add_argument("--continuous", action="store_true")
    parser.add_argument("--generations", type=int, default=8)
    options = parser.parse_args()

    follows_path = options.guidance == "path"
    tasks = [BARN_ARGUMENTS | {"world": split_barn_courses(options.maps)[0]}, {}]
    if follows_path:
        tasks = [{"world": "office", "unmapped": 4}]
    robot = {"drive": options.drive, "guidance": options.guidance}
    robot |= {"continuous": options.continuous}
    worlds = [gym.make_vec(ENV_ID, EPISODES, **robot | task) for task in tasks]
    current = OBJECTIVES[options.drive, follows_path, options.continuous]
    best = differential_evolution(
        compute_loss, BOUNDS, (worlds,), maxiter=options.generations, popsize=2, tol=0, rng=0,
        polish=False, x0=current,
    )  # fmt: skip
    print(f"current: {-compute_loss(current, worlds):.3f}; best of {best.nfev}: {-best.fun:.3f}")
    print(Objective(*best.x.round(3).tolist()))
