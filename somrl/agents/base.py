"""The part of an agent that does not depend on its algorithm or its type of action."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, field
from typing import Annotated, Any, ClassVar, Self, cast, override
from weakref import WeakSet

import cloudpickle
import numpy as np
from pydantic import Field

from somrl.agents.policy import BasePolicy, build_novelty_estimator
from somrl.common.serialisation import Stateful, get_class_name, saves, write_archive
from somrl.common.settings import (
    Configurable,
    Count,
    Fraction,
    NonNegative,
    Seed,
    Tunable,
    resolve_seed,
    validate_value,
)
from somrl.encoding.encoder import EncodedObservations, Encoder
from somrl.encoding.novelty import NoveltyEstimator
from somrl.exploration import Heuristics
from somrl.exploration.base import ReplayState
from somrl.exploration.reward_statistics import RewardStatistics
from somrl.offline.dataset import Dataset, DatasetLike
from somrl.offline.report import DatasetReport
from somrl.quantisers.metric_learning import ValueFeedback
from somrl.tabular.actions import ActionCodec
from somrl.tabular.masks import ActionMaskCache
from somrl.tabular.table import Table, count_visits, deserialise_tables, find_tables, select_map
from somrl.tabular.transitions import TransitionBatch
from somrl.training.callbacks import CallbackLike
from somrl.training.collectors import make_collector
from somrl.training.env_context import Env, Task
from somrl.training.loop import run_training, start_callbacks
lazy from somrl.offline.learner import LogLearner
lazy from somrl.offline.reading import read_dataset
lazy from somrl.offline.replay import load_replay_state

MIN_EXTENDED_BUDGET = 50_000  # steps: a second call of `learn` suggests that more will follow
DEFAULT_HOLD_ON_MAPS = 40  # steps
DISCRETE_ACTION_SETTINGS = "epsilon", "temperature", "optimism", "action_levels", "action_map"

Schedule = Fraction | tuple[Fraction, Fraction]
"""A constant, or a `(start, end)` pair."""


class BaseAgent(BasePolicy, Configurable, Stateful):
    """The base class of all agents: training, prediction, explanation and saving.

    A setting that accepts a `(start, end)` pair moves from `start` to `end` over the budget.

    Attributes:
        env: The environment, single or vector. Continuous observations need `SOMObservation`.
        seed: Seed of the agent's generators and of the episodes. By default, a random one.
        budget: The planned number of steps; by default, that of the first `learn` call. A later
            call that exceeds it extends it to the total requested, and to at least 50,000.
        hand_over: Whether to transfer the tables to each new generation of the maps.
        relevance: Whether the maps weight each feature by its effect on the agent's values.
        gamma: The discount factor. Each subclass has its own default.
        alpha: The step size. By default (0.8, 0.05) on several maps, (0.4, 0.01) on one map and
            (0.5, 0.02) on discrete observations.
        hold: The maximum number of steps for which an exploratory action is repeated. By default
            40 on maps and 1 otherwise.
        bonus: `bonus / sqrt(1 + visits of the next state)` is added to each reward.
        without: Names of the heuristics to disable, such as `["opening"]`.
    """

    env: Env | Task = field(kw_only=False, repr=False)
    seed: Seed = None
    budget: Count | None = None
    hand_over: bool = True
    relevance: bool = False
    gamma: Fraction | None = None
    alpha: Annotated[Schedule | None, Tunable(0.2, 2, most=1)] = None
    hold: Annotated[int, Field(ge=1, le=10_000)] | None = None
    bonus: NonNegative = 0.0
    without: tuple[str, ...] = ()

    on_policy: ClassVar[bool] = False  # whether it learns only from its latest steps
    uses_replay: ClassVar[bool] = False
    is_stepwise: ClassVar[bool] = True  # whether its default maps are `get_stepwise_defaults`
    _dataset_report = None  # type: DatasetReport | None
    _saved = saves(
        "rng", "steps", "episodes", "seconds", "generation", "actions", "visits", "heuristics",
        origin="schedule_start", horizon="schedule_end", stream="_collector", masks="mask_cache",
    )  # fmt: skip

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        """Check the names first, because `__init__` would raise a TypeError with no advice."""
        cls.check_setting_names(settings)
        return super().__new__(cls)

    @classmethod
    def check_setting_names(cls, names: Iterable[str]) -> None:
        """Raise `ValueError` for a discrete-action setting that this class does not have."""
        for name in names:
            if name in DISCRETE_ACTION_SETTINGS and name not in cls.get_setting_types():
                raise ValueError(
                    f"{cls.__name__} has no setting {name!r}, which applies to discrete actions: "
                    "use the agent 'replay-q'"
                )

    def __post_init__(self) -> None:
        super().__post_init__()
        task = self.env if isinstance(self.env, Task) else Task.from_env(self.env, self.is_stepwise)
        self._task = task
        self.env = task.env  # type: ignore[assignment]
        self.seed = resolve_seed(self.seed)
        self.hold = self.hold or (DEFAULT_HOLD_ON_MAPS if task.indexer else 1)
        if self.alpha is None:
            self.alpha = self.default_alpha()
        if task.indexer:
            task.indexer.on_policy = self.on_policy
        self.rng = np.random.default_rng([self.seed, 1])
        self._predict_rng = np.random.default_rng([self.seed, 2])
        self.steps, self.episodes, self.seconds = 0, 0, 0.0
        self.schedule_start, self.schedule_end = 0, self.budget or 0  # in steps
        self.generation = task.encoder.generation
        self._tables: WeakSet[Table] = WeakSet()
        self._novelty_cache: tuple[object, NoveltyEstimator | None] = None, None  # key and value
        self.actions = self.make_action_codec()
        self._setup_exploration(self.hold)
        self.visits = self.new_table()
        self.mask_cache = ActionMaskCache(self.new_table(), task.encoder.feature_count)
        self.heuristics = Heuristics(self, self.without)
        self._collector = make_collector(task, self.actions, self.seed)
        self.setup()

    # Methods for users.

    def learn(
        self,
        steps: int,
        *,
        callback: CallbackLike | Sequence[CallbackLike] | None = None,
        log: str | os.PathLike | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train for `steps` more steps. An unfinished episode continues.

        Args:
            steps: Number of environment steps, summed over sub-environments.
            callback: `Callback` objects, or functions that are called with the agent at every step.
            log: A directory for `monitor.csv`.
            progress: Whether to show a progress bar; by default, only on a terminal.

        Returns:
            The agent.

        Raises:
            ValueError: If `steps` is not positive, or the agent has no environment.
        """
        steps = validate_value("steps", steps, Count)
        if self.env is not self.task.env:
            self.set_env(self.env)  # type: ignore[arg-type]
        if self.env is None:
            raise ValueError(
                "the agent has no environment: use somrl.load(path, env=env), or set agent.env"
            )
        with start_callbacks(self, steps, callback, log, progress) as callbacks:
            self._extend_schedule(self.steps + steps)
            feedback = ValueFeedback(
                self._compute_feature_values, self.compute_gradients, self.min_feature_weight
            )
            with self.task.enable_learning(feedback if self.relevance else None):
                run_training(self, self._collector, steps, callbacks)
        return self

    def _extend_schedule(self, total_steps: int) -> None:
        # A vector environment overshoots each call by a few steps, which must not count.
        is_exceeded = self.steps > 0 and total_steps >= self.schedule_end + self.task.num_envs
        if is_exceeded:
            self.schedule_end = max(total_steps, MIN_EXTENDED_BUDGET)
        self.schedule_end = self.schedule_end or total_steps
        if (encoder := self.task.indexer) and (is_exceeded or not encoder.budget):
            encoder.budget = max(encoder.budget or 0, self.schedule_end)

    def set_env(self, env: Env) -> None:
        """Continue training in another environment. Assigning `agent.env` does this at `learn`.

        As on loading, `setup` runs again and the saved state is restored, so that the buffers
        match the new number of sub-environments.

        Args:
            env: A single or vector environment, with or without `SOMObservation`.

        Raises:
            ValueError: If its spaces differ from the agent's.
        """
        try:
            self.task.attach(env)
        except ValueError as error:
            if self._dataset_report:
                error.add_note("Pass the spaces of env to train_from_dataset, or ENV to --dataset.")
            raise
        state, self.env = self.get_state(), self.task
        self.__post_init__()
        self.set_state(state)

    def warm_start(
        self,
        demonstrations: DatasetLike,
        *,
        rename: Mapping[str, str] | None = None,
        drop: Sequence[str] = (),
    ) -> Self:
        """Learn from a whole log as `somrl.train_from_dataset` does, before `learn`.

        Args:
            demonstrations: Any `dataset` of `train_from_dataset`.
            rename: A new name for some of its columns.
            drop: Columns to ignore.

        Returns:
            The agent.

        Raises:
            ValueError: If the agent has trained already, or the log is invalid.
        """
        spaces = self.task.observation_space, self.task.action_space
        self.fit_dataset(read_dataset(demonstrations, *spaces, rename, drop), hold_out=False)
        return self

    def fit_dataset(self, dataset: Dataset, hold_out: bool) -> None:
        """Fit the maps and the tables. With `hold_out`, also set `dataset_report`."""
        if self.steps:
            raise ValueError(f"warm_start would overwrite {self.steps:,} steps of training")
        self._collector.time_limit = dataset.time_limit  # the default discount depends on it
        replay = cast(ReplayState, self) if self.uses_replay else None
        learner = LogLearner(dataset, self.task, self.actions, self.effective_gamma, self.rng)
        self.sync_generation()
        cells = replay.get_replay_tables().value.cells if replay else None
        values, policy = learner.fit(cells, hold_out)
        self._load_levels(values.levels, policy.levels)
        if replay:
            load_replay_state(replay, learner, values, policy)
        self.visits.array[...] = learner.count_visits()
        self._dataset_report = learner.report
        self.heuristics.on_warm_start()

    @property
    def dataset_report(self) -> DatasetReport | None:
        """The estimates of `train_from_dataset`, or None. Further training does not update them."""
        return self._dataset_report

    def save(self, path: str | os.PathLike) -> None:
        """Write one file with everything that `somrl.load` needs to predict or resume training.

        Args:
            path: The file to write, atomically.

        Raises:
            TypeError: If an attribute of a subclass cannot be saved as arrays and JSON.
        """
        write_archive(path, self.to_saved())

    # Methods that an algorithm implements.

    @abstractmethod
    def make_action_codec(self) -> ActionCodec:
        """Return the codec for the task's action space."""

    @abstractmethod
    def _setup_exploration(self, max_hold: int) -> None:
        """Create the exploration strategy."""

    @abstractmethod
    def setup(self) -> None:
        """Create the tables."""

    @abstractmethod
    def values(self, states: Any) -> np.ndarray:
        """Return the values of `as_states(...)`, of shape (batch, actions.count)."""

    @abstractmethod
    def preferences(self, states: Any) -> np.ndarray:
        """Return what `predict` acts on: a score for each action, or raw continuous actions."""

    @property
    @abstractmethod
    def effective_gamma(self) -> float:
        """The discount factor in use."""

    @property
    @abstractmethod
    def exploration(self) -> float:
        """The current exploration rate."""

    @abstractmethod
    def select_training_actions(
        self, features: np.ndarray, indices: np.ndarray, masks: np.ndarray, rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw and the environment action of each sub-environment, with exploration."""

    @abstractmethod
    def learn_from_batch(self, batch: TransitionBatch) -> None:
        """Update the tables."""

    # Hooks that an algorithm may override.

    def default_alpha(self) -> Schedule:
        """Return the step size to use if `alpha` is None.

        Returns:
            A constant, or a `(start, end)` tuple.
        """
        if not self.task.indexer:
            return 0.5, 0.02
        # The cells of a single map are coarse, so its values must converge by averaging.
        return (0.8, 0.05) if self.task.map_count > 1 else (0.4, 0.01)

    def begin_episode(self, copy: int) -> None:
        """Called after a reset.

        Args:
            copy: Index of the sub-environment.
        """

    def end_episode(self, terminated: bool) -> None:
        """Called at the end of an episode.

        Args:
            terminated: True at a terminal state, and False at a time limit.
        """

    def begin_generation(self) -> None:
        """Called after the maps were refitted and the tables transferred. Old indices are stale."""

    def as_states(self, features: np.ndarray, indices: np.ndarray) -> Any:
        """Return what the tables are indexed with: `indices`, or `EncodedObservations`."""
        return indices

    def compute_gradients(self) -> list[np.ndarray] | None:
        """Return (states, columns, features) gradients for the maps' metric, if there are any."""
        return None

    @property
    def min_feature_weight(self) -> float:
        """The least weight of a direction in the maps' metric. See `ValueFeedback`."""
        return 0.1

    def _load_levels(self, values: np.ndarray, policy: np.ndarray) -> None:
        """Initialise the tables, other than a replay agent's, with what was learnt from a log."""

    def _update_action_models(self, batch: TransitionBatch) -> None:
        """Update whatever the agent learns about the actions themselves."""

    # Tables and schedules.

    def new_table(self, initial: float = 0.0, columns: int | None = None) -> Table:
        """Create a table that is transferred to each new generation of the maps.

        Args:
            initial: Initial value of every entry.
            columns: Number of columns; by default, one per action.

        Returns:
            A table of shape (maps, units, columns).
        """
        task = self.task
        table = Table(task.map_count, task.unit_count, columns or self.actions.count, initial)
        self._tables.add(table)
        return table

    def get_tables(self) -> list[Table]:
        """Return the tables from `new_table`, and any others in the agent's attributes."""
        return list(dict.fromkeys([*find_tables(vars(self)), *self._tables]))

    def compute_values(self, encoded: EncodedObservations) -> np.ndarray:
        """Return `values` for encoded observations."""
        return self.values(self.as_states(*encoded))

    def compute_preferences(
        self, encoded: EncodedObservations, map_index: int | None = None
    ) -> np.ndarray:
        """Return `preferences` for encoded observations, from all maps or only `map_index`."""
        features, indices = encoded
        if map_index is not None:
            indices = select_map(indices, map_index)
        return self.preferences(self.as_states(features, indices))

    def _compute_feature_values(self, features: np.ndarray) -> np.ndarray:
        assert self.task.indexer
        return self.values(self.as_states(features, self.task.indexer.encode(features)))

    @property
    def progress(self) -> float:
        """The fraction of the budget that is spent, from 0 to 1."""
        elapsed, total = self.steps - self.schedule_start, self.schedule_end - self.schedule_start
        return elapsed / total if elapsed < total else float(elapsed > 0)

    def now(self, setting: Any) -> float:
        """Return the value of a schedule at the current training step.

        Args:
            setting: A constant, or a `(start, end)` tuple.

        Returns:
            The constant, or `start + (end - start) * sqrt(self.progress)`.
        """
        if isinstance(setting, tuple):
            return setting[0] + (setting[1] - setting[0]) * self.progress**0.5
        return setting

    # The rest of `TrainingState`, for the heuristics.

    @property
    def state_encoder(self) -> Encoder:
        """The task's encoder. It has features only if it has a quantiser."""
        return self._task.encoder

    @property
    def reward_statistics(self) -> RewardStatistics:
        """Statistics of the first rewards."""
        return self.heuristics.reward_statistics

    @property
    def initial_q_value(self) -> float | None:
        """The initial action value, or None if it is to be estimated from the rewards."""
        return 0.0

    @property
    def shaping_strength(self) -> float:
        """The current factor of the shaping rewards."""
        return 0.0

    # The rest of `Learner`, for the training loop.

    @property
    def max_rollout_steps(self) -> int:
        """The number of steps that may be collected before `process_transitions` is called."""
        return 1

    def process_transitions(self, batch: TransitionBatch) -> None:
        """Count the visits, apply the heuristics, and learn."""
        columns = self.actions.get_batch_columns(batch)
        count_visits(self.visits.array, batch.state.indices, columns, batch.step_type)
        batch = self.heuristics.process_transitions(self, batch)
        self._update_action_models(batch)
        self.learn_from_batch(batch)

    def sync_generation(self) -> bool:
        """Transfer the tables if the maps have a new generation, and return whether they have."""
        encoder = self._task.indexer
        if encoder is None or encoder.quantiser.generation == self.generation:
            return False
        self.generation = encoder.generation
        self.task.refresh_statistics()  # a worker process that fails later loses its own
        if encoder.schedule_start:  # a constant feature began to vary, so the schedules restart
            self.schedule_start = max(self.steps - (encoder.steps - encoder.schedule_start), 0)
        self.transfer_tables()
        self.begin_generation()
        return True

    def transfer_tables(self) -> None:
        """Reindex the tables from the previous generation's units to the current ones."""
        assert self.task.indexer
        for table in self.get_tables() if self.hand_over else ():
            table.array[...] = self.task.indexer.quantiser.carry(table.array, table.initial)

    # Novelty and serialisation.

    @property
    def novelty_estimator(self) -> NoveltyEstimator | None:
        """Built on demand, so that it adds nothing to the training time."""
        encoder = self.task.indexer
        key = self.steps, encoder and (encoder.generation, encoder.reservoir.seen_count)
        if self._novelty_cache[0] != key:
            self._novelty_cache = key, build_novelty_estimator(self.task, self.visits)
        return self._novelty_cache[1]

    def to_saved(self) -> dict[str, Any]:
        """Return the content of the save file."""
        name = get_class_name(type(self))
        agent = {"class": name, "settings": self.settings, "state": self.get_state()}
        if self._dataset_report:
            agent["dataset_report"] = asdict(self._dataset_report)
        return {"agent": agent, **self.task.to_saved()}

    @classmethod
    def from_saved(cls, saved: dict[str, Any], task: Task) -> Self:
        """Build the agent from the result of `to_saved`."""
        agent = cls(task, **saved["agent"]["settings"])
        agent.set_state(saved["agent"]["state"])
        if report := saved["agent"].get("dataset_report"):
            agent._dataset_report = DatasetReport(**report)
        return agent

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for name in state.keys() & vars(self).keys():  # tables that were created during training
            setattr(self, name, deserialise_tables(getattr(self, name)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle through the saved state, with the environment if it can be pickled."""
        try:
            pickled_env = cloudpickle.dumps(self.env)
        except Exception:  # a socket, a lock or a process, which each raise their own type
            pickled_env = cloudpickle.dumps(None)
        return _restore_agent, (type(self), self.to_saved(), pickled_env)


def _restore_agent(cls: type[BaseAgent], saved: dict[str, Any], pickled_env: bytes) -> BaseAgent:
    task = Task.from_saved(saved)
    if env := cloudpickle.loads(pickled_env):
        task.attach(env)
    return cls.from_saved(saved, task)
