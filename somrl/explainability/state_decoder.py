"""Convert between encoded observations and their entries, in which a category is one number."""

from functools import cached_property

import numpy as np
from gymnasium.spaces import Box

from somrl.common.outliers import find_outliers
from somrl.encoding.discrete_encoder import DiscreteEncoder
from somrl.encoding.encoder import EncodedObservations
from somrl.explainability.protocol import ExplainablePolicy

MAX_STATES = 2_000


class StateDecoder:
    """Converts between a policy's encoded observations and arrays of shape (states, entries).

    Attributes:
        discrete_values: The possible values of each one-hot encoded entry, by entry index.
        is_categorical: Whether each entry belongs to a space other than a `Box`.
    """

    def __init__(self, policy: ExplainablePolicy) -> None:
        self.policy, self.indexer, scalars = policy, policy.task.indexer, policy.task.names.scalars
        self.entry_count = len(scalars)
        self.discrete_values = {i: entry.values for i, entry in enumerate(scalars) if entry.values}
        self.is_categorical = np.array([not isinstance(entry.leaf.space, Box) for entry in scalars])
        self._ranges = policy.task.names.feature_ranges
        self._first_features = [feature_range.start for feature_range in self._ranges]
        if isinstance(encoder := policy.task.encoder, DiscreteEncoder):
            self._starts, self._shape = encoder.starts, encoder.category_counts.astype(int)

    def decode(self, encoded: EncodedObservations) -> np.ndarray:
        if self.indexer:
            return self.decode_features(encoded.features)
        return np.transpose(np.unravel_index(encoded.state[:, 0], self._shape)) + self._starts

    def decode_features(self, features: np.ndarray) -> np.ndarray:
        """Decode features or prototypes. A mixture of categories gives the most frequent one."""
        entries = features[:, self._first_features]
        for index, values in self.discrete_values.items():
            entries[:, index] = values.start + features[:, self._ranges[index]].argmax(axis=1)
        return entries

    def encode(self, entries: np.ndarray) -> EncodedObservations:
        if not self.indexer:
            rows = np.ravel_multi_index(tuple((entries - self._starts).astype(int).T), self._shape)
            return EncodedObservations(np.empty((len(rows), 0)), rows[:, None])
        features = np.zeros((len(entries), self.indexer.feature_count))
        features[:, self._first_features] = entries
        for index, values in self.discrete_values.items():
            features[:, self._ranges[index]] = entries[:, [index]] == values
        return EncodedObservations(features, self.indexer.encode(features))

    @cached_property
    def visited_states(self) -> np.ndarray:
        """The entries of a sample of the training states, in random order."""
        rng = np.random.default_rng(0)
        if self.indexer:
            states = self.indexer.reservoir.states
            return self.decode_features(states[rng.permutation(len(states))[:MAX_STATES]])
        visits = self.policy.visits.array[0].sum(axis=1)
        if not visits.any():
            return np.empty((0, self.entry_count))
        rows = rng.choice(len(visits), (MAX_STATES, 1), p=visits / visits.sum())
        return self.decode(EncodedObservations(np.empty((len(rows), 0)), rows))

    @cached_property
    def inlier_states(self) -> np.ndarray:
        """`visited_states`, with NaN in place of each outlier."""
        is_outlier = find_outliers(self.visited_states) & ~self.is_categorical
        return np.where(is_outlier, np.nan, self.visited_states)
