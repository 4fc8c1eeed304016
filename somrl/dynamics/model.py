"""A learnt model of the transitions in a replay buffer.

With z the standardised state and r the standardised reward:

    (z' - z, r) = regression(1, z, a, a^2) + residual

A discrete action is one-hot, in place of a and a^2. A simulated step adds the residual of a real
step, which reproduces the task's own noise, and the real step itself if the action is the same.
"""

import math
from typing import Any, override

import numpy as np

from somrl.common.jit import jit
from somrl.common.serialisation import Stateful, saves
from somrl.common.simd import LANE_COUNT, copy_aligned
from somrl.dynamics.regression import add_predictions, fit_regression
from somrl.dynamics.termination import TerminationModel
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.local_linear import CellGeometry
from somrl.tabular.replay_buffer import ALL_ROWS, ReplayBuffer
from somrl.tabular.transitions import STEPPED, TRUNCATED

MAX_MAPS = 16  # more hardly lower the error
MAX_UNIT_WEIGHTS, MAX_WEIGHTS = 2_500, 2**23  # a larger model costs more time than it saves
MIN_FIT_ROWS, MAX_FIT_ROWS = 100, 20_000
FIT_GROWTH = 1 / 8  # of the step count, between fits
MIN_FIT_INTERVAL, MAX_FIT_INTERVAL = 100, 10_000  # steps
LATEST_CELL_STATES, RANDOM_CELL_STATES = 3_000, 2_000
ERROR_WINDOW = 1_000  # steps
MAX_RELATIVE_ERROR, MIN_TRUST = 0.7, 0.3
MAX_ERROR_STEPS = 6_000  # the state's error in standard deviations, times the budget
IDLE_START_STEP, IDLE_INTERVAL_FACTOR = 10_000, 8  # an unused model is refitted less often
BOUND_MARGIN = 0.5  # standard deviations by which a simulated state may exceed the observed ones


def get_weight_shape(buffer: ReplayBuffer, unit_count: int) -> tuple[int, int, int, int]:
    """Return (maps, units, inputs, padded outputs) of a model for `buffer`."""
    _, actions, _, features, indices, masks = buffer.rows
    action_inputs = masks.shape[1] if actions.ndim == 1 else 2 * actions.shape[2]
    output_count = features.shape[1] + 1
    padded_count = output_count + -output_count % LANE_COUNT
    return min(indices.shape[1], MAX_MAPS), unit_count, output_count + action_inputs, padded_count


def is_affordable(buffer: ReplayBuffer, unit_count: int) -> bool:
    """Return whether a model for `buffer` is within the size limits."""
    shape = get_weight_shape(buffer, unit_count)
    return math.prod(shape[2:]) <= MAX_UNIT_WEIGHTS and math.prod(shape) <= MAX_WEIGHTS


