"""Detection of a time limit that the environment reports as `terminated`.

If the observation has no clock, the last state of such an episode looks like any other. Its target
then differs from theirs by a whole return, which is noise far larger than the effect of an action
(Pardo et al., 2018). So the replay buffer stores these steps as truncated.
"""

from typing import override

import numpy as np

from somrl.common.serialisation import saves
from somrl.exploration.base import Heuristic, ReplayState
from somrl.tabular.replay_buffer import ReplayBuffer
from somrl.tabular.transitions import RESET, STEPPED, TERMINATED, TRUNCATED, TransitionBatch

# The minimum (episode length, episodes of that length) that indicates a time limit.
MIN_UNIFORM = (5, 3)  # if all terminated episodes have that length
MIN_MIXED = (20, 8)  # if some are shorter
MIN_STEPS = 500  # in those episodes together
MAX_CLOCK_OVERLAP = 0.1  # the fraction of earlier states that resemble an episode's last state
FALSE_CLOCK_RATE = 1e-4  # for one feature of noise, which few episodes may confine by chance
MAX_SAMPLES = 2_000


class HiddenTimeLimit(Heuristic[ReplayState]):
    """`limit` is the episode length at which `terminated` is treated as truncation, or 0."""

    _saved = saves(
        "limit", "max_length", "max_length_count", "termination_count", "is_truncated", "next_test"
    )

    def __init__(self, state: ReplayState) -> None:
        self.limit = self.max_length = self.termination_count = self.next_test = 0
        self.max_length_count, self.is_truncated = 0, False  # of the episodes of `max_length`
        self.is_last_timeout = False

    @staticmethod
    @override
    def is_applicable(state: ReplayState) -> bool:
        return state.uses_replay

    @override
    def on_stored(self, state: ReplayState, batch: TransitionBatch) -> None:
        for env_index, terminated in batch.find_episode_ends():
            self._record_episode(state.replay_buffer, env_index, terminated)

    def _record_episode(self, buffer: ReplayBuffer, env_index: int, terminated: bool) -> None:
        length = buffer.get_episode_length(env_index)
        self.termination_count += terminated
        if length > self.max_length:
            self._set_limit(buffer, 0)
            self.max_length, self.max_length_count = length, 0
            self.is_truncated, self.next_test = False, 0
        if length == self.max_length:
            self.max_length_count += terminated
            self.is_truncated |= not terminated
            if self.max_length_count >= self.next_test and self._has_evidence():
                self.next_test = 2 * self.max_length_count
                self._set_limit(buffer, 0 if _has_clock(buffer, length) else length)
        self.is_last_timeout = length == self.limit
        if self.is_last_timeout:
            buffer.truncate_episode(env_index)

    def _has_evidence(self) -> bool:
        length, count = self.max_length, self.max_length_count
        min_length, min_count = MIN_UNIFORM if count == self.termination_count else MIN_MIXED
        is_repeated = length >= min_length and count >= min_count and length * count >= MIN_STEPS
        return is_repeated and not self.is_truncated

    def _set_limit(self, buffer: ReplayBuffer, limit: int) -> None:
        if limit != self.limit:
            rows, step_indices = buffer.get_step_indices()
            ends = rows[step_indices == (limit or self.limit)]
            step_types = buffer.rows.step_type
            step_types[ends[step_types[ends] >= TRUNCATED]] = TRUNCATED if limit else TERMINATED
            self.limit = limit


def _has_clock(buffer: ReplayBuffer, length: int) -> bool:
    """Return whether the last states before termination differ from the earlier ones."""
    (rows, step_indices), columns = buffer.get_step_indices(), buffer.rows
    is_acting = np.isin(columns.step_type[rows], (RESET, STEPPED))
    last = rows[is_acting & (step_indices == length - 1)][-MAX_SAMPLES:]
    earlier = rows[is_acting & (step_indices >= 0) & (step_indices < length - 1)]
    if len(last) < 2:
        return True  # no evidence against the environment's own flag
    if not columns.features.shape[1]:
        return bool(np.isin(columns.indices[last], columns.indices[earlier]).mean() < 0.5)
    # Seeded, since a fixed stride could alias with the episode length.
    earlier = np.random.default_rng(0).permutation(earlier)[:MAX_SAMPLES]
    low, high = columns.features[last].min(axis=0), columns.features[last].max(axis=0)
    is_inside = (low <= columns.features[earlier]) & (columns.features[earlier] <= high)
    # A clock is one feature, or several that are constant at the end, such as day and hour.
    overlap = min(is_inside.mean(axis=0).min(), is_inside[:, low == high].all(axis=1).mean())
    return bool(overlap < min(MAX_CLOCK_OVERLAP, FALSE_CLOCK_RATE ** (1 / (len(last) - 1))))
