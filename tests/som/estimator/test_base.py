"""The scikit-learn and pandas interface of the maps."""

import pickle
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference_kernels
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import somrl
from somrl import SOM, ExtendedSOM, HierarchicalSOM
from somrl.som.codebook import Codebook

POINTS = np.random.default_rng(0).random((1500, 3))
TABLE = pd.DataFrame(np.random.default_rng(0).random((200, 2)) * [1, 100], columns=["age", "pay"])
TABLE.index += 1000
RISK = (TABLE.age * TABLE.pay).rename("risk")
MAPS = [
    SOM((4, 4), seed=0),
    HierarchicalSOM([3, 4], [1, 1], seed=0),
    ExtendedSOM([(4, 4)], [2], 1, seed=0),
]
EXPECTED_FAILURES = {
    "check_do_not_raise_errors_in_init_or_set_params": "the constructor rejects an invalid setting",
    "check_fit2d_predict1d": "a vector is one sample",
}


@pytest.fixture(params=MAPS, ids=lambda som: type(som).__name__)
def som(request):
    return clone(request.param)


class VariablePartsMixin:
    """The checks vary the number of features, which `parts` would fix."""

    def _split_columns(self, feature_count):
        return (
            [range(1), range(1, feature_count)] if feature_count > 1 else super()._split_columns(1)
        )


class VariableHierarchicalSOM(VariablePartsMixin, HierarchicalSOM):
    pass


class VariableExtendedSOM(VariablePartsMixin, ExtendedSOM):
    pass


