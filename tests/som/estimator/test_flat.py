import tracemalloc

import numpy as np
import pytest
import reference_kernels
from hypothesis import given
from hypothesis import strategies as st
from minisom import MiniSom
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import somrl
from somrl import SOM

POINTS = np.random.default_rng(0).random((3000, 2))
LATTICE_SETTINGS = st.fixed_dictionaries(
    {
        "shape": st.sampled_from([(7,), (2, 5), (4, 3)]),
        "lattice": st.sampled_from(["rectangular", "hexagonal"]),
        "wrap": st.booleans(),
        "neighbourhood": st.sampled_from(["gaussian", "top-hat"]),
    }
)


def make_som(prototypes, shape=None):
    """Return a fitted map with the given prototypes."""
    prototypes = np.array(prototypes, float)
    som = SOM(shape or len(prototypes), init=prototypes, rate=0, scale=False)
    return som.partial_fit(prototypes[0])


def make_problem(settings, seed):
    rng = np.random.default_rng(seed)
    hexagonal = settings["lattice"] == "hexagonal"
    distances = reference_kernels.compute_lattice_distances(
        settings["shape"], hexagonal, settings["wrap"]
    )
    return rng.normal(size=(len(distances), 3)), rng.normal(size=(60, 3)), distances


def test_online_step_matches_hand_calculation():
    som = SOM(3, init=np.array([[0.0], [1], [2]]), rate=0.5, width=1, scale=False)
    expected = [0 - 0.5 * 1, 1 - 0.5 * np.exp(-0.5) * 2, 2 - 0.5 * np.exp(-2) * 3]
    np.testing.assert_allclose(som.partial_fit([-1]).prototypes[:, 0], expected, rtol=1e-6)


@given(LATTICE_SETTINGS, st.integers(0, 1000))
def test_online_rule_matches_reference(settings, seed):
    initial, samples, distances = make_problem(settings, seed)
    schedules = {"rate": (0.5, 0), "width": (2, 0), "decay": "linear", "steps": 50}
    som = SOM(**settings, **schedules, init=initial, scale=False).partial_fit(samples)
    remaining = (1 - np.arange(60) / 50).clip(0)
    expected = reference_kernels.learn_online(
        initial, samples, distances, 0.5 * remaining, 2 * remaining, som.neighbourhood
    )
    np.testing.assert_allclose(som.prototypes, expected, atol=1e-4)


@given(LATTICE_SETTINGS, st.integers(0, 1000), st.sampled_from([0, 0.4, 1, 2.5]))
def test_batch_rule_matches_reference(settings, seed, width):
    initial, samples, distances = make_problem(settings, seed)
    som = SOM(**settings, width=width, init=initial, scale=False).fit(samples, epochs=1)
    expected = reference_kernels.learn_batch(initial, samples, distances, width, som.neighbourhood)
    np.testing.assert_allclose(som.prototypes, expected, atol=1e-5)


def test_online_rule_and_metrics_match_minisom():
    samples = np.random.default_rng(1).normal(size=(1500, 4))
    minisom_map = MiniSom(4, 6, 4, sigma=1.5, learning_rate=0.3, random_seed=0)
    schedules = {"rate": (0.3, 0.1), "width": (1.5, 0.5), "decay": "inverse-time", "steps": 1500}
    som = SOM((4, 6), **schedules, init=minisom_map.get_weights().copy(), scale=False)
    minisom_map.train(samples, 1500)
    som.partial_fit(samples)
    np.testing.assert_allclose(som.prototypes, minisom_map.get_weights().reshape(24, 4), atol=1e-4)
    assert som.quantisation_error(samples) == pytest.approx(minisom_map.quantization_error(samples))
    assert som.topographic_error(samples) == pytest.approx(minisom_map.topographic_error(samples))
    np.testing.assert_array_equal(som.hits(samples), minisom_map.activation_response(samples))


@given(st.integers(0, 1000), st.integers(1, 70), st.integers(1, 20))
def test_predict_matches_brute_force_for_single_and_batch(seed, unit_count, feature_count):
    rng = np.random.default_rng(seed)
    som, samples = (
        make_som(rng.normal(size=(unit_count, feature_count))),
        rng.normal(size=(20, feature_count)),
    )
    expected = [reference_kernels.find_winner(som.prototypes, x) for x in samples]
    assert som.predict(samples).tolist() == [som.predict(x).item() for x in samples] == expected


def test_predict_resolves_small_differences_and_breaks_ties_by_index():
    som = make_som([[0], [1 + 2**-22], [-1]])
    assert som.predict([[-0.5], [0.5], [0.5 + 2**-22]]).tolist() == [0, 0, 1]


def test_metrics_match_hand_calculation():
    assert make_som([[0, 0]]).quantisation_error([[3, 4], [0, 0]]) == 2.5
    folded = make_som([[0], [10], [1]])
    assert folded.topographic_error([[0.2], [9]]) == 0.5
    assert folded.u_matrix().tolist() == [10, 9.5, 9]
    assert folded.hits([[0], [0], [9]]).tolist() == [2, 1, 0]


