"""Distil the differential robot, and compare its C, from scan to velocity, with its teacher.

    python benchmarks/robot_distilled.py [--cache DIR] [--policy student] [--irsim-episodes 30]

Both drive the same episodes from laser scans: in `office`, and in the rooms of robot_irsim.py.
robot_footprint.py measures a cached student on microcontrollers.
"""

import argparse
import math
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from robot_irsim import EXAMPLE, evaluate_in_irsim

import somrl
from somrl.envs import ENV_ID

OFFICE = {"drive": "differential", "world": "office", "unmapped": 4}
MAX_POLICY_BYTES = 23_500  # 32,000 with the scan processing
SPEED, BEAM_COUNT = 0.4, 360


def train_teacher(seed: int):
    return somrl.train(gym.make_vec(ENV_ID, 32, **OFFICE), 500_000, seed=seed)


def load_or_create(path: Path, create_policy):
    if not path.exists():
        create_policy().save(path)
    return somrl.load(path)


def make_controller(policy, mount=(0, 0, 0)):
    """Return a student as compiled C. A teacher's header has megabytes, so it runs in Python."""
    controller = somrl.ScanController(policy, gym.make(ENV_ID, **OFFICE), speed=SPEED, mount=mount)
    return controller if policy.rules is None else EXAMPLE["compile_controller"](controller)


def evaluate_in_office(controller, episodes: int, seed: int) -> Counter:
    """Count the outcomes for a robot whose sensors are the beams of a scanner at its centre."""
    env = gym.make(ENV_ID, **OFFICE, sensors=BEAM_COUNT)
    body, motions = env.unwrapped.body, env.unwrapped.simulator.drive.discrete_motions
    scan = SimpleNamespace(angle_min=0, angle_increment=body.sector_angle, range_min=0, range_max=9)
    outcomes, step_time = Counter(), motions.max(axis=0)[0] / SPEED
    for episode in range(seed * 10_000, seed * 10_000 + episodes):
        (observation, _), terminated, truncated = env.reset(seed=episode), False, False
        controller.reset()
        while not (terminated or truncated):
            proximity = observation["proximity"]
            ranges = body.rays[2] + proximity * body.sensor_range
            scan.ranges = np.where(proximity < 1, ranges, math.inf).tolist()
            velocity = controller.command(scan, observation["goal"].tolist(), step_time)
            action = abs(motions / step_time - velocity).sum(axis=1).argmin()
            observation, _, terminated, truncated, info = env.step(action)
        is_success, collided = info["is_success"], info["collided"]
        outcomes["arrived" if is_success else "collided" if collided else "timed out"] += 1
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, default=Path("runs/robot-distilled"))
    parser.add_argument("--policy", nargs="+", default=["teacher", "student"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(7400, 7405))
    parser.add_argument("--office-episodes", type=int, default=1000, help="for each seed")
    parser.add_argument("--irsim-episodes", type=int, default=30, help="for each seed")
    options = parser.parse_args()
    for seed in options.seeds:
        policy = load_or_create(options.cache / f"robot-{seed}.somrl", partial(train_teacher, seed))
        distil = partial(somrl.distil_policy, policy, max_bytes=MAX_POLICY_BYTES, seed=seed)
        for name in sorted(options.policy, reverse=True):  # the teacher first
            if name == "student":
                path = options.cache / f"robot-{seed}-student.somrl"
                policy = load_or_create(path, partial(distil, gym.make(ENV_ID, **OFFICE)))
                print(policy.distillation)
            outcomes = evaluate_in_office(make_controller(policy), options.office_episodes, seed)
            print(f"{name}, seed {seed}, office: {dict(outcomes)}", flush=True)
            if episodes := options.irsim_episodes:
                with tempfile.TemporaryDirectory() as directory:
                    controller = make_controller(policy, EXAMPLE["MOUNT"])
                    outcomes, spl = evaluate_in_irsim(
                        controller, episodes, seed, 10, Path(directory)
                    )
                print(f"{name}, seed {seed}, IR-SIM: {dict(outcomes)}, SPL {spl:.3f}", flush=True)
