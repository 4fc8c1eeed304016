"""The interface through which the training loop and the callbacks use an agent."""

from typing import Any, Protocol

import numpy as np

from somrl.tabular.transitions import TransitionBatch
from somrl.training.inference import EncodingPolicy


class Learner(EncodingPolicy, Protocol):
    """A policy that learns from transitions. The loop updates its three counters."""

    steps: int
    episodes: int
    seconds: float

    @property
    def max_rollout_steps(self) -> int:
        """The number of steps that may be collected before `process_transitions` is called."""

    @property
    def exploration(self) -> float:
        """The current exploration rate. A collector reads it once per rollout."""

    def select_training_actions(
        self, features: np.ndarray, indices: np.ndarray, mask: np.ndarray, rate: float, /
    ) -> tuple[np.ndarray, Any]:
        """Return the raw actions, for `TransitionBatch.action`, and the environment's actions.

        The arrays have one row per environment. `rate` is the exploration rate.
        """

    def sync_generation(self) -> bool:
        """Transfer the tables if the quantiser has a new generation, and return whether it has."""

    def process_transitions(self, batch: TransitionBatch, /) -> None: ...

    def begin_episode(self, env_index: int, /) -> None: ...

    def end_episode(self, terminated: bool, /) -> None: ...
