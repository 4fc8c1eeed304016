"""The actions that a log supports in a batch of states.

A policy's *outputs* are logits for discrete actions, and otherwise the action before clipping.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

MIN_VISITS = 3.0  # of a supported discrete action, on average over the state's units
# Of a continuous action from the logged mean: a critic extrapolates worse than an accurate model.
CRITIC_DEVIATIONS, MODEL_DEVIATIONS, COVERED_DEVIATIONS = 1.5, 3.0, 2.0
COVERED_DISTANCE = 0.05  # in [-1, 1]: the log of a deterministic controller covers that much
# The penalty on an action's advantage, in standard errors. It is quadratic for continuous actions.
DISCRETE_PESSIMISM, CONTINUOUS_PESSIMISM = 4.0, 1.5
MAX_LOG_RATIO = 3.0


class DiscreteSupport(NamedTuple):
    """The logging policy in each state. All arrays have the shape (batch, actions).

    Attributes:
        probabilities: The probability of each action.
        visits: The number of logged steps with that action in the state's units.
        sample_sizes: The number of independent samples that `visits` amounts to.
    """

    probabilities: np.ndarray
    visits: np.ndarray
    sample_sizes: np.ndarray

    @property
    def is_allowed(self) -> np.ndarray:
        """Whether an action is supported, or else the most frequent."""
        return self.visits >= np.minimum(self.visits.max(axis=1, keepdims=True), MIN_VISITS)

    def is_covered(self, actions: np.ndarray) -> np.ndarray:
        """Return whether the log has enough steps with each action in similar states."""
        return self.visits[np.arange(len(actions)), actions] >= MIN_VISITS

    def compute_features(self, actions: np.ndarray) -> np.ndarray:
        """Return the regressors of the advantage. Their mean under the logging policy is 0."""
        features = -self.probabilities
        features[np.arange(len(actions)), actions] += 1
        return features

    def select_actions(self, coefficients: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Maximise a lower confidence bound on the advantage, given the residuals' size."""
        bounds = coefficients - DISCRETE_PESSIMISM * errors[:, None] / np.sqrt(self.sample_sizes)
        return np.where(self.is_allowed, bounds, -np.inf).argmax(axis=1)

    def compute_ratios(self, logged: np.ndarray, selected: np.ndarray) -> np.ndarray:
        """Return the importance ratio of each `logged` action for the policy `selected`."""
        return (logged == selected) / self.probabilities[np.arange(len(logged)), logged]

    def sample_actions(
        self, outputs: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return exploratory actions, their score function, and the gradient out of the support.

        `noise` is standard normal, with the shape of `outputs`.
        """
        probabilities = compute_softmax(np.where(self.is_allowed, outputs, -np.inf))
        actions = (probabilities / -log_ndtr(noise)).argmax(axis=1)  # the Gumbel-max trick
        scores = -probabilities
        scores[np.arange(len(actions)), actions] += 1
        return actions, scores, compute_softmax(outputs) - probabilities


class ContinuousSupport(NamedTuple):
    """The logging policy in each state, with the methods of `DiscreteSupport`.

    Attributes:
        means: The typical action, of shape (batch, dimensions).
        spreads: The actions' standard deviation around it in the state's units, of the same shape.
        scale: That standard deviation over the whole log, of shape (dimensions,).
        visits: The number of logged steps in the state's units, of shape (batch, 1).
        sample_sizes: The number of independent samples that `visits` amounts to.
    """

    means: np.ndarray
    spreads: np.ndarray
    scale: np.ndarray
    visits: np.ndarray
    sample_sizes: np.ndarray

    def is_covered(self, actions: np.ndarray) -> np.ndarray:
        limits = np.maximum(COVERED_DEVIATIONS * self.spreads, COVERED_DISTANCE)
        return ((abs(actions - self.means) <= limits) & (self.visits >= MIN_VISITS)).all(axis=1)

    def compute_features(self, actions: np.ndarray) -> np.ndarray:
        offsets = (actions - self.means) / self.scale
        return np.hstack([offsets / 2, offsets**2 / 4])

    def select_actions(self, coefficients: np.ndarray, errors: np.ndarray) -> np.ndarray:
        slopes, curvatures = np.hsplit(coefficients / 2, 2)
        penalties = CONTINUOUS_PESSIMISM * errors[:, None] / np.sqrt(self.sample_sizes)
        penalties = penalties * (self.scale / self.spreads) ** 2 - np.minimum(curvatures, 0)
        actions = self.means + self.scale * slopes / penalties
        return self._clip_actions(actions, CRITIC_DEVIATIONS).clip(-1, 1)

    def compute_ratios(self, logged: np.ndarray, selected: np.ndarray) -> np.ndarray:
        terms = ((logged - self.means) ** 2 - (logged - selected) ** 2) / (2 * self.spreads**2)
        return np.exp(np.minimum(terms.sum(axis=1), MAX_LOG_RATIO))

    def sample_actions(
        self, outputs: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        means = self._clip_actions(outputs, MODEL_DEVIATIONS)
        actions = (means + self.spreads * noise).clip(-1, 1)
        return actions, noise, (outputs - means) / self.spreads

    def _clip_actions(self, actions: np.ndarray, deviations: float) -> np.ndarray:
        limits = deviations * self.spreads
        return actions.clip(self.means - limits, self.means + limits)


type Support = DiscreteSupport | ContinuousSupport


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of each row. SciPy's takes several times as long on a minibatch."""
    exponentials = np.exp(logits.T - logits.max(axis=1))
    return (exponentials / exponentials.sum(axis=0)).T
