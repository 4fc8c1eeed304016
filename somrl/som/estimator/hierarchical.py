"""A map in which each unit has its own sub-map."""

from collections.abc import Sequence
from dataclasses import field
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from somrl.common.settings import Count, Shape
from somrl.som.codebook import Codebook
from somrl.som.estimator.base import BaseSOM
from somrl.som.estimator.state import FitState
from somrl.som.lattice import Lattice

FeatureIndices = Annotated[tuple[int, ...], Field(min_length=1)]


class HierarchicalSOM(BaseSOM):
    """A tree of maps, in which each level searches its own part of the input.

    The first part selects a unit of the super-net, the second part a unit of that unit's sub-net,
    and so on. Sub-unit j of super-unit i learns with both neighbourhoods,

        w_ij += rate N(i, super-winner) N(j, sub-winner) (x_2 - w_ij),

    so neighbouring super-units have similar sub-nets. `BaseSOM` has the other settings and methods.

    Attributes:
        shapes: The lattice shape of each level, from the top.
        parts: For each level, the indices of its features, or a number of consecutive features.

    Examples:
        >>> points = np.random.default_rng(0).random((500, 26))
        >>> som = HierarchicalSOM([(4, 6), 10], parts=[24, 2], seed=0).fit(points)
        >>> som.units, som.level_prototypes(1).shape
        (240, (24, 10, 2))
    """

    shapes: Annotated[tuple[Shape, ...], Field(min_length=1)] = field(kw_only=False)
    parts: tuple[Count | FeatureIndices, ...] = field(kw_only=False)

    def _make_lattices(self) -> list[Lattice]:
        if len(self.shapes) != len(self.parts):
            raise ValueError(f"shapes={self.shapes} and parts={self.parts} must have equal length")
        options = self.lattice, self.wrap, self.neighbourhood
        return [Lattice(shape, *options) for shape in self.shapes]

    def _make_state(self, feature_count: int, seed: int) -> FitState:
        return FitState(Codebook(1, self.lattices, self._split_columns(feature_count)), seed)

    def _split_columns(self, feature_count: int) -> list[Sequence[int]]:
        """Return the feature indices of each level."""
        columns: list[Sequence[int]] = []
        total = 0
        for part in self.parts:
            columns.append(range(total, total + part) if isinstance(part, int) else part)
            total += len(columns[-1])
        if total != feature_count:
            raise ValueError(f"parts covers {total} features, but X has {feature_count} feature(s)")
        return columns

    def path(self, X: ArrayLike) -> np.ndarray:
        """Find each sample's winner at every level.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            Unit indices within each level's net, with shape (samples, levels).
        """
        unit_counts = [lattice.unit_count for lattice in self.lattices]
        return np.column_stack(np.unravel_index(self.predict(X), unit_counts))

    def level_prototypes(self, depth: int) -> np.ndarray:
        """Return the prototypes of one level.

        Args:
            depth: The index of the level, with 0 for the top.

        Returns:
            Prototypes in data units, with shape (nets, units per net, features of this level).
        """
        codebook = self.fit_state.codebook
        level = codebook.levels[depth]
        centre, gain = codebook.scaling[:, level.columns]
        return level.vectors[0] / gain + centre

    def part_errors(self, X: ArrayLike) -> list[float]:
        """Compute the quantisation error of each level on its own features.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            One mean distance per level, in data units.
        """
        residuals = self._compute_residuals(X)
        parts = [residuals[:, level.columns] for level in self.fit_state.codebook.levels]
        return [float(np.linalg.norm(part, axis=1).mean()) for part in parts]
