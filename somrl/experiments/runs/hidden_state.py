"""Detect an observation that lacks state: earlier steps then predict the next one better."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from somrl.common.flattening import Layout
from somrl.encoding.history import HistoryLayout
from somrl.experiments.runs.env_adapter import copy_value
from somrl.training.env_context import Task

MAX_EXTRA_STEPS = 3  # of history, beyond the agent's own
MAX_EPISODE_STEPS = 200
MAX_ROWS = 4_000
MIN_ROWS_PER_INPUT = 8
BASIS_SIZE = 192
BASIS_PENALTIES = 0.01, 1.0, 1e4  # the last one leaves a linear model
LINEAR_PENALTY = 0.01
# A history also compensates for the model's own error, and filters sensor noise. The first is a
# small part of the variance, and the second removes less than half of the error.
MIN_EXPLAINED_VARIANCE = 0.1
MIN_ERROR_REDUCTION = 0.8
MIN_RELATIVE_CHANGE = 1e-3  # of a feature's std: the change of a counter varies only by rounding

type Trajectory = list[tuple[Any, Any]]  # each observation and the action taken in it


class HiddenState(NamedTuple):
    """The evidence that a longer history is needed.

    Attributes:
        history_length: The shortest length that predicts clearly better than the agent's.
        feature_name: The feature whose prediction gains most.
        error_reduction: The fraction of that feature's squared error that the history removes.
    """

    history_length: int
    feature_name: str
    error_reduction: float


class TrajectoryRecorder(gym.Wrapper):
    """Records the first steps of each episode, and `MAX_ROWS` in all, in `trajectories`.

    With `observation_keys`, it drops the other entries of a Dict, which may be large images.
    """

    def __init__(self, env: gym.Env, observation_keys: Sequence[str] | None = None) -> None:
        super().__init__(env)
        self._keys = observation_keys
        self.trajectories: list[Trajectory] = []
        self._observation: Any = None
        self._remaining_steps = 0

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._remaining_steps = min(MAX_EPISODE_STEPS, MAX_ROWS - sum(map(len, self.trajectories)))
        if self._remaining_steps:
            self.trajectories.append([])
            self._store_observation(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        if not self._remaining_steps:
            return self.env.step(action)
        self._remaining_steps -= 1
        self.trajectories[-1].append((self._observation, copy_value(action)))
        result = self.env.step(action)
        self._store_observation(result[0])
        return result

    def _store_observation(self, observation: Any) -> None:
        if self._keys and isinstance(observation, Mapping):
            observation = {key: observation[key] for key in self._keys}
        self._observation = copy_value(observation)


def detect_hidden_state(task: Task, trajectories: Sequence[Trajectory]) -> HiddenState | None:
    """Compare predictions of the next observation with and without a longer history.

    Args:
        task: The agent's task, with any `history_length` and `observation_keys`.
        trajectories: Episodes of one policy, from a `TrajectoryRecorder`.

    Returns:
        None if no history is clearly better, or if there are too few steps to tell.
    """
    observations, actions = zip(*chain(*trajectories), strict=True)
    step_indices = np.concatenate([np.arange(len(steps)) for steps in trajectories])
    length = task.history.length if task.history else 1
    with suppress(ValueError):  # `history_length` would reject these spaces or observations too
        frame = task.history.frame if task.history else _get_layout(task)
        if len(observations) < MIN_ROWS_PER_INPUT * frame.size:  # before a costly flattening
            return None
        frames = np.concatenate([frame.flatten(item, False) for item in observations])
        for new_length in range(length + 1, length + MAX_EXTRA_STEPS + 1):
            layout = HistoryLayout(frame, task.action_space, new_length)
            rows = np.flatnonzero(step_indices[1:] >= new_length)  # full history, and a successor
            if len(rows) < MIN_ROWS_PER_INPUT * layout.size:
                break
            features = layout.compute_episode_features(frames, actions, step_indices == 0)
            inputs = np.hstack([layout.encode_actions(actions, len(frames)), features])[rows]
            changes = frames[rows + 1] - frames[rows]
            changes *= changes.std(axis=0) > MIN_RELATIVE_CHANGE * frames.std(axis=0)
            reductions = _compare_models(inputs, changes, (new_length - length) * layout.block_size)
            if reductions[index := int(reductions.argmax())] >= MIN_ERROR_REDUCTION:
                entry = next(i for i, span in enumerate(task.names.feature_ranges) if index in span)
                name = task.names.entries[entry].name
                return HiddenState(new_length, name, float(reductions[index]))
    return None


def _get_layout(task: Task) -> Layout:
    return task.indexer.layout if task.indexer else Layout(task.observation_space)


def _compare_models(inputs: np.ndarray, targets: np.ndarray, extra_count: int) -> np.ndarray:
    """Return the fraction of each target's error that the last `extra_count` inputs remove.

    It is the lower of two folds, and 0 unless they explain `MIN_EXPLAINED_VARIANCE` in both.
    """
    inputs, targets = _standardise_columns(inputs), _standardise_columns(targets)
    state, rng = inputs[:, :-extra_count], np.random.default_rng(0)
    weights = rng.normal(size=(state.shape[1], BASIS_SIZE)) / np.sqrt(state.shape[1])
    waves, squares = np.hsplit(state @ weights, 2)  # the squares span the products of two features
    basis = np.hstack([np.cos(waves + rng.uniform(0, 2 * np.pi, waves.shape[1])), squares**2])
    design = np.hstack([basis, np.ones((len(inputs), 1)), inputs])
    halves = np.array_split(np.arange(len(inputs)), 2)  # contiguous, so that episodes do not leak
    reductions = []
    for train, test in pairwise([*halves, halves[0]]):
        error = _compute_test_error(design[:, :-extra_count], targets, train, test)
        gain = error - _compute_test_error(design, targets, train, test)
        is_large = gain > MIN_EXPLAINED_VARIANCE * np.maximum(targets[test].var(axis=0), 1)
        reductions.append(np.divide(gain, error, out=np.zeros_like(gain), where=is_large))
    return np.min(reductions, axis=0)


def _compute_test_error(
    design: np.ndarray, targets: np.ndarray, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Return each target's mean squared error under ridge regression with its best penalty."""
    train_design, errors = design[train], []
    gram, moments = train_design.T @ train_design, train_design.T @ targets[train]
    for penalty in BASIS_PENALTIES:
        penalties = np.where(np.arange(len(gram)) < BASIS_SIZE, penalty, LINEAR_PENALTY)
        predictions = design[test] @ np.linalg.solve(gram + np.diag(penalties), moments)
        errors.append(np.mean((predictions - targets[test]) ** 2, axis=0))
    return np.min(errors, axis=0)


def _standardise_columns(values: np.ndarray) -> np.ndarray:
    std = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(std > 0, std, 1)