@pytest.mark.parametrize("rule", ["fit", "partial_fit"])
@pytest.mark.parametrize("init", ["random", "sample", "pca"])
def test_training_orders_the_map(rule, init):
    chain = getattr(SOM(15, init=init, seed=0), rule)(POINTS[:, :1])
    assert len(set(np.sign(np.diff(chain.prototypes[:, 0])))) == 1
    plane = getattr(SOM((6, 8), init=init, seed=0), rule)(POINTS)
    assert plane.topographic_error(POINTS) < 0.03
    assert plane.quantisation_error(POINTS) < 0.065  # a square grid gives 0.055


@pytest.mark.parametrize("rule", ["fit", "partial_fit"])
def test_unit_density_follows_sample_density(rule):
    rng = np.random.default_rng(0)
    samples = rng.random((20_000, 1)) + (rng.random((20_000, 1)) < 0.1)  # 9 in 10 are below 1
    som = getattr(SOM(40, seed=0), rule)(samples)
    # Theory gives a density of units between p^(1/3) and p: 68% to 90% of them.
    assert 0.66 < np.mean(som.prototypes < 1) < 0.92


@pytest.mark.parametrize("rule", ["fit", "partial_fit"])
def test_training_is_invariant_to_scale_offset_and_constants(rule):
    original = np.column_stack([POINTS, np.zeros(len(POINTS))])
    transformed = original * [1e-8, 1, 1] + [0, 1e6, 0.1]
    first, second = (getattr(SOM((5, 5), seed=0), rule)(X) for X in (original, transformed))
    assert np.mean(first.predict(original) == second.predict(transformed)) > 0.99
    np.testing.assert_allclose(
        (second.prototypes - [0, 1e6, 0.1]) / [1e-8, 1, 1], first.prototypes, atol=0.01
    )


@pytest.mark.parametrize("split", [1, 3, 512, 700, 1024, 1025, 2500])
def test_partial_fit_resumes_exactly_after_save(split, tmp_path):
    SOM((4, 5), seed=3).partial_fit(POINTS[:split]).save(tmp_path / "map.somrl")
    resumed = somrl.load(tmp_path / "map.somrl").partial_fit(POINTS[split:])
    np.testing.assert_array_equal(
        resumed.prototypes, SOM((4, 5), seed=3).partial_fit(POINTS).prototypes
    )


def test_partial_fit_is_independent_of_batch_size():
    som = SOM((4, 5), seed=3)
    for x in POINTS[:1100]:
        som.partial_fit(x)
    np.testing.assert_array_equal(som.prototypes, clone(som).partial_fit(POINTS[:1100]).prototypes)


def test_training_stops_at_tolerance():
    assert (
        SOM(5, width=0, tolerance=1e-3, seed=0).fit(POINTS, epochs=500).fit_state.epochs_run < 100
    )
    som = SOM(5, rate=(0.5, 0), decay="linear", steps=500, tolerance=1e-3, seed=0)
    assert som.partial_fit(POINTS).fit_state.step == 2048


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([[0, 0], [np.nan, np.nan]], "sample 1 has no values"),
        ([np.inf, 0], "feature 0 is inf"),
        ([0, 0, 0], "expecting 2 features"),
    ],
)
def test_invalid_samples_leave_map_unchanged(samples, message):
    som = SOM(4, seed=0).partial_fit(POINTS[:50])
    before = som.prototypes
    with pytest.raises(ValueError, match=message):
        som.partial_fit(samples)
    np.testing.assert_array_equal(som.prototypes, before)


@pytest.mark.parametrize(
    "settings",
    [{"shape": (0, 3)}, {"rate": 2}, {"width": (1, 0)}, {"lattice": "round"}, {"width": np.nan}],
)
def test_constructor_rejects_invalid_settings(settings):
    with pytest.raises(ValueError, match=r"not valid|never reaches"):
        SOM(**settings)


def test_metrics_do_not_allocate_distance_matrix():
    samples = np.random.default_rng(0).random((20_000, 2))
    som = SOM((30, 30), seed=0).fit(samples, epochs=1)
    som.topographic_error(samples[:5])  # compiles
    tracemalloc.start()
    som.quantisation_error(samples), som.topographic_error(samples), som.hits(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 900 / 4


def test_som_works_in_sklearn_pipeline():
    pipeline = make_pipeline(StandardScaler(), SOM([3, 4], seed=0))
    winners = pipeline.fit(POINTS).predict(POINTS)
    np.testing.assert_array_equal(clone(pipeline).fit_predict(POINTS), winners)
    assert pipeline.set_params(som__shape=(2, 2)).fit(POINTS).predict(POINTS).max() == 3
    labels = POINTS[:, 0] > 0.5
    classifier = make_pipeline(SOM(seed=0), LogisticRegression()).fit(POINTS, labels)
    assert classifier.score(POINTS, labels) > 0.9
