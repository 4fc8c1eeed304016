import copy
import pickle

import numpy as np
import pytest
import reference_kernels
from hypothesis import given
from hypothesis import strategies as st

from somrl.som.codebook import Codebook
from somrl.som.lattice import Lattice

SAMPLES = np.random.default_rng(0).normal(size=(3000, 5))


def make_codebook(shape, feature_count=5, map_count=3, seed=0):
    """Return maps with random prototypes, each of which ignores some features."""
    rng = np.random.default_rng(seed)
    codebook = Codebook(map_count, [Lattice(shape)], [range(feature_count)])
    codebook.prototypes = rng.normal(size=codebook.shape)
    codebook.levels[0].metric[...] = rng.choice([0, 0.25, 1, 4], (map_count, feature_count))
    return codebook


@given(
    st.integers(1, 300),
    st.sampled_from([1, 2, 5, 64, 65, 150]),
    st.integers(0, 1000),
    st.booleans(),
)
def test_find_winners_matches_brute_force(unit_count, feature_count, seed, is_binary):
    codebook = make_codebook(unit_count, feature_count, seed=seed)
    if is_binary:
        codebook.levels[0].metric[...] = codebook.levels[0].metric > 0
    samples = np.random.default_rng(seed).normal(size=(37, feature_count))
    maps = list(zip(codebook.prototypes, np.sqrt(codebook.levels[0].metric), strict=True))
    expected = [
        [reference_kernels.find_winner(w * stretch, x * stretch) for w, stretch in maps]
        for x in samples
    ]
    assert codebook.find_winners(samples).tolist() == expected


@pytest.mark.parametrize("unit_count", [1, 7, 49, 100, 256])
def test_find_winners_breaks_ties_by_index_and_ignores_padding(unit_count):
    codebook = Codebook(1, [Lattice(unit_count)], [range(2)])
    assert not codebook.find_winners(np.array([[0, 0], [1e300, 1e300], [-1e300, 1e30]])).any()
    codebook.levels[0].weights[...] = np.nan
    assert codebook.find_winners(np.zeros((1, 2))).item() < unit_count


@pytest.mark.parametrize("shape", [(7, 7), (23, 1), (21, 13)])
def test_learn_online_matches_reference_for_each_map(shape):
    codebook, rng = make_codebook(shape), np.random.default_rng(1)
    codebook.levels[0].metric[...] = 1
    initial, order = codebook.prototypes, rng.integers(len(SAMPLES), size=(40, 3))
    rates, widths = np.linspace(0.5, 0.1, 40), np.linspace(2, 0, 40)
    codebook.learn_online(SAMPLES, order, rates, [widths])
    for m in range(3):
        distances = reference_kernels.compute_lattice_distances(shape)
        expected = reference_kernels.learn_online(
            initial[m], SAMPLES[order[:, m]], distances, rates, widths
        )
        np.testing.assert_allclose(codebook.prototypes[m], expected, atol=1e-5)


def test_learn_online_is_independent_of_block_size(monkeypatch):
    def learn_prototypes():
        codebook = Codebook(2, [Lattice((3, 3)), Lattice(4)], [[0, 1, 2], [3, 4]])
        codebook.prototypes = SAMPLES[:72].reshape(codebook.shape)
        schedule = np.linspace(1, 0.1, 50)
        codebook.learn_online(SAMPLES, np.arange(100).reshape(50, 2), schedule / 2, [schedule] * 2)
        return codebook.prototypes

    expected = learn_prototypes()
    monkeypatch.setattr("somrl.som.codebook.MAX_BUFFER_SIZE", 130)
    np.testing.assert_array_equal(learn_prototypes(), expected)


def test_state_excludes_padding_and_copies_are_independent():
    codebook, restored = make_codebook((7, 7)), make_codebook((7, 7), seed=1)
    assert codebook.get_state()["levels"][0]["weights"].shape == (3, 1, 5, 49)
    restored.set_state(codebook.get_state())
    for duplicate in restored, copy.deepcopy(codebook), pickle.loads(pickle.dumps(codebook)):
        np.testing.assert_array_equal(
            duplicate.find_winners(SAMPLES), codebook.find_winners(SAMPLES)
        )
        duplicate.levels[0].weights[...] = 0
        assert not duplicate.find_winners(SAMPLES).any()
    with pytest.raises(ValueError, match="weights has shape"):
        make_codebook((5, 10)).set_state(codebook.get_state())
