"""Kernels that read and update stacked tables. A state selects one row in each map's table."""

import numpy as np

from somrl.common.jit import jit_inline, jit_no_refcount


def average_rows(tables: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return the mean over the maps `m` of `tables[m, states[:, m]]`.

    Args:
        tables: Array of shape (maps, units, columns).
        states: Unit indices of shape (batch, maps).

    Returns:
        Array of shape (batch, columns).
    """
    means = np.empty((len(states), tables.shape[2]))
    _average_rows(tables, states, means)
    return means


@jit_inline
def _check_states(tables: np.ndarray, states: np.ndarray) -> None:
    is_valid = states.shape[1] == len(tables)
    for row in range(len(states)):
        for map_index in range(states.shape[1]):
            is_valid &= 0 <= states[row, map_index] < tables.shape[1]
    if not is_valid:
        raise IndexError("each state must have one valid unit index per map")


@jit_no_refcount
def _average_rows(tables: np.ndarray, states: np.ndarray, means: np.ndarray) -> None:
    _check_states(tables, states)
    map_count, _, column_count = tables.shape
    for row in range(len(states)):
        for column in range(column_count):
            total = 0.0
            for map_index in range(map_count):
                total += tables[map_index, np.uint64(states[row, map_index]), column]
            means[row, column] = total / map_count


@jit_no_refcount
def add_to_rows(tables: np.ndarray, state: np.ndarray, column: int, amount: float) -> None:
    """Add `amount` to `tables[m, state[0, m], column]` for each map `m`."""
    _check_states(tables, state)
    if not 0 <= column < tables.shape[2]:
        raise IndexError("column is out of range")
    for map_index in range(len(tables)):
        tables[map_index, state[0, map_index], column] += amount
