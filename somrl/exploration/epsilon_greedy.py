"""Temporally extended epsilon-greedy (Dabney et al., 2021): exploratory actions are repeated."""

from typing import Any, override

import numpy as np
from scipy.special import zeta

from somrl.common.jit import INDEX_DTYPE, jit_inline, jit_no_refcount
from somrl.common.serialisation import Stateful, saves

# The number of steps for which an action is held follows Zipf's law, P(n) = n^-z / zeta(z).
INITIAL_EXPONENT = 1.7
MAX_EXPONENT = 3.6
EXPONENT_INCREMENT = 0.2


class EpsilonGreedy(Stateful):
    """Selects discrete actions, and holds each exploratory one for up to `max_hold` steps."""

    _saved = saves("exponent", dice="rng_state")

    def __init__(
        self, num_envs: int, max_hold: int, temperature: float, rng: np.random.Generator
    ) -> None:
        self.rng_state = np.array([rng.integers(2**63)], np.uint64)
        self._temperature, self._hold_lengths = temperature, np.arange(1, max_hold)
        self._holds = np.zeros((num_envs, 2), np.int64)  # an action and its remaining repeats
        self._probabilities = np.empty(0)  # the kernel's buffer
        self._set_exponent(INITIAL_EXPONENT)

    def _set_exponent(self, z: float) -> None:
        self.exponent, self.hold_cdf = z, np.cumsum(self._hold_lengths**-z) / zeta(z)

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._set_exponent(self.exponent)

    def shorten_holds(self) -> None:
        """Make long holds less probable."""
        if self.exponent < MAX_EXPONENT:
            self._set_exponent(min(self.exponent + EXPONENT_INCREMENT, MAX_EXPONENT))

    def select_actions(
        self, values: np.ndarray, masks: np.ndarray, epsilon: float, first_env_index: int = 0
    ) -> np.ndarray:
        """Return an action for each row of `values`, which has shape (num_envs, actions)."""
        actions = np.empty(len(values), INDEX_DTYPE)
        if len(self._probabilities) != values.shape[1]:
            self._probabilities = np.empty(values.shape[1])
        _select_actions(
            values, masks, epsilon, self._temperature, self.rng_state, self.hold_cdf,
            self._holds, first_env_index, self._probabilities, actions,
        )  # fmt: skip
        return actions

    def commit_next_action(
        self, values: np.ndarray, masks: np.ndarray, epsilon: float, env_index: int
    ) -> int:
        """Select one sub-environment's action now, and repeat it at the next selection."""
        action = self.select_actions(values, masks, epsilon, env_index).item()
        self._holds[env_index, 1] += 1
        return action

    def reset(self, env_index: int | slice) -> None:
        """End any hold in these sub-environments."""
        self._holds[env_index] = 0

    def get_probabilities(self, values: np.ndarray, mask: np.ndarray, epsilon: float) -> np.ndarray:
        """Return the probability of each action in one state, when no action is held."""
        probabilities = np.empty(len(values))
        _fill_probabilities(values, mask, epsilon, self._temperature, probabilities)
        return probabilities


@jit_no_refcount
def get_max_value(values: np.ndarray, mask: np.ndarray) -> float:
    """Return the highest value of an allowed action."""
    max_value = -np.inf
    for action in range(len(values)):
        if mask[action]:
            max_value = max(max_value, values[action])
    return max_value


@jit_no_refcount
def _fill_probabilities(
    values: np.ndarray, mask: np.ndarray, epsilon: float, temperature: float, out: np.ndarray
) -> None:
    """Mix a uniform policy with a softmax policy, which is greedy at temperature 0."""
    max_value, total, allowed_count = get_max_value(values, mask), 0.0, 0
    for action in range(len(values)):
        out[action] = 0
        if mask[action]:
            advantage = values[action] - max_value
            out[action] = np.exp(advantage / temperature) if temperature > 0 else advantage == 0
            total += out[action]
            allowed_count += 1
    for action in range(len(values)):
        uniform = mask[action] / allowed_count
        out[action] = (1 - epsilon) * out[action] / total + epsilon * uniform


@jit_inline
def _sample_uniform(rng_state: np.ndarray) -> float:
    """Sample [0, 1) by SplitMix64: passing a NumPy generator to a kernel costs a whole step."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (rng_state[0] ^ rng_state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) / 2**53


@jit_inline
def _sample_action(probabilities: np.ndarray, uniform: float) -> int:
    selected = 0
    for action in range(len(probabilities)):
        if probabilities[action] > 0 and uniform >= 0:
            selected = action
        uniform -= probabilities[action]
    return selected


@jit_no_refcount
def _select_actions(
    values: np.ndarray, masks: np.ndarray, epsilon: float, temperature: float,
    rng_state: np.ndarray, hold_cdf: np.ndarray, holds: np.ndarray, first_env_index: int,
    probabilities: np.ndarray, actions: np.ndarray,
) -> None:  # fmt: skip
    """Fill `actions`, because an array costs more to return than to pass."""
    for row in range(len(values)):
        env_index = first_env_index + row
        action, repeats = holds[env_index, 0], holds[env_index, 1] - 1
        if repeats < 0 or not masks[row, action]:
            explores = _sample_uniform(rng_state) < epsilon
            _fill_probabilities(values[row], masks[row], 1.0 * explores, temperature, probabilities)
            action = _sample_action(probabilities, _sample_uniform(rng_state))
            repeats, uniform = 0, _sample_uniform(rng_state)
            while explores and repeats < len(hold_cdf) and hold_cdf[repeats] < uniform:
                repeats += 1
        actions[row], holds[env_index, 0], holds[env_index, 1] = action, action, repeats
