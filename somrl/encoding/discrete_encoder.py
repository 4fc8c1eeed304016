"""The encoder for discrete observations."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from somrl.common.flattening import iter_leaves
from somrl.common.jit import jit
from somrl.common.validation import MAX_ELEMENT_COUNT
from somrl.encoding.encoder import EncodedObservations

WRAPPER_HINT = "add `env = somrl.SOMObservation(env)` before creating the agent"


class DiscreteEncoder:
    """Gives each distinct observation its own index, which never changes meaning.

    Attributes:
        starts: The lowest value of each entry of an observation.
        category_counts: The number of values of each entry.
    """

    map_count, feature_count = 1, 0
    generation, steps_until_refit = 0, np.inf

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.leaves = space, list(iter_leaves(space))
        if any(isinstance(leaf.space, spaces.Box) for leaf in self.leaves):
            name = type(space).__name__
            raise ValueError(f"a table requires discrete observations, got {name}: {WRAPPER_HINT}")
        categories = [leaf.categories for leaf in self.leaves]
        self.starts, self.category_counts = np.hstack(categories, dtype=float)
        self.unit_count = prod(map(int, self.category_counts))
        if self.unit_count > MAX_ELEMENT_COUNT:
            raise ValueError(f"{self.unit_count:,} states are too many for a table: {WRAPPER_HINT}")

    def encode_observation(self, observation: Any, batch: bool) -> EncodedObservations:
        values = np.concatenate([leaf.read_values(observation, batch) for leaf in self.leaves], 1)
        indices, is_valid = _compute_indices(values, self.starts, self.category_counts)
        if not is_valid:
            raise ValueError(f"the observation {observation} is not in {self.space}")
        return EncodedObservations(np.empty((len(indices), 0)), indices)


@jit
def _compute_indices(
    values: np.ndarray, starts: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return each row as a mixed-radix number, and whether all its digits are valid."""
    indices, is_valid = np.zeros((len(values), 1), np.int64), True
    for row in range(len(values)):
        for entry in range(len(counts)):
            digit = values[row, entry] - starts[entry]
            is_valid &= 0 <= digit < counts[entry] and digit == np.floor(digit)
            indices[row, 0] = indices[row, 0] * counts[entry] + digit
    return indices, is_valid
