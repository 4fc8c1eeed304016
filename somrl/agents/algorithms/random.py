"""A uniformly random baseline."""

from typing import Any, NoReturn, override

import numpy as np

from somrl.agents.tabular_agent import Agent
from somrl.encoding.encoder import EncodedObservations
from somrl.tabular.transitions import Step


class RandomAgent(Agent):
    """A baseline that samples an allowed action uniformly, even if `deterministic` is True."""

    is_stepwise = False

    @override
    def update(self, step: Step) -> None:
        """Do nothing."""

    @override
    def select_actions(
        self, encoded: EncodedObservations, deterministic: bool, action_mask: Any = None
    ) -> np.ndarray:
        return super().select_actions(encoded, False, action_mask)

    @override
    def get_policy_tables(self) -> NoReturn:
        raise ValueError("RandomAgent has no greedy policy to export")
