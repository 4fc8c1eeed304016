"""Ward clustering of prototypes, constrained to clusters that are connected on the lattice."""

from functools import reduce

import numpy as np
from scipy import sparse
lazy from sklearn.cluster import AgglomerativeClustering

from somrl.common.settings import Count, validate_value
from somrl.som.codebook import Codebook
from somrl.som.lattice import Lattice


def cluster_units(
    codebook: Codebook, count: int, map_index: int = 0, level: int = -1
) -> np.ndarray:
    """Return the cluster label of each unit of one level, numbered in order of first occurrence.

    Distances use the map's metric, and only adjacent clusters merge. A sub-unit is adjacent to its
    neighbours, and to the unit at the same position in each neighbouring sub-net.
    """
    levels = [*codebook.levels[:level], codebook.levels[level]]
    adjacency = reduce(sparse.kronsum, [_make_adjacency(level.lattice) for level in levels[::-1]])
    unit_count = adjacency.shape[0]
    if (count := validate_value("count", count, Count)) > unit_count:
        raise ValueError(f"{count=} exceeds the number of units, {unit_count}")
    if count == 1:
        return np.zeros(unit_count, int)
    parts = [level.vectors[map_index] * np.sqrt(level.metric[map_index]) for level in levels]
    parts = [np.concatenate(nets) for nets in parts]
    vectors = np.hstack([part.repeat(unit_count // len(part), axis=0) for part in parts])
    labels = AgglomerativeClustering(count, connectivity=adjacency).fit_predict(vectors)
    _, first_units = np.unique(labels, return_index=True)
    return np.unique(first_units[labels], return_inverse=True)[1]


def _make_adjacency(lattice: Lattice) -> sparse.coo_array:
    edges = lattice.get_edges()
    return sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (lattice.unit_count,) * 2)
