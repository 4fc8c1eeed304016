"""The positions of a map's units, and the neighbourhood function between them."""

from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from somrl.common.validation import is_in_range
from somrl.som.kernels import LatticeTables, compute_neighbourhoods

Topology = Literal["rectangular", "hexagonal", "chain", "ring"]
Neighbourhood = Literal["gaussian", "top-hat"]

MAX_UNITS = 2**20


class Lattice:
    """Units in rows and columns with spacing 1, in row-major order.

    On a 3 x 5 lattice, unit 7 is at row 1, column 2.

    Args:
        shape: (rows, columns), or one number for a chain.
        topology: Odd rows of a hexagonal lattice are shifted right by 0.5. A ring is a chain that
            wraps.
        wrap: Whether opposite edges are joined.
        neighbourhood: The neighbourhood function. A top-hat includes its radius.
    """

    def __init__(
        self,
        shape: int | tuple[int, ...],
        topology: Topology = "rectangular",
        wrap: bool = False,
        neighbourhood: Neighbourhood = "gaussian",
    ) -> None:
        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self.row_count, self.column_count = (1, *self.shape)[-2:]
        self.unit_count = self.row_count * self.column_count
        self.max_side = max(self.shape)
        self.hexagonal = topology == "hexagonal"
        self.wrap = wrap or topology == "ring"
        self.gaussian = neighbourhood == "gaussian"
        if self.unit_count > MAX_UNITS:
            raise ValueError(f"{shape=} has {self.unit_count:,} units; the limit is {MAX_UNITS:,}")
        if topology in ("chain", "ring") and self.unit_count > self.max_side:
            raise ValueError(f"lattice={topology!r} requires one dimension, got {shape=}")
        if self.hexagonal and self.wrap and self.row_count % 2 and self.row_count > 1:
            raise ValueError(f"a wrapped hexagonal lattice requires even rows, got {shape=}")
        self.tables = self._tabulate_distances()

    def _tabulate_distances(self) -> LatticeTables:
        """Index distances by offset (and row parity, if hexagonal), not by pair of units."""
        height, width, parity_count = self.row_count, self.column_count, 1 + self.hexagonal
        parity, down, across = np.ogrid[:parity_count, 1 - height : height, 1 - width : width]
        dx = np.abs(across + 0.5 * self.hexagonal * ((parity + down) % 2 - parity))
        dy = np.abs(down)
        if self.wrap:
            dx, dy = np.minimum(dx, width - dx), np.minimum(dy, height - dy)
        dy_values, dy_index = np.unique(dy, return_inverse=True)
        dx_values, dx_index = np.unique(dx, return_inverse=True)
        squares = (0.75 if self.hexagonal else 1) * dy_values[:, None] ** 2 + dx_values**2
        rings = (dy_index * len(dx_values) + dx_index).astype(np.uint32)
        row, column = np.divmod(np.arange(self.unit_count), width)
        origin = (row % parity_count, height - 1 - row, width - 1 - column)
        keys = np.array([np.ravel_multi_index(origin, rings.shape), row * rings.shape[2] + column])
        return squares, rings.ravel(), keys.astype(np.uint32), width, self.gaussian

    @cached_property
    def factors(self) -> list[Lattice]:
        """Lattices whose neighbourhoods multiply to this one's, and are cheaper to smooth over.

        On a rectangle, exp(-(dy^2 + dx^2) / 2 width^2) is a column's Gaussian times a row's.
        """
        if self.hexagonal or not self.gaussian:
            return [self]
        return [Lattice(side, wrap=self.wrap) for side in self.shape]

    @property
    def positions(self) -> np.ndarray:
        """The (x, y) position of each unit, with shape (units, 2). Rows run along x."""
        row, column = np.divmod(np.arange(self.unit_count), self.column_count)
        if self.hexagonal:
            return np.column_stack([column + row % 2 / 2, row * np.sqrt(0.75)])
        return np.column_stack([column, row]).astype(float)

    def compute_distance(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        """Return the lattice distance between the unit indices `a` and `b`, which broadcast."""
        squares, rings, keys, _, _ = self.tables
        return np.sqrt(squares.take(rings[keys[0].take(a) + keys[1].take(b)]))

    def get_edges(self) -> np.ndarray:
        """Return the pairs of adjacent units, with shape (pairs, 2)."""
        height, width, unit = self.row_count, self.column_count, np.arange(self.unit_count)
        row, column = np.divmod(unit, width)
        pairs = []
        for dy, dx in product((-1, 0, 1), repeat=2):
            other = (row + dy) % height * width + (column + dx) % width
            adjacent = (unit < other) & (self.compute_distance(unit, other) <= 1)
            pairs.append(np.column_stack([unit, other])[adjacent])
        return np.unique(np.concatenate(pairs), axis=0)

    def compute_neighbourhood(self, winners: ArrayLike, width: ArrayLike) -> np.ndarray:
        """Return N(j, winner) for all units j on a new last axis. Width 0 selects the winner."""
        winners = np.asarray(winners, np.int64)
        if not is_in_range(winners.ravel(), self.unit_count):
            raise ValueError(f"winners must be from 0 to {self.unit_count - 1}, got {winners}")
        widths = np.empty(winners.shape)
        widths[...] = width
        result = compute_neighbourhoods(winners.ravel(), widths.ravel(), self.tables)
        return result.reshape(*widths.shape, self.unit_count)

    def compute_u_matrix(self, vectors: np.ndarray) -> np.ndarray:
        """Return each unit's mean distance to adjacent units in `vectors` (units, features)."""
        edges = self.get_edges()
        lengths = np.linalg.norm(vectors[edges[:, 0]] - vectors[edges[:, 1]], axis=1)
        total = np.bincount(edges.ravel(), lengths.repeat(2), self.unit_count)
        return total / np.bincount(edges.ravel(), minlength=self.unit_count).clip(1)


def adapt_shape(shape: tuple[int, int], topology: Topology, wrap: bool) -> int | tuple[int, int]:
    """Return the shape nearest to a default `shape` that `Lattice` accepts for the topology."""
    row_count, column_count = shape
    if topology in ("chain", "ring"):
        return row_count * column_count
    return (row_count + row_count % 2, column_count) if topology == "hexagonal" and wrap else shape
