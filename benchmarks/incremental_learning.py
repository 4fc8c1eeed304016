"""Count solved seeds when 50,000 steps are split across `learn` calls, with no budget given.

python benchmarks/incremental_learning.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed
from tables import print_table

import somrl

TASKS = ["CartPole-v1", "MountainCar-v0", "Acrobot-v1"]
SEEDS = range(7000, 7020)
SPLITS = {  # the calls' steps, and whether the agent is saved and loaded between them
    "One call": ([50_000], False),
    "1,000, then 49,000": ([1_000, 49_000], False),
    "500 calls of 100": ([100] * 500, False),
    "20 calls of 150, then 10 of 4,700, saved between": ([150] * 20 + [4_700] * 10, True),
}


def train_and_evaluate(
    task: str, call_steps: list[int], reload_between_calls: bool, seed: int
) -> float:
    agent = somrl.ReplayQLearning(somrl.SOMObservation(gym.make(task), seed=seed), seed=seed)
    with TemporaryDirectory() as directory:
        for steps in call_steps:
            agent.learn(steps, progress=False)
            if reload_between_calls:
                agent.save(Path(directory, "agent.somrl"))
                agent = somrl.load(Path(directory, "agent.somrl"), env=gym.make(task))
    return somrl.evaluate(agent, gym.make(task), 50, seed).mean_return


def summarise_seeds(task: str, call_steps: list[int], reload_between_calls: bool) -> str:
    returns = np.array(
        Parallel(-1)(
            delayed(train_and_evaluate)(task, call_steps, reload_between_calls, seed)
            for seed in SEEDS
        )
    )
    return f"{(returns >= gym.spec(task).reward_threshold).sum()} ({np.median(returns):.1f})"


if __name__ == "__main__":
    rows = (
        [name, *(summarise_seeds(task, *split) for task in TASKS)] for name, split in SPLITS.items()
    )
    print_table(["Seeds solved (median return)", *TASKS], rows)
