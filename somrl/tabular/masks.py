"""Action masks as one boolean per table column."""

from collections.abc import Iterator, Sized
from typing import Any, override

import numpy as np
from gymnasium import spaces

from somrl.common.serialisation import Stateful, saves
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.mask_classifier import MaskClassifier
from somrl.tabular.table import Table

MAX_SAMPLE_STATES = 2**17
MAX_SAMPLE_BYTES = 2**26
GOLDEN_RATIO = (1 + 5**0.5) / 2


class ActionMaskCache(Stateful):
    """The action masks seen in training, for calls of `predict` without a mask.

    With discrete observations, `masked_counts` counts how often each state masked each action.
    Otherwise a classifier is fitted, on demand, to a sample of raw features and their masks.
    """

    _saved = saves(
        "features", "seen_count", barred="masked_counts", any="has_masks", allowed="action_masks"
    )
    variable_length_keys = ("features", "allowed")

    def __init__(self, masked_counts: Table, feature_count: int) -> None:
        self.masked_counts, self.has_masks, self.seen_count = masked_counts, False, 0
        action_count = masked_counts.array.shape[2]
        capacity = min(MAX_SAMPLE_STATES, MAX_SAMPLE_BYTES // (8 * feature_count + action_count))
        self.features = np.zeros((capacity, feature_count))
        self.action_masks = np.zeros((capacity, action_count), bool)
        self._classifier: MaskClassifier | None = None

    @property
    @override
    def row_count(self) -> int:
        return min(self.seen_count, len(self.features))

    @property
    def classifier(self) -> MaskClassifier | None:
        """The classifier fitted to the sample, or None if the sample is empty."""
        if self._classifier is None and (count := self.row_count):
            self._classifier = MaskClassifier.fit(self.features[:count], self.action_masks[:count])
        return self._classifier

    def add(self, features: np.ndarray, indices: np.ndarray, masks: np.ndarray) -> None:
        """Record the (batch, actions) masks of a batch of states."""
        self.has_masks = True
        if features.shape[1]:
            self.add_sample(features, masks)
        else:
            np.add.at(self.masked_counts.array[0], indices[:, 0], ~masks)

    def add_sample(self, features: np.ndarray, masks: np.ndarray) -> None:
        """Add by reservoir sampling, with a low-discrepancy sequence that advances no generator."""
        slots = np.arange(self.seen_count, self.seen_count + len(features))
        self.seen_count, self._classifier = self.seen_count + len(features), None
        if self.seen_count > (capacity := len(self.features)):
            sampled = (slots * GOLDEN_RATIO % 1 * (slots + 1)).astype(int)
            slots = np.where(slots < capacity, slots, sampled)
            slots, features, masks = (rows[slots < capacity] for rows in (slots, features, masks))
        self.features[slots], self.action_masks[slots] = features, masks

    def predict(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the predicted masks, of shape (batch, actions)."""
        if classifier := self.classifier:
            return select_least_masked(classifier.predict_rates(encoded.features))
        return select_least_masked(self.masked_counts[encoded.state])

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._classifier = None


def select_least_masked(rates: np.ndarray) -> np.ndarray:
    """Flag the actions that were never masked or, in a row with none, the least often masked."""
    return rates == rates.min(axis=1, keepdims=True)


def read_mask(mask: Any, space: spaces.Space, num_envs: int, action_count: int) -> np.ndarray:
    """Return booleans of shape (num_envs, action_count). An all-zero mask allows every action.

    `mask` has one flag per action, or the format that `space.sample` accepts.
    """
    if isinstance(space, spaces.MultiDiscrete) and (parts := _split_by_dimension(mask)):
        return _combine_dimensions(parts, space.nvec.ravel().tolist(), num_envs)
    if isinstance(space, spaces.MultiBinary) and np.size(mask) == num_envs * spaces.flatdim(space):
        # An entry of 0 or 1 forces that value, and 2 allows both.
        parts = np.reshape(mask, (num_envs, -1, 1)).swapaxes(0, 1) != [1, 0]
        return _combine_dimensions(parts, [2] * len(parts), num_envs)
    return _read_flat_mask(mask, num_envs, action_count)


def _read_flat_mask(mask: Any, num_envs: int, action_count: int) -> np.ndarray:
    flags = np.asarray(mask, bool)
    if flags.size != num_envs * action_count:
        raise ValueError(f"action_mask has shape {flags.shape} for {action_count} actions")
    flags = flags.reshape(num_envs, action_count)
    return flags | ~flags.any(axis=1, keepdims=True)


def _split_by_dimension(mask: Any) -> Any:
    """Return the per-dimension parts of a tuple mask, or of a batch of them; otherwise []."""
    if isinstance(mask, tuple):
        return list(_iter_arrays(mask)) if isinstance(mask[0], Sized) else []
    return list(zip(*map(_iter_arrays, mask), strict=True)) if isinstance(mask[0], tuple) else []


def _iter_arrays(mask: Any) -> Iterator[Any]:
    if isinstance(mask, tuple) and any(isinstance(part, Sized) for part in mask):
        for part in mask:
            yield from _iter_arrays(part)
    else:
        yield mask


def _combine_dimensions(parts: Any, counts: list[int], num_envs: int) -> np.ndarray:
    if len(parts) != len(counts):
        raise ValueError(f"action_mask has {len(parts)} parts for {len(counts)} dimensions")
    combined = np.ones((num_envs, 1), bool)
    for part, count in zip(parts, counts, strict=True):
        flags = _read_flat_mask(part, num_envs, count)
        combined = (combined[:, :, None] & flags[:, None]).reshape(num_envs, -1)
    return combined
