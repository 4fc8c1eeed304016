"""The base class of heuristics, and what they can read of an agent."""

from typing import ClassVar, NamedTuple, Protocol

from somrl.common.serialisation import Stateful
from somrl.encoding.encoder import Encoder
from somrl.exploration.reward_statistics import RewardStatistics
from somrl.tabular.local_linear import LocalLinearTable
from somrl.tabular.replay_buffer import ReplayBuffer
from somrl.tabular.table import Table
from somrl.tabular.transitions import TransitionBatch


class ReplayTables(NamedTuple):
    """The tables that every replay agent has."""

    value: LocalLinearTable
    policy: LocalLinearTable
    average_policy: LocalLinearTable


class TrainingState(Protocol):
    """What a heuristic can read of any agent. `BaseAgent` documents the members."""

    uses_replay: ClassVar[bool]  # whether this is a `ReplayState`
    on_policy: ClassVar[bool]
    steps: int
    schedule_start: int
    schedule_end: int
    generation: int
    bonus: float
    visits: Table

    @property
    def progress(self) -> float: ...
    @property
    def reward_statistics(self) -> RewardStatistics: ...
    @property
    def state_encoder(self) -> Encoder: ...
    @property
    def effective_gamma(self) -> float: ...
    @property
    def initial_q_value(self) -> float | None: ...
    @property
    def shaping_strength(self) -> float: ...
    def get_tables(self) -> list[Table]: ...


class ReplayState(TrainingState, Protocol):
    """What a heuristic can read of a replay agent. `ReplayAgent` documents the members."""

    shaping_scale: float
    replay_buffer: ReplayBuffer

    @property
    def hidden_time_limit(self) -> int: ...
    @property
    def has_value_table(self) -> bool: ...
    def get_replay_tables(self) -> ReplayTables: ...
    def set_prior(self) -> None: ...


class Heuristic[State: TrainingState](Stateful):
    """Changes an agent's exploration rate or training data. Override any of the hooks."""

    needs_single_steps = False  # whether it must process each step before the next is taken

    def __init__(self, state: State) -> None: ...

    @staticmethod
    def is_applicable(state: State) -> bool:
        """Return whether the agent should use this heuristic."""
        return True

    def adjust_exploration_rate(self, state: State, rate: float) -> float:
        """Return the exploration rate to use in place of `rate`."""
        return rate

    def process_transitions(self, state: State, batch: TransitionBatch) -> TransitionBatch:
        """Return the transitions that the agent is to learn from."""
        return batch

    def on_stored(self, state: State, batch: TransitionBatch) -> None:
        """Called after `batch` was added to the replay buffer."""

    def on_warm_start(self) -> None:
        """Called after the tables were initialised from demonstrations."""
