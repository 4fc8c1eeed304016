"""The interface that agents and table policies share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from somrl.common.labels import NameSpec
from somrl.encoding.discrete_encoder import DiscreteEncoder
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.history import HistoryState
from somrl.encoding.novelty import CountNovelty, DistanceNovelty, NoveltyEstimator
from somrl.explainability.explanation import Explanation, explain
from somrl.explainability.unit_rules import UnitRules
from somrl.tabular.actions import ActionCodec
from somrl.tabular.table import Table
from somrl.training.env_context import Task
from somrl.training.history import (
    NO_STATE_WARNING,
    encode_latest_observation,
    encode_next_observation,
)

NO_TRAINING_STATES_MESSAGE = (
    "the policy has no training states to estimate novelty from: call learn first or, for a "
    "TablePolicy, train `q` on a wrapper that is not frozen from the start"
)
CANNOT_LEARN_MESSAGE = (
    "an exported policy cannot be trained, explained or plotted, because it has no values, replay "
    "buffer or training states: load the agent's own file, from `agent.save` or its run directory"
)


class BasePolicy(ABC):
    """Maps raw observations to actions."""

    _task: Task
    actions: ActionCodec
    visits: Table  # the sum of a unit's row is its visit count
    rules: UnitRules | None = None  # only a distilled policy has them
    is_export = False  # a loaded export has neither `actions` nor `visits`
    _had_no_state = False  # whether the latest `predict` had neither `state` nor `episode_start`
    # What `predict` depends on. An export is refused if a user's class overrides one of these.
    policy_methods: ClassVar[tuple[str, ...]] = (
        "predict", "select_actions", "compute_preferences", "preferences",
        "as_states", "predict_mask", "get_policy_tables",
    )  # fmt: skip

    @property
    def task(self) -> Task:
        """The spaces, the encoder, and the environment if there is one."""
        return self._task

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, Any]:
        """Select actions, with the signature of Stable-Baselines3's `predict`.

        Args:
            observation: One raw observation, or a batch.
            state: With `history_length`, the state that the previous call returned, which assumes
                that its action was taken. None starts an episode. Otherwise, returned unchanged.
            episode_start: With `history_length`, whether the observation, or each of a batch, is
                the first of an episode. Otherwise ignored.
            deterministic: Whether to act greedily, without exploration.
            action_mask: Flags of shape (actions,) or (batch, actions), or the format of
                `action_space.sample`. By default, the mask is predicted from those of training.

        Returns:
            The action, or a batch of actions, and the `state` for the next call.

        Raises:
            ValueError: If `observation` or `action_mask` does not match the spaces, or `state` or
                `episode_start` does not match `observation`.
        """
        if history := self._task.history:
            has_no_state = state is None and episode_start is None
            if has_no_state and self._had_no_state:  # the caller's loop discards the state
                warnings.warn(NO_STATE_WARNING.format(history.length), stacklevel=2)
            self._had_no_state = has_no_state
            encoded, is_batch = encode_next_observation(
                self._task, observation, state, episode_start
            )
        else:
            encoded, is_batch = self._task.encode(observation)
        actions = self.select_actions(encoded, deterministic, action_mask)
        if history:
            state = HistoryState(encoded.features, history.encode_actions(actions, len(actions)))
        return actions if is_batch else actions[0], state

    def novelty(self, observation: Any, state: Any = None) -> Any:
        """Return how unusual an observation is, from 0 to 1.

        This is the fraction of training states that were nearer to their prototypes. With discrete
        observations, it is the fraction of training steps taken in more frequent states.

        Args:
            observation: One raw observation, or a batch.
            state: With `history_length`, the state that `predict` returned for `observation`.

        Returns:
            A float, or an array of shape (batch,).

        Raises:
            ValueError: If the policy has no training states.
        """
        encoded, is_batch = encode_latest_observation(self._task, observation, state)
        if self.novelty_estimator is None:
            raise ValueError(NO_TRAINING_STATES_MESSAGE)
        scores = self.novelty_estimator.compute_novelty(encoded)
        return scores if is_batch else float(scores[0])

    def q_values(self, observation: Any, state: Any = None) -> np.ndarray:
        """Return the action values, or the state value for `ActorCritic`.

        Args:
            observation: One raw observation, or a batch.
            state: With `history_length`, the state that `predict` returned for `observation`.

        Returns:
            An array of shape (actions,) or (batch, actions). `ActorCritic` has one column.

        Raises:
            ValueError: If the policy is a loaded export.
        """
        self.check_has_values()
        encoded, is_batch = encode_latest_observation(self._task, observation, state)
        return self.compute_values(encoded)[slice(None) if is_batch else 0]

    def explain(self, observation: Any, state: Any = None) -> Explanation:
        """Explain the greedy action.

        Args:
            observation: One raw observation.
            state: With `history_length`, the state that `predict` returned for `observation`.

        Returns:
            The action, its margin, the features that decided it, and the nearest prototype.

        Raises:
            ValueError: If `observation` is a batch, or the policy is a loaded export.
        """
        self.check_has_values()
        return explain(self, observation, state)

    def rename(
        self, features: NameSpec | None = None, actions: Sequence[str] | None = None
    ) -> Self:
        """Set the labels that plots and explanations use. They are saved and exported.

        Args:
            features: Labels such as "speed (m/s)", as a sequence or by observation key.
            actions: A label for each discrete action or action dimension.

        Returns:
            This object.

        Raises:
            ValueError: If the labels do not match the spaces.
        """
        self.task.rename(features, actions)
        return self

    def check_has_values(self) -> None:
        """Raise `ValueError` for a loaded export, whose table only ranks the actions."""
        if self.is_export:
            raise ValueError(CANNOT_LEARN_MESSAGE)

    def predict_mask(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the mask that `predict` uses when it is given none, of shape (batch, actions)."""
        return np.ones((len(encoded.state), self.actions.count), bool)

    @abstractmethod
    def compute_values(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the action values, or for an actor the state value in one column."""

    @abstractmethod
    def compute_preferences(
        self, encoded: EncodedObservations, map_index: int | None = None
    ) -> np.ndarray:
        """Return what `predict` acts on, from all maps or only `map_index`."""

    @abstractmethod
    def get_policy_tables(self) -> tuple[Table, ...]:
        """Return the tables whose mean is `compute_preferences`, for the exporters."""

    @abstractmethod
    def select_actions(
        self, encoded: EncodedObservations, deterministic: bool, action_mask: Any = None
    ) -> np.ndarray:
        """Return an environment action for each encoded observation."""

    @property
    @abstractmethod
    def novelty_estimator(self) -> NoveltyEstimator | None:
        """The estimator behind `novelty`, or None if there are no training states."""


def build_novelty_estimator(task: Task, visits: Table) -> NoveltyEstimator | None:
    """Calibrate on the encoder's sample of states or, for discrete observations, on `visits`."""
    if encoder := task.indexer:
        return DistanceNovelty.from_encoder(encoder) if encoder.reservoir.seen_count else None
    assert isinstance(task.encoder, DiscreteEncoder)
    counts = visits.array[0].sum(axis=1)
    return CountNovelty.from_visits(task.encoder, counts) if counts.any() else None
