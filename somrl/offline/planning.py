"""Improve the clone by an actor-critic in a `LogSimulator`, within the support of the log.

As in MOReL (Kidambi et al., 2020), an episode that leaves the logged states ends with the worst
return, so the policy learns to stay where the model is valid.
"""

import numpy as np

from somrl.offline.regression import CellRegression, Inputs
from somrl.offline.simulator import LogSimulator

EPISODE_COUNT, ROLLOUT_STEPS, ROLLOUT_COUNT = 128, 32, 100
UPDATES_PER_ROLLOUT = 4
RESTART_PROBABILITY = 0.4  # of an episode, before each rollout
LAMBDA = 0.9
NOISE_CORRELATION = 0.6  # between steps: the effect of white noise on a return averages out
VALUE_RATE, POLICY_RATE = 0.06, 0.15  # the latter in units of the behaviour's `output_scale`
MAX_ADVANTAGE = 4.0  # in standard deviations
WORST_REWARD_QUANTILE = 0.01
TEST_EPISODES, TEST_STEPS = 64, 300


class ModelPlanner:
    """Trains and compares policies in `simulator`."""

    def __init__(self, simulator: LogSimulator) -> None:
        self._simulator, self._behaviour = simulator, simulator.behaviour
        self._log, self._rng = self._behaviour.log, self._behaviour.rng
        log = self._log
        self._first_rows = log.get_first_rows(self._behaviour.rows)
        self._worst_value = log.horizon * min(np.quantile(log.rewards, WORST_REWARD_QUANTILE), 0)
        self._scale = log.value_scale

    def improve_policy(self) -> CellRegression:
        """Return the trained policy, or the clone if that has the higher simulated return."""
        behaviour = self._behaviour
        policy, values = behaviour.copy_policy(), CellRegression(behaviour.basis, 1, 0.0)
        features = self._sample_starts()
        for index in range(ROLLOUT_COUNT):
            restarts = self._rng.random((EPISODE_COUNT, 1)) < RESTART_PROBABILITY
            features = np.where(restarts, self._sample_starts(), features)
            features = self._learn_from_rollout(policy, values, features, index / ROLLOUT_COUNT)
        starts = self._log.features[self._rng.choice(self._first_rows, TEST_EPISODES)]
        return max(behaviour.policy, policy, key=lambda item: self._measure_return(item, starts))

    def _sample_starts(self) -> np.ndarray:
        """Return the first states of episodes and any logged states, in equal parts."""
        pools = self._first_rows, self._behaviour.rows
        rows = [pool[self._rng.integers(len(pool), size=EPISODE_COUNT // 2)] for pool in pools]
        return self._log.features[np.concatenate(rows)]

    def _sample_noise(self, column_count: int) -> np.ndarray:
        """Return (steps, episodes, columns) noise. Each pair of episodes has opposite signs.

        A pair starts in one state, so each of the two is a precise baseline for the other.
        """
        noise = self._rng.standard_normal((ROLLOUT_STEPS, EPISODE_COUNT // 2, column_count))
        for step in range(1, ROLLOUT_STEPS):
            noise[step] *= (1 - NOISE_CORRELATION**2) ** 0.5
            noise[step] += NOISE_CORRELATION * noise[step - 1]
        return np.stack([noise, -noise], axis=2).reshape(ROLLOUT_STEPS, EPISODE_COUNT, -1)

    def _learn_from_rollout(
        self, policy: CellRegression, values: CellRegression, features: np.ndarray, progress: float
    ) -> np.ndarray:
        """Update `policy` and `values` on steps from `features`, and return the last states."""
        simulator, gamma, steps = self._simulator, self._log.gamma, []
        starts, features = self._sample_starts(), features[::2].repeat(2, axis=0)
        for noise in self._sample_noise(policy.column_count):
            states, inputs = simulator.encode(features)
            support = self._behaviour.compute_support(states, inputs)
            actions, scores, excess = support.sample_actions(policy.predict(inputs), noise)
            outcome = simulator.step(features, inputs, actions)
            is_terminated = self._rng.random(EPISODE_COUNT) < outcome.termination
            rewards = outcome.rewards + self._worst_value * (outcome.is_outside & ~is_terminated)
            is_done = is_terminated | outcome.is_outside
            features = np.where(is_done[:, None], starts, outcome.features)
            value = values.predict(inputs)[:, 0]
            steps.append((inputs, scores, excess, value, rewards / self._scale, gamma * ~is_done))
        all_inputs, *columns = zip(*steps, strict=True)
        scores, excess, value, rewards, discounts = map(np.array, columns)
        errors = np.zeros(value.shape)
        next_return = values.predict(simulator.encode(features)[1])[:, 0]
        for step in reversed(range(ROLLOUT_STEPS)):
            errors[step] = rewards[step] + discounts[step] * next_return - value[step]
            next_return = value[step] + LAMBDA * errors[step]
        advantages = errors - (errors[:, ::2] + errors[:, 1::2]).repeat(2, axis=1) / 2
        advantages /= advantages.std() + 1e-9
        gradients = excess - advantages.clip(-MAX_ADVANTAGE, MAX_ADVANTAGE)[..., None] * scores
        # The actor waits for the critic's first estimates.
        rate = POLICY_RATE * self._behaviour.output_scale * min(10 * progress, 1 - progress)
        for first in range(UPDATES_PER_ROLLOUT):
            part = slice(first, None, UPDATES_PER_ROLLOUT)
            inputs = Inputs._make(map(np.concatenate, zip(*all_inputs[part], strict=True)))
            residuals = values.predict(inputs) - (value + errors)[part].reshape(-1, 1)
            values.update(inputs, residuals, VALUE_RATE * (1 - progress))
            policy.update(inputs, np.concatenate(gradients[part]), rate)
        return features

    def _measure_return(self, policy: CellRegression, features: np.ndarray) -> float:
        """Return the mean discounted return of the greedy policy from `features`."""
        total, weights = 0.0, np.full(len(features), 1 / len(features))
        for _ in range(TEST_STEPS):
            inputs = self._simulator.encode(features)[1]
            actions = self._behaviour.get_greedy_actions(policy.predict(inputs))
            features, rewards, termination, is_outside = self._simulator.step(
                features, inputs, actions
            )
            total += weights @ (rewards + self._worst_value * is_outside * (1 - termination))
            weights = weights * self._log.gamma * (1 - termination) * ~is_outside
        return total
