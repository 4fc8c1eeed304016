"""The fitted state of an estimator."""

from typing import override

import numpy as np

from somrl.common.serialisation import Stateful, saves
from somrl.som.codebook import Codebook
from somrl.som.missing_values import check_samples
from somrl.som.running_stats import RunningStats

CHECK_INTERVAL = 1024  # online steps between scaling updates and convergence checks


class FitState(Stateful):
    """Everything that a map has learnt. The codebook's features are the inputs, then the outputs.

    Attributes:
        step: The number of online steps, which is the position in the schedules.
        provisional: Whether `partial_fit` may still reinitialise the map from more samples.
        first_samples: The samples received while `provisional`.
        previous_prototypes: The prototypes at the last convergence check.
        feature_names: The column names of X, or None.
        output_names: The column names of y, or None.
        labels: The winners of the samples given to `fit`, or None once the map has changed.
    """

    _saved = saves("codebook", "seed", "step", "epochs_run", "converged", "provisional", "labels")
    _saved |= saves("output_names", names="feature_names", moments="stats")
    _saved |= saves(opening="first_samples", earlier="previous_prototypes")
    variable_length_keys = ("opening",)

    def __init__(self, codebook: Codebook, seed: int, output_count: int = 0) -> None:
        self.codebook = codebook
        self.seed = seed
        self.input_count = codebook.feature_count - output_count
        self.output_count = output_count
        self.stats = RunningStats(codebook.feature_count)
        self.step = self.epochs_run = 0
        self.converged = False
        self.provisional = True
        self.first_samples = np.zeros((CHECK_INTERVAL, codebook.feature_count))
        self.previous_prototypes = np.zeros(codebook.shape)
        self.feature_names: list[str] | None = None
        self.output_names: list[str] | None = None
        self.labels: np.ndarray | None = None

    @property
    @override
    def row_count(self) -> int:
        return self.step if self.provisional else 0

    @property
    def search_mask(self) -> np.ndarray:
        """For each feature, whether it contributes to distances."""
        mask = np.empty(self.codebook.feature_count, bool)
        for level in self.codebook.levels:
            mask[level.columns] = level.metric[0] > 0
        return mask

    def find_winners(self, inputs: np.ndarray) -> np.ndarray:
        """Return the winner of each row of a float64 (samples, inputs) array, ignoring NaN."""
        samples = inputs
        if self.output_count:
            samples = np.concatenate([inputs, np.zeros((len(inputs), self.output_count))], axis=1)
        try:
            return self.codebook.find_winners(samples).ravel()
        except ValueError:  # checking for NaN first would cost as much as searching one sample
            pass
        check_samples(inputs, self.feature_names)
        return self.codebook.find_two_nearest(samples)[0].copy()

    def rescale(self, stats: RunningStats, scale: bool) -> None:
        """Update the scaling. An input is searched once it has a value, and starts at its mean."""
        self.codebook.rescale(stats.mean, stats.std if scale else 1.0)
        if stats.missing is None:
            return
        searched = stats.value_counts > 0
        searched[self.input_count :] = False
        for level in self.codebook.levels:
            level.weights[:, :, searched[level.columns] & (level.metric[0] == 0)] = 0
            level.metric[0] = searched[level.columns]

    def check_convergence(self, tolerance: float | None) -> bool:
        """Return whether every weight has moved less than `tolerance` since the last call."""
        if tolerance is None:
            return False
        previous, self.previous_prototypes = self.previous_prototypes, self.codebook.prototypes
        changes = np.abs(self.previous_prototypes - previous) * self.codebook.scaling[1]
        return bool(changes.max() < tolerance)