class DynamicsModel(Stateful):
    """Predicts the next state and the reward, and measures its error on steps that it has not seen.

    Attributes:
        weights: As in `fit_regression`.
        feature_bounds: Shape (2, features): the lowest and highest simulated value.
        reward_scaling: The mean and the standard deviation of the non-terminal rewards.
        reward_bounds: The lowest and highest of them.
        held_out_errors: Running means of shape (2, 2). The rows are the model's error and the error
            of predicting zero. The columns are z' - z and r.
        is_fitted: False until the first fit, and from each new generation until the next fit.
        residuals: For each buffer row, the residual of the step that led to it. The last row is 0.
        residual_sizes: The root mean square of each residual's z.
    """

    _saved = saves(
        "weights", "cells", "termination", "feature_bounds", "reward_scaling", "reward_bounds",
        "held_out_errors", "is_fitted", "last_update_step", "next_fit_step",
    )  # fmt: skip

    def __init__(self, buffer: ReplayBuffer, unit_count: int) -> None:
        self.buffer, self.feature_count = buffer, buffer.features.shape[2]
        self.weights = copy_aligned(np.zeros(get_weight_shape(buffer, unit_count)))
        self.cells = CellGeometry(buffer.indices.shape[2], unit_count, self.feature_count)
        self.termination = TerminationModel(self.cells)
        self.feature_bounds = np.zeros((2, self.feature_count))
        self.reward_scaling, self.reward_bounds = np.ones(2), np.zeros(2)
        self.held_out_errors = np.zeros((2, 2))
        self.is_fitted, self.last_update_step, self.next_fit_step = False, 0, 0
        self.residuals = np.zeros((buffer.step_type.size + 1, self.weights.shape[3]), np.float32)
        self.residual_sizes = np.zeros(len(self.residuals), np.float32)
        self._has_residuals = False

    @property
    def trust(self) -> float:
        """1 - (e / 0.7)^4, where e is the larger relative held-out error, of z' - z or of r."""
        errors, baselines = self.held_out_errors
        if not (self.is_fitted and baselines[0]):
            return 0.0
        relative_error = float((errors / np.where(baselines > 0, baselines, 1)).max())
        return 1 - min(relative_error / MAX_RELATIVE_ERROR, 1.0) ** 4

    @property
    def state_error(self) -> float:
        """The held-out error of z' - z, in standard deviations of the features."""
        return float(self.held_out_errors[0, 0])

    def is_usable(self, budget: int) -> bool:
        """Return whether rollouts pay. The more real steps there are, the less bias is worth it."""
        return self.trust >= MIN_TRUST and self.state_error * budget <= MAX_ERROR_STEPS

    def update(self, step: int, budget: int, rng: np.random.Generator) -> None:
        """Measure the error on the steps since the last call. Then refit, if that is due."""
        new_step_count, self.last_update_step = step - self.last_update_step, step
        if self.is_fitted:
            count = math.ceil(new_step_count / self.buffer.num_envs) + 1
            self._store_residuals(2 * count if self._has_residuals else ALL_ROWS)  # with resets
            rows, next_rows = self._find_transitions(count)
            if len(rows):
                outputs = np.array([self.residuals[next_rows], self._get_targets(rows, next_rows)])
                sizes = self._measure_states(outputs), abs(outputs[..., self.feature_count])
                weight = len(rows) / (len(rows) + ERROR_WINDOW)
                self.held_out_errors += weight * (np.mean(sizes, axis=2).T - self.held_out_errors)
        if step >= self.next_fit_step:
            self.fit(rng)
            interval = min(max(int(FIT_GROWTH * step), MIN_FIT_INTERVAL), MAX_FIT_INTERVAL)
            is_idle = step > IDLE_START_STEP and not self.is_usable(budget)
            self.next_fit_step = step + interval * (IDLE_INTERVAL_FACTOR if is_idle else 1)

    def discard_fit(self) -> None:
        """Refit at the next update, because the maps have changed."""
        self.is_fitted, self.next_fit_step = False, 0

    def fit(self, rng: np.random.Generator) -> None:
        """Fit to the buffer, unless it has too few non-terminal transitions."""
        buffer, (rows, next_rows) = self.buffer, self._find_transitions(ALL_ROWS)
        if len(rows) < MIN_FIT_ROWS:
            self.is_fitted = False
            return
        if not self.is_fitted:
            sample = buffer.sample_rows(LATEST_CELL_STATES, RANDOM_CELL_STATES, rng)
            self.cells.fit(buffer.get_observations(sample))
        used_rows, rewards = buffer.get_latest_rows(), buffer.rows.reward[next_rows]
        features, (low, high, _, gain) = buffer.rows.features[used_rows], self.cells.scaling
        margin = BOUND_MARGIN / np.where(gain > 0, gain, np.inf)
        bounds = features.min(axis=0) - margin, features.max(axis=0) + margin
        self.feature_bounds[...] = np.clip(bounds, low, high)
        self.reward_bounds[...] = rewards.min(), rewards.max()
        self.reward_scaling[...] = rewards.mean(), rewards.std() if np.ptp(rewards) else 1
        if len(rows) > MAX_FIT_ROWS:
            sample = np.sort(rng.choice(len(rows), MAX_FIT_ROWS, replace=False))
            rows, next_rows = rows[sample], next_rows[sample]
        inputs, targets = self._get_inputs(rows, next_rows), self._get_targets(rows, next_rows)
        fit_regression(self.weights, inputs, targets, buffer.rows.indices[rows])
        self.termination.fit(buffer.rows, used_rows, rng)
        self.is_fitted = True
        self._store_residuals(ALL_ROWS)

    def predict(
        self, states: EncodedObservations, actions: np.ndarray, residual_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the next features and the rewards, with the residuals of some buffer rows."""
        return _predict_steps(
            self.weights, self.cells.scaling, self.feature_bounds, self.reward_scaling,
            self.reward_bounds, *states, actions, self.residuals.take(residual_rows, axis=0),
        )  # fmt: skip

    def _find_transitions(self, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and end rows of the non-terminal steps in each ring's latest rows."""
        rows = self.buffer.get_latest_rows(row_count)
        step_types, rings = self.buffer.rows.step_type[rows[1:]], rows // self.buffer.ring_size
        is_step = (step_types >= STEPPED) & (step_types <= TRUNCATED) & (rings[1:] == rings[:-1])
        return rows[:-1][is_step], rows[1:][is_step]

    def _get_inputs(self, rows: np.ndarray, next_rows: np.ndarray) -> np.ndarray:
        features, actions = self.buffer.rows.features[rows], self.buffer.rows.action[next_rows]
        return _make_inputs(features, actions, self.cells.scaling, self.weights.shape[2])

    def _get_targets(self, rows: np.ndarray, next_rows: np.ndarray) -> np.ndarray:
        (low, high, _, gain), (mean, std) = self.cells.scaling, self.reward_scaling
        before, after = self.buffer.rows.features[[rows, next_rows], :].clip(low, high)
        targets = np.zeros((len(rows), self.weights.shape[3]), np.float32)
        targets[:, : len(gain)] = (after - before) * gain
        targets[:, len(gain)] = (self.buffer.rows.reward[next_rows] - mean) / std
        return targets

    def _measure_states(self, outputs: np.ndarray) -> np.ndarray:
        return np.sqrt((outputs[..., : self.feature_count] ** 2).mean(axis=-1))

    def _store_residuals(self, row_count: int) -> None:
        """Recompute the residuals of each ring's latest rows. Resets and terminations have none."""
        buffer, (rows, next_rows) = self.buffer, self._find_transitions(row_count + 1)
        negated = -self._get_targets(rows, next_rows)
        indices = buffer.rows.indices[rows]
        add_predictions(self.weights, self._get_inputs(rows, next_rows), indices, negated)
        latest_rows = buffer.get_latest_rows(row_count)
        self.residuals[latest_rows] = self.residual_sizes[latest_rows] = 0
        self.residuals[next_rows] = -negated
        self.residual_sizes[next_rows] = self._measure_states(negated)
        self._has_residuals = True

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._has_residuals = False


@jit
def _make_inputs(
    features: np.ndarray, actions: np.ndarray, scaling: np.ndarray, input_count: int
) -> np.ndarray:
    """Return (1, z, a, a^2) for each row. `actions` are as in `ReplayRows`."""
    low, high, mean, gain = scaling
    x = np.zeros((len(features), input_count + -input_count % LANE_COUNT), np.float32)
    offset = 1 + len(mean)
    for row in range(len(x)):
        x[row, 0] = 1
        for f in range(len(mean)):
            x[row, 1 + f] = (min(max(features[row, f], low[f]), high[f]) - mean[f]) * gain[f]
        if actions.ndim == 1:
            x[row, offset + actions[row]] = 1
        else:
            for j in range(actions.shape[2]):
                action = min(max(actions[row, 0, j], -1.0), 1.0)
                x[row, offset + 2 * j], x[row, offset + 2 * j + 1] = action, action**2
    return x


@jit
def _predict_steps(
    weights: np.ndarray, scaling: np.ndarray, bounds: np.ndarray, reward_scaling: np.ndarray,
    reward_bounds: np.ndarray, features: np.ndarray, indices: np.ndarray, actions: np.ndarray,
    outputs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """`outputs` holds the residuals, and receives the predictions."""
    x = _make_inputs(features, actions, scaling, weights.shape[2])
    add_predictions(weights, x, indices, outputs)
    next_features, rewards, gain = np.empty_like(features), np.empty(len(x)), scaling[3]
    for row in range(len(x)):
        for f in range(len(gain)):
            value = features[row, f] + (outputs[row, f] / gain[f] if gain[f] else 0.0)
            next_features[row, f] = min(max(value, bounds[0, f]), bounds[1, f])
        reward = reward_scaling[0] + reward_scaling[1] * outputs[row, len(gain)]
        rewards[row] = min(max(reward, reward_bounds[0]), reward_bounds[1])
    return next_features, rewards
