"""Short simulated rollouts, in the form in which real steps are replayed."""

from collections.abc import Callable

import numpy as np

from somrl.common.jit import jit
from somrl.dynamics.model import DynamicsModel
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.replay_buffer import ReplayBatch, ReplayRows
from somrl.tabular.transitions import STEPPED, TERMINATED

MIN_LENGTH, MAX_LENGTH = 4, 32  # steps
MAX_ERROR = 0.4  # the sum of a rollout's residuals, in standard deviations of the features
MAX_TERMINAL_PROBABILITY = 0.8  # above it, a rollout ends
MAX_HORIZON = 10_000  # steps, for gamma = 1

type RolloutPolicy = Callable[[EncodedObservations], np.ndarray]
"""Returns raw actions. A row is the same rollout in every call; the last ones end first."""


def sample_references(
    model: DynamicsModel, step_count: float, window: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Return the real segments from which rollouts take their first states and their residuals.

    A rollout is as long as its segment's residuals allow, so it is short where the model is poor.

    Args:
        model: A fitted model.
        step_count: The total length of the rollouts.
        window: As in `ReplayBuffer.sample_segments`.
        rng: Selects the segments.

    Returns:
        Buffer rows of shape (rollouts, steps + 1), longest first, padded with -1. The model's
        last residual, which is zero, stands for steps that have not happened yet.
    """
    buffer = model.buffer
    segments = buffer.sample_segments(int(step_count / MIN_LENGTH) + 1, MAX_LENGTH, rng, window)
    _cut_segments(segments, buffer.rows.step_type, model.residual_sizes, step_count)
    lengths = (segments >= 0).sum(axis=1)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    return segments[order, : lengths.max()]


def simulate_rollouts(
    model: DynamicsModel,
    references: np.ndarray,
    select_actions: RolloutPolicy,
    encode: Callable[[np.ndarray], np.ndarray],
    gamma: float,
) -> ReplayBatch:
    """Follow `select_actions` in `model`, from the result of `sample_references`."""
    real_rows, is_used = model.buffer.rows, references.T >= 0
    features, indices = model.buffer.get_observations(references[:, 0])
    steps = [(real_rows.action[references[:, 0]], np.zeros(len(features)), features, indices)]
    for t, count in enumerate(is_used.sum(axis=1).tolist()[1:], 1):
        states = EncodedObservations(features[:count], indices[:count])
        actions = select_actions(states).astype(real_rows.action.dtype)
        features, rewards = model.predict(states, actions, references[:count, t])
        indices = encode(features)
        steps.append((actions, rewards, features, indices))
    actions, rewards, features, indices = map(np.concatenate, zip(*steps, strict=True))
    segments = np.where(is_used, is_used.cumsum().reshape(is_used.shape) - 1, -1).T.copy()

    probabilities, terminal_rewards = model.termination.predict(
        EncodedObservations(features, indices)
    )
    probabilities[: len(references)] = 0  # the first states are real, and not terminal
    rewards += probabilities * (terminal_rewards - rewards)
    is_terminal = probabilities > MAX_TERMINAL_PROBABILITY
    if is_terminal.any():
        segments[:, 1:][np.logical_or.accumulate(is_terminal[segments[:, :-1]], axis=1)] = -1

    step_types = np.where(is_terminal, np.int8(TERMINATED), np.int8(STEPPED))
    masks = np.ones((len(rewards), real_rows.action_mask.shape[1]), bool)
    rows = ReplayRows(step_types, actions, rewards, features, indices.astype(np.uint32), masks)
    discounts = gamma * (1 - probabilities[np.roll(segments, -1, axis=1)])
    bounds = _compute_return_bounds(model, gamma)
    return ReplayBatch(rows, segments, np.zeros(segments.shape), discounts, *bounds, True)


def _compute_return_bounds(model: DynamicsModel, gamma: float) -> tuple[float, float]:
    """Return what the observed rewards allow. Values diverge if simulated returns exceed that."""
    low, high = (model.reward_bounds / max(1 - gamma, 1 / MAX_HORIZON)).tolist()
    if not model.termination.can_terminate:
        return low, high
    terminal_low, terminal_high = model.termination.reward_bounds.tolist()
    return min(low, 0) + min(terminal_low, 0), max(high, 0) + max(terminal_high, 0)


@jit
def _cut_segments(
    segments: np.ndarray, step_types: np.ndarray, residual_sizes: np.ndarray, step_count: float
) -> None:
    for segment in segments:
        length, error = 0, 0.0
        if step_count > 0 and segment[0] >= 0 and step_types[segment[0]] != TERMINATED:
            while length < MAX_LENGTH and (length < MIN_LENGTH or error <= MAX_ERROR):
                length += 1
                if segment[length] < 0:
                    segment[length] = len(residual_sizes) - 1
                error += residual_sizes[segment[length]]
        segment[length + 1 if length else 0 :] = -1
        step_count -= length