@pytest.mark.parametrize(
    "estimator",
    [
        SOM(seed=0),
        VariableHierarchicalSOM([3, 2], [1, 1], seed=0),
        VariableExtendedSOM([3, 2], [1, 1], 1, seed=0),
    ],
    ids=lambda som: type(som).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:.*set_params")
def test_estimator_passes_sklearn_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    failed = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    assert failed.keys() == EXPECTED_FAILURES.keys(), failed


@pytest.mark.parametrize(
    "check",
    [
        "check_clustering",
        "check_dataframe_column_names_consistency",
        "check_estimators_partial_fit_n_features",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_estimator_passes_additional_sklearn_checks(check):
    getattr(estimator_checks, check)("SOM", SOM(3, width=(1, 0.1), seed=0))


@pytest.mark.parametrize("rule", ["fit", "partial_fit"])
def test_column_names_are_saved_and_checked(som, rule, tmp_path):
    winners = getattr(som, rule)(TABLE, RISK).predict(TABLE)
    som.save(tmp_path / "map")
    loaded, swapped = somrl.load(tmp_path / "map"), TABLE[["pay", "age"]]
    assert (loaded.feature_names_in_.tolist(), loaded.n_features_in_) == (["age", "pay"], 2)
    assert loaded.predict(TABLE.iloc[7]) == winners[7]
    for method in "predict", "transform", "impute", "hits", "score":
        for invalid in swapped, swapped.iloc[0], TABLE.rename(columns=str.upper), TABLE[["age"]]:
            with pytest.raises(ValueError, match=r"\['age', 'pay'\]"):
                getattr(loaded, method)(invalid)
    with pytest.raises(ValueError, match="same order"):
        loaded.partial_fit(swapped, RISK)
    with pytest.warns(UserWarning, match="fitted with feature names"):
        np.testing.assert_array_equal(loaded.predict(TABLE.to_numpy()), winners)


def test_fit_replaces_column_names_only_on_success(som):
    winners = som.fit_predict(TABLE, RISK)
    with pytest.raises(ValueError, match=r"feature 1 \(PAY\) is inf"):
        som.fit(TABLE.rename(columns=str.upper).assign(PAY=np.inf), RISK)
    np.testing.assert_array_equal(som.predict(TABLE), winners)
    assert not hasattr(som.fit(TABLE.to_numpy(), RISK), "feature_names_in_")


def test_partial_fit_rejects_reordered_outputs():
    som = ExtendedSOM([4], [2], 2, seed=0).partial_fit(TABLE, TABLE.add_prefix("next "))
    with pytest.raises(ValueError, match="y has the columns"):
        som.partial_fit(TABLE, TABLE[["pay", "age"]].add_prefix("next "))


def test_labels_match_predict_until_partial_fit(som, tmp_path):
    assert not hasattr(som, "labels_")
    np.testing.assert_array_equal(som.fit_predict(TABLE, RISK), som.predict(TABLE))
    som.save(tmp_path / "map")
    np.testing.assert_array_equal(somrl.load(tmp_path / "map").labels_, som.predict(TABLE))
    assert not hasattr(som.partial_fit(TABLE, RISK), "labels_")


def test_set_output_affects_only_transform(som):
    reference = clone(som).fit(TABLE, RISK)
    frame = som.set_output(transform="pandas").set_params(epochs=20).fit_transform(TABLE, RISK)
    assert frame.columns.tolist() == ["age", "pay", "risk"][: som.prototypes.shape[1]]
    assert frame.index.equals(TABLE.index)
    np.testing.assert_array_equal(frame, reference.transform(TABLE))
    assert som.score(TABLE) == reference.score(TABLE)


def test_grid_search_selects_best_rate():
    pipeline = make_pipeline(StandardScaler(), SOM((4, 4), seed=0))
    search = GridSearchCV(pipeline, {"som__rate": [1.0, (0.5, 0.02), 0.0001]}, cv=2).fit(TABLE)
    assert search.best_params_ == {"som__rate": (0.5, 0.02)}
    assert repr(search.best_estimator_[-1]) == "SOM(rate=(0.5, 0.02), seed=0, shape=(4, 4))"


@pytest.mark.parametrize(("length", "steps"), [({"steps": 1500}, 1500), ({"epochs": 7}, 7)])
def test_fit_follows_rate_schedule(length, steps):
    """With one sample, the order cannot matter."""
    initial, sample = np.array([[0.0], [1], [2]]), np.array([[-1.0]])
    schedules = {"rate": (0.002, 0), "width": 1, "decay": "linear"}
    som = SOM(3, init=initial, scale=False, **schedules, **length).fit(sample)
    rates = 0.002 * (1 - np.arange(steps) / steps)
    distances = reference_kernels.compute_lattice_distances((3,))
    expected = reference_kernels.learn_online(
        initial, sample.repeat(steps, axis=0), distances, rates, [1] * steps
    )
    np.testing.assert_allclose(som.prototypes, expected, atol=1e-4)


def test_online_fit_uses_each_sample_once_per_epoch():
    som = SOM(1, init=np.zeros((1, 50)), rate=1e-4, epochs=30, scale=False, seed=0).fit(np.eye(50))
    np.testing.assert_allclose(som.prototypes * 1e4, 30 * (1 - 1e-4 * 750), rtol=0.01)


def test_online_fit_shuffles_sorted_samples(som):
    batch = clone(som).fit(TABLE, RISK).quantisation_error(TABLE)
    som.set_params(steps=2000).fit(TABLE.sort_values("pay"), RISK)
    assert som.quantisation_error(TABLE) < 1.15 * batch


def test_fit_rejects_steps_with_epochs():
    with pytest.raises(ValueError, match="only one"):
        SOM(steps=100).fit(TABLE, epochs=3)
    with pytest.raises(ValueError, match="only one"):
        SOM(steps=100, epochs=3).fit(TABLE)


@pytest.mark.parametrize(
    ("name", "feature_count"), [("som", 3), ("hierarchical-som", 3), ("extended-som", 2)]
)
def test_format_1_map_loads_with_batch_rule(name, feature_count):
    som = somrl.load(Path(__file__).parents[2] / f"saving/version_1/{name}.somrl")
    assert som.rate is None
    assert som.n_features_in_ == feature_count
    assert not hasattr(som, "feature_names_in_")
    assert not hasattr(som, "labels_")


def test_sklearn_is_imported_only_for_maps(tmp_path):
    SOM(2).fit([[0], [1]]).save(tmp_path / "map")
    agent = Path(__file__).parents[2] / "saving/version_1/replay-q.somrl"
    code = f"""
import sys, somrl
print_imports = lambda: print(*sorted({{'sklearn', 'torch', 'matplotlib'}} & set(sys.modules)))
somrl.SOMObservation, somrl.load({str(agent)!r}), print_imports()
somrl.plots.lattice, print_imports()
somrl.load({str(tmp_path / "map")!r}), print_imports()
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines == ["", "matplotlib", "matplotlib sklearn"]


@pytest.mark.parametrize("copy_som", [deepcopy, lambda som: pickle.loads(pickle.dumps(som))])
@pytest.mark.parametrize("sample_count", [100, 1100])
@pytest.mark.parametrize(
    "make_som",
    [
        lambda: somrl.SOM((3, 4), seed=0),
        lambda: somrl.HierarchicalSOM([3, 2], parts=[2, 1], seed=0),
        lambda: somrl.ExtendedSOM([4], parts=[3], outputs=3, seed=0),
    ],
)
def test_map_copy_is_independent(make_som, sample_count, copy_som):
    first, rest = np.split(POINTS, [sample_count])
    som = make_som().partial_fit(first, first)
    before, copied = som.prototypes, copy_som(som).partial_fit(rest, rest)
    np.testing.assert_array_equal(som.prototypes, before)
    np.testing.assert_array_equal(som.partial_fit(rest, rest).prototypes, copied.prototypes)
    np.testing.assert_array_equal(som.predict(POINTS), copied.predict(POINTS))


def test_interrupted_fit_keeps_previous_map(monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    som = somrl.SOM((3, 4), seed=0).fit(POINTS)
    before = som.prototypes
    monkeypatch.setattr(Codebook, "learn_batch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        som.fit(POINTS + 1)
    np.testing.assert_array_equal(som.prototypes, before)


def test_set_params_discards_fit_only_if_settings_are_valid():
    som = SOM((3, 4), seed=0).fit(POINTS)
    with pytest.raises(ValueError, match="one dimension"):
        som.set_params(lattice="ring")
    assert som.lattice == "rectangular"
    assert som.prototypes.shape == (12, 3)
    assert not hasattr(som.set_params(shape=[2, 3]), "labels_")
    assert som.shape == (2, 3)
    assert som.fit(POINTS).prototypes.shape == (6, 3)
