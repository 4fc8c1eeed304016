"""Perturbed classic control tasks, as `benchmarks.perturbed_envs:Perturbed-v0`."""

import itertools

import gymnasium as gym
import numpy as np

NOISE_FEATURE_COUNT = 4
CONSTANT_FEATURE_COUNT = 36
SENTINEL = -9999.0
SENTINEL_RATE = 0.002
INITIAL_OUTLIER_STEPS = 50
DELAY_STEPS = 20_000
CAUCHY_SCALE = 0.01  # relative to each feature's standard deviation under a random policy


class SparseReward(gym.Wrapper):
    """Reward 1 on termination, and 0 otherwise."""

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(terminated), terminated, truncated, info


def make_perturbed_env(
    task: str, features: str = "plain", reward_scale: float = 1.0, sparse: bool = False
) -> gym.Env:
    """Return `task` with scaled rewards and the perturbation `features`, fixed across seeds."""
    env = SparseReward(gym.make(task)) if sparse else gym.make(task)
    env = gym.wrappers.TransformReward(env, lambda reward: reward_scale * reward)
    rng = np.random.default_rng(0)
    size = gym.spaces.flatdim(env.observation_space)
    scales, shifts = 10 ** rng.uniform(-3, 3, size), rng.uniform(-1000, 1000, size)
    rotation = np.linalg.qr(rng.standard_normal((size, size))).Q
    step_counter, feature_stds = itertools.count(), _measure_feature_stds(task)

    def insert_sentinels(x: np.ndarray) -> np.ndarray:
        return np.where(env.np_random.random(size) < SENTINEL_RATE, SENTINEL, x)

    def insert_initial_outliers(x: np.ndarray) -> np.ndarray:
        return (
            1e6 * env.np_random.standard_normal(size)
            if next(step_counter) < INITIAL_OUTLIER_STEPS
            else x
        )

    def delay_features(x: np.ndarray) -> np.ndarray:
        """Zero the second half of the features for the first `DELAY_STEPS`."""
        return x * (np.arange(size) < size / 2) if next(step_counter) < DELAY_STEPS else x

    perturb = {
        "plain": lambda x: x,
        "rescaled": lambda x: x * scales,
        "shifted": lambda x: x + shifts,
        "rotated": lambda x: x @ rotation,
        "duplicated": lambda x: np.append(x, x),
        "noisy": lambda x: np.append(x, env.np_random.standard_normal(NOISE_FEATURE_COUNT)),
        "sentinels": insert_sentinels,
        "initial outliers": insert_initial_outliers,
        "heavy-tailed": lambda x: (
            x + CAUCHY_SCALE * feature_stds * env.np_random.standard_cauchy(size)
        ),
        "constants": lambda x: np.append(x, np.arange(CONSTANT_FEATURE_COUNT)),
        "delayed": delay_features,
    }[features]
    space = gym.spaces.Box(-np.inf, np.inf, perturb(np.zeros(size)).shape, np.float64)
    return gym.wrappers.TransformObservation(env, lambda x: perturb(x.astype(float)), space)


def _measure_feature_stds(task: str) -> np.ndarray:
    env, observations = gym.make(task), []
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(500):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(env.reset()[0] if terminated or truncated else observation)
    return np.std(observations, axis=0)


gym.register("Perturbed-v0", entry_point=make_perturbed_env)
