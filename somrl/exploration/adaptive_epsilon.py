"""An exploration rate that follows how episodes end.

An episode is *rewarding* if most of its rewards are positive. If it terminates without a bonus,
it is a *failure*. Where one random action can cause that, episodes last about 1 / epsilon steps
however good the policy is, so the agent seldom sees the states that the greedy policy reaches.

An episode that times out with some positive rewards, but too few, is a *stall* if the task can
terminate. The policy may avoid every terminal state, and only exploration finds the good ones.

    epsilon = min(epsilon, 1 / mean episode length)       if most episodes are failures
    epsilon = (1 + 4 stall rate) epsilon                  otherwise
"""

from typing import override

from somrl.common.serialisation import saves
from somrl.exploration.base import Heuristic, ReplayState
from somrl.tabular.transitions import TransitionBatch

START_STEP = 5_000  # before it, episodes show little more than that the policy is untrained
MIN_POSITIVE_FRACTION = 0.8  # of a rewarding episode's rewards
STALL_FACTOR = 4.0
AVERAGING_RATE = 0.2  # for each episode


class AdaptiveEpsilon(Heuristic[ReplayState]):
    """Holds running means over the latest episodes."""

    _saved = saves("mean_length", "failure_rate", "stall_rate", "has_terminated")

    def __init__(self, state: ReplayState) -> None:
        self.mean_length = self.failure_rate = self.stall_rate = 0.0
        self.has_terminated = False

    @staticmethod
    @override
    def is_applicable(state: ReplayState) -> bool:
        return state.uses_replay and not state.on_policy and state.state_encoder.feature_count > 0

    @override
    def adjust_exploration_rate(self, state: ReplayState, rate: float) -> float:
        if state.steps < START_STEP:
            return rate
        if self.failure_rate > 0.5:
            return min(rate, 1 / self.mean_length)
        return min((1 + STALL_FACTOR * self.stall_rate) * rate, 1.0)

    @override
    def on_stored(self, state: ReplayState, batch: TransitionBatch) -> None:
        for env_index, terminated in batch.find_episode_ends():
            rewards = state.replay_buffer.get_episode_rewards(env_index)
            self.add_episode(rewards.tolist(), terminated)

    def add_episode(self, rewards: list[float], terminated: bool) -> None:
        """Update the running means."""
        *earlier, last = rewards
        positive_count = sum(reward > 0 for reward in earlier)
        is_rewarding = positive_count > MIN_POSITIVE_FRACTION * len(earlier)
        is_failure = terminated and is_rewarding and last <= max(earlier)
        is_stall = self.has_terminated and positive_count > 0 and not (terminated or is_rewarding)
        self.has_terminated |= terminated
        self.mean_length += AVERAGING_RATE * (len(rewards) - self.mean_length)
        self.failure_rate += AVERAGING_RATE * (is_failure - self.failure_rate)
        self.stall_rate += AVERAGING_RATE * (is_stall - self.stall_rate)
