"""Q(lambda) with experience replay and a dueling table."""

from typing import Any, NamedTuple, override

import numpy as np
from gymnasium import spaces

from somrl.agents.base import Schedule
from somrl.agents.replay_agent import ReplayAgent
from somrl.agents.tabular_agent import DEFAULT_GAMMA, Agent, Discount
from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import saves
from somrl.common.table_kernels import average_rows
from somrl.dynamics.rollouts import RolloutPolicy
from somrl.encoding.encoder import EncodedObservations
from somrl.exploration.base import ReplayTables
from somrl.exploration.epsilon_greedy import EpsilonGreedy
from somrl.tabular import local_linear
from somrl.tabular.local_linear import CellWorkspace, LinearWeights
from somrl.tabular.replay_buffer import ReplayBatch
from somrl.tabular.transitions import RESET, TERMINATED, Step, TransitionBatch

TRANSFER_REPLAY_EPOCHS = 2
DOUBLE_REPLAY_STEPS = 50_000  # slopes have many weights, which few steps would leave underfitted
MAX_SHARP_METRIC_FEATURES = 16  # on more, a sharp metric generalised worse to unseen states
RESTART_STEPS = 1_500  # update counts are reset for this long after the schedules restart
# The step size of an entry of A is alpha_advantage + RATE_SCALE / (RATE_OFFSET + its updates).
RATE_SCALE, RATE_OFFSET = 1.2, 18.0
ROLLOUT_EPSILON, ROLLOUT_HOLD = 0.2, 8
SLOPE_DECAY = 0.99  # of A at each replay; without it, the slopes overfit noise


class ReplayQLearning(ReplayAgent, Agent):
    """The default agent for discrete actions: Watkins's Q(lambda) on replayed segments.

    The table is dueling (Wang et al., 2016): Q = V + A - max A. Within one cell, the value varies
    more than the actions differ, so V learns fast and the advantage A slowly.

    A segment is processed backwards. G starts as V(s'), or 0 after termination, and each
    right-hand side uses the values from before the update:

        y = r + gamma G                                   r includes any shaping
        V[u] += alpha (y - Q(s, a))                       for each map's winner u
        A[u, a] += alpha_A (y - V(s) - A[u, a])
        G = V(s) + (lambda (y - Q(s, a)) if a is greedy, else 0)

    With slopes, the first 50,000 steps are replayed twice as often as `replays`.

    `ReplayAgent`, `Agent` and `BaseAgent` have further settings.

    Attributes:
        alpha: The step size of V; by default (0.3, 0.045).
        epsilon: On maps, by default (0.14, 0.012).
        alpha_advantage: The minimum alpha_A; an entry's first updates are larger. By default
            (0.025, 0.006), or (0.06, 0.02) for Box actions.
        advantage: If False, one plain table is learnt: Q[u, a] += alpha (y - Q(s, a)).
    """

    gamma: Discount = DEFAULT_GAMMA  # repeated: a dataclass takes a field from its first base
    alpha_advantage: Schedule | None = None
    advantage: bool = True

    epsilon_on_maps = (0.14, 0.012)
    segment_length = 32
    _saved = saves("v", "a", "mean_a", "updates")

    @override
    def default_alpha(self) -> Schedule:
        return 0.3, 0.045

    def setup(self) -> None:
        if self.alpha_advantage is None:
            is_box = isinstance(self.task.action_space, spaces.Box)
            self.alpha_advantage = (0.06, 0.02) if is_box else (0.025, 0.006)
        super().setup()
        initial = self.optimism or 0.0
        initial_v, initial_a = (initial, 0.0) if self.advantage else (0.0, initial)
        self.v = self.new_local_linear_table(1, initial_v)
        self.a = self.new_local_linear_table(self.actions.count, initial_a)
        self.mean_a = self.new_local_linear_table(self.actions.count, initial_a)
        self.updates = self.new_table()
        self._overrides_update = type(self).update is not ReplayQLearning.update

    def update(self, step: Step) -> None:
        """Do nothing. An override is called for each transition, in addition to replay."""

    def learn_from_batch(self, batch: TransitionBatch) -> None:
        if self._overrides_update:
            Agent.learn_from_batch(self, batch)
        ReplayAgent.learn_from_batch(self, batch)

    @property
    @override
    def max_rollout_steps(self) -> int:
        return 1 if self.action_map or self._overrides_update else super().max_rollout_steps

    @property
    @override
    def replay_ratio(self) -> float:
        return self.replays * (2 if self.slopes and self.steps < DOUBLE_REPLAY_STEPS else 1)

    @property
    @override
    def has_value_table(self) -> bool:
        return self.advantage

    def get_replay_tables(self) -> ReplayTables:
        return ReplayTables(self.v, self.a, self.mean_a)

    @override
    def training_preferences(self, states: Any) -> np.ndarray:
        return self.a[states] if self.slopes else average_rows(self.a.array, states)

    def values(self, states: Any) -> np.ndarray:
        a = self.preferences(states)
        if not self.advantage:
            return a
        return self.v[states] + self.value_offset + a - a.max(axis=-1, keepdims=True)

    @property
    @override
    def min_feature_weight(self) -> float:
        return 0.1 if self.task.encoder.feature_count <= MAX_SHARP_METRIC_FEATURES else 0.5

    @override
    def compute_gradients(self) -> list[np.ndarray] | None:
        if gradients := super().compute_gradients():  # only differences between actions matter
            gradients[1] -= gradients[1].mean(axis=1, keepdims=True)
        return gradients

    @override
    def start_from(self, values: np.ndarray, advantages: np.ndarray) -> None:
        self.v.array[...] = values if self.advantage else 0.0
        self.a.array[...] = self.mean_a.array[...] = advantages + values * (not self.advantage)

    @override
    def end_episode(self, terminated: bool) -> None:
        # Long holds help to find terminal states. After that, they mostly lower the return.
        if terminated and not (self._time_limit and self._time_limit.is_last_timeout):
            self.explorer.shorten_holds()

    @override
    def begin_generation(self) -> None:
        is_restart = self.schedule_start and self.steps - self.schedule_start < RESTART_STEPS
        self.updates.array *= 0 if self.generation == 1 or is_restart else 0.75  # cells have moved
        if self.hand_over and self._can_replay():
            self.replay(TRANSFER_REPLAY_EPOCHS * self.replay_buffer.lengths.sum())

    def make_rollout_policy(self, rollout_count: int) -> RolloutPolicy:
        explorer = EpsilonGreedy(rollout_count, ROLLOUT_HOLD, self.temperature, self.rng)
        masks = np.ones((rollout_count, self.actions.count), bool)

        def select_actions(states: EncodedObservations) -> np.ndarray:
            scores = self.training_preferences(self.as_states(*states))
            return explorer.select_actions(scores, masks, ROLLOUT_EPSILON)

        return select_actions

    def replay_segments(self, batch: ReplayBatch) -> None:
        alpha = self.now(self.alpha) * (self.model_trust if batch.is_simulated else 1)
        parameters = _ReplayQParameters(
            self.lam, alpha, self.now(self.alpha_advantage), self.advantage
        )
        _replay_segments(
            batch, self.v.cells.workspace, self.v.weights, self.a.weights, self.updates.array,
            parameters,
        )  # fmt: skip
        if self.slopes and not batch.is_simulated:
            self.a.slopes *= SLOPE_DECAY


