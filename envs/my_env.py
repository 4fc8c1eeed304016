"""A custom environment. Run this file, or pass its id: somrl train envs.my_env:Ferry-v0"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import somrl


class Ferry(gym.Env):
    """Stop at position 0. The actions are reverse thrust, no thrust and forward thrust."""

    def __init__(self, thrust=0.02):
        unbounded = spaces.Box(-np.inf, np.inf, (1,), float)  # somrl needs no bounds
        self.observation_space = spaces.Dict(position=unbounded, speed=unbounded)
        self.action_space = spaces.Discrete(3)
        self.thrust = thrust

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        sign = self.np_random.choice([-1, 1])
        self.position = sign * self.np_random.uniform(0.5, 2, 1)
        self.speed = np.zeros(1)
        return {"position": self.position.copy(), "speed": self.speed.copy()}, {}

    def step(self, action):
        self.speed = 0.9 * self.speed + self.thrust * (action - 1)
        self.position = self.position + self.speed
        docked = abs(self.position.item()) < 0.1 and abs(self.speed.item()) < 0.03
        observation = {"position": self.position.copy(), "speed": self.speed.copy()}
        return observation, -1.0, docked, False, {"is_success": docked}


gym.register("Ferry-v0", entry_point=Ferry, max_episode_steps=100)

if __name__ == "__main__":
    agent = somrl.ReplayQLearning(somrl.SOMObservation(gym.make("Ferry-v0"), seed=0), seed=0)
    result = somrl.evaluate(agent.learn(20_000), gym.make("Ferry-v0"), episodes=20)
    print(f"Mean return {result.mean_return:.1f}, docked in {result.success_rate:.0%}")
