"""A model of which states are terminal, and of the reward on reaching one.

Most tasks terminate when a feature passes a limit, which generalises far better than any cell. A
limit is a feature's extreme over the non-terminal states, if enough terminal states lie beyond it.
The other terminal states are learnt by logistic regression in a local linear table:

    p(s) = sigmoid(table(s)[0] - 6)          table(s)[0] += 6 (is_terminal - p(s))
    reward(s) = table(s)[1]                  table(s)[1] += 0.5 (r - reward(s)), at terminal states
"""

import math

import numpy as np

from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful, saves
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular import local_linear
from somrl.tabular.local_linear import CellGeometry, CellWorkspace, LinearWeights, LocalLinearTable
from somrl.tabular.replay_buffer import ReplayRows
from somrl.tabular.transitions import TERMINATED

MIN_LIMIT_COUNT, MIN_LIMIT_FRACTION = 2, 0.3  # of the terminal states that no other limit explains
PRIOR_LOGIT = -6.0  # a state far from every terminal one is not terminal
LOGIT_RATE, REWARD_RATE = 6.0, 0.5
MIN_PROBABILITY = 0.05  # the fit oversamples terminal states, so smaller ones are too high
APPROACH_STEPS = 4  # a terminal state and its predecessors, which define the boundary
UPDATES_PER_TERMINAL, MAX_UPDATES = 100, 10_000


class TerminationModel(Stateful):
    """Limits and a logistic table.

    Attributes:
        limits: The upper limit of each feature and then of each negated feature, or infinity.
        limit_rewards: The mean reward beyond each limit.
        reward_bounds: The lowest and highest terminal reward.
    """

    _saved = saves("limits", "limit_rewards", "reward_bounds", "table", "has_table")

    def __init__(self, cells: CellGeometry) -> None:
        self.limits = np.full(2 * cells.feature_count, np.inf)
        self.limit_rewards, self.reward_bounds = np.zeros(len(self.limits)), np.zeros(2)
        self.table, self.has_table = LocalLinearTable(cells, 2), False

    @property
    def can_terminate(self) -> bool:
        return self.has_table or bool(np.isfinite(self.limits).any())

    def fit(self, rows: ReplayRows, used_rows: np.ndarray, rng: np.random.Generator) -> None:
        """Fit to the states in `used_rows`, which are in time order."""
        is_terminal, rewards = rows.step_type[used_rows] == TERMINATED, rows.reward[used_rows]
        self.limits[:], self.has_table = np.inf, False
        if not len(terminals := np.flatnonzero(is_terminal)):
            return
        self.reward_bounds[:] = rewards[terminals].min(), rewards[terminals].max()
        signed = _append_negated(rows.features[used_rows])
        extremes = signed[~is_terminal].max(axis=0)
        while True:
            is_beyond = signed[terminals] > extremes
            best = is_beyond.sum(axis=0).argmax()
            explained = terminals[is_beyond[:, best]]
            if len(explained) < max(MIN_LIMIT_COUNT, MIN_LIMIT_FRACTION * len(terminals)):
                break
            self.limits[best], self.limit_rewards[best] = extremes[best], rewards[explained].mean()
            terminals = terminals[~is_beyond[:, best]]
        if count := min(UPDATES_PER_TERMINAL * len(terminals), MAX_UPDATES):
            near = (rng.choice(terminals, count) - rng.integers(APPROACH_STEPS, size=count)).clip(0)
            order = np.column_stack([near, rng.integers(len(used_rows), size=count)]).ravel()
            self.table.array[...], self.table.slopes[...] = (0, rewards[terminals].mean()), 0
            _update_table(self.table.weights, self.table.cells.workspace, rows, used_rows[order])
            self.has_table = True

    def predict(self, states: EncodedObservations) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's probability of being terminal, and the reward if it is."""
        probabilities, rewards = np.zeros((2, len(states.features)))
        if self.has_table:
            logits, rewards = self.table[states].T
            probabilities = 0.5 + 0.5 * np.tanh((logits + PRIOR_LOGIT) / 2)
            probabilities *= probabilities > MIN_PROBABILITY
        for index in np.flatnonzero(np.isfinite(self.limits)):
            is_negated, feature = divmod(index, states.features.shape[1])
            is_beyond = (-1) ** is_negated * states.features[:, feature] > self.limits[index]
            probabilities[is_beyond], rewards[is_beyond] = 1, self.limit_rewards[index]
        return probabilities, rewards.clip(*self.reward_bounds)


def _append_negated(features: np.ndarray) -> np.ndarray:
    return np.hstack([features, -features])


@jit_no_refcount
def _update_table(
    table: LinearWeights, cells: CellWorkspace, rows: ReplayRows, order: np.ndarray
) -> None:
    for row in order:
        local_linear.load_state(cells, rows.features, rows.indices, row)
        is_terminal = rows.step_type[row] == TERMINATED
        logit = local_linear.compute_output(table, cells, 0) + PRIOR_LOGIT
        error = is_terminal - 1 / (1 + math.exp(-logit))
        local_linear.apply_update(table, cells, 0, LOGIT_RATE * error)
        if is_terminal:
            error = rows.reward[row] - local_linear.compute_output(table, cells, 1)
            local_linear.apply_update(table, cells, 1, REWARD_RATE * error)
