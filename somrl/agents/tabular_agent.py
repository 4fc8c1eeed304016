"""The base class of algorithms with discrete actions."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, override

import numpy as np
from pydantic import Field

from somrl.agents.base import BaseAgent, Schedule
from somrl.common.serialisation import saves
from somrl.common.settings import Fraction, NonNegative, Tunable
from somrl.encoding.encoder import EncodedObservations
from somrl.exploration.epsilon_greedy import EpsilonGreedy, get_max_value
from somrl.tabular.action_map import ActionMap
from somrl.tabular.actions import DiscreteActions
from somrl.tabular.masks import read_mask
from somrl.tabular.table import Table
from somrl.tabular.transitions import StateBatch, Step, TransitionBatch

Discount = Annotated[Fraction, Tunable(0.1, 3, horizon=True)]
DEFAULT_GAMMA = 0.993


class Agent(BaseAgent):
    """A tabular agent with discrete actions. A subclass needs only `update`.

    Its states are an environment's discrete observations, or the indices from `SOMObservation`.
    `BaseAgent` has further settings and methods.

    Attributes:
        gamma: The discount factor.
        epsilon: The probability of starting an exploratory action. By default (0.12, 0.03) on maps
            and (1, 0.05) otherwise.
        temperature: If above 0, non-exploratory actions are sampled by softmax, not greedily.
        optimism: The initial action value. By default 0; but on maps, if the first 500 rewards are
            equal, about the discounted return of that reward.
        action_levels: For Box actions, the number of grid points in each dimension.
        action_map: Whether those points are learnt, as the prototypes of a map over actions.
    """

    gamma: Discount = DEFAULT_GAMMA
    epsilon: Annotated[Schedule | None, Tunable(0.4, 4, most=1)] = None
    temperature: NonNegative = 0.0
    optimism: float | None = None
    action_levels: Annotated[int, Field(ge=2, le=10_000)] | None = None
    action_map: bool = False

    epsilon_on_maps: ClassVar[Schedule] = (0.12, 0.03)
    policy_methods = (*BaseAgent.policy_methods, "values")
    _saved = saves("q", "explorer")

    # Methods that an algorithm overrides.

    @abstractmethod
    def update(self, step: Step) -> None:
        """Learn from one transition.

        Args:
            step: The transition.
        """

    def setup(self) -> None:
        """Create the tables. Each `Table` on `self` is saved and transferred to new generations."""
        self.q = self.new_q_table()

    def values(self, states: Any) -> np.ndarray:
        """Return Q(state, .).

        Read a table as `table[states]`, not through its `array`: `explain` relies on that to
        obtain the vote of each map.

        Args:
            states: Unit indices of shape (maps,) or (batch, maps).

        Returns:
            Values of shape (actions,) or (batch, actions).
        """
        return self.q[states]

    def preferences(self, states: Any) -> np.ndarray:
        """Return the scores by which `predict` selects: `values` up to a constant for each state.

        Args:
            states: Unit indices of shape (maps,) or (batch, maps).

        Returns:
            Scores of shape (actions,) or (batch, actions).
        """
        return self.values(states)

    def training_preferences(self, states: Any) -> np.ndarray:
        """Return the scores by which actions are selected in training; by default, `preferences`.

        Args:
            states: Unit indices of shape (batch, maps).

        Returns:
            Scores of shape (batch, actions).
        """
        return self.preferences(states)

    @override
    def begin_episode(self, copy: int) -> None:
        """Called after a reset. An override must call this method too.

        Args:
            copy: Index of the sub-environment.
        """
        self.explorer.reset(copy)

    @override
    def end_episode(self, terminated: bool) -> None:
        """Called at the end of an episode. It shortens held actions where termination is failure.

        Args:
            terminated: True at a terminal state, and False at a time limit.
        """
        statistics = self.reward_statistics
        if terminated and statistics.is_constant and statistics.reward > 0:
            self.explorer.shorten_holds()

    def start_from(self, values: np.ndarray, advantages: np.ndarray) -> None:
        """Initialise the tables from the estimates of `warm_start`.

        Args:
            values: State values of shape (maps, units, 1).
            advantages: Advantages of shape (maps, units, actions).
        """
        for table in self.get_tables():
            if table.holds_values:
                table.array[...] = values + advantages

    # Methods that an algorithm calls.

    def new_q_table(self) -> Table:
        """Create a table of action values, to which `optimism` and `warm_start` apply.

        Returns:
            A table of shape (maps, units, actions).
        """
        table = self.new_table(self.optimism or 0.0)
        table.holds_values = True
        return table

    def best_next(self, step: Step) -> float:
        """Return the value to bootstrap from in Q-learning.

        Args:
            step: The transition.

        Returns:
            max_a Q(s', a) over the allowed actions, or 0 after termination.
        """
        if step.terminated:
            return 0.0
        return get_max_value(self.values(step.next_state), step.next_allowed)

    def next_action(self, step: Step) -> int:
        """Select the action in s' now. The agent then takes it, as SARSA requires.

        Args:
            step: The transition.

        Returns:
            The action, as a table column.
        """
        values, masks = self.training_preferences(step.next_state[None]), step.next_allowed[None]
        return self.explorer.commit_next_action(values, masks, self.exploration, step.copy)

    def policy(self, values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the behaviour policy in one state.

        Args:
            values: Action values of shape (actions,).
            allowed: Boolean action mask of shape (actions,).

        Returns:
            Probabilities of shape (actions,).
        """
        return self.explorer.get_probabilities(values, allowed, self.exploration)

    @property
    def exploration(self) -> float:
        """The current value of epsilon, which is 1 during the warm-up."""
        return self.heuristics.adjust_exploration_rate(self, self.now(self.epsilon))

    @override
    def predict_mask(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the mask that `predict` uses when it is given none.

        Args:
            encoded: A batch of observations, from `agent.task.encode`.

        Returns:
            Booleans of shape (batch, actions).
        """
        if not self.mask_cache.has_masks:
            return super().predict_mask(encoded)
        features, indices = encoded
        return self.mask_cache.predict(EncodedObservations(self._denormalise(features), indices))

    # The implementation of `BaseAgent`.

    def make_action_codec(self) -> DiscreteActions:
        space, levels = self.task.action_space, self.action_levels
        self._action_map = ActionMap(space, levels, self.rng) if self.action_map else None
        return self._action_map or DiscreteActions(space, levels)

    def _setup_exploration(self, max_hold: int) -> None:
        if self.epsilon is None:
            self.epsilon = self.epsilon_on_maps if self.task.indexer else (1.0, 0.05)
        if self.optimism is None and not self.task.indexer:
            self.optimism = 0.0
        self.explorer = EpsilonGreedy(self.task.num_envs, max_hold, self.temperature, self.rng)
        self._is_normalised = self.task.normalisation is not None  # too slow to read at every step

    @property
    def effective_gamma(self) -> float:
        return self.gamma

    @property
    @override
    def initial_q_value(self) -> float | None:
        return self.optimism

    def get_policy_tables(self) -> tuple[Table, ...]:
        return (self.q,)

    def select_actions(
        self, encoded: EncodedObservations, deterministic: bool, action_mask: Any = None
    ) -> np.ndarray:
        scores = self.compute_preferences(encoded)
        if action_mask is not None:
            scores[~read_mask(action_mask, self.task.action_space, *scores.shape)] = -np.inf
        elif self.mask_cache.has_masks:
            scores[~self.predict_mask(encoded)] = -np.inf
        if deterministic:
            return self.actions.decode(scores.argmax(axis=1))
        explorer = EpsilonGreedy(len(scores), 1, self.temperature, self._predict_rng)
        columns = explorer.select_actions(scores, scores > -np.inf, self.now(self.epsilon))
        return self.actions.decode(columns)

    def select_training_actions(
        self, features: np.ndarray, indices: np.ndarray, masks: np.ndarray, rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = self.training_preferences(self.as_states(features, indices))
        columns = self.explorer.select_actions(scores, masks, rate)
        if self._action_map:
            return columns, self._action_map.sample_actions(columns, self.progress)
        return columns, self.actions.decode(columns)

    def learn_from_batch(self, batch: TransitionBatch) -> None:
        for step in batch.to_steps():
            self.update(step)

    @override
    def _load_levels(self, values: np.ndarray, policy: np.ndarray) -> None:
        self.start_from(values, policy)

    @override
    def _update_action_models(self, batch: TransitionBatch) -> None:
        if batch.next_state.action_mask is not self._collector.full_mask:
            self._record_masks(batch.next_state)
        if self._action_map:
            for step in batch.to_steps():
                target = step.reward + self.gamma * self.best_next(step)
                if target > self.values(step.state)[step.action]:
                    self._action_map.update_prototypes(step.copy, step.action, self.progress)

    def _record_masks(self, states: StateBatch) -> None:
        features, indices, masks = states
        if not self.mask_cache.has_masks:
            if masks.all():
                return
            if encoder := self.task.indexer:  # the earlier states allowed every action
                earlier = encoder.reservoir.get_latest(self.steps)[: -len(indices)]
                full_masks = np.ones((len(earlier), self.actions.count), bool)
                self.mask_cache.add_sample(self._denormalise(earlier), full_masks)
        self.mask_cache.add(self._denormalise(features), indices, masks)

    def _denormalise(self, features: np.ndarray) -> np.ndarray:
        """A mask rule is fixed in raw units, whereas normalised ones drift during training."""
        if self._is_normalised and (normalisation := self.task.normalisation):
            return features * normalisation.std + normalisation.mean
        return features

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        cache, encoder = self.mask_cache, self.task.indexer
        if encoder and cache.has_masks and not cache.seen_count:
            # Up to format 4, each unit held its latest mask: label the states by majority vote.
            states = encoder.reservoir.states
            cache.add_sample(states, cache.masked_counts[encoder.encode(states)] < 0.5)
