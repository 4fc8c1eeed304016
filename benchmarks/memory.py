"""Measure peak memory during training, beyond the replay buffer's 100,000 steps.

python benchmarks/memory.py
"""

import resource

import gymnasium as gym
from command_line import MAXRSS_UNIT_BYTES
from tables import print_table

import somrl

if __name__ == "__main__":
    env = somrl.SOMObservation(gym.make("CartPole-v1"), seed=0)
    agent, rows = somrl.ReplayQLearning(env, budget=1_000_000, seed=0), []
    for steps in 10_000, 100_000, 200_000, 500_000, 1_000_000:
        agent.learn(steps - agent.steps, progress=False)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES / 1e6
        rows.append([f"{steps:,}", agent.seconds, peak])
    print_table(["Steps", "Seconds", "Peak MB"], rows)
