"""The history of the episodes in progress in a wrapper."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from somrl.encoding.history import HistoryLayout, HistoryState


class HistoryBuffer:
    """Adds each sub-environment's history to its flattened observations."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._features: np.ndarray | None = None  # never shared, as users may modify `info`

    def reset(self, layout: HistoryLayout, frames: np.ndarray, rows: Any = ...) -> np.ndarray:
        """Start episodes in `rows`, by default all, and return every row's features."""
        features = layout.compute_features(frames, None)
        if self._features is None or self._features.shape != features.shape:
            self._features = features
        self._features[rows] = features[rows]
        return self._features.copy()

    def get_state(self, layout: HistoryLayout, actions: Any) -> HistoryState:
        """Return the state for `step`. Call it first, as an environment may modify `actions`."""
        if self._features is None or self._features.shape[1] != layout.size:
            raise ResetNeeded("the wrapper has no history: call reset before step")
        return HistoryState(self._features, layout.encode_actions(actions, self._num_envs))

    def step(
        self, layout: HistoryLayout, frames: np.ndarray, state: HistoryState, is_start: Any = None
    ) -> np.ndarray:
        """Advance every row, or start an episode where `is_start`, and return the features."""
        self._features = layout.compute_features(frames, state, is_start)
        return self._features.copy()
