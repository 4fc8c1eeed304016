"""Welford's running mean and variance, bit-identical however the samples are batched."""

from typing import Any, Self, override

import numpy as np

from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful, saves
from somrl.common.validation import is_all_finite


class RunningStats(Stateful):
    """The mean and standard deviation of each feature, ignoring NaN.

    Attributes:
        count: The number of samples.
        squares: Each feature's sum of squared deviations from its mean.
        missing: Each feature's number of NaN values, or None until the first NaN.
    """

    _saved = saves("count", "mean", "squares", "missing")

    def __init__(self, feature_count: int) -> None:
        self.count = 0
        self.mean = np.zeros(feature_count)
        self.squares = np.zeros(feature_count)
        self.missing: np.ndarray | None = None

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Self:
        """Return the statistics of a (samples, features) array."""
        stats = cls(samples.shape[1])
        stats.add(samples, has_missing=not is_all_finite(samples))
        return stats

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if self.missing is not None and (shape := np.shape(self.missing)) != self.mean.shape:
            raise ValueError(f"missing has shape {shape}, expected {self.mean.shape}")

    def add(self, samples: np.ndarray, has_missing: bool) -> None:
        """Update the statistics. `has_missing` must be true if `samples` contains NaN."""
        if has_missing and self.missing is None:
            self.missing = np.zeros(len(self.mean))
        if self.missing is None:
            _update_stats(samples, self.count, self.mean, self.squares)
        else:
            _update_stats_with_missing(samples, self.count, self.missing, self.mean, self.squares)
        self.count += len(samples)

    @property
    def value_counts(self) -> np.ndarray:
        """Each feature's number of values that are not NaN."""
        return self.count - (np.zeros(len(self.mean)) if self.missing is None else self.missing)

    @property
    def std(self) -> np.ndarray:
        """Each feature's standard deviation, or 1 for a constant feature."""
        return np.where(self.squares > 0, np.sqrt(self.squares / self.value_counts.clip(1)), 1.0)


@jit_no_refcount
def _update_stats(samples: np.ndarray, count: int, mean: np.ndarray, squares: np.ndarray) -> None:
    for row in range(len(samples)):
        weight = 1 / (count + row + 1)
        for f in range(len(mean)):
            delta = samples[row, f] - mean[f]
            mean[f] += delta * weight
            squares[f] += delta * (samples[row, f] - mean[f])


@jit_no_refcount
def _update_stats_with_missing(
    samples: np.ndarray, count: int, missing: np.ndarray, mean: np.ndarray, squares: np.ndarray
) -> None:
    for row in range(len(samples)):
        for f in range(len(mean)):
            is_missing = np.isnan(samples[row, f])
            missing[f] += is_missing
            value = mean[f] if is_missing else samples[row, f]
            delta = value - mean[f]
            mean[f] += delta * (1 / max(count + row + 1 - missing[f], 1.0))
            squares[f] += delta * (value - mean[f])
