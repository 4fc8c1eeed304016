"""Run the teacher, a student or random play, and label the states with the teacher's actions."""

from collections.abc import Callable
from math import ceil, inf
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from somrl.common.flattening import Layout
from somrl.distillation.sampling import Samples
from somrl.tabular.actions import ActionCodec
from somrl.training.env_io import make_mask_getter
from somrl.training.rollout import PolicyFunction, get_max_episode_steps, run_episode
from somrl.wrappers.base import find_wrapper

MAX_STORED_FEATURES = 128  # per step: with more features, only some of the states are stored

# From features of shape (1, features) and a mask of shape (1, columns), if any, to an action.
type Student = Callable[[np.ndarray, np.ndarray | None], Any]


class LabelledEpisode(NamedTuple):
    """The outcome of an episode, and its states with the teacher's actions."""

    episode_return: float
    length: int
    is_terminated: bool
    is_success: bool | None
    samples: Samples


class EpisodeRunner:
    """Runs episodes in one environment.

    Attributes:
        step_count: The number of environment steps so far.
        on_episode: Called after each episode.
    """

    def __init__(
        self, teacher: PolicyFunction, env: gym.Env, layout: Layout, actions: ActionCodec
    ) -> None:
        self._teacher, self._env, self._layout, self._actions = teacher, env, layout, actions
        self._wrapper, self._get_mask = find_wrapper(env), make_mask_getter(env)
        self._is_discrete = actions.get_choices() is not None
        self.step_count, self._max_steps = 0, get_max_episode_steps(env)
        self.on_episode: Callable[[], None] = lambda: None

    def run(self, student: Student | None, seed: int, max_steps: float = inf) -> LabelledEpisode:
        """Run one episode of `student`, or of the teacher if `student` is None."""
        states, labels, masks = [], [], []

        def select_action(observation: Any, info: dict[str, Any]) -> Any:
            features, mask = self._read_features(observation), self._read_action_mask(info)
            action = self._teacher(observation, info)
            states.append(features)
            labels.append(np.array(action))  # a copy, as the teacher may reuse its array
            masks.append(mask)
            return student(features, mask) if student else action

        *_, last = run_episode(
            self._env, select_action, seed, min(max_steps, self._max_steps), skip_intermediate=True
        )
        self.step_count += last.length
        self.on_episode()
        samples = Samples(
            np.concatenate(states), self._encode_actions(labels), self._stack_masks(masks)
        )
        if (count := ceil(last.length * MAX_STORED_FEATURES / self._layout.size)) < last.length:
            samples = samples.select_rows(
                np.sort(np.random.default_rng(seed).permutation(last.length)[:count])
            )
        is_success = None if (flag := last.info.get("is_success")) is None else bool(flag)
        return LabelledEpisode(
            last.episode_return, last.length, last.terminated, is_success, samples
        )

    def make_random_student(self, rng: np.random.Generator) -> Student:
        """Return a student that acts uniformly at random, among the actions that are not masked."""

        def sample_action(features: np.ndarray, mask: np.ndarray | None) -> Any:
            if not self._is_discrete:
                return self._actions.decode(rng.uniform(-1, 1, (1, self._actions.dimension_count)))[
                    0
                ]
            scores = 1 + rng.random((1, self._actions.count))
            return self._actions.decode((scores if mask is None else scores * mask).argmax(1))[0]

        return sample_action

    def _read_features(self, observation: Any) -> np.ndarray:
        if self._wrapper:
            return self._wrapper.get_last_encoding(observation)[0].copy()
        return self._layout.flatten(observation)

    def _read_action_mask(self, info: dict[str, Any]) -> np.ndarray | None:
        mask = self._get_mask(info)
        return self._actions.read_mask(mask, 1) if mask is not None and self._is_discrete else None

    def _encode_actions(self, actions: list[np.ndarray]) -> np.ndarray:
        values, space = np.array(actions, float), self._actions.space
        if values.size != len(values) * np.prod(space.shape) or not np.isfinite(values).all():
            invalid = next(
                (action for action in actions if not np.isfinite(action).all()), values[0]
            )
            raise ValueError(f"teacher returned the action {invalid}, expected one in {space}")
        encoded = self._actions.encode(values)
        return encoded if self._is_discrete else encoded.clip(-1, 1).astype(np.float32)

    def _stack_masks(self, masks: list[np.ndarray | None]) -> np.ndarray | None:
        if all(mask is None for mask in masks):
            return None
        unmasked = np.ones((1, self._actions.count), bool)
        return np.concatenate([unmasked if mask is None else mask for mask in masks])
