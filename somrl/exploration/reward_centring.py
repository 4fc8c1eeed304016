"""Removal of a reward offset that is far larger than the rewards' variation.

Values start at 0, so such an offset makes every early error positive or every one negative,
whatever the action. Subtracting a constant keeps the optimal policy only while actions cannot
change an episode's length, so centring stops at the first sign that they can.
"""

from typing import override

from somrl.common.serialisation import saves
from somrl.exploration.base import Heuristic, ReplayState
from somrl.exploration.reward_statistics import SAMPLE_SIZE
from somrl.tabular.transitions import STEPPED, TransitionBatch

MIN_OFFSET = 15  # standard deviations of the reward
MAX_HORIZON = 10_000  # steps, for gamma = 1


class RewardCentring(Heuristic[ReplayState]):
    """Replay subtracts `offset` from each reward. The buffer keeps the original rewards."""

    _saved = saves("offset", "is_decided", "has_terminated", length="last_episode_length")

    def __init__(self, state: ReplayState) -> None:
        self.offset, self.is_decided = 0.0, False
        self.last_episode_length, self.has_terminated = 0, False

    @staticmethod
    @override
    def is_applicable(state: ReplayState) -> bool:
        return state.uses_replay and state.has_value_table

    @override
    def on_stored(self, state: ReplayState, batch: TransitionBatch) -> None:
        if self.is_decided and not self.offset:
            return
        for env_index, terminated in batch.find_episode_ends():
            length = state.replay_buffer.get_episode_length(env_index)
            is_varied = self.last_episode_length not in (0, length)
            if is_varied and (self.has_terminated or terminated):
                state.get_replay_tables().value.array[...] += self.get_value_offset(state)
                self.offset, self.is_decided = 0.0, True  # centring stops
                return
            self.last_episode_length = length
            self.has_terminated |= terminated

    def estimate_offset(self, state: ReplayState) -> bool:
        """Set `offset` from the first rewards, and return whether replay may start."""
        if self.is_decided:
            return True
        rows = state.replay_buffer.rows
        rewards = rows.reward[rows.step_type >= STEPPED]
        # Equal rewards are a cost or a bonus for each step, which says nothing about their scale.
        is_varied = len(rewards) > 1 and rewards.min() < rewards.max()
        is_offset = is_varied and abs(rewards.mean()) > MIN_OFFSET * rewards.std()
        if state.steps < SAMPLE_SIZE:
            return not is_offset
        self.is_decided = True
        # Values from a warm start or an earlier version include the offset already.
        if is_offset and not state.get_replay_tables().value.array.any():
            self.offset = float(rewards.mean())
        return True

    def get_value_offset(self, state: ReplayState) -> float:
        """Return the discounted sum of `offset`, over one episode if episodes terminate."""
        if not self.offset:
            return 0.0
        is_finite = self.has_terminated and not state.hidden_time_limit
        steps, gamma = self.last_episode_length if is_finite else MAX_HORIZON, state.effective_gamma
        return self.offset * ((1 - gamma**steps) / (1 - gamma) if gamma < 1 else steps)
