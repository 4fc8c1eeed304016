"""A table with one row per unit of each map."""

import operator
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful, saves
from somrl.common.table_kernels import add_to_rows, average_rows
from somrl.common.validation import check_allocation_size
from somrl.tabular.transitions import STEPPED


class SingleMapIndices(np.ndarray):
    """Unit indices with which a table reads only the map `map_index`.

    The selection is part of the indices so that it passes through a user's `Agent.values`.
    """

    map_index: int

    def __array_finalize__(self, source: Any) -> None:
        self.map_index = getattr(source, "map_index", 0)


def select_map(indices: np.ndarray, map_index: int) -> SingleMapIndices:
    """Return a view of (batch, maps) `indices` with which tables read only one map."""
    view: Any = indices.view(SingleMapIndices)
    view.map_index = map_index
    return view


class Table(Stateful):
    """Values indexed by one unit of each map. With one map, this is an ordinary Q-table.

    Reading a state averages its rows over the maps, and an update is added to each of those rows.

    Args:
        maps: Number of maps.
        units: Number of units in each map.
        columns: Number of values for each unit, usually one per action.
        initial: Initial value of every entry.
        holds_values: Whether optimistic initialisation and `warm_start` apply to the table.

    Attributes:
        array: The entries, of shape (maps, units, columns).

    Raises:
        ValueError: If the table would exceed the allocation limit.
    """

    _saved = saves("array", "initial", "holds_values")

    def __init__(
        self, maps: int, units: int, columns: int, initial: float = 0.0, holds_values: bool = False
    ) -> None:
        check_allocation_size(f"a table of {maps * units:,} x {columns:,}", maps * units * columns)
        self.array = np.full((maps, units, columns), float(initial))
        self.initial, self.holds_values = initial, holds_values

    def __getitem__(self, states: ArrayLike) -> np.ndarray:
        """Return the mean of each state's rows.

        Args:
            states: Unit indices of shape (maps,) or (batch, maps).

        Returns:
            Values of shape (columns,) or (batch, columns).

        Raises:
            IndexError: If a state does not have one valid integer index per map.
        """
        if type(states) is SingleMapIndices:
            return self.array[states.map_index, np.asarray(states)[..., states.map_index]].copy()
        states = np.asarray(states)
        if states.dtype.kind not in "iu":
            raise _make_dtype_error(states)
        if states.ndim == 2:
            return average_rows(self.array, states)
        return average_rows(self.array, states[None] if states.ndim else states.reshape(1, 1))[0]

    def add(self, state: ArrayLike, column: int, amount: float) -> None:
        """Add `amount` to one column of each of the state's rows.

        Args:
            state: Unit indices of shape (maps,).
            column: Column index, usually the action.
            amount: The change of the state's value.

        Raises:
            IndexError: If `state` or `column` is not a valid index.
        """
        state = np.asarray(state)
        if state.dtype.kind not in "iu":
            raise _make_dtype_error(state)
        add_to_rows(self.array, state.reshape(1, -1), operator.index(column), amount)


def _make_dtype_error(states: np.ndarray) -> IndexError:
    return IndexError(f"a state must hold one integer index per map, got dtype {states.dtype}")


def find_tables(value: object) -> Iterator[Table]:
    """Yield the tables in arbitrarily nested containers."""
    if isinstance(value, Table):
        yield value
    elif isinstance(value, dict | list | tuple | set | deque):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_tables(item)


def deserialise_tables(value: Any) -> Any:
    """Return `value` with each saved table state, at any depth, replaced by a `Table`."""
    if isinstance(value, dict) and value.keys() == Table._saved.keys():
        table = Table(*value["array"].shape)
        table.set_state(value)
        return table
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            value[key] = deserialise_tables(value[key])
    return value


@jit_no_refcount
def count_visits(
    visits: np.ndarray, indices: np.ndarray, columns: np.ndarray, step_types: np.ndarray
) -> None:
    """Increment `visits[map, unit, column]` for each row that is a transition."""
    for row in range(len(step_types)):
        for m in range(indices.shape[1] if step_types[row] >= STEPPED else 0):
            visits[m, indices[row, m], columns[row]] += 1
