"""Measure the maps' speed and scaling, against MiniSom, XPySom, somoclu and torchsom.

pip install torch==2.13.0
pip install -e . minisom xpysom torchsom somoclu
python benchmarks/map_speed.py [--cpu-time] [TABLE ...]

somoclu needs a C++ compiler. Where `nvcc` is on PATH without cuBLAS, it installs without its core:
run pip with PATH=/usr/bin:/bin.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import plain_kernels
from scipy.cluster.vq import vq
from tables import print_table
from threadpoolctl import threadpool_limits
lazy import somoclu
lazy import torch
lazy import torchsom
lazy from minisom import MiniSom
lazy from xpysom import XPySom

from somrl import SOM, HierarchicalSOM
from somrl.som.codebook import Codebook
from somrl.som.lattice import Lattice

SIZES = (10, 4), (20, 26), (32, 64)  # a square map's side, and features
EPOCHS = 10
BATCH_SIZES = 128, 512, 2048  # XPySom and torchsom get whichever is fastest

Run = Callable[[], object]
Job = tuple[Run, int]  # (function, samples that it processes)
Row = dict[str, object]

clock = time.perf_counter


def generate_samples(count: int, features: int) -> np.ndarray:
    """Return standardised, noisy samples of a 3-dimensional manifold in `features` dimensions."""
    rng = np.random.default_rng(0)
    signal = np.sin(rng.normal(size=(count, 3)) @ rng.normal(size=(3, features)) / 2)
    samples = signal + 0.1 * rng.normal(size=signal.shape)
    return (samples - samples.mean(axis=0)) / samples.std(axis=0)


def time_jobs(jobs: dict[str, Job], rounds: int = 7) -> dict[str, float]:
    """Return each job's minimum microseconds per sample, interleaved to even out system load."""
    best = dict.fromkeys(jobs, np.inf)
    for _ in range(rounds):
        for name, (run, samples) in jobs.items():
            start = clock()
            run()
            best[name] = min(best[name], (clock() - start) / samples * 1e6)
    return best


def make_batch_job(method: Callable, samples: np.ndarray) -> Job:
    return partial(method, samples), len(samples)


def make_single_sample_job(method: Callable, samples: np.ndarray) -> Job:
    rows = list(samples)
    return lambda: [method(x) for x in rows], len(rows)


def make_fit_job(som: SOM | HierarchicalSOM, samples: np.ndarray) -> Job:
    """Return a job for a whole fit, with initialisation and validation, per sample and epoch."""
    return partial(som.fit, samples, epochs=EPOCHS), EPOCHS * len(samples)


def format_size(side: int, features: int) -> str:
    return f"{side}x{side} x {features}"


def compare_with_minisom(side: int, features: int) -> Iterator[Row]:
    samples = generate_samples(4096, features)
    small_batch = samples[:256]
    schedule_samples = generate_samples(50 * side * side, features)  # the default schedule length
    som = SOM((side, side), seed=0).partial_fit(schedule_samples)
    widest = SOM((side, side), seed=0, width=side / 2).partial_fit(samples)  # moves every unit
    minisom = MiniSom(side, side, features, sigma=side / 2, random_seed=0)

    def step_minisom(x: np.ndarray) -> None:
        minisom.update(x, minisom.winner(x), 0, 10**7)

    def search_minisom(batch: np.ndarray) -> np.ndarray:
        """The matrix product behind `quantization`, far quicker than a loop over `winner`."""
        return minisom._distance_from_weights(batch).argmin(axis=1)

    def train_new_som(batch: np.ndarray) -> None:
        SOM((side, side), seed=0).partial_fit(batch)

    minisom_steps = make_batch_job(
        partial(minisom.train, num_iteration=len(small_batch)), small_batch
    )
    minisom_step = make_single_sample_job(step_minisom, small_batch)
    minisom_winner = make_single_sample_job(minisom.winner, small_batch)
    minisom_product = make_batch_job(search_minisom, small_batch)
    default_steps = make_batch_job(train_new_som, schedule_samples)
    widest_steps = make_batch_job(widest.partial_fit, samples)
    widest_step = make_single_sample_job(widest.partial_fit, small_batch)
    winners = make_batch_job(som.predict, samples)
    winner = make_single_sample_job(som.predict, small_batch)
    cases = [
        ("online step, array, default schedule", 20, default_steps, minisom_steps),
        ("online step, array, widest", 20, widest_steps, minisom_steps),
        ("online step, single, widest", 5, widest_step, minisom_step),
        ("winner, array, against `winner`", 20, winners, minisom_winner),
        ("winner, array, against a matrix product", "", winners, minisom_product),
        ("winner, single", 5, winner, minisom_winner),
    ]
    for operation, target, somrl_job, minisom_job in cases:
        cost = time_jobs({"somrl": somrl_job, "MiniSom": minisom_job})
        ratio = cost["MiniSom"] / cost["somrl"]
        yield {
            "Map": format_size(side, features),
            "What": operation,
            **cost,
            "Times": ratio,
            "Target": target,
        }


