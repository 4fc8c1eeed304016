"""Behaviour cloning: a model of the policy that wrote a log."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import override

import numpy as np

from somrl.encoding.encoder import EncodedObservations
from somrl.offline.encoded_log import EncodedLog, iter_batches, iter_chunks
from somrl.offline.regression import CellBasis, CellRegression, Inputs
from somrl.offline.support import ContinuousSupport, DiscreteSupport, Support, compute_softmax
from somrl.tabular.table import Table

BATCH_SIZE, EPOCH_COUNT, MAX_UPDATES = 256, 25, 6_000
CLASSIFIER_RATE = 1.0
MIN_RIDGE, RIDGE_PER_NOISE = 0.002, 0.045  # of the classifier: noisy labels need a larger penalty
# On a shorter log, the penalty rises further, or the cells would memorise the random actions.
SHORT_LOG_ROWS, MAX_RIDGE_FACTOR = 15_000, 50
REGRESSOR_RATE, REGRESSOR_RIDGE = 0.03, 0.3
AVERAGING_RATE = 0.1  # of the running estimates of the noise
NOISE_BOUNDS = 1e-3, 0.9  # of the fraction of uniformly random actions
MIN_SPREAD = 1e-3
TIE_BREAK = 1e-3  # visits: in an unvisited state, the clone's action is the most frequent
# Overlapping cells resolve finer regions than any one, each with fewer samples than its units.
MAX_VISITS_PER_SAMPLE = 16
# More rows do not reduce the maps' approximation error, so they must not reduce the pessimism.
MAX_EFFECTIVE_ROWS = 20_000
EXPLORATORY_LOGIT_STD = 1.0


class Behaviour(ABC):
    """The logging policy, fitted to `rows` of `log`.

    Attributes:
        policy: The clone, which omits the exploration noise.
        feature_count: The number of columns of `Support.compute_features`.
        effective_row_count: The row count that penalties and confidence bounds are based on.
        output_scale: A change of the policy's outputs that the log's exploration covers.
    """

    policy: CellRegression
    feature_count: int
    output_scale: float

    def __init__(
        self, log: EncodedLog, rows: np.ndarray, basis: CellBasis, rng: np.random.Generator
    ) -> None:
        self.log, self.rows, self.basis, self.rng = log, rows, basis, rng
        self._unit_count = basis.unit_cells.shape[1]
        self._visits = log.sum_by_unit(rows, self._unit_count)
        self.effective_row_count = (
            min(len(rows), MAX_EFFECTIVE_ROWS) if log.features.size else len(rows)
        )
        overlap = min(basis.map_count, MAX_VISITS_PER_SAMPLE)
        self._visits_per_sample = overlap * len(rows) / self.effective_row_count
        self._fit_policy()

    @abstractmethod
    def fit_policy(self, actions: np.ndarray) -> CellRegression:
        """Return a policy that imitates `actions`, which has one for each row of the log."""

    @abstractmethod
    def compute_support(self, states: EncodedObservations, inputs: Inputs) -> Support:
        """Return the logging policy in `states`, whose inputs are `inputs`."""

    @abstractmethod
    def get_greedy_actions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the actions of a policy's outputs."""

    @abstractmethod
    def copy_policy(self) -> CellRegression:
        """Return a copy of the clone from which a policy gradient can start."""

    @abstractmethod
    def _fit_policy(self) -> None:
        """Fit the clone and the units' statistics."""

    def _iter_batches(self, actions: np.ndarray) -> Iterator[tuple[Inputs, np.ndarray, float]]:
        limit = min(MAX_UPDATES, self.basis.useful_update_count)
        batches = iter_batches(self.rows, (BATCH_SIZE, 1), EPOCH_COUNT, limit, self.rng)
        for rows, remaining in batches:
            yield self.compute_inputs(rows), actions.take(rows, 0), remaining

    def compute_logged_support(self, rows: np.ndarray) -> tuple[Inputs, Support]:
        """Return the inputs of the states of `rows`, and the logging policy in them."""
        inputs = self.basis.compute_inputs(states := self.log.get_states(rows))
        return inputs, self.compute_support(states, inputs)

    def compute_inputs(self, rows: np.ndarray) -> Inputs:
        """Return the inputs of the states of `rows`."""
        return self.basis.compute_inputs(self.log.get_states(rows))

    def _make_table(self, columns: list[np.ndarray]) -> Table:
        """Return `columns`, after one whose mean is the inverse harmonic mean of the visits."""
        table = Table(self.basis.map_count, self._unit_count, 1 + len(columns))
        table.array[...] = np.stack([1 / (self._visits + 0.5), *columns], axis=2)
        return table


