"""Record types for states, transitions and episodes."""

from typing import NamedTuple

import numpy as np

# Step types: how an environment reached its state. IDLE means that only others were reset.
IDLE, RESET, STEPPED, TRUNCATED, TERMINATED = range(5)


class StateBatch(NamedTuple):
    """Encoded states with their action masks."""

    features: np.ndarray  # (batch, features)
    indices: np.ndarray  # (batch, maps)
    action_mask: np.ndarray  # (batch, actions)


class Step(NamedTuple):
    """One transition of one environment.

    Attributes:
        state: Unit indices of shape (maps,).
        allowed: Boolean action mask in `state`, of shape (actions,).
        action: The action as a table column, counted from 0.
        reward: The reward, including any exploration bonus.
        next_state: Unit indices of shape (maps,).
        next_allowed: Boolean action mask in `next_state`, of shape (actions,).
        terminated: Whether `next_state` is terminal. False at a time limit.
        copy: Index of the sub-environment in a vector environment, otherwise 0.
    """

    state: np.ndarray
    allowed: np.ndarray
    action: int
    reward: float
    next_state: np.ndarray
    next_allowed: np.ndarray
    terminated: bool
    copy: int


class Episode(NamedTuple):
    """The undiscounted return and the length of a finished episode."""

    reward: float
    length: int


class TransitionBatch(NamedTuple):
    """One row per sub-environment, or per consecutive step of a single environment."""

    env_index: np.ndarray
    state: StateBatch
    action: np.ndarray
    reward: np.ndarray
    next_state: StateBatch
    step_type: np.ndarray

    def find_episode_ends(self) -> list[tuple[int, bool]]:
        """Return the sub-environment of each row that ends an episode, and if it terminated."""
        return [
            (self.env_index.item(row), step_type == TERMINATED)
            for row, step_type in enumerate(self.step_type.tolist())
            if step_type >= TRUNCATED
        ]

    def to_steps(self) -> list[Step]:
        """Return the rows that are transitions, without resets and idle rows."""
        env_index, (_, state, mask), action, reward, (_, next_state, next_mask), step_types = self
        return [
            Step._make((
                state[row], mask[row], action.item(row), reward.item(row),
                next_state[row], next_mask[row], step_type == TERMINATED, env_index.item(row),
            ))
            for row, step_type in enumerate(step_types.tolist())
            if step_type >= STEPPED
        ]  # fmt: skip
