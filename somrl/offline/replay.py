"""Give a replay agent the weights and the transitions of a log."""

import numpy as np

from somrl.exploration.base import ReplayState
from somrl.offline.encoded_log import iter_chunks
from somrl.offline.learner import LogLearner
from somrl.offline.regression import TableWeights
from somrl.offline.support import ContinuousSupport
from somrl.tabular.transitions import (
    RESET,
    STEPPED,
    TERMINATED,
    TRUNCATED,
    StateBatch,
    TransitionBatch,
)

MIN_SIGMA = 0.2  # of the stored behaviour policy: with less, importance ratios would be 0


def load_replay_state(
    agent: ReplayState, learner: LogLearner, values: TableWeights, policy: TableWeights
) -> None:
    """Set the agent's tables and its prior, and fill its buffer with the latest rows."""
    if not agent.has_value_table:
        policy = TableWeights(policy.levels + values.levels, policy.slopes + values.slopes)
        values = TableWeights(0 * values.levels, 0 * values.slopes)
    for table, weights in zip(agent.get_replay_tables(), (values, policy, policy), strict=True):
        table.array[...], table.slopes[..., : weights.slopes.shape[3]] = weights
    agent.set_prior()
    buffer, log = agent.replay_buffer, learner.log
    rows = np.arange(len(log.rewards))[-buffer.num_envs * buffer.ring_size :]
    for ring, ring_rows in enumerate(np.array_split(rows, buffer.num_envs)):
        for part in iter_chunks(ring_rows):
            buffer.add(_make_batch(learner, part, ring_rows[0], ring, agent.visits.array.shape[2]))


def _make_batch(
    learner: LogLearner, rows: np.ndarray, first_row: int, ring: int, action_count: int
) -> TransitionBatch:
    """Return the steps into the states of `rows`, and those from them into a terminal state."""
    log = learner.log
    rows = rows.repeat(1 + log.terminated[rows])  # a copy stands for the unlogged terminal state
    is_terminal = np.diff(rows, prepend=-1) == 0
    sources = np.where(is_terminal, rows, rows - 1)
    is_first = log.is_last[sources] | (rows == first_row)
    conditions = [is_terminal, is_first, log.is_last[rows] & ~log.terminated[rows]]
    step_types = np.select(conditions, [TERMINATED, RESET, TRUNCATED], STEPPED)
    actions = learner.raw_actions[sources]
    support = learner.behaviour.compute_logged_support(sources)[1]
    if isinstance(support, ContinuousSupport):  # as from `ActionNoise.sample`
        actions = np.stack([actions, support.means, support.spreads.clip(MIN_SIGMA)], axis=1)
    states = StateBatch(*log.get_states(rows), np.ones((len(rows), action_count), bool))
    rewards = log.rewards[sources] * (step_types != RESET)
    return TransitionBatch(np.full(len(rows), ring), states, actions, rewards, states, step_types)
