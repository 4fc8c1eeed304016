"""The base class of algorithms with eligibility traces."""

from typing import Annotated, override

from somrl.agents.tabular_agent import Agent
from somrl.common.settings import Fraction, Tunable
from somrl.tabular.traces import EligibilityTraces


class EligibilityTraceAgent(Agent):
    """An agent with replacing traces, which are dropped below 0.001 or after 1,000 steps.

    Attributes:
        lam: Lambda: the traces decay by `gamma * lam` at each step.
    """

    lam: Annotated[Fraction, Tunable(0.2, 2, horizon=True)] = 0.9

    @override
    def setup(self) -> None:
        super().setup()
        task = self.task
        self._traces = EligibilityTraces(self.gamma * self.lam, task.num_envs, task.map_count)

    @override
    def begin_episode(self, copy: int) -> None:
        super().begin_episode(copy)
        self._traces.clear(copy)

    @override
    def begin_generation(self) -> None:
        self._traces.clear()
