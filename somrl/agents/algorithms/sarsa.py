"""SARSA."""

from somrl.agents.tabular_agent import Agent
from somrl.tabular.transitions import Step


class SARSA(Agent):
    """On-policy learning from the action a' that the agent takes next.

    Q(s, a) += alpha (r + gamma Q(s', a') - Q(s, a))
    """

    def update(self, step: Step) -> None:
        self.q.add(step.state, step.action, self.now(self.alpha) * self.compute_td_error(step))

    def compute_td_error(self, step: Step) -> float:
        """Select the next action, and return the TD error."""
        next_value = 0.0 if step.terminated else self.q[step.next_state][self.next_action(step)]
        return step.reward + self.gamma * next_value - self.q[step.state][step.action]
