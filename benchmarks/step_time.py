"""Measure the time per step of each agent, and of the wrapper alone.

python benchmarks/step_time.py
"""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from tables import print_table

import somrl
from somrl.agents import AGENTS

STEPS = 20_000
ROUNDS = 6


def time_runs(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Return each run's minimum microseconds per step, interleaved to even out system load."""
    rounds = [[timeit.timeit(run, number=1) for run in runs.values()] for _ in range(ROUNDS)]
    return {name: min(times) / STEPS * 1e6 for name, *times in zip(runs, *rounds, strict=True)}


def train_agent(name: str, task: str) -> None:
    AGENTS[name](somrl.SOMObservation(gym.make(task), seed=0), seed=0).learn(STEPS, progress=False)


def step_env(make_env: Callable[[], gym.Env]) -> None:
    env = make_env()
    env.reset(seed=0)
    for step in range(STEPS):
        if any(env.step(step // 20 % 3)[2:4]):
            env.reset()


def measure_wrapper_overhead(task: str) -> list[Any]:
    frozen = somrl.SOMObservation(gym.make(task), learning="generations", seed=0)
    step_env(lambda: frozen)  # without a budget, it freezes after the warm-up
    envs = {
        "bare": lambda: gym.make(task),
        "frozen": lambda: frozen,
        "generations": lambda: somrl.SOMObservation(gym.make(task), budget=STEPS, seed=0),
        "continual": lambda: somrl.SOMObservation(gym.make(task), seed=0),
        "bins": lambda: gym.wrappers.DiscretizeObservation(gym.make(task), bins=10),
    }
    bare, *wrapped = time_runs(
        {name: partial(step_env, env) for name, env in envs.items()}
    ).values()
    return [task, bare, *(cost - bare for cost in wrapped)]


if __name__ == "__main__":
    times = time_runs({name: partial(train_agent, name, "Pendulum-v1") for name in AGENTS})
    rows = [[name, time, time / times["q-learning"]] for name, time in times.items()]
    print_table(["On Pendulum", "µs per step", "Against q-learning"], rows)
    added = "Frozen", "Generations", "Continual", "`DiscretizeObservation`"
    print_table(
        ["µs", "Bare step", *added], map(measure_wrapper_overhead, ["MountainCar-v0", "Acrobot-v1"])
    )
