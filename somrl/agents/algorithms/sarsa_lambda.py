"""SARSA(lambda)."""

from somrl.agents.algorithms.sarsa import SARSA
from somrl.agents.eligibility_trace_agent import EligibilityTraceAgent
from somrl.tabular.transitions import Step


class SARSALambda(EligibilityTraceAgent, SARSA):
    """SARSA with eligibility traces.

    delta = r + gamma Q(s', a') - Q(s, a)
    e(s, a) = 1;   Q += alpha delta e;   e *= gamma lambda
    """

    def update(self, step: Step) -> None:
        self._traces.update_table(self.q, step, self.now(self.alpha) * self.compute_td_error(step))
