"""Prototype quantisers without a neighbourhood function, as baselines for the maps."""

import warnings

import numpy as np
lazy from sklearn import cluster, exceptions

from somrl.common.settings import NonNegative
from somrl.quantisers.ensemble import PrototypeEnsemble
from somrl.som.initialisation import initialise_prototypes


class RandomPrototypes(PrototypeEnsemble):
    """Uses visited states as prototypes, resampled in each generation.

    Attributes:
        rarity: As in `PrototypeEnsemble`, which has the other settings. The default is positive,
            because the prototypes would otherwise concentrate where the agent spends most steps.
    """

    rarity: NonNegative = 0.5

    def fit(self, states: np.ndarray) -> None:
        states = self.subsample_states(self.rescale(states))
        if self.generation == 0:
            initialise_prototypes(self.codebook, "sample", states, self.rng)
        else:
            self.codebook.prototypes = states[self.sample_indices(states, self.units).T]


class KMeans(PrototypeEnsemble):
    """Fits each map with scikit-learn's k-means, starting from the previous generation's centres.

    It has the settings of `PrototypeEnsemble`, except for `hierarchy`.
    """

    def setup(self) -> tuple[int, int]:
        if self.hierarchy:
            raise ValueError(f"k-means does not support levels, got hierarchy={self.hierarchy}")
        return super().setup()

    def fit(self, states: np.ndarray) -> None:
        states = self.subsample_states(self.rescale(states))
        states = np.resize(states, (max(len(states), self.units), self.layout.size))
        level, scaled = self.codebook.levels[0], self.codebook.scale(states)
        sample_weights = self.compute_sample_weights(states) if self.generation else None
        for map_index, centres in enumerate(level.vectors[:, 0]):
            # The floor ensures that features with metric 0 are still learnt, as in the maps.
            stretch = np.sqrt(level.metric[map_index]).clip(1e-4)
            init = centres * stretch if self.generation else "k-means++"
            seed = int(self.rng.integers(2**31))
            model = cluster.KMeans(self.units, init=init, n_init=1, max_iter=10, random_state=seed)
            with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
                weights = None if sample_weights is None else sample_weights[:, map_index]
                model.fit(scaled * stretch, sample_weight=weights)
            centres[...] = model.cluster_centers_ / stretch
