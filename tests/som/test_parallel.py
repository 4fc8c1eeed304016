import multiprocessing
import threading

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from somrl import SOM
from somrl.som import parallel

SAMPLES = np.random.default_rng(0).normal(size=(3000, 5))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("somrl.som.codebook.MIN_CHUNK_WORK", 10_000)


def fit_and_predict(_=None):
    som = SOM((5, 5), seed=0).fit(SAMPLES, epochs=3)
    return som.prototypes.tolist(), som.predict(SAMPLES).tolist()


@pytest.mark.usefixtures("small_chunks")
def test_fit_is_independent_of_thread_count(monkeypatch):
    results, before = [], threading.active_count()
    for count in 1, 2, 5:
        monkeypatch.setattr(parallel, "get_thread_limit", lambda count=count: count)
        results.append(fit_and_predict())
    assert results[0] == results[1] == results[2]
    assert threading.active_count() == before


def test_map_chunks_respects_thread_limits(monkeypatch):
    with threadpool_limits(1):
        workers = set(parallel.map_chunks(lambda _: threading.current_thread(), 10, SAMPLES))
    assert workers == {threading.current_thread()}
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    with threadpool_limits(2):
        assert parallel.get_thread_limit() == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.usefixtures("small_chunks")
def test_map_chunks_works_after_fork(monkeypatch):
    monkeypatch.setattr(parallel, "get_thread_limit", lambda: 2)
    expected = fit_and_predict()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_and_predict).get(timeout=60) == expected


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("method", ["predict", "quantisation_error", "topographic_error"])
@pytest.mark.parametrize("count", [2, 3000])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_search_error_names_invalid_feature(method, count, value):
    search, samples = getattr(SOM(4, seed=0).fit(SAMPLES), method), SAMPLES[:count].copy()
    samples[-1, 3] = value
    with pytest.raises(ValueError, match=f"feature 3 is {value} in sample {count - 1}"):
        search(samples)
    for wrong_shape in SAMPLES[:, :4], SAMPLES[:25].reshape(5, 5, 5):
        with pytest.raises(ValueError, match=r"expecting 5|dim 3"):
            search(wrong_shape)
