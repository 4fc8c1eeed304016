import numpy as np
import pytest
import reference_kernels

import somrl
from somrl import HierarchicalSOM

SHAPES, PARTS = [(2, 3), (4,), (2,)], [[3, 0], [1], [2, 4]]
DISTANCES = [reference_kernels.compute_lattice_distances(shape) for shape in SHAPES]
SAMPLES = np.random.default_rng(0).normal(size=(80, 5))
INITIAL = np.random.default_rng(1).normal(size=(48, 5))


def make_som(rate=0.3):
    return HierarchicalSOM(SHAPES, PARTS, init=INITIAL, rate=rate, width=0.8, scale=False)


def get_initial_levels():
    untrained = make_som(rate=0).partial_fit(SAMPLES[0])
    return [untrained.level_prototypes(depth) for depth in range(3)]


def test_online_rule_matches_reference():
    levels, som = get_initial_levels(), make_som().partial_fit(SAMPLES)
    for x in SAMPLES:
        neighbourhoods = reference_kernels.compute_level_neighbourhoods(
            levels, PARTS, DISTANCES, x, 0.8
        )
        for weights, part, neighbourhood in zip(levels, PARTS, neighbourhoods, strict=True):
            weights += 0.3 * neighbourhood[..., None] * (x[part] - weights)
    for depth, expected in enumerate(levels):
        np.testing.assert_allclose(som.level_prototypes(depth), expected, atol=1e-5)


def test_batch_rule_matches_reference():
    levels, som = get_initial_levels(), make_som(rate=None).fit(SAMPLES, epochs=1)
    by_sample = [
        reference_kernels.compute_level_neighbourhoods(levels, PARTS, DISTANCES, x, 0.8)
        for x in SAMPLES
    ]
    for depth, part in enumerate(PARTS):
        neighbourhoods = np.array([by_level[depth] for by_level in by_sample])
        expected = (
            np.einsum("knu,kf->nuf", neighbourhoods, SAMPLES[:, part])
            / neighbourhoods.sum(axis=0)[..., None]
        )
        np.testing.assert_allclose(som.level_prototypes(depth), expected, atol=1e-5)


def test_path_selects_sub_net_by_first_part_only():
    initial = np.array([[0, 0], [0, 1], [1, 100], [1, 200]], float)
    som = HierarchicalSOM([2, 2], [1, 1], init=initial, rate=0, scale=False).partial_fit([0, 0])
    assert som.path([[0.4, 200], [0.6, 0]]).tolist() == [[0, 1], [1, 0]]
    assert som.part_errors([[0.25, 3]]) == [0.25, 2]


def test_partial_fit_resumes_exactly_after_save(tmp_path):
    HierarchicalSOM(SHAPES, PARTS, seed=0).partial_fit(SAMPLES[:37]).save(tmp_path / "map")
    resumed = somrl.load(tmp_path / "map").partial_fit(SAMPLES[37:])
    expected = HierarchicalSOM(SHAPES, PARTS, seed=0).partial_fit(SAMPLES)
    np.testing.assert_array_equal(resumed.prototypes, expected.prototypes)


@pytest.mark.parametrize(
    ("parts", "message"), [([2, 2], "covers 4 features"), ([[0, 1], [1, 2, 3]], "exactly once")]
)
def test_parts_must_partition_features(parts, message):
    with pytest.raises(ValueError, match=message):
        HierarchicalSOM([2, 2], parts).fit(SAMPLES)
