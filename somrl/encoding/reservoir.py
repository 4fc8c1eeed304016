"""Reservoir sampling of visited states."""

from typing import override

import numpy as np

from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful, saves

MAX_STATES, MAX_RECENT_STATES = 20_000, 5_000
MAX_ELEMENTS = 2**23


class Reservoir(Stateful):
    """A bounded uniform sample of all states (`slots`), and a buffer of the latest (`ring`)."""

    _saved = saves("slots", "ring", seen="seen_count")
    variable_length_keys = ("slots", "ring")

    def __init__(self, feature_count: int) -> None:
        self.slots = np.zeros((min(MAX_STATES, MAX_ELEMENTS // feature_count), feature_count))
        self.ring = np.zeros((min(MAX_RECENT_STATES, len(self.slots)), feature_count))
        self.seen_count = 0

    @property
    @override
    def row_count(self) -> int:
        return min(self.seen_count, len(self.slots))

    @property
    def states(self) -> np.ndarray:
        """The uniform sample, with shape (states, features)."""
        return self.slots[: self.row_count]

    def get_latest(self, count: int) -> np.ndarray:
        """Return up to `count` of the most recent states, oldest first."""
        count = min(count, self.seen_count, len(self.ring))
        return self.ring[np.arange(self.seen_count - count, self.seen_count) % len(self.ring)]

    def add(self, states: np.ndarray) -> None:
        """Offer states of shape (states, features) to the sample."""
        self.seen_count = _add_states(self.slots, self.ring, self.seen_count, states)


@jit_no_refcount
def _add_states(slots: np.ndarray, ring: np.ndarray, count: int, states: np.ndarray) -> int:
    """Return the new `count`. A hash of it replaces the random draw, which would be slower."""
    for row in range(len(states)):
        hashed = np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
        hashed = (hashed ^ hashed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
        slot = count if count < len(slots) else np.int64(hashed >> np.uint64(16)) % (count + 1)
        head = count % len(ring)
        for f in range(states.shape[1]):
            ring[head, f] = states[row, f]
            if slot < len(slots):
                slots[slot, f] = states[row, f]
        count += 1
    return count
