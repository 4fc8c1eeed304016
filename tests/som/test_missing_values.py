import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import reference_kernels
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine

import somrl
from somrl import SOM, ExtendedSOM, HierarchicalSOM
from somrl.som.running_stats import RunningStats

NAN = np.nan
POINTS = np.random.default_rng(0).random((3000, 3))


def drop_values(samples, missing_rate=0.3, seed=0):
    """Replace random values by NaN, but keep at least one in each sample."""
    rng = np.random.default_rng(seed)
    missing = rng.random(samples.shape) < missing_rate
    missing[np.arange(len(samples)), rng.integers(samples.shape[1], size=len(samples))] = False
    return np.where(missing, NAN, samples)


def make_som(prototypes):
    prototypes = np.array(prototypes, float)
    return SOM(len(prototypes), init=prototypes, rate=0, scale=False).fit(prototypes)


def test_missing_values_match_hand_calculation():
    som, samples = make_som([[0, 0], [1, 10], [5, 11]]), np.array([[0.9, NAN], [NAN, 2], [4, 11]])
    assert som.predict(samples).tolist() == [1, 0, 2]
    np.testing.assert_allclose(som.impute(samples), [[0.9, 10], [0, 2], [4, 11]], atol=1e-6)
    assert np.isnan(samples).sum() == 2
    assert som.quantisation_error(samples) == pytest.approx((0.1 + 2 + 1) / 3)
    assert som.topographic_error(samples) == 0


@given(st.integers(0, 1000), st.integers(1, 150), st.sampled_from([2, 5, 64, 70, 130]))
def test_predict_matches_brute_force(seed, unit_count, feature_count):
    rng = np.random.default_rng(seed)
    som = make_som(rng.normal(size=(unit_count, feature_count)))
    samples = drop_values(rng.normal(size=(20, feature_count)), seed=seed)
    expected = [reference_kernels.find_winner(som.prototypes, x) for x in samples]
    assert som.predict(samples).tolist() == [som.predict(x).item() for x in samples] == expected


@given(st.integers(0, 1000), st.sampled_from([0, 0.5, 2]), st.sampled_from([3, 90]))
def test_both_rules_match_reference(seed, width, feature_count):
    rng, distances = (
        np.random.default_rng(seed),
        reference_kernels.compute_lattice_distances((3, 4)),
    )
    initial, samples = (
        rng.normal(size=(12, feature_count)),
        drop_values(rng.normal(size=(40, feature_count))),
    )
    samples = np.vstack([rng.normal(size=feature_count), samples])
    som = SOM((3, 4), init=initial, width=width, scale=False)
    expected = reference_kernels.learn_batch(initial, samples, distances, width)
    np.testing.assert_allclose(som.fit(samples, epochs=1).prototypes, expected, atol=1e-5)
    expected = reference_kernels.learn_online(initial, samples, distances, [0.3] * 41, [width] * 41)
    som.set_params(rate=0.3).partial_fit(samples)
    np.testing.assert_allclose(som.prototypes, expected, atol=1e-4)


def test_hierarchy_matches_reference_when_whole_part_is_missing():
    parts, distances = (
        [[2], [0, 1]],
        [reference_kernels.compute_lattice_distances((n,)) for n in (4, 5)],
    )
    samples, initial = drop_values(POINTS[:100], missing_rate=0.5), POINTS[100:120]
    som = HierarchicalSOM([4, 5], parts, init=initial, rate=0.3, width=0.8, scale=False)
    levels = [initial[None, ::5, 2:].copy(), initial[:, :2].reshape(4, 5, 2).copy()]
    for x in samples:
        neighbourhoods = reference_kernels.compute_level_neighbourhoods(
            levels, parts, distances, x, 0.8
        )
        for weights, part, neighbourhood in zip(levels, parts, neighbourhoods, strict=True):
            weights += 0.3 * neighbourhood[..., None] * np.nan_to_num(x[part] - weights)
    som.partial_fit(samples)
    for depth, expected in enumerate(levels):
        np.testing.assert_allclose(som.level_prototypes(depth), expected, atol=1e-5)
    winners = [
        reference_kernels.compute_level_neighbourhoods(levels, parts, distances, x, 0)[-1].argmax()
        for x in samples
    ]
    assert som.predict(samples).tolist() == winners


def test_running_stats_ignore_nan():
    samples = np.vstack([POINTS[:50], drop_values(POINTS[50:])])
    stats = RunningStats.from_samples(samples[:50])
    stats.add(samples[50:], has_missing=True)
    np.testing.assert_allclose(stats.mean, np.nanmean(samples, axis=0))
    np.testing.assert_allclose(stats.std, np.nanstd(samples, axis=0))


