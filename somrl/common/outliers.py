"""Outlier detection for sentinel values, sensor glitches and heavy tails."""

import numpy as np

from somrl.common.jit import jit_no_refcount

MAX_GAP_SPANS = 3.0  # a value further from the inliers than this many times their span is excluded
TAIL_FRACTION = 0.01  # of the inliers at each end, ignored when the final span is measured


def compute_clip_bounds(states: np.ndarray) -> np.ndarray:
    """Return bounds that lie one span below and above the inliers of each feature.

    Each distinct value counts once. A sentinel is therefore an outlier however frequent it is,
    and a binary flag is an inlier however rare.

    Args:
        states: Finite array of shape (samples, features).

    Returns:
        Lower and upper bounds, of shape (2, features). They are equal for a constant feature.
    """
    bounds = np.empty((2, states.shape[1]))
    for feature, column in enumerate(states.T):
        values = np.unique(column)
        first, last = len(values) // 4, len(values) - 1 - len(values) // 4
        while True:  # extend the interquartile range until there is a gap on both sides
            max_gap = MAX_GAP_SPANS * (values[last] - values[first])
            start, stop = values.searchsorted([values[first] - max_gap, values[last] + max_gap])
            if start == first and stop - 1 <= last:
                break
            first, last = start, max(stop - 1, last)
        tail_count = int(TAIL_FRACTION * (last - first))
        low, high = values[first + tail_count], values[last - tail_count]
        bounds[:, feature] = low - (high - low), high + (high - low)
    return bounds


@jit_no_refcount
def is_within_bounds(states: np.ndarray, bounds: np.ndarray) -> bool:
    """Return whether all (samples, features) `states` lie within the (2, features) `bounds`."""
    within = True
    for row in range(len(states)):
        for feature in range(states.shape[1]):
            within &= bounds[0, feature] <= states[row, feature] <= bounds[1, feature]
    return within


def find_outliers(states: np.ndarray) -> np.ndarray:
    """Return a mask of the outliers in (samples, features) `states`. NaN is not an outlier."""
    is_outlier = np.zeros(states.shape, bool)
    for feature, column in enumerate(states.T):
        if len(present := column[~np.isnan(column)]):
            low, high = compute_clip_bounds(present[:, None])
            is_outlier[:, feature] = (column < low) | (column > high)
    return is_outlier


def remove_outliers(states: np.ndarray) -> np.ndarray:
    """Return the rows of `states` that have no outlier, or all rows if every row has one."""
    is_inlier = ~find_outliers(states).any(axis=1)
    return states[is_inlier] if is_inlier.any() else states