class DiscreteBehaviour(Behaviour):
    """A softmax policy mixed with uniformly random actions, whose fraction is estimated by EM.

    Without the mixture, the random actions would blur the boundaries between the others.
    """

    output_scale = 2.0
    _noise = 0.0  # of the log. Actions that were derived from a noisy log inherit some of it.

    @override
    def _fit_policy(self) -> None:
        log, rows = self.log, self.rows
        self.feature_count = int(log.actions.max()) + 1
        self.policy, self._noise = self._fit_mixture(log.actions)
        action_rows = (rows[log.actions[rows] == action] for action in range(self.feature_count))
        self._table = self._make_table([log.sum_by_unit(r, self._unit_count) for r in action_rows])

    @override
    def fit_policy(self, actions: np.ndarray) -> CellRegression:
        return self._fit_mixture(actions)[0]

    def _fit_mixture(self, actions: np.ndarray) -> tuple[CellRegression, float]:
        policy = CellRegression(self.basis, self.feature_count, 0.0)
        slope = RIDGE_PER_NOISE * np.clip(
            (SHORT_LOG_ROWS / len(self.rows)) ** 2, 1, MAX_RIDGE_FACTOR
        )
        noise, index = 0.1, np.arange(BATCH_SIZE)
        for inputs, targets, remaining in self._iter_batches(actions):
            gradients = compute_softmax(policy.predict(inputs))
            likelihoods = (1 - noise) * gradients[index, targets]
            responsibilities = likelihoods / (likelihoods + noise / self.feature_count)
            estimate = float(np.clip(1 - responsibilities.mean(), *NOISE_BOUNDS))
            noise += AVERAGING_RATE * (estimate - noise)
            policy.ridge = (MIN_RIDGE + slope * max(noise, self._noise)) / len(self.rows)
            gradients[index, targets] -= 1
            policy.update(
                inputs, gradients * responsibilities[:, None], CLASSIFIER_RATE * remaining
            )
        return policy, noise

    @override
    def compute_support(self, states: EncodedObservations, inputs: Inputs) -> Support:
        probabilities = (1 - self._noise) * compute_softmax(self.policy.predict(inputs))
        probabilities += self._noise / self.feature_count
        # A cell that a deterministic policy's boundary crosses has visits of both actions, but
        # each on its own side only.
        statistics = self._table[states.state]
        counts = statistics[:, 1:] + TIE_BREAK * probabilities
        visits = np.minimum(probabilities / statistics[:, :1], counts)
        return DiscreteSupport(probabilities, visits, visits / self._visits_per_sample)

    @override
    def get_greedy_actions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1)

    @override
    def copy_policy(self) -> CellRegression:
        logits = self.policy.predict(self.compute_inputs(self.rng.choice(self.rows, BATCH_SIZE)))
        std = float(logits.std(axis=1).mean())
        return self.policy.copy(EXPLORATORY_LOGIT_STD / max(std, EXPLORATORY_LOGIT_STD))


class ContinuousBehaviour(Behaviour):
    """A regression with Huber's loss, which noise that was clipped at a bound does not bias."""

    @override
    def _fit_policy(self) -> None:
        log, rows = self.log, self.rows
        self.policy, self.feature_count = self.fit_policy(log.actions), 2 * log.actions.shape[1]
        outputs = [self.policy.predict(self.compute_inputs(part)) for part in iter_chunks(rows)]
        squares = (log.actions[rows] - self.get_greedy_actions(np.concatenate(outputs))) ** 2
        self._scale = np.sqrt(squares.mean(axis=0)) + MIN_SPREAD
        self.output_scale = float(self._scale.min())
        sums = [log.sum_by_unit(rows, self._unit_count, column) for column in squares.T]
        self._table = self._make_table([np.sqrt(total / (self._visits + 1)) for total in sums])

    @override
    def fit_policy(self, actions: np.ndarray) -> CellRegression:
        policy = CellRegression(self.basis, actions.shape[1], REGRESSOR_RIDGE / len(self.rows))
        scale = actions.std(axis=0) + MIN_SPREAD
        for inputs, targets, remaining in self._iter_batches(actions):
            outputs = policy.predict(inputs)
            is_saturated = (abs(targets) >= 1) & (outputs * targets > 1)
            errors = np.where(is_saturated, 0, outputs - targets)
            scale += AVERAGING_RATE * (abs(errors).mean(axis=0) + MIN_SPREAD - scale)
            policy.update(inputs, (errors / scale).clip(-1, 1) / scale, REGRESSOR_RATE * remaining)
        return policy

    @override
    def compute_support(self, states: EncodedObservations, inputs: Inputs) -> Support:
        means, statistics = self.policy.predict(inputs).clip(-1, 1), self._table[states.state]
        visits, spreads = 1 / statistics[:, :1], statistics[:, 1:] + MIN_SPREAD
        sample_sizes = visits / self._visits_per_sample
        return ContinuousSupport(means, spreads, self._scale, visits, sample_sizes)

    @override
    def get_greedy_actions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.clip(-1, 1)

    @override
    def copy_policy(self) -> CellRegression:
        return self.policy.copy()
