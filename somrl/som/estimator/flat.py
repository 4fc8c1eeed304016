"""The standard Kohonen map."""

from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from somrl.common.settings import Shape
from somrl.som.codebook import Codebook
from somrl.som.estimator.base import BaseSOM
from somrl.som.estimator.state import FitState
from somrl.som.lattice import Lattice


class SOM(BaseSOM):
    """A self-organising map with one lattice. `BaseSOM` has the other settings and methods.

    Attributes:
        shape: (rows, columns), or one number for a chain or a ring.

    Examples:
        >>> points = np.random.default_rng(0).random((2000, 2))
        >>> som = SOM((6, 8), seed=0).fit(points)
        >>> som.prototypes.shape, som.quantisation_error(points) < 0.07
        ((48, 2), True)
    """

    shape: Shape = field(default=(10, 10), kw_only=False)

    def _make_lattices(self) -> list[Lattice]:
        return [Lattice(self.shape, self.lattice, self.wrap, self.neighbourhood)]

    def _make_state(self, feature_count: int, seed: int) -> FitState:
        return FitState(Codebook(1, self.lattices, [range(feature_count)]), seed)

    def topographic_error(self, X: ArrayLike) -> float:
        """Measure how well the map preserves the topology of the data.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            The fraction of samples whose two nearest units are not adjacent, even diagonally.
        """
        nearest = self.fit_state.codebook.find_two_nearest(self.validate_samples(X))
        return float(np.mean(self.lattices[0].compute_distance(*nearest) > 1.5))

    def u_matrix(self) -> np.ndarray:
        """Compute each unit's mean distance to the prototypes of adjacent units.

        Returns:
            Distances in scaled units, in the shape of the lattice.
        """
        level = self.fit_state.codebook.levels[0]
        vectors = level.vectors[0, 0] * level.metric[0]
        return level.lattice.compute_u_matrix(vectors).reshape(level.lattice.shape)
