"""Values and advantages from the logged transitions alone.

Q is dueling. V learns by V-trace (Espeholt et al., 2018), and the advantage is a regression of its
errors on the logged action. V never bootstraps from the advantage of an action that is being
selected for it, which would feed the regression's errors back and diverge.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somrl.offline.behaviour import Behaviour
from somrl.offline.encoded_log import accumulate_backwards, iter_batches, iter_chunks
from somrl.offline.regression import CellRegression, Inputs
from somrl.offline.support import Support

SEGMENT_COUNT, SEGMENT_LENGTH = 64, 16
EPOCH_COUNT, MAX_UPDATES = 30, 1_000  # with many more, off-policy values may drift
LAMBDA = 0.9
VALUE_RATE, VALUE_RIDGE = 0.03, 0.1
EVALUATION_RATE = 0.1  # higher, since nothing is selected by the noise that it adds to V
ADVANTAGE_RATE, ADVANTAGE_RIDGE = 0.05, 10.0
MAX_GREEDY_WEIGHT = 0.8  # of the improved policy beside the logging one, in the policy that V is of
MIN_RATIO, MAX_RATIO = 0.1, 3.0  # the minimum lets every logged state train V
MIN_ERROR, MAX_ERROR = 0.2, 4.0  # of a residual, in units of the mean
AVERAGING_RATE = 0.05


class SegmentBatch(NamedTuple):
    """Segments of the log, with the critic's outputs before the update."""

    rows: np.ndarray
    inputs: Inputs
    support: Support
    actions: np.ndarray
    outputs: np.ndarray  # of the advantage regression
    values: np.ndarray
    deltas: np.ndarray  # one-step errors of V
    has_target: np.ndarray  # whether the next state is terminal, or in the segment
    remaining: float  # the fraction of the updates


