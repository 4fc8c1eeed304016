"""Potential-based shaping (Ng et al., 1999), for tasks with no reward signal before the goal.

If every step has the same cost, the first steps are replayed with a reward for moving away from
the mean state:

    r + strength (potential(s') - potential(s))
    potential(s)^2 = mean_f autocorrelation_f (s_f - mean_f)^2 / variance_f

The terms cancel around any loop, so they cannot be exploited. The replay buffer keeps the
original rewards.
"""

import math
from typing import override

import numpy as np

from somrl.common.jit import jit
from somrl.common.outliers import compute_clip_bounds
from somrl.common.serialisation import saves
from somrl.exploration.base import Heuristic, ReplayState
from somrl.tabular.transitions import TransitionBatch

# Shaping must end, because the goal may lie near the mean state.
MAX_SHAPING_STEPS = 8_000
MAX_SHAPING_FRACTION = 0.7  # of the budget
CLIP_QUANTILE, CLIP_FACTOR = 0.85, 2.0  # potential differences are clipped at factor x quantile
REFIT_GROWTH_FACTOR = 1.5  # of the step count, between fits of the potential


class RewardShaping(Heuristic[ReplayState]):
    """Fits the potential to the replay buffer, and computes the shaping rewards of segments."""

    _saved = saves(
        "mean", "weights", fitted_at="last_fit_step", fences="clip_bounds",
        used="has_shaped", paid="has_positive_reward",
    )  # fmt: skip

    def __init__(self, state: ReplayState) -> None:
        feature_count = state.state_encoder.feature_count
        self.clip_bounds = np.zeros((2, feature_count))
        self.mean, self.weights = np.zeros(feature_count), np.zeros(feature_count)
        self.last_fit_step = 0
        self.has_shaped = self.has_positive_reward = False

    @staticmethod
    @override
    def is_applicable(state: ReplayState) -> bool:
        return bool(state.uses_replay and state.state_encoder.feature_count and state.shaping_scale)

    def get_strength(self, state: ReplayState) -> float:
        """Return `shaping_scale` times the cost of a step, decreasing linearly to 0."""
        statistics = state.reward_statistics
        if not (statistics.is_constant and statistics.reward < 0):
            return 0.0
        duration = min(MAX_SHAPING_STEPS, MAX_SHAPING_FRACTION * state.schedule_end)
        remaining = max(1 - (state.steps - state.schedule_start) / duration, 0.0)
        return state.shaping_scale * (-statistics.reward * remaining)

    def get_max_return(self, state: ReplayState) -> float:
        """Return a cap for bootstrapping: values left by shaping can exceed that of the goal."""
        is_capped = self.has_shaped and not (self.has_positive_reward or self.get_strength(state))
        return max(state.initial_q_value or 0.0, 0.0) if is_capped else math.inf

    @override
    def process_transitions(self, state: ReplayState, batch: TransitionBatch) -> TransitionBatch:
        if state.reward_statistics.reward < 0 or self.has_shaped:  # otherwise it never shapes
            self.has_positive_reward = self.has_positive_reward or bool(batch.reward.max() > 0)
        return batch

    def fit(self, trajectories: list[np.ndarray]) -> None:
        """Fit the potential to trajectories of shape (steps, features).

        Weighting by lag-1 autocorrelation ignores noise. Constant features are excluded.
        """
        self.clip_bounds = compute_clip_bounds(np.concatenate(trajectories))
        trajectories = [trajectory.clip(*self.clip_bounds) for trajectory in trajectories]
        states = np.concatenate(trajectories)
        changes = np.concatenate([np.diff(trajectory, axis=0) for trajectory in trajectories])
        is_varying = np.ptp(states, axis=0) > 0
        self.mean, variance = states.mean(axis=0), np.where(is_varying, states.var(axis=0), np.inf)
        autocorrelation = 1 - (changes**2).sum(axis=0) / max(len(changes), 1) / (2 * variance)
        self.weights = np.maximum(autocorrelation, 0) / variance / max(is_varying.sum(), 1)

    def compute_rewards(self, state: ReplayState, segments: np.ndarray) -> np.ndarray:
        """Return the shaping reward of the step from each buffer row in `segments`."""
        if not (len(segments) and (strength := self.get_strength(state))):
            return np.zeros(segments.shape)
        buffer, step = state.replay_buffer, state.steps - state.schedule_start
        if not self.last_fit_step <= step < REFIT_GROWTH_FACTOR * self.last_fit_step:
            self.fit([ring[:n] for ring, n in zip(buffer.features, buffer.lengths, strict=True)])
            self.has_shaped, self.last_fit_step = True, step
        differences = _compute_potential_differences(
            segments, buffer.rows.features, self.clip_bounds, self.mean, self.weights
        )
        magnitudes = np.sort(np.abs(differences), axis=None)
        # Without clipping, one sensor outlier would dominate the rewards.
        limit = CLIP_FACTOR * magnitudes[int(CLIP_QUANTILE * len(magnitudes))]
        return strength * differences.clip(-limit, limit)


@jit
def _compute_potential_differences(
    segments: np.ndarray, features: np.ndarray,
    clip_bounds: np.ndarray, mean: np.ndarray, weights: np.ndarray,
) -> np.ndarray:  # fmt: skip
    differences = np.zeros(segments.shape)
    for i in range(len(segments)):
        for t, row in enumerate(segments[i]):
            squares = 0.0
            for f in range(len(mean)):
                clipped = min(max(features[row, f], clip_bounds[0, f]), clip_bounds[1, f])
                squares += weights[f] * (clipped - mean[f]) ** 2
            differences[i, t] = -math.sqrt(squares)
            if t:
                differences[i, t - 1] += math.sqrt(squares)
    return differences
