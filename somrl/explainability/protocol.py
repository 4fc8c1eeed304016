"""The interface through which a policy is explained."""

from typing import Protocol

import numpy as np

from somrl.encoding.encoder import EncodedObservations
from somrl.explainability.unit_rules import UnitRules
from somrl.tabular.actions import ActionCodec
from somrl.tabular.table import Table
from somrl.training.inference import EncodingPolicy


class ExplainablePolicy(EncodingPolicy, Protocol):
    """A policy whose tables can be read. Each method returns one row per state."""

    @property
    def actions(self) -> ActionCodec: ...

    @property
    def visits(self) -> Table:
        """The number of training steps for each unit and action."""

    @property
    def rules(self) -> UnitRules | None:
        """The prototypes and rules of a distilled policy."""

    def compute_values(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the action values, or for an actor the state value in one column."""

    def compute_preferences(
        self, encoded: EncodedObservations, map_index: int | None = None
    ) -> np.ndarray:
        """Return the action preferences, or an actor's action in [-1, 1], of all maps or of one."""

    def predict_mask(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the action mask that `predict` uses when it is given none."""
