"""A policy on one map as plain arrays: a prototype and a linear rule for each unit."""

from typing import NamedTuple, Self

import numpy as np

from somrl.common.matrices import apply_matrix
from somrl.training.normalisation import Normalisation


class UnitRules(NamedTuple):
    """The prototypes and rules of a distilled policy, in the task's own units.

    With x the features clipped to `clip_bounds`, and d = x - prototypes[u], the unit u with the
    least `d @ metric @ d` outputs `levels[u] + slopes[u] @ d`. For discrete actions, the output has
    a score for each action, and the highest wins. For continuous actions it is the action, before
    it is clipped to its bounds.

    Attributes:
        shape: The rows and columns of the lattice. Units are in row-major order.
        clip_bounds: The low and high bound of each feature, of shape (2, features).
        centre: The mean of each feature.
        std: The standard deviation of each feature, or 1 if it is constant.
        prototypes: Shape (units, features).
        metric: Shape (features, features), or (features,) if it is diagonal.
        levels: Each unit's output at its prototype, of shape (units, outputs).
        slopes: Shape (units, outputs, features), or None if each unit has a constant output.
    """

    shape: tuple[int, int]
    clip_bounds: np.ndarray
    centre: np.ndarray
    std: np.ndarray
    prototypes: np.ndarray
    metric: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray | None

    def compute_gate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the search as `argmax(weights @ (x - centre) + biases)`.

        Returns:
            `weights` of shape (units, features) and `biases` of shape (units,), both 0 for unit 0.
        """
        offsets = self.prototypes - self.centre
        weights = apply_matrix(offsets, self.metric)
        biases = -(weights * offsets).sum(axis=1) / 2
        return weights - weights[0], biases - biases[0]

    def find_winners(self, features: np.ndarray) -> np.ndarray:
        """Return the unit of each state.

        Args:
            features: Shape (states, features).

        Returns:
            Unit indices of shape (states,).
        """
        weights, biases = self.compute_gate()
        return ((features.clip(*self.clip_bounds) - self.centre) @ weights.T + biases).argmax(
            axis=1
        )

    def compute_affine_rules(self) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the rules as `weights[u] @ (x - centre) + biases[u]`.

        Returns:
            `weights`, which is `slopes`, and `biases` of shape (units, outputs).
        """
        if self.slopes is None:
            return None, self.levels
        return self.slopes, self.levels + np.matvec(self.slopes, self.centre - self.prototypes)

    def denormalise(self, normalisation: Normalisation) -> Self:
        """Return the same policy as a function of the features before `normalisation`."""
        mean, std = normalisation
        return self._replace(
            clip_bounds=self.clip_bounds * std + mean,
            centre=self.centre * std + mean,
            std=self.std * std,
            prototypes=self.prototypes * std + mean,
            metric=self.metric / (np.outer(std, std) if self.metric.ndim == 2 else std**2),
            slopes=None if self.slopes is None else self.slopes / std,
        )
