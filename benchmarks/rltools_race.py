"""Measure the training seconds until Pendulum's greedy return is -200, against RLtools' SAC.

    pip install "rltools[mkl]"      # needs a C++ compiler, and libpython on the linker's path
    python -m benchmarks.rltools_race [--seeds 7600 7601 ...]

Both train on one thread, in turns. Compilation and evaluation are not timed.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from math import inf
from statistics import median

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RescaleAction
from rltools import SAC
from threadpoolctl import threadpool_limits

import somrl
from benchmarks.tables import print_table

TARGET, EPISODES = -200, 30
CHECK_INTERVAL, MAX_STEPS = 200, 10_000
SAC_SETTINGS = {
    "default": {},
    "tuned": {"OPTIMIZER_ALPHA": 5e-3, "CRITIC_POLYAK": 0.98},
}

type Learner = tuple[Callable[[int], object], object]  # trains for some steps, and the policy


def make_env(seed: int = 0) -> gym.Env:
    env = RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    env.reset(seed=seed)
    return env


def start_somrl(seed: int) -> Learner:
    agent = somrl.train(make_env(), 1, seed=seed, budget=50_000)  # the default budget
    return agent.learn, agent


def compile_rltools(name: str) -> Callable[[int], Learner]:
    settings = {"STEP_LIMIT": MAX_STEPS, "enable_evaluation": False} | SAC_SETTINGS[name]
    sac = SAC(make_env, interface_name=name, **settings)

    def start_rltools(seed: int) -> Learner:
        sac.set_environment_factory(partial(make_env, seed))
        state = sac.State(seed)
        return lambda steps: [state.step() for _ in range(steps)], state.action

    return start_rltools


def measure_run(start: Callable[[int], Learner], seed: int) -> tuple[float, float]:
    """Return the seconds and the steps until the first check that reaches the target."""
    start_time = time.perf_counter()
    learn, policy = start(seed)
    seconds = time.perf_counter() - start_time
    for steps in range(CHECK_INTERVAL, MAX_STEPS + 1, CHECK_INTERVAL):
        start_time = time.perf_counter()
        learn(CHECK_INTERVAL)
        seconds += time.perf_counter() - start_time
        # A few episodes suffice to reject a policy that is far from the target.
        if all(
            somrl.evaluate(policy, make_env(), episodes, seed).mean_return >= threshold
            for episodes, threshold in ((3, 3 * TARGET), (EPISODES, TARGET))
        ):
            return seconds, steps
    return inf, inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(7600, 7605))
    seeds = parser.parse_args().seeds
    os.environ["RL_TOOLS_FORCE_MKL"] = "1"  # without MKL, RLtools is about 8 times slower
    threadpool_limits(1)
    learners = {"somrl": start_somrl}
    learners |= {f"RLtools, {name}": compile_rltools(name) for name in SAC_SETTINGS}
    start_somrl(0)[0](1_000)  # compiles
    runs = [[measure_run(start, seed) for start in learners.values()] for seed in seeds]
    rows = []
    for name, results in zip(learners, zip(*runs, strict=True), strict=True):
        seconds, steps = zip(*results, strict=True)
        rows.append([name, median(seconds), min(seconds), max(seconds), median(steps), max(steps)])
    print_table(["", "Seconds", "From", "To", "Steps", "Most steps"], rows)
