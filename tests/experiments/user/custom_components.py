"""A user's environment, agent, quantiser and policies, which no worker has installed."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import somrl


class Corridor(gym.Env):
    """Five steps, each rewarding the action that matches the observation's sign."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, reward_scale=1.0, reward_scale_file=None):
        self.reward_scale = (
            float(Path(reward_scale_file).read_text()) if reward_scale_file else reward_scale
        )

    def _sample_observation(self):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sample_observation(), {}

    def step(self, action):
        reward = self.reward_scale * (action == (self.state[0] > 0)) * abs(float(self.state[0]))
        return self._sample_observation(), reward, False, False, {}


class SignQuantiser(somrl.Quantiser):
    def setup(self):
        return 1, 2

    def fit(self, states):
        pass

    def encode(self, features):
        return (features[:, :1] > 0).astype(int)


class FaultyAgent(somrl.QLearning):
    """On seed 1, it simulates the fault named in `{fault}.active`. "crash once" deletes that."""

    fault: str = ""

    def learn(self, *arguments, **options):
        file = Path(f"{self.fault}.active")
        fault = file.read_text() if self.seed == 1 and file.is_file() else ""
        if fault == "raise":
            raise RuntimeError("<b>broken</b>")
        if fault == "slow" and options.get("callback"):
            file.write_text("running")
            options["callback"] = [options["callback"], lambda agent: time.sleep(0.01)]
        if fault == "hang":
            file.write_text(str(os.getpid()))
            time.sleep(600)
        if fault == "crash once":
            file.unlink()
        if fault.startswith("crash"):
            os._exit(9)
        return super().learn(*arguments, **options)


def select_by_sign(observation, inverted=False):
    return int(observation[0] > 0) ^ inverted


class SignPolicy:
    def __init__(self, env, inverted=False):
        self.actions, self.inverted = env.action_space.n, inverted

    def predict(self, observation):
        return select_by_sign(observation, self.inverted) % self.actions


class FirstStepPolicy:
    """Acts correctly only on an episode's first step, which it detects from its state."""

    def predict(self, observation, state=None, deterministic=False):
        return np.array(select_by_sign(observation, inverted=state is not None)), "started"


policy_instance = SignPolicy(Corridor())


class ScaledReward(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class LeftOnlyMask(gym.ActionWrapper):
    def action_masks(self):
        return np.array([True, False])

    def action(self, action):
        assert action == 0
        return action


gym.register("Corridor-v0", entry_point=Corridor, max_episode_steps=5, reward_threshold=1.0)
