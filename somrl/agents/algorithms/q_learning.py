"""Q-learning."""

from somrl.agents.tabular_agent import Agent
from somrl.tabular.transitions import Step


class QLearning(Agent):
    """Watkins's Q-learning.

    Q(s, a) += alpha (r + gamma max Q(s', .) - Q(s, a))
    """

    def update(self, step: Step) -> None:
        target = step.reward + self.gamma * self.best_next(step)
        error = target - self.q[step.state][step.action]
        self.q.add(step.state, step.action, self.now(self.alpha) * error)
