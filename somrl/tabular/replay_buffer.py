"""Replay buffer: one ring buffer of steps per sub-environment."""

from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np

from somrl.common.jit import jit, jit_no_refcount
from somrl.common.serialisation import Stateful, saves
from somrl.common.validation import is_in_range
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.transitions import IDLE, RESET, TRUNCATED, TransitionBatch

MAX_BYTES = 2**29
ALL_ROWS = MAX_BYTES  # a row limit that no buffer reaches


class ReplayRows(NamedTuple):
    """Views of a buffer's arrays with the rings concatenated, so that a row has one index."""

    step_type: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    features: np.ndarray
    indices: np.ndarray
    action_mask: np.ndarray


class ReplayBatch(NamedTuple):
    """Real or simulated segments. The three arrays have the shape (segments, steps + 1)."""

    rows: ReplayRows
    segments: np.ndarray  # indices of `rows`, padded with -1
    reward_adjustments: np.ndarray  # added to the reward of the step from each row
    discounts: np.ndarray  # gamma, times the probability that this step does not terminate
    min_return: float  # the limits of a return that is bootstrapped from
    max_return: float
    is_simulated: bool = False


class ReplayBuffer(Stateful):
    """A row holds a state and how it was reached, so a transition is two consecutive rows.

    Each array has shape (num_envs, ring size, ...). The features are stored so that a new
    generation of the maps can encode the states again.
    """

    # In the order of `ReplayRows`.
    _saved = saves(
        kind="step_type", action="action", reward="reward",
        features="features", states="indices", allowed="action_mask",
    )  # fmt: skip

    def __init__(
        self, capacity: int, num_envs: int, feature_count: int, map_count: int,
        action_count: int, action_shape: tuple[int, ...] = (),
    ) -> None:  # fmt: skip
        action_bytes = 4 * int(np.prod(action_shape))
        row_bytes = 8 * feature_count + 4 * map_count + action_count + action_bytes + 9
        shape = (num_envs, max(min(capacity, MAX_BYTES // row_bytes) // num_envs, 2))
        self.step_type = np.zeros(shape, np.int8)
        self.action = np.zeros((*shape, *action_shape), np.float32 if action_shape else np.int32)
        self.reward = np.zeros(shape)
        self.features = np.zeros((*shape, feature_count))
        self.indices = np.zeros((*shape, map_count), np.uint32)
        self.action_mask = np.zeros((*shape, action_count), bool)
        arrays = (getattr(self, name) for name in self._saved.values())
        self.rows = ReplayRows(*(a.reshape(self.step_type.size, *a.shape[2:]) for a in arrays))
        self.num_envs, self.ring_size = shape
        self._write_counts = np.zeros(num_envs, np.int64)
        self._episode_lengths = np.zeros(num_envs, np.int64)

    @property
    def lengths(self) -> np.ndarray:
        """The number of rows in use in each ring."""
        return np.minimum(self._write_counts, self.ring_size)

    def add(self, batch: TransitionBatch) -> None:
        """Append each row's next state, with the action and the reward that led to it."""
        env_index, _, action, reward, (features, indices, mask), step_type = batch
        _append_rows(
            self._write_counts, self._episode_lengths,
            self.step_type, self.action.reshape(*self.step_type.shape, -1), self.reward,
            self.features, self.indices, self.action_mask, env_index,
            step_type, action.reshape(len(env_index), -1), reward, features, indices, mask,
        )  # fmt: skip

    def get_episode_length(self, env_index: int) -> int:
        """Return the number of steps in the latest episode of one ring."""
        return self._episode_lengths.item(env_index)

    def get_episode_rewards(self, env_index: int) -> np.ndarray:
        """Return the rewards of the latest episode of one ring, as far as the ring holds them."""
        end = self._write_counts.item(env_index)
        count = min(self.get_episode_length(env_index), self.ring_size)
        return self.reward[env_index].take(np.arange(end - count, end), mode="wrap")

    def truncate_episode(self, env_index: int) -> None:
        """Mark the latest row of one ring as truncated."""
        self.step_type[env_index, (self._write_counts[env_index] - 1) % self.ring_size] = TRUNCATED

    def get_step_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in use, and each one's step in its episode (-1 if the reset is lost)."""
        rows = self.get_latest_rows()
        indices = np.arange(len(rows))
        starts = np.maximum.accumulate(np.where(self.rows.step_type[rows] == RESET, indices, -1))
        ring_starts = np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        return rows, np.where(starts >= ring_starts, indices - starts, -1)

    def get_observations(self, rows: np.ndarray) -> EncodedObservations:
        """Return the states in `rows`."""
        return EncodedObservations(self.rows.features[rows], self.rows.indices[rows].astype(int))

    def get_latest_rows(self, max_count: int = ALL_ROWS) -> np.ndarray:
        """Return the indices of the last `max_count` rows of each ring, oldest first."""
        rings = enumerate(zip(self._write_counts, self.lengths.clip(max=max_count), strict=True))
        size = self.ring_size
        return np.concatenate([np.arange(end - n, end) % size + i * size for i, (end, n) in rings])

    def sample_rows(self, latest: int, random: int, rng: np.random.Generator) -> np.ndarray:
        """Return about `latest` of the newest rows, and up to `random` uniformly sampled ones."""
        all_rows = self.get_latest_rows() if random else np.empty(0, int)
        sampled = rng.choice(all_rows, min(random, len(all_rows) // 2))
        return np.concatenate([self.get_latest_rows(-(-latest // self.num_envs)), sampled])

    def sample_segments(
        self, count: int, length: int, rng: np.random.Generator, window: int | None = None
    ) -> np.ndarray:
        """Return consecutive rows of one ring, of shape (count, length + 1), padded with -1.

        A segment never crosses the write position. It may overhang either end and is then
        shortened, so that the newest rows are replayed as often as any. `window` restricts
        sampling to that many of the latest steps.
        """
        size = self.ring_size
        window = min(size, max(window // self.num_envs, length)) if window else size
        return _make_segments(self._write_counts, size, window, length, rng.random((count, 2)))

    def keep_latest(self, step_count: int) -> None:
        """Discard all but the latest `step_count` steps."""
        if step_count < self.lengths.sum():
            self.set_state(self.get_state(step_count // self.num_envs + 1))

    def reindex_states(self, encode: Callable[[np.ndarray], np.ndarray]) -> None:
        """Recompute the unit indices from the stored features."""
        for env_index, length in enumerate(self.lengths):
            self.indices[env_index, :length] = encode(self.features[env_index, :length])

    @override
    def get_state(self, max_count: int = ALL_ROWS) -> dict[str, Any]:
        """Return the rings as one sequence, which can be loaded with any `num_envs`."""
        lengths, rows = self.lengths.clip(max=max_count), self.get_latest_rows(max_count)
        state = {key: array[rows] for key, array in zip(self._saved, self.rows, strict=True)}
        state["kind"][(np.cumsum(lengths) - lengths)[lengths > 0]] = RESET
        return state

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        kept_rows = np.arange(len(state["kind"]))[-self.step_type.size :]
        for env_index, rows in enumerate(np.array_split(kept_rows, self.num_envs)):
            self._write_counts[env_index] = len(rows)
            for key, name in self._saved.items():
                getattr(self, name)[env_index, : len(rows)] = state[key][rows]

    def check_indices(self, unit_count: int) -> None:
        """Raise `ValueError` if a row indexes outside the tables: kernels do not check bounds."""
        used = slice(self.lengths.max())
        units, actions = self.indices[:, used].astype(int), self.action[:, used].astype(int)
        is_valid = actions.ndim > 2 or is_in_range(actions.ravel(), self.action_mask.shape[2])
        if not (is_valid and is_in_range(units.ravel(), unit_count)):
            raise ValueError("the replay buffer has unit or action indices outside the tables")


@jit_no_refcount
def _append_rows(
    write_counts: np.ndarray, episode_lengths: np.ndarray,
    all_step_types: np.ndarray, all_actions: np.ndarray, all_rewards: np.ndarray,
    all_features: np.ndarray, all_indices: np.ndarray, all_masks: np.ndarray,
    env_indices: np.ndarray, step_types: np.ndarray, actions: np.ndarray, rewards: np.ndarray,
    features: np.ndarray, indices: np.ndarray, masks: np.ndarray,
) -> None:  # fmt: skip
    # Called at every vector step, where plain arrays dispatch faster than named tuples.
    for i, ring in enumerate(env_indices):
        if step_types[i] == IDLE:
            continue
        row = write_counts[ring] % all_step_types.shape[1]
        write_counts[ring] += 1
        episode_lengths[ring] = 0 if step_types[i] == RESET else episode_lengths[ring] + 1
        all_step_types[ring, row], all_rewards[ring, row] = step_types[i], rewards[i]
        for j in range(actions.shape[1]):
            all_actions[ring, row, j] = actions[i, j]
        for f in range(features.shape[1]):
            all_features[ring, row, f] = features[i, f]
        for m in range(indices.shape[1]):
            all_indices[ring, row, m] = indices[i, m]
        for column in range(masks.shape[1]):
            all_masks[ring, row, column] = masks[i, column]


@jit
def _make_segments(
    write_counts: np.ndarray, ring_size: int, window: int, length: int, uniforms: np.ndarray
) -> np.ndarray:
    segments = np.full((len(uniforms), length + 1), -1)
    for i in range(len(uniforms)):
        ring = int(uniforms[i, 0] * len(write_counts))
        oldest, newest = max(write_counts[ring] - window, 0), write_counts[ring] - 1
        last = oldest + 1 + int(uniforms[i, 1] * (newest - oldest + length - 1))
        first = max(last - length, oldest)
        row = first % ring_size
        for t in range(min(last, newest) + 1 - first):
            segments[i, t] = ring * ring_size + row
            row = row + 1 if row + 1 < ring_size else 0
    return segments
