"""Metrics over all environments at once, as Agarwal et al. (2021) recommend."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from somrl.experiments.statistics import bootstrap_interval, iqm

METRICS = "iqm", "median", "mean", "optimality_gap"

type Strata = Sequence[np.ndarray]  # for each environment, its runs' normalised scores


class ScoreScale(NamedTuple):
    """The returns that score 0 and 1, and a description of the source of each."""

    zero: float
    one: float
    zero_is: str = "stated"
    one_is: str = "stated"

    def normalise(self, value: float) -> float:
        return (value - self.zero) / (self.one - self.zero)


def get_default_scale(
    returns: list[float], random_return: float | None, threshold: float | None
) -> ScoreScale | None:
    """Span from `random_return` to `threshold`. The worst and the best run are the fallbacks."""
    if not returns:
        return None
    scale = ScoreScale(min(returns), max(returns), "the worst run", "the best run")
    if random_return is not None:
        scale = scale._replace(zero=random_return, zero_is="the random policy")
    if threshold is not None and threshold > scale.zero:
        scale = scale._replace(one=threshold, one_is="the reward threshold")
    return scale if scale.one > scale.zero else None


def compute_metrics(strata: Strata) -> dict[str, float | None]:
    """Return each of `METRICS`, with the bounds of its stratified bootstrap interval."""
    values = _stack_metrics(*strata).tolist()
    interval = _bootstrap_strata(_stack_metrics, strata) or [[None] * len(values)] * 2
    low, high = np.array(interval).tolist()
    return {
        name + suffix: column[index]
        for index, name in enumerate(METRICS)
        for suffix, column in (("", values), ("_low", low), ("_high", high))
    }


def compute_profile(strata: Strata, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the fraction of runs that score above each threshold, and its interval's bounds."""

    def compute_fractions(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.less.outer(thresholds, np.concatenate(strata, axis)).mean(axis)

    fractions = compute_fractions(*strata)
    return fractions, *(_bootstrap_strata(compute_fractions, strata) or (fractions, fractions))


def _stack_metrics(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    scores = np.concatenate(strata, axis)
    means = np.stack([stratum.mean(axis) for stratum in strata], axis)
    optimality_gap = 1 - np.minimum(scores, 1).mean(axis)
    return np.stack([iqm(scores, axis), np.median(means, axis), means.mean(axis), optimality_gap])


def _bootstrap_strata(statistic: Callable[..., Any], strata: Strata) -> tuple[Any, ...] | None:
    """Resample each environment's runs separately. Return None if one has a single run."""
    return tuple(bootstrap_interval(statistic, *strata)) if min(map(len, strata)) > 1 else None