def measure_online() -> Iterator[Row]:
    """Online step and winner search (microseconds per sample)"""
    for size in SIZES:
        yield from compare_with_minisom(*size)


# All libraries share the initial codebook and the first and last width, but not the schedule.


def fit_xpysom(start: np.ndarray, samples: np.ndarray, epochs: int, batch: int) -> np.ndarray:
    side = len(start)
    som = XPySom(*start.shape, sigma=side, sigmaN=1, n_parallel=batch, xp=np)  # twice the width
    som._weights = start.copy()
    som.train(samples, epochs)
    return som.get_weights()


def fit_somoclu(start: np.ndarray, samples: np.ndarray, epochs: int) -> np.ndarray:
    side = len(start)
    som = somoclu.Somoclu(side, side, initialcodebook=start.copy(), compactsupport=False)
    som.train(samples, epochs, radius0=side, radiusN=1, radiuscooling="exponential")  # likewise
    return som.codebook


def fit_torchsom(start: np.ndarray, samples: np.ndarray, epochs: int, batch: int) -> np.ndarray:
    """Fit torchsom, which has no setting for the final width."""
    som = torchsom.SOM(*start.shape, epochs, batch, sigma=len(start) / 2, device="cpu")
    som.weights.data = torch.tensor(start)
    som.fit(torch.from_numpy(samples), verbose=False)
    return som.weights.detach().numpy()


def compare_batch_libraries(side: int, features: int) -> Row:
    samples = generate_samples(10_000, features)
    float32_samples = samples.astype(np.float32)  # the other libraries' dtype
    start = float32_samples[: side * side].reshape(side, side, features)
    som = SOM((side, side), init=start)
    fits = {"somrl": lambda: som.fit(samples, epochs=EPOCHS).prototypes}
    for name, fit in ("XPySom", fit_xpysom), ("torchsom", fit_torchsom):
        trials = {
            n: make_batch_job(partial(fit, start, epochs=1, batch=n), float32_samples[:4096])
            for n in BATCH_SIZES
        }
        cost = time_jobs(trials, rounds=2)
        fits[name] = partial(fit, start, float32_samples, EPOCHS, min(cost, key=cost.get))
    fits["somoclu"] = partial(fit_somoclu, start, float32_samples, EPOCHS)

    codebooks = {}
    jobs = {
        name: (lambda name=name: codebooks.update({name: fits[name]()}), EPOCHS * len(samples))
        for name in fits
    }
    cost = time_jobs(jobs, rounds=1)
    fastest = min(list(cost)[1:], key=cost.get)
    cost |= time_jobs({name: jobs[name] for name in ("somrl", fastest)}, rounds=5)
    errors = {
        name: vq(float32_samples, np.float32(codebooks[name]).reshape(-1, features))[1].mean()
        for name in fits
    }
    cells = {name: f"{cost[name]:.3g} ({errors[name]:.3f})" for name in fits}
    ratio = cost[fastest] / cost["somrl"]
    return {"Map": format_size(side, features), **cells, "Times the fastest": ratio, "Target": 2.5}


def measure_batch() -> Iterator[Row]:
    """Batch epoch (microseconds per sample; in brackets the quantisation error)"""
    torch.set_num_threads(1)
    for size in SIZES:
        yield compare_batch_libraries(*size)


def run_with_threads(threads: int, run: Run) -> None:
    with threadpool_limits(threads):
        run()


def measure_threads() -> Iterator[Row]:
    """Batch epoch on two threads (microseconds per sample, by the wall clock only)"""
    for (side, features), count in zip(SIZES, (400_000, 50_000, 20_000), strict=True):
        run, samples = make_fit_job(SOM((side, side), seed=0), generate_samples(count, features))
        jobs = {"One": partial(run_with_threads, 1, run), "Two": partial(run_with_threads, 2, run)}
        cost = time_jobs({name: (job, samples) for name, job in jobs.items()}, rounds=4)
        ratio = cost["One"] / cost["Two"]
        yield {
            "Map": format_size(side, features),
            "Samples": count,
            **cost,
            "Times": ratio,
            "Target": 1.6,
        }


def make_map_jobs(
    make_map: Callable[[], SOM | HierarchicalSOM], samples: np.ndarray
) -> dict[str, Job]:
    som = make_map().partial_fit(samples[:1024])
    return {
        "Winner": make_batch_job(som.predict, samples),
        "Online step": make_batch_job(som.partial_fit, samples),
        "Batch epoch": make_fit_job(make_map().set_params(steps=None), samples),
    }


