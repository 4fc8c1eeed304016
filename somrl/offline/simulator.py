"""A dynamics model of a log, for the logs that determine one almost exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from somrl.encoding.encoder import EncodedObservations
from somrl.offline.behaviour import Behaviour
from somrl.offline.encoded_log import CHUNK_ROWS, iter_batches
from somrl.offline.regression import CellRegression, Inputs

BATCH_SIZE, RIDGE = 256, 1.0
MIN_ROWS, MAX_WEIGHTS_PER_CELL = 2_000, 1_024
VALIDATION_FRACTION, VALIDATION_STEPS = 0.1, 10
# The update count, step size and tolerated error of a trial fit, then of the real one.
STAGES = (100, 0.3, 0.4), (900, 0.07, 0.2)
LOGIT_SCALE, LOGIT_OFFSET = 30.0, -5.0  # of termination
AVERAGING_RATE, MIN_ERROR, HUBER_LIMIT = 0.1, 1e-4, 3.0
RANGE_MARGIN = 0.1  # of each feature's logged range, beyond which the model is not trusted

type Encode = Callable[[np.ndarray], np.ndarray]


class SimulatedSteps(NamedTuple):
    """A batch of simulated steps."""

    features: np.ndarray
    rewards: np.ndarray
    termination: np.ndarray  # the probability
    is_outside: np.ndarray  # whether the next state is outside the logged range


class LogSimulator:
    """Regresses the state's change, the reward and termination on the state and the action.

    Args:
        behaviour: Provides the log, its training rows and the basis.
        encode: Returns the winners for features.
    """

    def __init__(self, behaviour: Behaviour, encode: Encode) -> None:
        self.behaviour, self._encode = behaviour, encode
        log, rows = behaviour.log, behaviour.rows
        self._fit_rows, self._test_rows = np.split(rows, [-int(VALIDATION_FRACTION * len(rows))])
        low, high = log.features.min(axis=0), log.features.max(axis=0)
        self._bounds = low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low)
        self._can_terminate = bool(log.terminated.any())
        sample = behaviour.rng.choice(rows, CHUNK_ROWS)
        targets, is_known = self._compute_targets(sample)
        counts = is_known.sum(axis=0).clip(1)
        self._mean = (targets * is_known).sum(axis=0) / counts
        self._std = np.sqrt(((targets - self._mean) ** 2 * is_known).sum(axis=0) / counts)
        self._shape = len(self._mean) + 1, self._expand_actions(log.actions[:1]).shape[1]

    @classmethod
    def fit_if_accurate(cls, behaviour: Behaviour, encode: Encode) -> LogSimulator | None:
        """Return a simulator, or None unless it predicts unseen rows several steps ahead."""
        basis = behaviour.basis
        if not basis.feature_count or len(behaviour.rows) < MIN_ROWS:
            return None
        simulator = cls(behaviour, encode)
        if np.prod(simulator._shape) * basis.width > MAX_WEIGHTS_PER_CELL:
            return None
        for update_count, rate, max_error in STAGES:
            simulator._fit_model(update_count, rate)
            if not simulator.measure_error() <= max_error:
                return None
        return simulator

    def encode(self, features: np.ndarray) -> tuple[EncodedObservations, Inputs]:
        """Return the states with `features`, and their inputs."""
        states = EncodedObservations(features, self._encode(features))
        return states, self.behaviour.basis.compute_inputs(states)

    def step(self, features: np.ndarray, inputs: Inputs, actions: np.ndarray) -> SimulatedSteps:
        """Simulate one step from each state."""
        outputs = self._predict_outputs(inputs, self._expand_actions(actions))
        changes = outputs[:, :-1] * self._std + self._mean
        clipped = (next_features := features + changes[:, :-1]).clip(*self._bounds)
        termination = self._can_terminate * self._compute_termination(outputs)
        return SimulatedSteps(
            clipped, changes[:, -1], termination, (clipped != next_features).any(axis=1)
        )

    def measure_error(self) -> float:
        """Return the mean open-loop error of the worst feature or the reward, over its change."""
        log, rows = self.behaviour.log, self._test_rows[:-VALIDATION_STEPS]
        rows = rows[:: 1 + len(rows) // BATCH_SIZE]
        rows = rows[~log.is_last[rows[:, None] + np.arange(VALIDATION_STEPS)].any(axis=1)]
        if not len(rows):
            return np.inf
        features = log.features[rows]
        for step in range(VALIDATION_STEPS):
            outcome = self.step(features, self.encode(features)[1], log.actions[rows + step])
            features = outcome.features
        expected, start = log.features[rows + VALIDATION_STEPS], log.features[rows]
        rewards = log.rewards[rows + VALIDATION_STEPS - 1]
        errors = np.column_stack([features - expected, outcome.rewards - rewards])
        changes = np.column_stack([start - expected, rewards - self._mean[-1]])
        sizes = abs(changes).mean(axis=0)
        return float((abs(errors).mean(axis=0) / np.where(sizes, sizes, np.inf)).max())

    def _fit_model(self, update_count: int, rate: float) -> None:
        behaviour, log, rows = self.behaviour, self.behaviour.log, self._fit_rows
        self._model = CellRegression(behaviour.basis, int(np.prod(self._shape)), RIDGE / len(rows))
        scale, gain = np.ones(len(self._std)), 1 / np.where(self._std > 0, self._std, 1)
        batches = iter_batches(rows, (BATCH_SIZE, 1), np.inf, update_count, behaviour.rng)
        for batch, remaining in batches:
            inputs = behaviour.compute_inputs(batch)
            terms = self._expand_actions(log.actions[batch])
            outputs, (targets, is_known) = (
                self._predict_outputs(inputs, terms),
                self._compute_targets(batch),
            )
            errors = (outputs[:, :-1] - (targets - self._mean) * gain) * is_known
            scale += AVERAGING_RATE * (abs(errors).mean(axis=0) + MIN_ERROR - scale)
            gradients = np.column_stack([
                (errors / scale).clip(-HUBER_LIMIT, HUBER_LIMIT) / scale,
                LOGIT_SCALE * (self._compute_termination(outputs) - log.terminated[batch]),
            ])  # fmt: skip
            gradients = (gradients[:, :, None] * terms[:, None]).reshape(BATCH_SIZE, -1)
            self._model.update(inputs, gradients, rate * remaining**2)

    def _predict_outputs(self, inputs: Inputs, terms: np.ndarray) -> np.ndarray:
        return np.matvec(self._model.predict(inputs).reshape(-1, *self._shape), terms)

    def _compute_targets(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features' changes and the reward, and whether the log has each."""
        log = self.behaviour.log
        changes = log.features.take(rows + 1, 0, mode="clip") - log.features[rows]
        is_known = np.ones((len(rows), changes.shape[1] + 1), bool)
        is_known[log.is_last[rows], :-1] = False
        return np.column_stack([changes, log.rewards[rows]]), is_known

    def _expand_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return the terms in the action that each multiply a function of the state."""
        if actions.ndim > 1:
            terms = [0.5 * actions, 0.2 * actions**2]
        else:
            terms = [0.5 * (actions[:, None] == np.arange(1, self.behaviour.feature_count))]
        return np.column_stack([np.ones(len(actions)), *terms]).astype(np.float32)

    @staticmethod
    def _compute_termination(outputs: np.ndarray) -> np.ndarray:
        return expit(LOGIT_SCALE * outputs[:, -1] + LOGIT_OFFSET)
