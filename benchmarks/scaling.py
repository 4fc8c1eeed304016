"""Measure `somrl.compare` on one and two cores, and its memory over many runs.

    python benchmarks/scaling.py [--runs 40] [--steps 50000] [--short-runs 1000]

Needs psutil, which the `cluster` extra brings. Run it on an otherwise idle machine.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import somrl


def time_comparison(output_directory: Path, jobs: int, **settings: object) -> float:
    """Return the seconds for a whole comparison, including worker start-up."""
    experiment = somrl.Experiment(check_every=0, pictures=False, **settings)
    start = time.perf_counter()
    comparison = somrl.compare(experiment, output_directory, jobs=jobs, report=False)
    assert not comparison.failed, comparison.failed[0]["error"]
    return time.perf_counter() - start


def measure_core_scaling(directory: Path, runs: int, steps: int) -> None:
    task = {"environments": ["MountainCar-v0"], "episodes": 10}
    time_comparison(directory / "compile", 1, seeds=1, steps=2_000, **task)
    serial_seconds, parallel_seconds = (
        time_comparison(directory / str(jobs), jobs, seeds=runs, steps=steps, **task)
        for jobs in (1, 2)
    )
    print(
        f"{runs} runs of {steps:,} steps: {serial_seconds:.1f} s on 1 core, "
        f"{parallel_seconds:.1f} s on 2"
    )
    print(f"2 cores are {serial_seconds / parallel_seconds:.2f} times as fast as 1")


def measure_memory(output_directory: Path, runs: int) -> None:
    task = {"environments": ["FrozenLake-v1"], "contenders": ["q-learning"], "episodes": 5}
    samples: list[tuple[int, float]] = []  # runs stored, and resident MiB
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            time_comparison, output_directory, 2, seeds=runs, steps=200, **task
        )
        while not samples or not future.done():
            wait([future], timeout=0.25)
            stored = sum(1 for _ in output_directory.glob("runs/*/*/seed-*"))
            samples.append((stored, psutil.Process().memory_info().rss / 2**20))
    print(f"{runs:,} short runs in {future.result():.1f} s. The driver's memory:")
    for fraction in 0.1, 0.25, 0.5, 0.75, 0.95:
        stored, size = min(samples, key=lambda sample: abs(sample[0] - fraction * runs))
        print(f"  after {stored:5,} runs  {size:6.1f} MiB")
    print(f"  at its peak, with the statistics  {max(size for _, size in samples):.1f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--short-runs", type=int, default=1_000)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        measure_core_scaling(Path(directory), options.runs, options.steps)
        measure_memory(Path(directory, "short"), options.short_runs)
