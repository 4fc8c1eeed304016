"""Distance metrics for an ensemble: partial whitening, a gradient metric and feature relevance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from somrl.som.running_stats import RunningStats

ValueFunction = Callable[[np.ndarray], np.ndarray]  # (states, features) -> (states, actions)

TARGET_VARIANCE, DEGENERATE_VARIANCE = 0.2, 1e-6  # of a direction, with standardised features
FULL_RELEVANCE_SCORE = 0.3  # relative to the top score, so only near-irrelevant features are damped
MIN_RELEVANCE = 0.005  # positive, so that a feature can become relevant again


@dataclass(frozen=True)
class ValueFeedback:
    """An agent's `ValueFunction`, with the gradients from which a metric can be learnt.

    Attributes:
        value_function: Called when this object is called.
        get_gradients: Returns a (states, outputs, features) array for each table, or None.
        min_weight: See `compute_gradient_metric`.
    """

    value_function: ValueFunction
    get_gradients: Callable[[], list[np.ndarray] | None]
    min_weight: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.value_function(features)


def compute_partial_whitening(states: np.ndarray) -> np.ndarray | None:
    """Return a matrix that stretches low-variance directions to TARGET_VARIANCE, or None if none.

    Per-feature scaling cannot resolve a small difference between two correlated features. A
    degenerate direction, as between duplicate features, contains only rounding errors and is kept.
    """
    stats = RunningStats.from_samples(states)
    varying = np.flatnonzero(stats.squares)
    standardised = ((states - stats.mean) / stats.std)[:, varying]
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(states))
    selected = (variances > DEGENERATE_VARIANCE) & (variances < TARGET_VARIANCE)
    if not selected.any():
        return None
    extra_gain = np.sqrt(TARGET_VARIANCE / variances[selected]) - 1
    stretch = np.eye(states.shape[1])
    stretch[np.ix_(varying, varying)] += axes[:, selected] * extra_gain @ axes[:, selected].T
    return stretch / stats.std[:, None]


def compute_gradient_metric(
    gradients: list[np.ndarray], min_weight: float, std: np.ndarray
) -> np.ndarray:
    """Return a matrix that stretches the directions in which the tables' outputs change most.

    A squared distance along an eigenvector of the mean outer product of the normalised gradients
    has the weight sqrt(eigenvalue / largest eigenvalue) + `min_weight`.

    Args:
        gradients: A (states, outputs, features) array for each table.
        min_weight: The weight of a direction in which no output changes.
        std: The standard deviation of each feature.
    """
    outer = np.zeros((len(std), len(std)))
    for gradient in gradients:
        scaled = gradient * std
        norms = np.linalg.norm(scaled, axis=(1, 2), keepdims=True).clip(1e-300)
        normalised = (scaled / norms).reshape(-1, len(std))
        outer += normalised.T @ normalised
    eigenvalues, axes = np.linalg.eigh(outer)
    weights = (eigenvalues.clip(0) / max(eigenvalues.max(), 1e-300)) ** 0.5 + min_weight
    return axes * np.sqrt(weights / weights.mean()) @ axes.T / std[:, None]


def compute_relevance(value_function: ValueFunction, states: np.ndarray) -> np.ndarray:
    """Return each feature's permutation importance for Q, as a weight from MIN_RELEVANCE to 1.

    The mean over actions and the advantages are scored separately, because the mean is far larger.
    """
    baseline, permuted = value_function(states), np.roll(states, 1, axis=0)
    value_scores, advantage_scores = np.empty((2, states.shape[1]))
    for feature, mask in enumerate(np.eye(states.shape[1], dtype=bool)):
        change = value_function(np.where(mask, permuted, states)) - baseline
        value_scores[feature] = (change.mean(axis=1) ** 2).mean()
        advantage_scores[feature] = change.var(axis=1).mean()
    scores = _divide_by_max(_divide_by_max(value_scores) + _divide_by_max(advantage_scores) / 2)
    return np.clip(scores / FULL_RELEVANCE_SCORE, MIN_RELEVANCE, 1)


def _divide_by_max(scores: np.ndarray) -> np.ndarray:
    return scores / scores.max() if 0 < scores.max() < np.inf else np.ones(len(scores))
