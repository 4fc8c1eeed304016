import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.path import Path

import somrl
from somrl import plots


def get_cells(ax):
    """Return the centre and the value of each cell."""
    collection = ax.collections[0]
    centres = np.array([path.vertices[:-1].mean(axis=0) for path in collection.get_paths()])
    return centres, np.ma.filled(collection.get_array(), 0)


def test_component_plane_puts_prototypes_in_lattice_order(ax, points):
    som = somrl.SOM((3, 5), seed=0).fit(points)
    assert plots.component_plane(som, "b", ax, names="abc") is ax
    centres, values = get_cells(ax)
    np.testing.assert_allclose(centres[7], (2, -1))
    np.testing.assert_allclose(values, som.prototypes[:, 1])
    assert ax.get_title("left") == "b"


def test_hexagons_share_side_only_with_neighbours(ax, points):
    som = somrl.SOM((4, 3), lattice="hexagonal", seed=0).fit(points)
    plots.u_matrix(som, ax)
    corners = [set(map(tuple, path.vertices.round(6))) for path in ax.collections[0].get_paths()]
    touching = [[a, b] for a in range(12) for b in range(a + 1, 12) if corners[a] & corners[b]]
    assert touching == som.lattices[0].get_edges().tolist()
    np.testing.assert_allclose(get_cells(ax)[1], som.u_matrix().ravel())


