"""Tabular Dyna-Q (Sutton and Barto, section 8.2)."""

from typing import Annotated, override

from pydantic import Field

from somrl.agents.algorithms.q_learning import QLearning
from somrl.common.serialisation import saves
from somrl.dynamics.tabular_model import TabularModel
from somrl.tabular.transitions import Step


class DynaQ(QLearning):
    """Q-learning that also plans with a model, which it assumes to be deterministic.

    After each real step:

        Q(s, a) += alpha (r + gamma max Q(s', .) - Q(s, a))
        Model(s, a) = r, s'
        repeat n times: draw an observed (s, a), and update Q as above with Model(s, a)

    The model holds up to 100,000 pairs, and is emptied when the maps are refitted.

    Attributes:
        model_steps: n, the number of planning updates for each real step. 0 gives Q-learning.
    """

    model_steps: Annotated[int, Field(ge=0, le=10_000)] = 5

    _saved = saves("model")

    @override
    def setup(self) -> None:
        super().setup()
        self.model = TabularModel()

    @override
    def update(self, step: Step) -> None:
        super().update(step)
        self.model.add(step)
        for simulated_step in self.model.sample(self.model_steps, self.rng):
            super().update(simulated_step)

    @override
    def begin_generation(self) -> None:
        self.model.clear()
