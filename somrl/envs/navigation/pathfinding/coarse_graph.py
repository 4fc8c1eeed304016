"""A coarse graph of a large planning grid, which limits a path search to a band of nodes."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

BLOCK_SIZE = 32  # nodes per side
MAX_EDGE_HOPS = 3  # patches up to this far apart share an edge, so a route can run at any angle
BAND_RADIUS = 2  # patches on each side of the route


class CoarseGraph:
    """A graph of patches: the connected components of free nodes within each square block.

    Two nodes are connected exactly when their patches are, so a band always contains a path.

    Args:
        is_free: Whether each node of the planning grid is free. Shape (rows, columns).
    """

    def __init__(self, is_free: np.ndarray) -> None:
        # Blocked lines between the blocks let one pass label them all.
        rows, columns = (np.arange(size) * (BLOCK_SIZE + 1) // BLOCK_SIZE for size in is_free.shape)
        separated = np.zeros((rows[-1] + 1, columns[-1] + 1), bool)
        separated[np.ix_(rows, columns)] = is_free
        labels, count = ndimage.label(separated)
        labels = labels[np.ix_(rows, columns)]
        self._labels, count = labels.ravel(), count + 1  # patch 0 holds the blocked nodes

        nodes = np.flatnonzero(is_free)
        patches, ones = self._labels[nodes], np.ones(len(nodes), bool)
        self._members = sparse.csr_array((ones, (patches, nodes)), (count, labels.size))
        sizes = np.diff(self._members.indptr).clip(1)
        y, x = (np.bincount(patches, index) / sizes for index in np.divmod(nodes, labels.shape[1]))

        borders = [
            (grid[BLOCK_SIZE - 1 : -1 : BLOCK_SIZE].ravel(), grid[BLOCK_SIZE::BLOCK_SIZE].ravel())
            for grid in (labels, labels.T)
        ]
        pairs = np.hstack(borders)
        pairs = pairs[:, pairs.all(axis=0)]
        adjacency = sparse.csr_array((np.ones(pairs.shape[1], bool), pairs), (count, count))
        self._adjacency = adjacency + adjacency.T + sparse.eye_array(count, dtype=bool)
        source, target = sparse.linalg.matrix_power(self._adjacency, MAX_EDGE_HOPS).nonzero()
        lengths = np.hypot(x[source] - x[target], y[source] - y[target]) + 1  # 0 would be no edge
        self._edges = sparse.csr_array((lengths, (source, target)), (count, count))

    def find_band(self, start: int, goal: int) -> np.ndarray:
        """Return the nodes near the shortest route between two free nodes."""
        _, parents = dijkstra(self._edges, indices=self._labels[goal], return_predecessors=True)
        in_band, patch = np.zeros(len(parents), bool), self._labels[start]
        while patch >= 0:
            in_band[patch], patch = True, parents[patch]
        for _ in range(BAND_RADIUS):
            in_band = self._adjacency @ in_band
        return self._members[np.flatnonzero(in_band)].indices
