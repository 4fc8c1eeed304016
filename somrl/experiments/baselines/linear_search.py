"""Random search over linear policies: a baseline with no network and no gradient."""

from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, override

import numpy as np
from gymnasium import spaces

from somrl.experiments.baselines.base import StopTrainingError, TimedLearner
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.env_adapter import EnvAdapter
from somrl.tabular.masks import read_mask
from somrl.tabular.transitions import Episode
from somrl.training.rollout import PolicyFunction, run_episode

SCALING_STEPS = 100  # random steps that estimate each feature's standard deviation
CANDIDATE_EPISODES = 5  # a candidate is dropped once its running mean falls to the best mean


class LinearSearch(TimedLearner):
    """Samples Gaussian weights, and keeps those with the best mean return.

    A discrete action is the largest unmasked output. A continuous one is the clipped output.
    """

    def __init__(self, config: RunConfig) -> None:
        super().__init__(config.env)
        self.env = EnvAdapter(config.make_env())
        self.seed = config.seed
        self.action_space = actions = self.env.action_space
        if not isinstance(actions, spaces.Discrete | spaces.Box):
            raise ValueError(f"linear-search needs a Discrete or Box action space, got {actions}")
        space = self.env.observation_space
        is_box = isinstance(space, spaces.Box)
        self.flatten: Callable[[Any], Any] = np.ravel if is_box else partial(spaces.flatten, space)
        self.weights = np.zeros((spaces.flatdim(actions), spaces.flatdim(space)))

    def predict(self, observation: Any, action_masks: Any = None) -> Any:
        return self._compute_action(self.weights, observation, action_masks)

    @override
    def save(self, directory: Path) -> None:
        np.save(directory / "agent.npy", self.weights)

    @override
    def train(self, steps: int) -> None:
        rng, best_return, states = np.random.default_rng(self.seed), -inf, []

        def sample_action(observation: Any, info: object) -> Any:
            states.append(self.flatten(observation))
            return self.env.sample_action()

        def select_action(weights: np.ndarray, observation: Any, info: object) -> Any:
            return self._compute_action(weights, observation, self.env.get_mask())

        with self.env:
            self.env.reset(seed=self.seed)
            self.action_space.seed(self.seed)
            while len(states) < SCALING_STEPS:
                self._run_episode(sample_action, steps)
            std = np.std(states, axis=0)
            while True:
                weights = rng.standard_normal(self.weights.shape) / np.where(std, std, 1)
                total_return = 0.0
                for episode_count in range(1, CANDIDATE_EPISODES + 1):
                    total_return += self._run_episode(partial(select_action, weights), steps)
                    if total_return / episode_count <= best_return:
                        break
                else:
                    self.weights, best_return = weights, total_return / CANDIDATE_EPISODES

    def _compute_action(self, weights: np.ndarray, observation: Any, mask: Any) -> Any:
        outputs, space = weights @ self.flatten(observation), self.action_space
        if isinstance(space, spaces.Discrete):
            if mask is not None:
                outputs[~read_mask(mask, space, 1, len(outputs))[0]] = -inf
            return space.start + outputs.argmax()
        assert isinstance(space, spaces.Box)
        return outputs.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)

    def _run_episode(self, policy: PolicyFunction, budget: int) -> float:
        for step in run_episode(self.env, policy):
            done = step.done
            if step.length:
                self.record_steps(1, [Episode(step.episode_return, step.length)] if done else ())
            if not done and self.steps >= budget:
                raise StopTrainingError
        return step.episode_return
