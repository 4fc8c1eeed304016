"""Tasks with a hidden state, and episodes that `predict` drives."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import somrl

SMALL_MAPS = {"maps": 3, "shape": (4, 4), "seed": 0}


class HiddenDrift(gym.Env):
    """A point drifts left or right. Action 1 is rewarded if it moved right, and 0 otherwise."""

    def __init__(self, offset=0.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), float)
        self.action_space, self.offset = spaces.Discrete(2), offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.step_count = self.np_random.uniform(-9, 9), 0, 0
        return np.array([self.offset + self.position]), {}

    def step(self, action):
        reward = float(self.step_count > 0 and action == (self.speed > 0))
        self.speed = self.np_random.choice([-0.01, 0.01])
        self.position, self.step_count = self.position + self.speed, self.step_count + 1
        return np.array([self.offset + self.position]), reward, False, self.step_count == 11, {}


def train_drift_agent(env=None, steps=1_500, history_length=2):
    """Return an agent whose best return is 10. Without a history, 5 is expected."""
    settings = {"history_length": history_length, "gamma": 0.0, "keep": 1.0, **SMALL_MAPS}
    return somrl.train(env or HiddenDrift(), steps, **settings)


def run_episodes(policy, env, episode_count=3):
    """Return the observation, episode start, action and state of each greedy step."""
    steps, state = [], None
    for seed in range(episode_count):
        observation, is_start, done = env.reset(seed=seed)[0], True, False
        while not done:
            action, state = policy.predict(observation, state, is_start, deterministic=True)
            steps.append((observation, is_start, action, state))
            observation, _, terminated, truncated, _ = env.step(action)
            is_start, done = False, terminated or truncated
    return steps
