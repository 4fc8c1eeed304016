"""States with the teacher's actions, and the selection of those that a fit uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

MAX_STATES, MAX_ELEMENTS = 200_000, 2**23
LANDMARK_COUNT = 48
MAX_WEIGHT_QUANTILE = 0.99  # so that outliers do not fill the sample


class Samples(NamedTuple):
    """States with the teacher's actions.

    Attributes:
        features: Shape (states, features).
        actions: Column indices (states,), or actions in [-1, 1] of shape (states, outputs).
        masks: Shape (states, columns), or None if the task has no action masks.
    """

    features: np.ndarray
    actions: np.ndarray
    masks: np.ndarray | None

    def select_rows(self, rows: np.ndarray) -> Samples:
        masks = None if self.masks is None else self.masks.take(rows, 0)
        return Samples(self.features.take(rows, 0), self.actions.take(rows, 0), masks)


def concatenate_samples(parts: Sequence[Samples]) -> Samples:
    """Join `parts`. If only some have masks, the others mask nothing."""
    features, actions, masks = zip(*parts, strict=True)
    column_count = next((mask.shape[1] for mask in masks if mask is not None), 0)
    filled = [
        np.ones((len(rows), column_count), bool) if mask is None else mask
        for rows, mask in zip(features, masks, strict=True)
    ]
    joined_masks = np.concatenate(filled) if column_count else None
    return Samples(np.concatenate(features), np.concatenate(actions), joined_masks)


def merge_samples(parts: Sequence[Samples], rng: np.random.Generator) -> Samples:
    """Join `parts` in random order, and drop what exceeds the memory limits."""
    samples = concatenate_samples(parts)
    state_count, feature_count = samples.features.shape
    return samples.select_rows(
        rng.permutation(state_count)[: min(MAX_STATES, MAX_ELEMENTS // feature_count)]
    )


def resample_by_rarity(samples: Samples, rng: np.random.Generator) -> Samples:
    """Draw states in proportion to their distance from the nearest of a few random states.

    A good controller spends most steps at its set point, but fails in the few steps of a transient.
    """
    std = samples.features.std(axis=0)
    z = samples.features / np.where(std > 0, std, 1)
    distances = cdist(rng.choice(z, LANDMARK_COUNT), z).min(axis=0)
    distances = np.minimum(distances, np.quantile(distances, MAX_WEIGHT_QUANTILE))
    # The constant keeps the states that equal a landmark, as discrete observations do.
    weights = distances + (0.2 * distances.mean() or 1)
    return samples.select_rows(rng.choice(len(z), 2 * len(z), p=weights / weights.sum()))