class Critic:
    """Fits V and the advantage to `rows` of the behaviour's log. Use each critic for one fit.

    Attributes:
        values: V, in units of the log's `value_scale`.
    """

    def __init__(self, behaviour: Behaviour, rows: np.ndarray) -> None:
        self._behaviour, self._log, self._rows = behaviour, behaviour.log, rows
        log, basis = self._log, behaviour.basis
        horizon = log.horizon / log.value_scale
        self._bounds = horizon * log.rewards.min(initial=0), horizon * log.rewards.max(initial=0)
        row_count = behaviour.effective_row_count * len(rows) / len(behaviour.rows)
        self.values = CellRegression(basis, 1, VALUE_RIDGE / row_count)
        # The columns are the mean error, the residuals' size, and the action's coefficients.
        column_count = 2 + behaviour.feature_count
        self._advantages = CellRegression(basis, column_count, ADVANTAGE_RIDGE / row_count)
        self._error_scale = 0.0  # the unit of the advantages, in values

    def improve_actions(self) -> np.ndarray:
        """Run pessimistic policy iteration, and return its action for each row of the log."""
        for batch in self._iter_batches():
            selected = self._select_actions(batch.support, batch.outputs)
            weight = MAX_GREEDY_WEIGHT * min(3 * (1 - batch.remaining), 1)
            ratios = 1 - weight + weight * batch.support.compute_ratios(batch.actions, selected)
            # Multi-step errors depend less on the errors of V, which a policy would exploit.
            self._update_advantages(
                batch, self._update_values(batch, batch.deltas, ratios, VALUE_RATE)
            )
        actions = []
        for rows in iter_chunks(np.arange(len(self._log.rewards))):
            inputs, support = self._behaviour.compute_logged_support(rows)
            actions.append(self._select_actions(support, self._advantages.predict(inputs)))
        return np.concatenate(actions)

    def evaluate_policy(self, policy: CellRegression) -> None:
        """Fitted-Q evaluation: fit `values` to the greedy actions of `policy`."""
        for batch in self._iter_batches():
            support, logged = batch.support, batch.actions
            selected = self._behaviour.get_greedy_actions(policy.predict(batch.inputs))
            changes = support.compute_features(selected) - support.compute_features(logged)
            gains = self._error_scale * np.vecdot(batch.outputs[:, 2:], changes) * batch.has_target
            ratios = support.compute_ratios(logged, selected)
            ratios += MIN_RATIO * (1 - ratios)
            self._update_values(batch, batch.deltas + gains, ratios, EVALUATION_RATE)
            self._update_advantages(batch, batch.deltas)

    def predict_values(self, rows: np.ndarray) -> np.ndarray:
        """Return V in the states of `rows`, in rewards."""
        inputs = map(self._behaviour.compute_inputs, iter_chunks(rows))
        values = np.concatenate([self.values.predict(part)[:, 0] for part in inputs])
        return self._log.value_scale * values.clip(*self._bounds)

    def _iter_batches(self) -> Iterator[SegmentBatch]:
        log, rng, shape = self._log, self._behaviour.rng, (SEGMENT_COUNT, SEGMENT_LENGTH)
        has_next = np.tile(np.arange(SEGMENT_LENGTH) < SEGMENT_LENGTH - 1, SEGMENT_COUNT)
        limit = min(MAX_UPDATES, self._behaviour.basis.useful_update_count)
        for rows, remaining in iter_batches(self._rows, shape, EPOCH_COUNT, limit, rng):
            inputs, support = self._behaviour.compute_logged_support(rows)
            values, continues = self.values.predict(inputs)[:, 0], ~log.is_last[rows]
            has_target = has_next & (continues | log.terminated[rows])
            next_values = log.gamma * continues * np.roll(values.clip(*self._bounds), -1)
            deltas = (log.rewards[rows] / log.value_scale + next_values - values) * has_target
            actions, outputs = log.actions.take(rows, 0), self._advantages.predict(inputs)
            yield SegmentBatch(
                rows, inputs, support, actions, outputs, values, deltas, has_target, remaining
            )

    def _update_values(
        self, batch: SegmentBatch, deltas: np.ndarray, ratios: np.ndarray, rate: float
    ) -> np.ndarray:
        """Update V, and return each logged action's multi-step error."""
        decays = LAMBDA * self._log.gamma * (batch.has_target & ~self._log.is_last[batch.rows])
        traces = np.minimum(ratios, 1)
        errors = accumulate_backwards(deltas, decays * np.roll(traces, -1))
        gradients = -np.minimum(ratios, MAX_RATIO) * errors
        # A policy's values may be many times those of the log, which set the unit.
        rate *= batch.remaining * max(np.mean((batch.values + errors) ** 2) ** 0.5, 1)
        self.values.update(batch.inputs, gradients[:, None], rate)
        return errors

    def _update_advantages(self, batch: SegmentBatch, errors: np.ndarray) -> None:
        """Take a step of weighted least squares, since the errors' size depends on the state."""
        rate = AVERAGING_RATE if self._error_scale else 1
        self._error_scale += rate * (abs(errors).mean() + 1e-6 - self._error_scale)
        outputs, features = batch.outputs, batch.support.compute_features(batch.actions)
        residuals = outputs[:, 0] + np.vecdot(outputs[:, 2:], features) - errors / self._error_scale
        weighted = residuals.clip(-MAX_ERROR, MAX_ERROR) / np.maximum(outputs[:, 1], MIN_ERROR)
        columns = [weighted, outputs[:, 1] - abs(residuals), weighted[:, None] * features]
        gradients = np.column_stack(columns) * batch.has_target[:, None]
        self._advantages.update(batch.inputs, gradients, ADVANTAGE_RATE * batch.remaining)

    @staticmethod
    def _select_actions(support: Support, outputs: np.ndarray) -> np.ndarray:
        return support.select_actions(outputs[:, 2:], np.maximum(outputs[:, 1], MIN_ERROR))
