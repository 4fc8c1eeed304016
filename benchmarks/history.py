"""Train the default agents on tasks whose speeds are hidden, with and without a history.

python -m benchmarks.history [SEED...]    # by default, 7500 to 7504
"""

import sys
from time import process_time

import gymnasium as gym
import numpy as np

import somrl
from benchmarks.tables import print_table

VISIBLE_FEATURES = {"CartPole-v1": [0, 2], "Pendulum-v1": [0, 1]}
CONTENDERS = {  # whether the speeds are hidden, the stack size, and history_length
    "No history": (True, 1, 1),
    "Two stacked frames": (True, 2, 1),
    "history_length=2": (True, 1, 2),
    "Speeds observed": (False, 1, 1),
}


def make_env(env_id: str, is_hidden: bool, stack_size: int) -> gym.Env:
    env, indices = gym.make(env_id), VISIBLE_FEATURES[env_id]
    if is_hidden:
        box = env.observation_space
        space = gym.spaces.Box(box.low[indices], box.high[indices])
        env = gym.wrappers.TransformObservation(env, lambda values: values[indices], space)
    return gym.wrappers.FrameStackObservation(env, stack_size) if stack_size > 1 else env


def measure_run(env_id: str, contender: str, seed: int) -> tuple[float, float]:
    """Return the mean of 100 greedy episodes, and the CPU seconds of training."""
    is_hidden, stack_size, history_length = CONTENDERS[contender]
    env, start = make_env(env_id, is_hidden, stack_size), process_time()
    agent = somrl.train(env, seed=seed, history_length=history_length)
    seconds = process_time() - start
    return somrl.evaluate(agent, env, seed=seed).mean_return, seconds


if __name__ == "__main__":
    seeds, rows = list(map(int, sys.argv[1:])) or range(7500, 7505), []
    for env_id in VISIBLE_FEATURES:
        for contender in CONTENDERS:
            returns, seconds = np.transpose(
                [measure_run(env_id, contender, seed) for seed in seeds]
            )
            summary = np.median(returns), returns.min(), returns.max(), np.median(seconds)
            rows.append([env_id, contender, *summary])
    print_table(["Task", "State", "Median return", "Worst", "Best", "Seconds"], rows)