def measure_scaling() -> Iterator[Row]:
    """Time for ten times the work, from 4,096 samples on 20x20 x 26 (target: at most 12 times)"""

    def make_jobs(count: int = 4096, shape: tuple = (20, 20), features: int = 26) -> dict[str, Job]:
        return make_map_jobs(
            partial(SOM, shape, seed=0, steps=10**7), generate_samples(count, features)
        )

    small = make_jobs()
    scaled_jobs = {
        "samples": make_jobs(count=40_960),
        "units": make_jobs(shape=(50, 80)),
        "features": make_jobs(features=260),
    }
    for operation, large in scaled_jobs.items():
        row: Row = {"Ten times the": operation}
        for name in small:
            cost = time_jobs({"small": (small[name][0], 1), "large": (large[name][0], 1)}, rounds=4)
            row[name] = cost["large"] / cost["small"]
        yield row


def measure_hierarchy() -> Iterator[Row]:
    """`HierarchicalSOM` on 24 + 2 features, and a flat map as large (microseconds per sample)"""
    samples = generate_samples(8192, 26)
    factories = {
        "10x10 of 4": partial(HierarchicalSOM, [(10, 10), 4], [24, 2], seed=0),
        "flat 20x20": partial(SOM, (20, 20), seed=0),
        "10x10 of 5x5": partial(HierarchicalSOM, [(10, 10), (5, 5)], [24, 2], seed=0),
        "flat 50x50": partial(SOM, (50, 50), seed=0),
    }
    for name, make_map in factories.items():
        single = make_single_sample_job(
            make_map().partial_fit(samples[:1024]).predict, samples[:512]
        )
        yield {
            "Map": name,
            **time_jobs({"Winner, single": single, **make_map_jobs(make_map, samples)}, 3),
        }


def compare_with_plain_numba(side: int, features: int, maps: int = 1) -> Row:
    """Compare with each plain kernel's faster layout, at a width that updates every unit."""
    samples = generate_samples(2048, features).astype(np.float32)
    float64_samples, order = (
        samples.astype(float),
        np.arange(len(samples))[:, None].repeat(maps, axis=1),
    )
    rates, widths = np.full(len(samples), 0.1), np.full(len(samples), side / 2)
    codebook = Codebook(maps, [Lattice((side, side))], [range(features)])
    codebook.prototypes = start = samples[: maps * side * side].reshape(codebook.shape)
    searches = {"somrl": partial(codebook.find_winners, float64_samples)}
    steps = {"somrl": partial(codebook.learn_online, float64_samples, order, rates, [widths])}
    steps["somrl"]()
    for name, (search, step, axes) in plain_kernels.LAYOUTS.items():
        weights = start.transpose(axes).copy()
        searches[name] = partial(search, weights, samples)
        steps[name] = partial(step, weights, samples, side, rates, widths)
        steps[name]()
        assert np.mean(searches[name]() == searches["somrl"]()) > 0.9  # they differ by rounding
    row: Row = {"Map": f"{maps} of {format_size(side, features)}"}
    for operation, runs in ("Winner", searches), ("Online step", steps):
        cost = time_jobs({name: (run, len(samples)) for name, run in runs.items()}, rounds=15)
        simd_cost = cost.pop("somrl")
        row |= {operation: simd_cost, f"{operation}, times faster": min(cost.values()) / simd_cost}
    return row


def measure_simd() -> Iterator[Row]:
    """The SIMD kernels against plain Numba (microseconds per sample)"""
    for size in SIZES:
        yield compare_with_plain_numba(*size)
    yield compare_with_plain_numba(10, 2, maps=16)  # the wrapper's default ensembles
    yield compare_with_plain_numba(7, 4, maps=32)


TABLES = {
    "online": measure_online,
    "batch": measure_batch,
    "threads": measure_threads,
    "scaling": measure_scaling,
    "hierarchy": measure_hierarchy,
    "simd": measure_simd,
}


def print_measurements(table: Callable[[], Iterator[Row]]) -> None:
    print(f"\n### {table.__doc__}")
    rows = list(table())
    print_table(list(rows[0]), (list(row.values()) for row in rows))


def main() -> None:
    global clock
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of: {', '.join(TABLES)}")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(unknown)}")
    clock = time.process_time if options.cpu_time else time.perf_counter

    warnings.filterwarnings("ignore", "Warning: sigma is too high")  # XPySom's is twice the width
    with threadpool_limits(1):
        for name in options.tables or TABLES:
            print_measurements(TABLES[name])


if __name__ == "__main__":
    main()