class _ReplayQParameters(NamedTuple):
    lam: float
    alpha: float
    alpha_advantage: float
    is_dueling: bool


@jit_no_refcount
def _replay_segments(
    batch: ReplayBatch, cells: CellWorkspace, v: LinearWeights, a: LinearWeights,
    updates: np.ndarray, parameters: _ReplayQParameters,
) -> None:  # fmt: skip
    """Apply the equations of `ReplayQLearning`."""
    rows, segments, reward_adjustments, discounts, min_return, max_return, _ = batch
    for i in range(len(segments)):
        next_return, next_row = 0.0, -1
        for t in range(segments.shape[1] - 1, -1, -1):
            row = segments[i, t]
            if row < 0:
                continue
            local_linear.load_state(cells, rows.features, rows.indices, row)
            action, a_taken, a_max = rows.action[next_row], 0.0, -np.inf
            for column in range(a.levels.shape[2]):
                if rows.action_mask[row, column]:
                    output = local_linear.compute_output(a, cells, column)
                    a_taken, a_max = output if column == action else a_taken, max(a_max, output)
            value = local_linear.compute_output(v, cells, 0) if parameters.is_dueling else a_max
            if next_row < 0 or rows.step_type[next_row] == RESET:  # no transition: bootstrap
                next_return, next_row = 0.0 if rows.step_type[row] == TERMINATED else value, row
                continue
            reward = rows.reward[next_row] + reward_adjustments[i, t]
            target = reward + discounts[i, t] * min(max(next_return, min_return), max_return)
            delta = target - (value + a_taken - a_max)
            if parameters.is_dueling:
                for m, unit in enumerate(cells.units):
                    local_linear.apply_map_update(v, cells, m, 0, parameters.alpha * delta)
                    updates[m, unit, action] += 1
                    extra_rate = RATE_SCALE / (RATE_OFFSET + updates[m, unit, action])
                    error = target - value - local_linear.compute_map_output(a, cells, m, action)
                    change = (parameters.alpha_advantage + extra_rate) * error
                    local_linear.apply_map_update(a, cells, m, action, change)
            else:
                local_linear.apply_update(a, cells, action, parameters.alpha * delta)
            next_return = value + (parameters.lam * delta if a_taken == a_max else 0.0)
            next_row = row
