"""Q-learning with updates that spread over the lattice."""

from typing import override

import numpy as np

from somrl.agents.tabular_agent import Agent
from somrl.common.jit import jit
from somrl.common.settings import NonNegative
from somrl.quantisers import MapStack
from somrl.tabular.action_map import ActionMap
from somrl.tabular.transitions import Step


class NeighbourhoodQLearning(Agent):
    """Q-learning that also updates the winner's lattice neighbours, each by its own TD error.

        Q(j, a) += alpha N(j, winner) (r + gamma max Q(s', .) - Q(j, a))

    On several maps, a unit's error is the state's, plus the winner's value minus the unit's.

    Attributes:
        width: The width of the Gaussian neighbourhood N. By default (0.8, 0) on one map, and
            (0.5, 0) on several.
    """

    width: NonNegative | tuple[NonNegative, NonNegative] | None = None

    is_stepwise = False  # the neighbourhood spreads each update already, at a cost for each map

    @override
    def setup(self) -> None:
        super().setup()
        quantiser = self.task.indexer and self.task.indexer.quantiser
        if not isinstance(quantiser, MapStack):
            raise ValueError(f"{type(self).__name__} needs the lattice of a self-organising map")
        self._maps = quantiser
        if self.width is None:  # the overlapping cells of several maps generalise already
            self.width = (0.8 if self.task.map_count == 1 else 0.5), 0.0

    @override
    def update(self, step: Step) -> None:
        target = step.reward + self.gamma * self.best_next(step)
        error = target - self.q[step.state][step.action]
        unit_weights = self._maps.codebook.compute_neighbourhood(step.state, self.now(self.width))
        action_rates = self.now(self.alpha) * self.compute_action_neighbourhood(step.action)
        _update_neighbours(self.q.array, step.state, step.action, error, unit_weights, action_rates)

    def compute_action_neighbourhood(self, action: int) -> np.ndarray:
        """Return the weight of the update for each column, of shape (actions,)."""
        return np.arange(self.actions.count) == action


class ActionMapQLearning(NeighbourhoodQLearning):
    """Smith's (2002) agent, whose columns are the units of a map over actions.

    An update spreads over both neighbourhoods:

        Q(j, b) += alpha N(j, winner) N(b, a) (r + gamma max Q(s', .) - Q(j, b))

    Attributes:
        action_map: On by default.
    """

    action_map: bool = True

    @override
    def compute_action_neighbourhood(self, action: int) -> np.ndarray:
        if not isinstance(self.actions, ActionMap):
            return super().compute_action_neighbourhood(action)
        return self.actions.lattice.compute_neighbourhood(action, self.now(self.width) / 2)


@jit
def _update_neighbours(
    q: np.ndarray, winners: np.ndarray, action: int, error: float,
    unit_weights: np.ndarray, action_rates: np.ndarray,
) -> None:  # fmt: skip
    for m in range(len(winners)):
        target = q[m, winners[m], action] + error
        for b in range(len(action_rates)):
            if action_rates[b] > 0:
                for j in range(q.shape[1]):
                    q[m, j, b] += unit_weights[m, j] * action_rates[b] * (target - q[m, j, b])
