import numpy as np
import pytest
from gymnasium.spaces import Box

from somrl.common.flattening import Layout
from somrl.quantisers import Grid, TileCoding

SQUARE, PLANE = Layout(Box(0, 1, (2,))), Layout(Box(-np.inf, np.inf, (2,)))
STATES = np.random.default_rng(0).random((3000, 2))


def test_grid_uses_bounds_of_space():
    grid = Grid(SQUARE, bins=4)
    grid.begin_generation(STATES / 2)
    indices = grid.encode(np.array([[0, 0], [0.3, 0.8], [1, 1], [-5, 9]]))
    assert indices.ravel().tolist() == [0, 7, 15, 3]
    assert grid.locate(STATES)[0, 7].tolist() == [0.375, 0.875]
    grid.begin_generation(STATES)
    assert grid.generation == 1  # the cells are unchanged, so there is no table transfer


def test_grid_estimates_infinite_bounds_from_data():
    grid = Grid(PLANE, bins=2)
    grid.begin_generation(1000 + STATES)
    np.testing.assert_allclose(np.bincount(grid.encode(1000 + STATES).ravel()), 750, rtol=0.1)


def test_nearby_states_share_more_tiles():
    indices = TileCoding(SQUARE, bins=4).encode(
        np.array([[0.4, 0.4], [0.4 + 1 / 16, 0.4], [0.7, 0.4]])
    )
    assert (indices == indices[0]).sum(axis=1).tolist() == [16, 12, 0]


def test_tile_hashing_is_uniform():
    tiles = TileCoding(Layout(Box(0, 1, (40,))), max_units=64)
    hits = np.bincount(tiles.encode(np.random.default_rng(0).random((2000, 40))).ravel())
    assert len(hits) == 64
    np.testing.assert_allclose(hits, 500, rtol=0.25)


def test_oversized_grid_error_reports_cell_count():
    with pytest.raises(ValueError, match="1,000,000,000,000 cells"):
        Grid(Layout(Box(0, 1, (12,))), bins=10)
