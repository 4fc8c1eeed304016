"""The encoder that fits a quantiser to a stream of states, in generations or continually."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces

from somrl.common import serialisation
from somrl.common.flattening import Layout, describe_mismatch, select_entries
from somrl.common.serialisation import SaveFileError, Stateful, find_subclass, read_archive, saves
from somrl.common.validation import is_in_range
from somrl.encoding.continual import ContinualLearner
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.history import HistoryLayout, deserialise_layout, serialise_layout
from somrl.encoding.reservoir import Reservoir
from somrl.quantisers import QUANTISERS, MapStack, Quantiser
from somrl.quantisers.metric_learning import ValueFunction
lazy from somrl.som.estimator import BaseSOM

LearningMode = Literal["generations", "continual", "frozen"]

FIRST_GENERATION_STEP = 500
REFIT_GROWTH_FACTOR = 1.5  # ratio of the step counts at consecutive refits
LEARNING_FRACTION, ON_POLICY_LEARNING_FRACTION = 0.7, 0.9  # of the budget
ON_POLICY_MAX_REFIT_INTERVAL = 25_000
WARMUP_STEPS = 5_000  # the schedule's length without a budget, and its minimum with one
MAX_REFIT_DELAY_STEPS = 1_000  # limits the wait for a reset, because some episodes never end
DRIFT_CHECK_INTERVAL = 500  # steps between checks for a constant feature that has begun to vary


class QuantisingEncoder(Stateful):
    """The encoder of a SOM wrapper. An agent takes ownership of it, and saves it.

    Attributes:
        history: `layout` if the features include a history, otherwise None.
        budget: The planned number of steps, or None.
        reservoir: The sample of states to which the quantiser is fitted.
        steps: The number of steps observed while learning.
        next_refit_step: The step count from which the next generation is due.
        schedule_start: The step at which the refit schedule last started.
        on_policy: Whether refits favour recent states, to follow the agent's current policy.
    """

    _saved = saves("quantiser", "learning", "budget", "reservoir", "steps")
    _saved |= saves(due="next_refit_step", origin="schedule_start", continual="continual_learner")

    def __init__(
        self,
        quantiser: Quantiser,
        learning: LearningMode,
        budget: int | None = None,
        is_fitted: bool = False,
    ) -> None:
        self.quantiser, self.learning, self.budget = quantiser, learning, budget
        self.layout = quantiser.layout
        self.history = self.layout if isinstance(self.layout, HistoryLayout) else None
        self.map_count, self.unit_count = quantiser.maps, quantiser.units
        self.feature_count = self.layout.size
        self.reservoir = Reservoir(self.feature_count)
        self.continual_learner = None
        if learning == "continual":
            if not isinstance(quantiser, MapStack):
                name = type(quantiser).__name__
                raise ValueError(f"learning='continual' requires quantiser='som', got {name}")
            self.continual_learner = ContinualLearner(quantiser, self.reservoir, not is_fitted)
        self.steps = self.schedule_start = 0
        self.next_refit_step = FIRST_GENERATION_STEP
        self.on_policy = False
        self._is_paused = self._is_claimed = self._is_agent_learning = False
        self._value_function: ValueFunction | None = None
        self._is_builtin = type(quantiser) in QUANTISERS.values()

    @property
    def generation(self) -> int:
        return self.quantiser.generation

    @property
    def space(self) -> spaces.Discrete | spaces.MultiDiscrete:
        """The space of the indices of one observation."""
        sizes = [self.unit_count] * self.map_count
        return spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(sizes)

    @property
    def schedule_end(self) -> float:
        """The step count after which no generation is due."""
        fraction = ON_POLICY_LEARNING_FRACTION if self.on_policy else LEARNING_FRACTION
        remaining_budget = (self.budget or 0) - self.schedule_start
        return self.schedule_start + max(fraction * remaining_budget, WARMUP_STEPS)

    @property
    def frozen(self) -> bool:
        """Whether learning has stopped, either permanently or until the budget increases."""
        if self.learning == "generations":
            return self.next_refit_step > self.schedule_end
        return self.learning == "frozen"

    @property
    def steps_until_refit(self) -> float:
        """A lower bound on the steps, within an episode, that start no new generation."""
        overdue_steps = 0 if self.frozen else max(self.steps - self.next_refit_step, 0)
        return MAX_REFIT_DELAY_STEPS - 1 - overdue_steps

    @contextmanager
    def pause_learning(self) -> Iterator[None]:
        """Make `observe` do nothing within this context."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    @contextmanager
    def learn_for_agent(self, value_function: ValueFunction | None) -> Iterator[None]:
        """Mark the owning agent as training, and pass its `value_function` to each refit."""
        self._value_function, self._is_agent_learning = value_function, True
        try:
            yield
        finally:
            self._value_function, self._is_agent_learning = None, False

    def claim(self) -> Self:
        """Return this encoder to the first agent that calls, and a copy to any other.

        A refit while an agent is not training would invalidate that agent's tables.
        """
        encoder = deepcopy(self) if self._is_claimed else self
        encoder._is_claimed = True
        return encoder

    def __getstate__(self) -> dict[str, Any]:
        """Make copies that belong to no agent."""
        unowned = {"_value_function": None, "_is_claimed": False, "_is_agent_learning": False}
        return vars(self) | unowned

    def encode_observation(self, observation: Any, batch: bool) -> EncodedObservations:
        features = self.layout.flatten(observation, batch)
        return EncodedObservations(features, self.encode(features))

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Return (states, maps) indices. Kernels trust them, so check a custom quantiser's."""
        if self._is_builtin:
            return self.quantiser.find_winners(features)
        indices = np.ascontiguousarray(self.quantiser.encode(features), np.int64)
        shape = len(features), self.map_count
        if indices.shape != shape or not is_in_range(indices, self.unit_count):
            raise ValueError(
                f"{type(self.quantiser).__name__}.encode must return an array of shape {shape} "
                f"with indices from 0 to {self.unit_count - 1}, got {indices.tolist()}"
            )
        return indices

    def observe(self, features: np.ndarray, step_count: int, at_boundary: bool) -> Self:
        """Record new states, and refit if a generation is due.

        Args:
            features: The new states, with shape (states, features).
            step_count: The number of environment steps that produced them.
            at_boundary: Whether a due generation may start now. Otherwise it waits for up to
                `MAX_REFIT_DELAY_STEPS`.

        Returns:
            The encoder to use from now on: a copy, if this one's agent is not training.
        """
        if self._is_paused or (self._is_claimed and not self._is_agent_learning and self.frozen):
            return self
        if self._is_claimed and not self._is_agent_learning:
            return deepcopy(self).observe(features, step_count, at_boundary)
        self.reservoir.add(features)
        if self.learning == "frozen" or (not self._is_claimed and self.frozen):
            return self  # a policy's novelty estimator still needs the sample
        self.steps += step_count
        if self.continual_learner:
            self.continual_learner.observe(features, self.steps, step_count or 1)
            if self.steps >= self.next_refit_step:  # the maps count as fitted, with no refit
                self.quantiser.generation = self.quantiser.generation or 1
                self.next_refit_step = int(self.steps * REFIT_GROWTH_FACTOR)
            return self
        if self.steps % DRIFT_CHECK_INTERVAL < step_count:
            self._check_feature_drift(DRIFT_CHECK_INTERVAL)
        delay = 0 if at_boundary else MAX_REFIT_DELAY_STEPS
        if self.steps >= self.next_refit_step + delay and not self.frozen:
            self._check_feature_drift(DRIFT_CHECK_INTERVAL // 10)  # the refit would hide the drift
            self.refit()
        return self

    def _check_feature_drift(self, state_count: int) -> None:
        """Restart the schedule if a constant feature varies in the latest states."""
        if self.quantiser.overlooks(self.reservoir.get_latest(state_count)):
            self.schedule_start = max(self.steps - state_count, 0)
            self.next_refit_step = min(self.next_refit_step, self.steps)

    def refit(self) -> None:
        """Begin the next generation now, and schedule the one after it."""
        states, elapsed = self.reservoir.states, self.steps - self.schedule_start
        if self.on_policy or self.schedule_start:  # older states get a quarter of the sample
            latest = self.reservoir.get_latest(elapsed or len(states))
            states = np.concatenate([latest, states[:: 1 + 3 * len(states) // len(latest)]])
        self.quantiser.begin_generation(states, self._value_function)
        if self.continual_learner:  # as after demonstrations: the maps keep this fit's scale
            self.continual_learner.tracks_scale = False
        step = self.schedule_start + max(int(elapsed * REFIT_GROWTH_FACTOR), FIRST_GENERATION_STEP)
        latest_step = self.steps + ON_POLICY_MAX_REFIT_INTERVAL
        self.next_refit_step = min(step, latest_step) if self.on_policy else step

    def to_saved(self) -> dict[str, Any]:
        """Return the "indexer" entry of a save file."""
        return {
            "class": serialisation.get_class_name(type(self.quantiser)),
            "settings": self.quantiser.settings,
            **serialise_layout(self.layout),
            "state": self.get_state(),
        }

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        """Rebuild an encoder from a result of `to_saved`."""
        quantiser_class = find_subclass(Quantiser, saved["class"])  # type: ignore[type-abstract]
        layout = deserialise_layout(saved)
        learning: LearningMode = "continual" if saved["state"]["continual"] else "frozen"
        encoder = cls(quantiser_class(layout, **saved["settings"]), learning)
        encoder.set_state(saved["state"])
        return encoder

    @classmethod
    def from_file(cls, path: str | os.PathLike, space: spaces.Space, actions: spaces.Space) -> Self:
        """Load the maps of a saved agent, wrapper or SOM, for an environment's spaces."""
        with read_archive(path) as saved:
            if "map" in saved:
                return cls(_convert_som(BaseSOM.from_saved(saved["map"]), Layout(space)), "frozen")
            if "policy" in saved:
                raise SaveFileError("the file is an exported policy: use the agent's own file")
            if saved["indexer"] is None:
                raise SaveFileError("the saved agent was trained without maps")
            encoder = cls.from_saved(saved["indexer"])
            layout, history = encoder.layout, encoder.history
            space = select_entries(space, layout.observation_keys)
            if mismatch := describe_mismatch("observations", layout.observation_space, space) or (
                history and describe_mismatch("actions", history.action_space, actions)
            ):
                raise SaveFileError(mismatch)
            return encoder


def _convert_som(som: BaseSOM, layout: Layout) -> MapStack:
    """Return a quantiser in generation 1 that has the same winners as `som`."""
    codebook = som.fit_state.codebook
    if (count := codebook.feature_count) != layout.size:
        raise SaveFileError(f"the map has {count} features, but observations have {layout.size}")
    levels = [level.get_state() | {"columns": level.columns} for level in codebook.levels]
    options: dict[str, Any] = {"lattice": som.lattice, "wrap": som.wrap, "seed": som.fit_state.seed}
    maps = MapStack.from_arrays(layout, levels, codebook.scaling, lattices=som.lattices, **options)
    maps.generation = 1
    maps.origins[0, :, 0] = np.arange(maps.units)
    return maps
