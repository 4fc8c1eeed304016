"""Continuous actions from a second self-organising map (Smith, 2002)."""

from typing import override

import numpy as np
from gymnasium import spaces

from somrl.common.serialisation import saves
from somrl.som.lattice import Lattice
from somrl.tabular.actions import DiscreteActions, get_box_bounds, is_integer_box

NOISE_SCHEDULE = (0.1, 0.02)  # fraction of each dimension's range
RATE_SCHEDULE = (0.01, 0.001)
WIDTH_SCHEDULE = (0.15, 0.0)


class ActionMap(DiscreteActions):
    """Columns that are the units of a map over actions, initialised to the uniform grid.

    The agent takes a unit's prototype plus noise. If the TD target then exceeds the table's entry:

        w_j += rate N(j, unit) (action - w_j)

    The noise, the rate and the neighbourhood width decrease linearly over the budget.
    """

    _saved = saves("prototypes")

    def __init__(self, space: spaces.Space, levels: int | None, rng: np.random.Generator) -> None:
        if not isinstance(space, spaces.Box):
            raise ValueError(f"action_map=True needs a Box action space, got {space}")
        super().__init__(space, levels)
        self._rng = rng
        self._low, self._high = get_box_bounds(space)
        self._is_enumerated = is_integer_box(space) and not levels
        self.prototypes = self._choices.reshape(self.count, -1).astype(float)
        column_count = len(np.unique(self.prototypes[:, -1]))
        self.lattice = Lattice((self.count // column_count, column_count))

    @override
    def decode(self, raw_actions: np.ndarray) -> np.ndarray:
        return self._to_env_actions(self.prototypes[raw_actions])

    def sample_actions(self, units: np.ndarray, progress: float) -> np.ndarray:
        """Return each sub-environment's prototype plus noise, which `update_prototypes` uses."""
        std = _interpolate_schedule(NOISE_SCHEDULE, progress) * (self._high - self._low)
        noise = std * self._rng.standard_normal((len(units), len(std)))
        # Unclipped, so that a unit can converge to a bound, where the best action often is.
        self._last_actions = self.prototypes[units] + noise
        return self._to_env_actions(self._last_actions)

    def update_prototypes(self, env_index: int, unit: int, progress: float) -> None:
        """Move `unit` and its neighbours towards the sub-environment's latest action."""
        width = _interpolate_schedule(WIDTH_SCHEDULE, progress)
        weights = self.lattice.compute_neighbourhood(unit, width)[:, None]
        rates = _interpolate_schedule(RATE_SCHEDULE, progress) * weights
        errors = self._last_actions[env_index] - self.prototypes
        self.prototypes = self._clip(self.prototypes + rates * errors)

    def _clip(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values, self._low), self._high)

    def _to_env_actions(self, values: np.ndarray) -> np.ndarray:
        if self._is_enumerated:  # a cast would turn a prototype of 3.99 into 3
            values = np.rint(values)
        return self._clip(values).astype(self.space.dtype).reshape(-1, *self.space.shape or ())


def _interpolate_schedule(schedule: tuple[float, float], progress: float) -> float:
    return schedule[0] + (schedule[1] - schedule[0]) * progress
