"""Your own agent: write its update rule. Run this file, or name the class:

somrl train CartPole-v1 --agent agents.my_agent:HystereticQ --set downwards=0.7
"""

import gymnasium as gym

import somrl


class HystereticQ(somrl.Agent):
    """Q-learning with a lower learning rate for negative TD errors."""

    downwards: float = 0.9  # an annotated attribute is a setting

    def update(self, step: somrl.Step) -> None:
        target = step.reward + self.gamma * self.best_next(step)
        error = target - self.q[step.state][step.action]
        rate = self.now(self.alpha) * (self.downwards if error < 0 else 1)
        self.q.add(step.state, step.action, rate * error)


if __name__ == "__main__":
    env = somrl.SOMObservation(gym.make("CartPole-v1"), seed=0)
    agent = HystereticQ(env, seed=0).learn(20_000)
    result = somrl.evaluate(agent, gym.make("CartPole-v1"), episodes=10)
    print(f"Mean return {result.mean_return:.1f}")
