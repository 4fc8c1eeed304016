"""Expected SARSA."""

from somrl.agents.tabular_agent import Agent
from somrl.tabular.transitions import Step


class ExpectedSARSA(Agent):
    """SARSA with the expectation over the next action.

    Q(s, a) += alpha (r + gamma sum_b pi(b | s') Q(s', b) - Q(s, a))
    """

    def update(self, step: Step) -> None:
        next_q = self.q[step.next_state]
        next_value = 0.0 if step.terminated else self.policy(next_q, step.next_allowed) @ next_q
        error = step.reward + self.gamma * next_value - self.q[step.state][step.action]
        self.q.add(step.state, step.action, self.now(self.alpha) * error)
