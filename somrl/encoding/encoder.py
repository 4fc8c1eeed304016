"""The interface through which agents convert observations to indices."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class EncodedObservations(NamedTuple):
    """A batch of observations as an agent uses them.

    Attributes:
        features: Shape (observations, features). It has no columns for a `DiscreteEncoder`.
        state: Unit indices of shape (observations, maps).
    """

    features: np.ndarray
    state: np.ndarray


class Encoder(Protocol):
    """Converts each observation to `map_count` indices below `unit_count`."""

    map_count: int
    unit_count: int
    feature_count: int

    @property
    def generation(self) -> int:
        """A counter that increases whenever the indices change meaning."""

    @property
    def steps_until_refit(self) -> float:
        """A lower bound on the steps, within an episode, that start no new generation."""

    def encode_observation(self, observation: Any, batch: bool) -> EncodedObservations:
        """Encode one observation, or a batch if `batch` is true, without learning from it."""
