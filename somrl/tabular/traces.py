"""Replacing eligibility traces, stored as a short list of the latest steps."""

import math

import numpy as np

from somrl.common.jit import jit
from somrl.tabular.table import Table
from somrl.tabular.transitions import Step

MIN_TRACE = 1e-3
MAX_TRACE_STEPS = 1_000


class EligibilityTraces:
    """Traces for each sub-environment, which are multiplied by `decay` at every step."""

    def __init__(self, decay: float, num_envs: int, map_count: int) -> None:
        length = math.log(MIN_TRACE) / math.log(min(max(decay, 1e-9), 1 - 1e-9))
        self.weights = decay ** np.arange(min(int(length) + 1, MAX_TRACE_STEPS))
        # Indices into the flattened table, latest first; -1 where there is no trace.
        self.entries = np.full((num_envs, len(self.weights), map_count), -1)

    def update_table(self, q: Table, step: Step, amount: float) -> None:
        """Apply `e(s, a) = 1;  Q += amount e;  e *= decay`."""
        _update_q(q.array, self.entries[step.copy], self.weights, step.state, step.action, amount)

    def clear(self, env_index: int | slice = slice(None)) -> None:
        """Drop the traces of one sub-environment, or of all."""
        self.entries[env_index] = -1


@jit
def _update_q(
    q: np.ndarray, entries: np.ndarray, weights: np.ndarray,
    state: np.ndarray, action: int, amount: float,
) -> None:  # fmt: skip
    map_count, unit_count, action_count = q.shape
    flat_q = q.reshape(-1)
    for m in range(map_count):
        newest = entry = (m * unit_count + state[m]) * action_count + action
        for age in range(len(weights)):
            older = entries[age, m]
            entries[age, m] = entry
            if entry >= 0:
                flat_q[entry] += amount * weights[age]
            entry = -1 if older == newest else older  # a new trace replaces the old one