@pytest.mark.parametrize("lattice", ["rectangular", "hexagonal"])
def test_hits_draws_sub_nets_inside_top_units(ax, points, lattice):
    som = somrl.HierarchicalSOM([(2, 3), 2, (2, 2)], [1, 1, 1], lattice=lattice, seed=0).fit(points)
    plots.hits(som, ax, states=points)
    plots.hits(som, ax, states=points, level=0)
    lowest, top = ax.collections
    for unit, cell in enumerate(lowest.get_paths()):
        assert Path.contains_points(top.get_paths()[unit // 8], cell.vertices).all()
    np.testing.assert_array_equal(get_cells(ax)[1], som.hits(points).ravel())
    np.testing.assert_array_equal(top.get_array(), som.hits(points).reshape(6, -1).sum(axis=1))


def test_component_planes_use_level_of_each_feature(points):
    som = somrl.HierarchicalSOM([(2, 3), 4], [(2, 0), (1,)], seed=0).fit(points)
    planes = plots.component_planes(som)
    pyplot.close(planes[0].figure)
    assert [len(get_cells(ax)[1]) for ax in planes] == [6, 24, 6]
    np.testing.assert_allclose(get_cells(planes[2])[1], som.level_prototypes(0)[0, :, 0])


def test_lattice_joins_neighbours_of_selected_map(ax, car_agent):
    plots.lattice(car_agent.task.env, ax, which=2, features=(1, 0))
    states, links, _, units = ax.collections
    prototypes = car_agent.task.env.prototypes[2, :, ::-1]
    np.testing.assert_allclose(units.get_offsets(), prototypes)
    np.testing.assert_allclose(
        states.get_offsets(), car_agent.task.indexer.reservoir.states[:, ::-1]
    )
    np.testing.assert_allclose(links.get_segments()[1], prototypes[[0, 5]])
    assert len(links.get_segments()) == 4 * 4 + 3 * 5
    assert (ax.get_xlabel(), ax.get_title("left")) == ("observation[1]", "Prototypes, map 2 of 3")


def test_lattice_plots_one_feature_against_unit_index(ax, points):
    som = somrl.SOM(6, lattice="ring", seed=0).fit(points[:, :1])
    _, links, wrapped_links, _ = plots.lattice(som, ax).collections
    assert len(links.get_segments()) == 5
    assert wrapped_links.get_segments()[0][:, 1].tolist() == [0, 5]


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [(False, [[(0, 0), (4, 0)]]), (True, [[(0, 0), (-1, 0)], [(5, 0), (4, 0)]])],
)
def test_path_wraps_around_lattice_edge(ax, points, wrap, expected):
    som = somrl.SOM((4, 5), wrap=wrap, seed=0).fit(points)
    plots.path(som, som.prototypes[[0, 4]], ax)
    np.testing.assert_allclose(ax.collections[1].get_segments(), expected)


def test_episode_matches_evaluate(ax):
    agent = somrl.QLearning(somrl.SOMObservation(gym.make("CartPole-v1"), maps=2), seed=0)
    observations = plots.episode(agent, gym.make("CartPole-v1"), seed=3)
    steps = somrl.evaluate(agent, gym.make("CartPole-v1"), 1, seed=3).lengths[0]
    assert len(plots.path(agent, observations, ax).collections[1].get_segments()) == steps


@pytest.mark.filterwarnings("error")
def test_plots_accept_data_frame_with_names_and_missing_values(ax, points):
    table = pd.DataFrame(points, columns=["a", "b", "c"])
    table.loc[::7, "b"] = np.nan
    som = somrl.ExtendedSOM([(3, 3)], [2], 1, seed=0).fit(table[["a", "b"]], table.c)
    planes = plots.component_planes(som, Figure().subplots(3))
    assert [plane.get_title("left") for plane in planes] == ["a", "b", "c"]
    assert plots.lattice(som, planes[0], features=("c", "a")).get_xlabel() == "c"
    assert get_cells(plots.hits(som, ax, states=table[["a", "b"]]))[1].sum() == len(table)
    assert len(plots.path(som, table[["a", "b"]][:5], ax).collections[-1].get_segments()) == 4
    with pytest.raises(ValueError, match="same order"):
        plots.hits(som, ax, states=table[["b", "a"]])


def test_labels_are_not_parsed_as_mathtext(ax, car_agent):
    plots.lattice(car_agent, ax, names=[r"$\nonsense$", "$a^$"])
    plots.policy(car_agent, ax.figure.add_subplot(), actions=["$^$", "_b", "c"])
    ax.figure.draw_without_rendering()
    assert ax.get_ylabel() == r"\$a^\$"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda agent, ax: plots.hits(agent, ax, which=3), "which=3"),
        (lambda agent, ax: plots.u_matrix(agent, ax, level=1), "level=1"),
        (lambda agent, ax: plots.lattice(agent, ax, features=(0, 0)), "two different"),
        (lambda agent, ax: plots.lattice(agent, ax, features=(0, "speed")), "speed"),
        (lambda agent, ax: plots.lattice(agent, ax, names=["one"]), "2 features, but 1"),
        (lambda agent, ax: plots.lattice("car", ax), "expected an agent"),
        (lambda agent, ax: plots.path(agent, [], ax), "at least one"),
        (lambda agent, ax: plots.value(agent.task.env, ax), "only an agent"),
        (lambda agent, ax: plots.u_matrix(somrl.SOM(3), ax), "not fitted"),
        (lambda agent, ax: plots.hits(somrl.SOM(3).fit([[0], [1]]), ax), "`states`"),
        (lambda agent, ax: plots.classes(agent, [[0, 0]], [1, 2], ax), "1 states, but labels"),
        (lambda agent, ax: plots.classes(agent, np.zeros((99, 2)), range(99), ax), "not 99"),
        (
            lambda agent, ax: plots.clusters(agent, 21, ax),
            "count=21 exceeds the number of units, 20",
        ),
        (lambda agent, ax: plots.super_net(agent, ax), "24 sensors"),
        (lambda agent, ax: plots.sub_net(agent, 0, ax), "two levels"),
        (lambda agent, ax: plots.episode(agent, agent.task.env), "without SOMObservation"),
        (lambda agent, ax: plots.Growth().animate(ax), "no generation"),
    ],
)
def test_plots_reject_invalid_arguments(ax, car_agent, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(car_agent, ax)
