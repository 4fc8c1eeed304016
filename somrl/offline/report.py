"""What can be said about a policy without running it."""

from dataclasses import dataclass

import numpy as np

AGREEMENT_DISTANCE = 0.1  # in [-1, 1]


@dataclass(frozen=True)
class DatasetReport:
    """The estimates for a policy that was learnt from a log. Print it for a summary.

    Attributes:
        rows: The number of rows in the log.
        episodes: The number of finished episodes, or 1.
        log_return: Their mean undiscounted return.
        held_out_episodes: The number of episodes, or parts of long ones, that the policy was not
            fitted to. The remaining attributes are measured on them.
        gamma: The discount factor of the next three.
        log_value: Their mean discounted return.
        estimated_value: The fitted-Q estimate of the policy's discounted return from their first
            states, over the same number of steps if they were truncated.
        standard_error: Of the difference between those two. It omits the estimate's bias.
        coverage: The fraction of their states in which the log supports the policy's action.
        agreement: The fraction in which that action is the logging policy's usual one. A
            continuous action counts if it is within 5% of the range in every dimension.
        uses_model: Whether the policy was improved in a dynamics model.
    """

    rows: int
    episodes: int
    log_return: float
    held_out_episodes: int
    gamma: float
    log_value: float
    estimated_value: float
    standard_error: float
    coverage: float
    agreement: float
    uses_model: bool

    def __str__(self) -> str:
        gain = self.estimated_value - self.log_value
        return (
            f"Log:      {self.rows:,} rows, {self.episodes:,} episodes, "
            f"mean return {self.log_return:.4g}\n"
            f"Estimate: discounted return {self.estimated_value:.4g}, against the log's "
            f"{self.log_value:.4g} (gain {gain:+.3g} +/- {self.standard_error:.2g}; "
            f"gamma {self.gamma:.4g}, {self.held_out_episodes:,} held-out episodes)\n"
            f"Coverage: the log supports the policy's action in {self.coverage:.0%} of states, "
            f"and it is the log's usual action in {self.agreement:.0%}"
        )


def compute_agreement(actions: np.ndarray, other_actions: np.ndarray) -> float:
    """Return the fraction of raw actions that are equal, or nearly so if they are continuous."""
    distances = abs(actions - other_actions).reshape(len(actions), -1)
    return float((distances <= AGREEMENT_DISTANCE).all(axis=1).mean())
