"""A validated log of steps."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

# A CSV file, a mapping of arrays, a data frame, a Minari dataset, or an object with arrays.
type DatasetLike = str | os.PathLike | Mapping[str, Any] | object


@dataclass(frozen=True)
class Dataset:
    """Steps in time order, with each episode's rows together.

    Attributes:
        observations: A batch in `observation_space`.
        actions: A batch in `action_space`.
        rewards: Shape (rows,).
        terminated: Whether the row's action led to a terminal state.
        is_last: Whether the row ends an episode, in any way. The last row does.
        is_complete: Whether the log marks its last row as the end of an episode.
        feature_names: The columns of the observations, in flattened order, or None.
        action_names: The columns of the actions, or the texts of discrete ones, or None.
    """

    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    is_last: np.ndarray
    is_complete: bool
    observation_space: spaces.Space
    action_space: spaces.Space
    feature_names: list[str] | None
    action_names: list[str] | None

    @property
    def time_limit(self) -> int:
        """The length of the longest truncated episode but the last, or 0."""
        ends = np.flatnonzero(self.is_last)
        return int(np.diff(ends, prepend=-1)[:-1][~self.terminated[ends[:-1]]].max(initial=0))

    def compute_episode_returns(self) -> np.ndarray:
        """Return the undiscounted returns, without that of an unfinished last episode."""
        returns = np.bincount(self.is_last.cumsum() - self.is_last, self.rewards)
        return returns if self.is_complete or len(returns) == 1 else returns[:-1]
