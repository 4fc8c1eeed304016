import numpy as np
import pandas as pd
import pytest

import somrl
from somrl import plots


def make_fixed_som(prototypes, shape, **settings):
    prototypes = np.array(prototypes, float)[:, None]
    return somrl.SOM(shape, init=prototypes, rate=0, **settings).fit(prototypes)


def compute_area(path):
    (x, y), (next_x, next_y) = path.vertices[:-1].T, path.vertices[1:].T
    return abs(np.sum(x * next_y - y * next_x)) / 2


@pytest.mark.parametrize("missing_label", [None, np.nan, pd.NA])
def test_classes_draws_pie_in_each_unit(ax, missing_label):
    labels = pd.Series(["b", "a", "b", "b", "a", missing_label], dtype=object, name="species")
    plots.classes(make_fixed_som([0, 1, 2], 3), [[0], [0], [0], [0], [2], [1]], labels, ax)
    wedges, legend = ax.collections[1], ax.get_legend()
    paths = wedges.get_paths()
    assert [path.vertices[0].tolist() for path in paths] == [[0, 0], [0, 0], [2, 0]]
    assert compute_area(paths[1]) / compute_area(paths[0]) == pytest.approx(3, rel=0.01)
    assert compute_area(paths[2]) < compute_area(paths[0]) + compute_area(paths[1])
    a, b = (patch.get_facecolor() for patch in legend.get_patches())
    np.testing.assert_allclose(wedges.get_facecolor(), [a, b, a])
    assert [text.get_text() for text in (legend.get_title(), *legend.texts)] == [
        "species",
        "a",
        "b",
    ]


def test_classes_writes_labels_when_there_are_many(ax):
    plots.classes(make_fixed_som(range(12), 12), np.arange(12)[:, None], np.arange(12)[::-1], ax)
    assert [text.get_text() for text in ax.texts] == [str(11 - unit) for unit in range(12)]


def get_border_midpoints(ax):
    midpoints = ax.patches[0].get_path().vertices.reshape(-1, 2, 2).mean(axis=1)
    return np.unique(midpoints.round(6), axis=0)


@pytest.mark.parametrize("lattice", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("count", [1, 4])
def test_clusters_draws_borders_exactly_between_clusters(ax, points, lattice, count):
    som = somrl.SOM((5, 6), lattice=lattice, seed=0).fit(points)
    plots.clusters(som, count, ax)
    labels, edges = som.clusters(count), som.lattices[0].get_edges()
    border_edges = edges[labels[edges[:, 0]] != labels[edges[:, 1]]]
    expected = (som.lattices[0].positions[border_edges].mean(axis=1) * (1, -1)).round(6)
    np.testing.assert_allclose(get_border_midpoints(ax), np.unique(expected, axis=0), atol=1e-5)
    colours = np.unique(ax.collections[0].get_facecolor(), axis=0, return_inverse=True)[1]
    assert len(set(zip(colours, labels, strict=True))) == len(set(colours)) == count
    ax.figure.draw_without_rendering()


def test_borders_appear_at_both_edges_of_wrapped_lattice(ax):
    som = make_fixed_som([0, 0, 9, 9], 4, wrap=True)
    plots.borders(som, 2, plots.u_matrix(som, ax))
    assert get_border_midpoints(ax)[:, 0].tolist() == [-0.5, 1.5, 3.5]


def test_clusters_accepts_agent(ax, car_agent):
    assert len(plots.clusters(car_agent, 3, ax, which=1).texts) == 3
