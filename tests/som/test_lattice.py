import numpy as np
import pytest
import reference_kernels
from hypothesis import given
from hypothesis import strategies as st

from somrl.som import Lattice


@given(st.integers(1, 4), st.integers(1, 7), st.booleans(), st.booleans())
def test_distances_and_edges_match_reference(half_row_count, column_count, hexagonal, wrap):
    shape = (2 * half_row_count - (not (hexagonal and wrap)), column_count)
    lattice = Lattice(shape, "hexagonal" if hexagonal else "rectangular", wrap)
    units = np.arange(lattice.unit_count)
    expected = reference_kernels.compute_lattice_distances(shape, hexagonal, wrap)
    np.testing.assert_allclose(
        lattice.compute_distance(units[:, None], units), expected, atol=1e-12
    )
    assert lattice.get_edges().tolist() == np.argwhere(np.triu(np.isclose(expected, 1))).tolist()


def test_positions_are_row_major():
    assert Lattice((3, 5)).positions[7].tolist() == [2, 1]


def test_ring_joins_ends_of_chain():
    assert Lattice(6, "chain").compute_distance(0, 5) == 5
    assert Lattice(6, "ring").compute_distance(0, 5) == 1


def test_neighbourhood_matches_hand_calculation():
    gaussian, top_hat = Lattice(4), Lattice(4, neighbourhood="top-hat")
    np.testing.assert_allclose(
        gaussian.compute_neighbourhood(1, 2.0), np.exp(-np.array([1, 0, 1, 4]) / 8)
    )
    assert top_hat.compute_neighbourhood(0, 2.0).tolist() == [1, 1, 1, 0]
    for lattice in (gaussian, top_hat):
        assert lattice.compute_neighbourhood(2, 0.0).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((3, 3), "ring"), "one dimension"),
        (((3, 4), "hexagonal", True), "even rows"),
        (((10**5, 10**5),), "limit"),
    ],
)
def test_lattice_rejects_invalid_shape(arguments, message):
    with pytest.raises(ValueError, match=message):
        Lattice(*arguments)
