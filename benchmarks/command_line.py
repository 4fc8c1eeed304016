"""Measure the time and peak memory of whole processes, including imports. Unix only.

    python benchmarks/command_line.py
    git worktree add ../older COMMIT && python benchmarks/command_line.py ../older

An older checkout alternates with this one, so that both see the same load. If it needs other
libraries, name its interpreter too: `../older ../older/.venv/bin/python`. CPU seconds include
those of child processes, and megabytes are the largest process's.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tables import print_table

TRAIN_ARGUMENTS = "-m", "somrl", "train", "MountainCar-v0"
PROCESSES = {  # (arguments, repeats), run in order on an initially empty kernel cache
    "`somrl train MountainCar-v0`, first run": (TRAIN_ARGUMENTS, 1),
    "the same, kernels compiled": (TRAIN_ARGUMENTS, 5),
    "`somrl --help`": (("-m", "somrl", "--help"), 3),
    '`python -c "import gymnasium"`': (("-c", "import gymnasium"), 3),
}
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def measure_process(command: list[str], checkout: Path, cache: Path) -> tuple[float, float, float]:
    """Return the wall-clock seconds, CPU seconds and peak megabytes of `command`."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": str(cache)}
    with TemporaryDirectory() as directory:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed in {checkout}")
        seconds = time.perf_counter() - start
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT_BYTES / 1e6


def measure_checkouts(checkouts: dict[Path, str], cache_root: Path) -> list[list]:
    """Return the median run of each process; `checkouts` maps paths to interpreters."""
    for checkout, python in checkouts.items():  # as installing does
        subprocess.run([python, "-m", "compileall", "-q", checkout / "somrl"], check=True)
    table = []
    for name, (arguments, repeats) in PROCESSES.items():
        costs: dict[Path, list] = {checkout: [] for checkout in checkouts}
        for _ in range(repeats):
            for index, (checkout, python) in enumerate(checkouts.items()):
                costs[checkout].append(
                    measure_process([python, *arguments], checkout, cache_root / str(index))
                )
        table += [
            [name, checkout.name, *sorted(costs[checkout])[repeats // 2]] for checkout in checkouts
        ]
    return table


if __name__ == "__main__":
    checkouts = {Path(__file__).resolve().parents[1]: sys.executable}
    if sys.argv[1:]:
        older_checkout, python, *_ = *sys.argv[1:], sys.executable
        checkouts[Path(older_checkout).resolve(strict=True)] = str(Path(python).absolute())
    with TemporaryDirectory() as cache_root:
        headings = ["Process", "Checkout", "Seconds", "CPU seconds", "MB"]
        print_table(headings, measure_checkouts(checkouts, Path(cache_root)))
