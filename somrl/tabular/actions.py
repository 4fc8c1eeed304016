"""Conversion between an agent's raw actions and those of the environment."""

from itertools import product
from math import prod
from typing import Any, Protocol, TypeGuard

import numpy as np
from gymnasium import spaces
lazy from scipy.spatial import KDTree

from somrl.common.flattening import iter_leaves
from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful
from somrl.tabular.masks import read_mask
from somrl.tabular.transitions import TransitionBatch

MAX_ACTIONS = 10_000
# Environments write "unbounded" as the maximum of float32 or int32.
MAX_FLOAT_BOUND = 1e30
MAX_INTEGER_BOUND = 2**31 - 1


class ActionCodec(Protocol):
    """Converts raw actions: table columns if discrete, or vectors in [-1, 1] if continuous."""

    space: Any
    count: int  # columns of a value table; 1 for continuous actions
    dimension_count: int  # numbers in a raw action; 1 for discrete actions

    def decode(self, raw_actions: np.ndarray) -> np.ndarray:
        """Return a batch of environment actions."""

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Return the raw action nearest to each environment action."""

    def get_choices(self) -> np.ndarray | None:
        """Return the environment action of each column, or None for continuous actions."""

    def get_value_columns(self, actions: np.ndarray) -> np.ndarray:
        """Return the value-table column of each environment action."""

    def get_batch_columns(self, batch: TransitionBatch) -> np.ndarray:
        """Return the value-table column of each row of `batch`."""

    def compute_regret(
        self, preferences: np.ndarray, other_preferences: np.ndarray, action_mask: np.ndarray
    ) -> np.ndarray:
        """Return the mean loss from acting on `other_preferences`, of shape (dimension_count,)."""

    def make_placeholder(self, num_envs: int) -> np.ndarray:
        """Return `TransitionBatch.action` for rows in which no action was taken."""

    def read_mask(self, mask: Any, num_envs: int) -> np.ndarray:
        """Return `info["action_mask"]` as booleans of shape (num_envs, count)."""
        return read_mask(mask, self.space, num_envs, self.count)


class DiscreteActions(Stateful, ActionCodec):
    """An `ActionCodec` with one column per action.

    A Box gets a uniform grid of `levels` values per dimension. Without `levels`, an integer or
    bool Box gets all of its values.
    """

    dimension_count = 1

    def __init__(self, space: spaces.Space, levels: int | None = None) -> None:
        axes: list[Any]
        if is_integer_box(space) and not levels:
            advice = ": use the agent 'actor-critic', or set action_levels for a coarser grid"
            _check_action_count(space, count_integer_actions(space), advice)
            axes = [range(int(low), int(high) + 1) for low, high in get_box_bounds(space).T]
        elif isinstance(space, spaces.Box):
            low, high = get_box_bounds(space)
            axes = list(np.linspace(low, high, levels or (5 if len(low) == 1 else 3)).T)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            starts, counts = next(iter_leaves(space)).categories
            axes = list(map(range, starts, starts + counts, strict=True))
        else:
            raise ValueError(f"actions in {space} are not supported: flatten them in a wrapper")
        self.space, self.count = space, prod(map(len, axes))
        _check_action_count(space, self.count)
        self._choices = np.array(list(product(*axes)), space.dtype).reshape(-1, *space.shape or ())

    def decode(self, raw_actions: np.ndarray) -> np.ndarray:
        return self._choices.take(raw_actions, 0)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        choices = self.get_choices().reshape(self.count, -1).astype(float)
        spans = np.ptp(choices, axis=0)
        spans[spans == 0] = np.inf
        return KDTree(choices / spans).query(np.reshape(actions, (-1, len(spans))) / spans)[1]

    def get_choices(self) -> np.ndarray:
        return self.decode(np.arange(self.count))

    def get_value_columns(self, actions: np.ndarray) -> np.ndarray:
        return self.encode(actions)

    def get_batch_columns(self, batch: TransitionBatch) -> np.ndarray:
        return batch.action

    def compute_regret(
        self, preferences: np.ndarray, other_preferences: np.ndarray, action_mask: np.ndarray
    ) -> np.ndarray:
        """Return the mean preference that is lost, so that a swap of equal actions costs 0."""
        rows = np.arange(len(preferences))
        best, other = np.where(action_mask, [preferences, other_preferences], -np.inf).argmax(2)
        return (preferences[rows, best] - preferences[rows, other]).mean(keepdims=True)

    def make_placeholder(self, num_envs: int) -> np.ndarray:
        return np.zeros(num_envs, np.int64)


class ContinuousActions(Stateful, ActionCodec):
    """An `ActionCodec` that scales [-1, 1] to a Box, and rounds if the Box is integer or bool."""

    count = 1

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Box):
            raise ValueError(
                f"continuous actions need a Box action space, got {space}: use ReplayQLearning"
            )
        self.space, self._is_integer = space, is_integer_box(space)
        low, high = self._bounds = get_box_bounds(space)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self.dimension_count = len(self._radius)
        # The kernel writes the usual type itself, which saves a conversion at every step.
        self._kernel_dtype = np.dtype(np.float32 if space.dtype == np.float32 else np.float64)
        self._needs_conversion = space.dtype != self._kernel_dtype or len(space.shape) != 1

    def decode(self, raw_actions: np.ndarray) -> np.ndarray:
        raw_actions = raw_actions.reshape(-1, self.dimension_count)
        actions = np.empty(raw_actions.shape, self._kernel_dtype)
        if not _scale_actions(raw_actions, self._bounds, actions):
            raise ValueError(
                "the policy's action is not finite, because learning diverged: "
                "reduce the scale of the rewards, alpha or alpha_actor, and train a new agent"
            )
        if not self._needs_conversion:
            return actions
        if self._is_integer:
            actions = np.rint(actions)
        return actions.astype(self.space.dtype).reshape(-1, *self.space.shape)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        offsets = np.reshape(actions, (-1, self.dimension_count)) - self._centre
        return offsets / np.where(self._radius > 0, self._radius, np.inf)

    def get_choices(self) -> None:
        return None

    def get_value_columns(self, actions: np.ndarray) -> np.ndarray:
        return np.zeros(len(actions), np.int64)

    def get_batch_columns(self, batch: TransitionBatch) -> np.ndarray:
        return batch.env_index * 0

    def compute_regret(
        self, preferences: np.ndarray, other_preferences: np.ndarray, action_mask: np.ndarray
    ) -> np.ndarray:
        """Return the mean change of each action dimension, as a fraction of its range."""
        return abs(other_preferences.clip(-1, 1) - preferences.clip(-1, 1)).mean(axis=0) / 2

    def make_placeholder(self, num_envs: int) -> np.ndarray:
        return np.zeros((num_envs, 3, self.dimension_count))  # the shape of `ActionNoise.sample`


@jit_no_refcount
def _scale_actions(raw_actions: np.ndarray, bounds: np.ndarray, actions: np.ndarray) -> bool:
    """Map [-1, 1] to `bounds`, with clipping. Return whether all raw actions are finite."""
    is_finite = True
    for row in range(len(actions)):
        for j in range(bounds.shape[1]):
            low, high, raw_action = bounds[0, j], bounds[1, j], raw_actions[row, j]
            actions[row, j] = min(max((high + low) / 2 + (high - low) / 2 * raw_action, low), high)
            is_finite &= abs(raw_action) < np.inf
    return is_finite


def _check_action_count(space: spaces.Space, count: int, advice: str = "") -> None:
    if count > MAX_ACTIONS:
        raise ValueError(
            f"{space} has {count:,} actions, and the limit of a table is {MAX_ACTIONS:,}{advice}"
        )


def is_continuous(space: spaces.Space) -> TypeGuard[spaces.Box]:
    """Return whether `space` is a Box of floats."""
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"


def is_integer_box(space: spaces.Space) -> TypeGuard[spaces.Box]:
    """Return whether `space` is a Box of integers or booleans."""
    return isinstance(space, spaces.Box) and space.low.dtype.kind != "f"


def count_integer_actions(space: spaces.Box) -> int:
    """Return the number of values in an integer Box."""
    return prod(int(high - low) + 1 for low, high in get_box_bounds(space).T)


def get_box_bounds(space: Any) -> np.ndarray:
    """Return the flattened low and high bounds of a Box, of shape (2, dimensions)."""
    return np.array([space.low.ravel(), space.high.ravel()], float)


def check_action_bounds(space: spaces.Space) -> None:
    """Raise `ValueError` for a Box whose bounds are infinite, or stand for infinity."""
    if not isinstance(space, spaces.Box):
        return
    limit: float = MAX_INTEGER_BOUND
    if is_continuous(space):
        limit = min(MAX_FLOAT_BOUND, float(np.finfo(space.low.dtype.name).max))
    if not (space.is_bounded() and (np.abs(get_box_bounds(space)) < limit).all()):
        raise ValueError(
            f"actions in {space} need finite bounds, and a magnitude of {limit:.3g} or more counts "
            "as infinite: set low and high to the range that the environment uses"
        )
