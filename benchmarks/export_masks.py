"""Error rates of the mask that `predict` and the exports use when they are given none.

python benchmarks/export_masks.py [STEPS]
"""

import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import somrl

MASK_CONDITIONS = {  # whether the best action is allowed
    "x0 < 0.5": lambda x: x[..., 0] < 0.5,
    "x0 + x1 + x2 + x3 < 0.4": lambda x: x.sum(axis=-1) < 0.4,
    "x0 x1 > 0": lambda x: x[..., 0] * x[..., 1] > 0,
    "outside the unit ball": lambda x: (x**2).sum(axis=-1) > 1,
    "x0 < sin(6 x1)": lambda x: x[..., 0] < np.sin(6 * x[..., 1]),
}


class MaskedBandit(gym.Env):
    observation_space, action_space = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)

    def __init__(self, condition):
        self.condition, self.observations = condition, []

    def sample_observation(self):
        self.observations.append(observation := np.float32(self.np_random.uniform(-1, 1, 4)))
        return observation, {"action_mask": np.int8([1, self.condition(observation)])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sample_observation()

    def step(self, action):
        observation, info = self.sample_observation()
        return observation, float(action), False, len(self.observations) % 50 == 0, info


def main(steps):
    new_states = np.random.default_rng(1).uniform(-1, 1, (20_000, 4))
    for name, condition in MASK_CONDITIONS.items():
        agent = somrl.train(env := MaskedBandit(condition), steps, seed=0)
        cells, start = [name], time.perf_counter()
        for states in np.array(env.observations), new_states:
            actions, is_allowed = agent.predict(states, deterministic=True)[0], condition(states)
            predicted = agent.predict_mask(agent.task.encode(states)[0])[:, 1]
            cells.append(
                f"{actions[~is_allowed].mean():.2%} / {(~predicted[is_allowed]).mean():.2%}"
            )
        print("|", " | ".join(cells), f"| {time.perf_counter() - start:.1f} s |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