@pytest.mark.parametrize("split", [1, 3, 700, 1024, 1500])
@pytest.mark.parametrize("missing_rate", [0.001, 0.5])
def test_partial_fit_resumes_exactly_after_save(split, missing_rate, tmp_path):
    samples = drop_values(POINTS, missing_rate)
    SOM((4, 5), seed=3).partial_fit(samples[:split]).save(tmp_path / "map")
    resumed = somrl.load(tmp_path / "map").partial_fit(samples[split:])
    expected = SOM((4, 5), seed=3).partial_fit(samples)
    np.testing.assert_array_equal(resumed.prototypes, expected.prototypes)


@pytest.mark.parametrize("init", ["sample", "random", "pca"])
@pytest.mark.parametrize("rule", [{}, {"steps": 3000}])
def test_impute_beats_mean_imputation(init, rule):
    truth = load_wine().data
    samples = drop_values(truth, 0.2)
    imputed = SOM((6, 6), init=init, seed=0, **rule).fit(samples).impute(samples)
    errors = ((imputed - truth) / truth.std(axis=0))[np.isnan(samples)]
    assert np.sqrt(np.mean(errors**2)) < 0.85  # the mean gives 1


def test_partial_fit_learns_late_feature_with_large_offset():
    x = np.random.default_rng(0).random(6000)
    samples = np.column_stack([x, 1e6 + x])
    samples[:1500, 1] = NAN
    som = SOM(20, seed=0).partial_fit(samples[:1400])
    assert np.isnan(som.impute([0.5, NAN])[0, 1])
    imputed = som.partial_fit(samples[1400:]).impute(samples[:1500])
    assert np.abs(imputed[:, 1] - 1e6 - x[:1500]).mean() < 0.1  # the mean gives 0.25


@pytest.mark.parametrize("rule", ["fit", "partial_fit"])
def test_extended_som_learns_from_partial_outputs(rule):
    x = POINTS[:, :1]
    y = np.where(POINTS[:, 1:2] < 0.5, NAN, x**2)
    som = getattr(ExtendedSOM([20], [1], 1, seed=0), rule)(x, y)
    assert np.abs(som.output(x) - x**2).mean() < 0.025
    with pytest.raises(ValueError, match="sample 0 has no values"):
        getattr(som, rule)([[NAN], [1]], [1, 1])
    with pytest.raises(ValueError, match="y is infinite in sample 1"):
        getattr(som, rule)([[0], [1]], [1, np.inf])


@pytest.mark.parametrize("columns", [["a", "b", "c"], [5, 3, 1]])
@pytest.mark.parametrize("dtype", [float, "Float64", object])
def test_impute_preserves_data_frame(columns, dtype):
    samples = drop_values(POINTS[:50])
    table = pd.DataFrame(samples, range(99, 49, -1), columns).astype(dtype)
    expected = pd.DataFrame(SOM(5, seed=0).fit(samples).impute(samples), table.index, columns)
    pd.testing.assert_frame_equal(SOM(5, seed=0).fit(table).impute(table), expected)
    assert table.isna().any(axis=None)


def test_none_and_masked_values_count_as_missing():
    som = make_som([[0, 0], [1, 10]])
    assert som.predict([[0.9, None]]) == som.predict(np.ma.masked_equal([[1, -99]], -99)) == 1


@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict", "impute", "topographic_error"])
def test_empty_sample_is_rejected(method):
    som = SOM(4, seed=0).fit(POINTS[:50])
    before = som.prototypes
    with pytest.raises(ValueError, match=r"sample 1 \(and 1 more\) has no values"):
        getattr(som, method)([[0, NAN, 0], [NAN] * 3, [NAN] * 3])
    np.testing.assert_array_equal(som.prototypes, before)


def test_fit_rejects_empty_column():
    with pytest.raises(ValueError, match=r"feature 1 \(b\) has no values"):
        SOM(2).fit(pd.DataFrame({"a": [0, 1], "b": NAN}))


def test_wrapper_rejects_nan_even_if_map_was_fitted_with_nan(tmp_path):
    SOM(4, seed=0).fit(drop_values(POINTS[:50, :2])).save(tmp_path / "map")
    nan_env = gym.wrappers.TransformObservation(
        gym.make("MountainCar-v0"), lambda observation: observation * [1, NAN], None
    )
    with pytest.raises(ValueError, match="is nan"):
        somrl.SOMObservation(nan_env, maps=tmp_path / "map").reset(seed=0)
