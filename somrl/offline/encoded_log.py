"""A log in the form that the learners use, and its minibatches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somrl.common.jit import jit_no_refcount
from somrl.encoding.encoder import EncodedObservations

CHUNK_ROWS = 2_048
MIN_UPDATES = 100
MAX_HORIZON = 10_000  # steps, for gamma = 1


@dataclass(frozen=True)
class EncodedLog:
    """Steps in time order. A row's next state is the next row, unless it ends an episode.

    Attributes:
        features: Shape (rows, features).
        indices: The winners, of shape (rows, maps), in the smallest integer type.
        actions: Columns of shape (rows,), or actions in [-1, 1] of shape (rows, dimensions).
        rewards: Shape (rows,).
        terminated: Whether the row's action led to a terminal state.
        is_last: Whether the row ends an episode, in any way.
        gamma: The discount factor.
    """

    features: np.ndarray
    indices: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    is_last: np.ndarray
    gamma: float

    @property
    def horizon(self) -> float:
        """The discounted return of a reward of 1 at every step."""
        return 1 / max(1 - self.gamma, 1 / MAX_HORIZON)

    @cached_property
    def returns(self) -> np.ndarray:
        """The discounted return from each row to the end of its episode."""
        return accumulate_backwards(self.rewards, self.gamma * ~self.is_last)

    @cached_property
    def value_scale(self) -> float:
        """The unit in which values are learnt, so that step sizes suit any scale of rewards."""
        return float(np.sqrt(np.mean(self.returns**2))) or 1.0

    def get_states(self, rows: np.ndarray) -> EncodedObservations:
        """Return the states of `rows`."""
        indices = self.indices.take(rows, 0).astype(np.int64)
        return EncodedObservations(self.features.take(rows, 0), indices)

    def get_first_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that start an episode."""
        return rows[self.is_last[rows - 1]]

    def sum_by_unit(
        self, rows: np.ndarray, unit_count: int, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the (maps, units) sums of one value for each of `rows`; by default, counts."""
        return np.array([np.bincount(units[rows], values, unit_count) for units in self.indices.T])


def iter_chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield parts of `rows` whose temporary arrays are small."""
    for start in range(0, len(rows), CHUNK_ROWS):
        yield rows[start : start + CHUNK_ROWS]


def iter_batches(
    rows: np.ndarray,
    shape: tuple[int, int],
    epoch_count: float,
    max_updates: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield minibatches of `rows`, each with the fraction of the updates that remains.

    Args:
        rows: The rows to sample from.
        shape: The number of segments in a minibatch, and of consecutive rows in a segment.
        epoch_count: How often each row is sampled on average.
        max_updates: The limit on the number of minibatches.
        rng: The generator.
    """
    count = int(np.clip(epoch_count * len(rows) / np.prod(shape), MIN_UPDATES, max_updates))
    for update in range(count):
        starts = rng.integers(len(rows), size=(shape[0], 1))
        yield rows.take(starts + np.arange(shape[1]), mode="wrap").ravel(), 1 - update / count


def accumulate_backwards(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the solution of `sums[i] = terms[i] + factors[i] * sums[i + 1]`."""
    sums = terms.astype(float)
    _accumulate_backwards(sums, factors.astype(float))
    return sums


@jit_no_refcount
def _accumulate_backwards(sums: np.ndarray, factors: np.ndarray) -> None:
    for i in range(len(sums) - 2, -1, -1):
        sums[i] += factors[i] * sums[i + 1]
