"""Measure the cost of a training step, excluding the environment, at 27 features and 8 actions.

python benchmarks/actor_step.py        # needs MuJoCo and the `baselines` extra
"""

import resource
import time

import gymnasium as gym
from tables import print_table
lazy import torch
lazy from stable_baselines3 import SAC

import somrl


class TimedAnt(gym.Wrapper):
    """Ant, accumulating the time spent in `step`."""

    seconds = 0.0

    def __init__(self) -> None:
        super().__init__(gym.make("Ant-v5", include_cfrc_ext_in_observation=False))

    def step(self, action):
        start = time.perf_counter()
        result = self.env.step(action)
        self.seconds += time.perf_counter() - start
        return result


def measure_step_cost(name, train, steps):
    train(TimedAnt(), steps // 10)  # compiles and imports
    env, start = TimedAnt(), time.perf_counter()
    train(env, steps)
    microseconds = (time.perf_counter() - start - env.seconds) / steps * 1e6
    return name, microseconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def train_sac(env, steps):
    torch.set_num_threads(1)
    SAC("MlpPolicy", env, learning_starts=0, seed=0, device="cpu").learn(steps)


if __name__ == "__main__":
    somrl_row = measure_step_cost(
        "somrl", lambda env, steps: somrl.train(env, steps, seed=0, progress=False), 40_000
    )
    print_table(
        ["", "µs per step", "Peak MB"], [somrl_row, measure_step_cost("SAC", train_sac, 1_000)]
    )
