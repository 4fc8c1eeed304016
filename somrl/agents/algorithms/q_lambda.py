"""Watkins's Q(lambda)."""

from somrl.agents.eligibility_trace_agent import EligibilityTraceAgent
from somrl.exploration.epsilon_greedy import get_max_value
from somrl.tabular.transitions import Step


class QLambda(EligibilityTraceAgent):
    """Watkins's Q(lambda), whose traces are cut when an action is not greedy.

    delta = r + gamma max Q(s', .) - Q(s, a)
    e(s, a) = 1;   Q += alpha delta e;   e *= gamma lambda
    """

    def update(self, step: Step) -> None:
        values = self.q[step.state]
        if values[step.action] < get_max_value(values, step.allowed):
            self._traces.clear(step.copy)
        error = step.reward + self.gamma * self.best_next(step) - values[step.action]
        self._traces.update_table(self.q, step, self.now(self.alpha) * error)
