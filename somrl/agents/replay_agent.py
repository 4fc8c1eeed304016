"""The base class of algorithms that learn by experience replay."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, override

import numpy as np
from pydantic import Field

from somrl.agents.base import BaseAgent
from somrl.common.serialisation import saves
from somrl.common.settings import Fraction, NonNegative, Tunable
from somrl.dynamics.model import DynamicsModel, is_affordable
from somrl.dynamics.rollouts import RolloutPolicy, sample_references, simulate_rollouts
from somrl.encoding.encoder import EncodedObservations
from somrl.exploration import HiddenTimeLimit, RewardCentring, RewardShaping
from somrl.exploration.base import ReplayTables
from somrl.quantisers.ensemble import MAX_METRIC_FEATURES, PrototypeEnsemble
from somrl.tabular.local_linear import CellGeometry, LocalLinearTable
from somrl.tabular.replay_buffer import ReplayBatch, ReplayBuffer
from somrl.tabular.transitions import TransitionBatch

REPLAY_INTERVAL = 32  # steps
FULL_MODEL_STEPS = 20_000  # then rollouts become fewer, since replay has enough data
PRIOR_RATE, PRIOR_HALF_LIFE = 0.4, 4_000  # at each replay; in steps
PRIOR_END_STEP = 60_000  # all later replays together would move the policy by 0.2%
AVERAGING_GROWTH_FACTOR = 1.005  # of the step count, between updates of the policy average
MIN_CELL_FIT_STATES = 400
CELL_FIT_STATES = 5_000
SLOPE_FEATURE_COUNTS = range(7, MAX_METRIC_FEATURES + 1)
MAX_SLOPE_ACTIONS = 64
GRADIENT_WINDOW, GRADIENT_STRIDE = 6_000, 5  # steps
TRANSFER_RANDOM_STATES = 2_000  # in addition to the latest `CELL_FIT_STATES`


class ReplayAgent(BaseAgent):
    """An agent that replays segments of its replay buffer backwards, every 32 steps.

    Attributes:
        lam: The trace decay, lambda.
        replays: The number of transitions replayed for each environment step.
        model_steps: The most transitions that a learnt model simulates for each environment step,
            or 0 for no model. The number is multiplied by `model_trust`, and after t > 20,000
            steps by about 20,000 / t.
        capacity: The size of the replay buffer in steps, limited to 512 MiB.
        slopes: Whether each unit of a map also learns a linear model within its cell. By default,
            on several maps with no hierarchy, 7 to 128 features and up to 64 actions.
        average: Whether `predict` uses the policy's average over time, or the latest policy.
        shaping_scale: The strength of potential-based shaping, which applies on maps if every step
            has the same cost. Moving one standard deviation away from the mean state offsets the
            cost of this many steps.
    """

    relevance: bool = True
    lam: Annotated[Fraction, Tunable(0.15, 2, horizon=True)] = 0.95
    replays: NonNegative = 20
    model_steps: Annotated[float, Field(ge=0, le=10_000)] = 0
    capacity: Annotated[int, Field(ge=2)] = 100_000
    slopes: bool | None = None
    average: bool = True
    shaping_scale: NonNegative = 20.0

    uses_replay = True
    is_stepwise = False
    segment_length: ClassVar[int]  # steps
    averaging_exponent: ClassVar[int] = 5  # the first t of T steps have weight (t / T)^exponent
    policy_methods = (*BaseAgent.policy_methods, "get_replay_tables")
    _saved = saves(
        memory="replay_buffer", cells="_cells", dynamics_model="_model", prior="_prior",
        replayed_at="_last_replay_step", averaged_at="_last_average_step",
    )  # fmt: skip

    @abstractmethod
    def replay_segments(self, batch: ReplayBatch) -> None:
        """Update the tables from real or simulated segments."""

    @abstractmethod
    def make_rollout_policy(self, rollout_count: int) -> RolloutPolicy:
        """Return the exploring policy of simulated rollouts."""

    @abstractmethod
    def get_replay_tables(self) -> ReplayTables:
        """Return the value table, the policy table, and the policy's average over time."""

    def setup(self) -> None:
        task, feature_count = self.task, self.task.encoder.feature_count
        use_slopes = self._should_use_slopes() if self.slopes is None else self.slopes
        self.slopes = use_slopes and task.indexer is not None
        self.replay_buffer = ReplayBuffer(
            self.capacity, task.num_envs, feature_count, task.map_count,
            self.actions.count, self.actions.make_placeholder(1).shape[1:],
        )  # fmt: skip
        slope_count = feature_count if self.slopes else 0
        self._cells = CellGeometry(task.map_count, task.unit_count, slope_count)
        self._model: DynamicsModel | None = None
        is_possible = task.indexer and is_affordable(self.replay_buffer, task.unit_count)
        if is_possible and self.model_steps:
            self._model = DynamicsModel(self.replay_buffer, task.unit_count)
        self._prior: LocalLinearTable | None = None
        self._shaping = self.heuristics.find_active(RewardShaping)
        self._centring = self.heuristics.find_active(RewardCentring)
        self._time_limit = self.heuristics.find_active(HiddenTimeLimit)
        self._last_replay_step = self._last_average_step = 0

    def _should_use_slopes(self) -> bool:
        """With few features, constant cells are accurate enough and cost half as much."""
        task, quantiser = self.task, self.task.indexer and self.task.indexer.quantiser
        is_flat = isinstance(quantiser, PrototypeEnsemble) and not quantiser.hierarchy
        if not is_flat or task.map_count == 1 or self.actions.count > MAX_SLOPE_ACTIONS:
            return False
        return task.encoder.feature_count in SLOPE_FEATURE_COUNTS

    def new_local_linear_table(self, column_count: int, initial: float = 0.0) -> LocalLinearTable:
        """Create a table that has slopes if `slopes` is on."""
        return LocalLinearTable(self._cells, column_count, initial)

    def set_prior(self) -> None:
        """Make the present policy the one to which training returns after each replay."""
        policy = self.get_replay_tables().policy
        self._prior = self.new_local_linear_table(policy.array.shape[2])
        self._prior.blend_with(policy, 1)

    def learn_from_batch(self, batch: TransitionBatch) -> None:
        """Store `batch`. Then, if they are due, replay and update the policy average."""
        buffer, cells, steps = self.replay_buffer, self._cells, self.steps
        buffer.add(batch)
        for heuristic in self.heuristics.active.values():
            heuristic.on_stored(self, batch)
        if steps - self._last_replay_step < REPLAY_INTERVAL:
            return
        # Maps that were fitted beforehand begin no generation, which would fit the cells.
        needs_fit = cells.feature_count and self.generation and not cells.scaling.any()
        if needs_fit and buffer.lengths.sum() >= MIN_CELL_FIT_STATES:
            cells.fit(buffer.get_observations(buffer.sample_rows(CELL_FIT_STATES, 0, self.rng)))
        if self._can_replay():
            self._learn_from_rollouts(steps - self._last_replay_step)
            self.replay(self.replay_ratio * (steps - self._last_replay_step))
            if steps >= PRIOR_END_STEP:
                self._prior = None
            if self._prior:  # the first online estimates are far noisier than a log's policy
                rate = PRIOR_RATE * 0.5 ** (steps / PRIOR_HALF_LIFE)
                self.get_replay_tables().policy.blend_with(self._prior, rate)
        self._last_replay_step = steps
        if steps >= AVERAGING_GROWTH_FACTOR * self._last_average_step:
            _, policy, average = self.get_replay_tables()
            old_weight = (self._last_average_step / steps) ** self.averaging_exponent
            average.blend_with(policy, 1 - old_weight)
            self._last_average_step = steps

    def _can_replay(self) -> bool:
        if (encoder := self.task.indexer) and not self.generation and not encoder.frozen:
            return False  # the maps are not fitted yet
        return not self._centring or self._centring.estimate_offset(self)

    def replay(self, transition_count: float) -> None:
        """Replay about `transition_count` real transitions."""
        buffer, count = self.replay_buffer, math.ceil(transition_count / self.segment_length)
        segments = buffer.sample_segments(count, self.segment_length, self.rng, self.replay_window)
        adjustments = np.zeros(segments.shape)
        if self._shaping:
            adjustments = self._shaping.compute_rewards(self, segments)
        discounts = np.full(segments.shape, self.effective_gamma)
        batch = ReplayBatch(buffer.rows, segments, adjustments, discounts, -math.inf, math.inf)
        self.replay_segments(self._adjust_returns(batch))

    def _learn_from_rollouts(self, step_count: int) -> None:
        """Update the model, and learn from the rollouts that `step_count` steps are due."""
        model, encoder = self._model, self.task.indexer
        if not (model and encoder and self.model_steps):
            return
        if self.mask_cache.has_masks or self.shaping_strength:  # the model predicts neither
            return
        # Fewer batches of the same size cost less overhead than smaller batches.
        batch_interval = round((self.steps - self.schedule_start) / FULL_MODEL_STEPS)
        if self.steps - model.last_update_step < batch_interval * step_count:
            return
        model.update(self.steps, self.schedule_end, self.rng)
        if not model.is_usable(self.schedule_end):
            return
        count = self.model_steps * step_count * model.trust
        window = (self.replay_window or self.capacity) // 2  # recent states are the policy's own
        references = sample_references(model, count, window, self.rng)
        if len(references):
            policy, gamma = self.make_rollout_policy(len(references)), self.effective_gamma
            batch = simulate_rollouts(model, references, policy, encoder.encode, gamma)
            self.replay_segments(self._adjust_returns(batch))

    def _adjust_returns(self, batch: ReplayBatch) -> ReplayBatch:
        """Apply reward centring, and the limit that shaping leaves."""
        low, high = batch.min_return - self.value_offset, batch.max_return - self.value_offset
        if self._shaping:
            high = min(high, self._shaping.get_max_return(self))
        if self._centring and self._centring.offset:
            batch.reward_adjustments[...] -= self._centring.offset
        return batch._replace(min_return=low, max_return=high)

    @property
    def model_trust(self) -> float:
        """The model's accuracy on steps that it was not fitted to, from 0 (or no model) to 1."""
        return self._model.trust if self._model else 0.0

    @property
    def replay_ratio(self) -> float:
        """The number of transitions that are replayed for each step at present."""
        return self.replays

    @property
    def replay_window(self) -> int | None:
        """The number of latest steps that are replayed, or None for all."""
        return None

    @property
    def has_value_table(self) -> bool:
        """Whether state values are learnt apart from the policy."""
        return True

    @property
    def hidden_time_limit(self) -> int:
        """The episode length at which `terminated` is treated as truncation, or 0."""
        return self._time_limit.limit if self._time_limit else 0

    @property
    def value_offset(self) -> float:
        """The constant that reward centring removes from the value table."""
        return self._centring.get_value_offset(self) if self._centring else 0.0

    @property
    @override
    def shaping_strength(self) -> float:
        return self._shaping.get_strength(self) if self._shaping else 0.0

    @property
    @override
    def max_rollout_steps(self) -> int:
        if self.heuristics.needs_single_steps:
            return 1
        return max(self._last_replay_step + REPLAY_INTERVAL - self.steps, 1)

    @override
    def as_states(self, features: np.ndarray, indices: np.ndarray) -> Any:
        return EncodedObservations(features, indices) if self.slopes else indices

    def get_policy_tables(self) -> tuple[LocalLinearTable]:
        _, policy, average_policy = self.get_replay_tables()
        return (average_policy if self.average else policy,)

    def preferences(self, states: Any) -> np.ndarray:
        return self.get_policy_tables()[0][states]

    @override
    def compute_gradients(self) -> list[np.ndarray] | None:
        if not self.slopes:
            return None
        rows = self.replay_buffer.sample_rows(GRADIENT_WINDOW, 0, self.rng)[::GRADIENT_STRIDE]
        indices = self.replay_buffer.get_observations(rows).state
        value, _, average_policy = self.get_replay_tables()
        return [value.compute_gradients(indices), average_policy.compute_gradients(indices)]

    @override
    def transfer_tables(self) -> None:
        """Also reindex the buffer, and refit the slopes to the old tables' outputs."""
        assert self.task.indexer
        buffer = self.replay_buffer
        if self.schedule_start:  # older steps predate a feature's first variation
            buffer.keep_latest(self.steps - self.schedule_start)
        if has_slopes := self.slopes and buffer.lengths.any():
            rows = buffer.sample_rows(CELL_FIT_STATES, TRANSFER_RANDOM_STATES, self.rng)
            old_states = buffer.get_observations(rows)
            tables = [table for table in self.get_tables() if isinstance(table, LocalLinearTable)]
            targets = {table: table[old_states] for table in tables if self.hand_over}
        super().transfer_tables()
        buffer.reindex_states(self.task.indexer.encode)
        if self._model:
            self._model.discard_fit()
        if has_slopes:
            self._cells.fit(new_states := buffer.get_observations(rows))
            for table, outputs in targets.items():
                table.fit(new_states, outputs, self.rng)

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        # A model is refitted if the file has none, and dropped if `model_steps` was set to 0.
        model_state = self._model and (state.get("dynamics_model") or self._model.get_state())
        if state.get("prior"):
            self.set_prior()
        super().set_state(state | {"dynamics_model": model_state})
        self.replay_buffer.check_indices(self.task.unit_count)
