"""Statistics over seeds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLE_COUNT = 2_000


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. The bounds are None with fewer than two seeds."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def iqm(values: ArrayLike, axis: int = -1) -> Any:
    """Return the interquartile mean: the mean of the middle half of `values` along `axis`."""
    return stats.trim_mean(values, 0.25, axis=axis)


def compute_improvement_probability(first: np.ndarray, second: np.ndarray, axis: int = -1) -> Any:
    """Return the probability that a value of `first` exceeds one of `second`. Ties count half."""
    wins = stats.mannwhitneyu(first, second, axis=axis, method="asymptotic").statistic
    return wins / (first.shape[axis] * second.shape[axis])


def estimate_paired_gain(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Return the mean of `first - second`, with Student's t interval, which suits few seeds."""
    gains = np.subtract(first, second)
    if len(gains) < 2:
        return estimate(np.mean, list(gains))
    mean, margin = gains.mean(), stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return Estimate(float(mean), float(mean - margin), float(mean + margin))


def estimate(statistic: Callable[..., Any], *samples: Sequence[float]) -> Estimate:
    """Return `statistic(*samples)` with its percentile bootstrap interval.

    Args:
        statistic: A function of one array for each sample, which also accepts `axis`.
        *samples: Sequences with one value for each seed.
    """
    min_size = min(map(len, samples))
    if not min_size:
        return Estimate()
    value = float(statistic(*map(np.asarray, samples)))
    if min_size < 2:
        return Estimate(value)
    return Estimate(value, *map(float, bootstrap_interval(statistic, *samples)))


def bootstrap_interval(statistic: Callable[..., Any], *samples: ArrayLike) -> Any:
    """Return (low, high). The seeds are along the last axis of each sample."""
    options = {"n_resamples": RESAMPLE_COUNT, "batch": 200, "method": "percentile", "rng": 0}
    return stats.bootstrap(samples, statistic, axis=-1, **options).confidence_interval
