import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

from somrl import SOM, HierarchicalSOM


def set_prototypes(som, prototypes):
    prototypes = np.array(prototypes, float).reshape(som.units, -1)
    return som.set_params(init=prototypes, rate=0, scale=False).fit(prototypes)


def test_clusters_merge_only_if_adjacent():
    prototypes = [0, 1, 10, 11, 0.5]
    assert set_prototypes(SOM(5), prototypes).clusters(3).tolist() == [0, 0, 1, 1, 2]
    assert set_prototypes(SOM(5, wrap=True), prototypes).clusters(2).tolist() == [0, 0, 1, 1, 0]


@given(st.sampled_from(["rectangular", "hexagonal"]), st.booleans(), st.integers(1, 20))
def test_clusters_are_connected(lattice, wrap, count):
    prototypes = np.random.default_rng(count).random((20, 3))
    som = set_prototypes(SOM((4, 5), lattice=lattice, wrap=wrap), prototypes)
    labels, units = som.clusters(count), np.arange(20)
    adjacency = (som.lattices[0].compute_distance(units[:, None], units) <= 1) & (
        labels[:, None] == labels
    )
    assert connected_components(adjacency)[0] == len(set(labels)) == count


def test_clusters_of_hierarchy_use_requested_level():
    prototypes = [(top, bottom) for top in (0, 1, 5) for bottom in (0, 100)]
    som = set_prototypes(HierarchicalSOM([3, 2], [1, 1]), prototypes)
    assert som.clusters(2).tolist() == [0, 1, 0, 1, 0, 1]
    assert som.clusters(2, level=0).tolist() == [0, 0, 0, 0, 1, 1]


def test_clusters_recover_wine_cultivars():
    X, y = load_wine(return_X_y=True)
    maps = [SOM((6, 8), seed=seed).fit(X) for seed in range(5)]
    assert np.median([adjusted_rand_score(y, som.clusters(3)[som.labels_]) for som in maps]) > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([0], "count=0"), ([4], "count=4 exceeds the number of units, 3"), ([2, 1], "level=1")],
)
def test_clusters_error_names_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        set_prototypes(SOM(3), [0, 1, 2]).clusters(*arguments)
