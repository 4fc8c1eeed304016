"""Double Q-learning (van Hasselt, 2010)."""

from typing import override

import numpy as np

from somrl.agents.base import Schedule
from somrl.agents.tabular_agent import Agent
from somrl.common.serialisation import saves
from somrl.tabular.table import Table
from somrl.tabular.transitions import Step


class DoubleQLearning(Agent):
    """Q-learning without maximisation bias: one table selects a', and the other evaluates it.

    The roles are assigned at random for each update:

        Q1(s, a) += alpha (r + gamma Q2(s', argmax Q1(s', .)) - Q1(s, a))

    It underestimates rarely taken actions, so on maps `epsilon` is (0.3, 0.1) by default. On
    several maps, `alpha` is (1, 0.01) by default.
    """

    epsilon_on_maps = (0.3, 0.1)
    _saved = saves("q1", "q2")

    @override
    def default_alpha(self) -> Schedule:
        return (1.0, 0.01) if self.task.map_count > 1 else super().default_alpha()

    @override
    def setup(self) -> None:
        self.q1, self.q2 = self.new_q_table(), self.new_q_table()

    @override
    def values(self, states: np.ndarray) -> np.ndarray:
        return (self.q1[states] + self.q2[states]) / 2

    @override
    def get_policy_tables(self) -> tuple[Table, Table]:
        return self.q1, self.q2

    @override
    def update(self, step: Step) -> None:
        table, other = (self.q1, self.q2) if self.rng.random() < 0.5 else (self.q2, self.q1)
        next_action = np.where(step.next_allowed, table[step.next_state], -np.inf).argmax()
        next_value = 0.0 if step.terminated else other[step.next_state][next_action]
        error = step.reward + self.gamma * next_value - table[step.state][step.action]
        table.add(step.state, step.action, self.now(self.alpha) * error)
