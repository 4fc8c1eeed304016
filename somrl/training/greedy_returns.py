"""Write and read `greedy_returns.csv`, the returns of the greedy policy at several steps."""

import csv
from pathlib import Path

import numpy as np

from somrl.common.atomic_files import write_atomically

GREEDY_RETURNS_FILE = "greedy_returns.csv"

type GreedyReturns = dict[int, np.ndarray]  # training steps -> the return of each episode


def write_greedy_returns(directory: Path, returns: GreedyReturns) -> None:
    """Write one row per episode, in the order of the steps."""
    rows = [f"{step},{value!r}\n" for step in sorted(returns) for value in returns[step].tolist()]
    write_atomically(directory / GREEDY_RETURNS_FILE, "".join(["steps,return\n", *rows]))


def read_greedy_returns(directory: Path) -> GreedyReturns:
    """Return the content of the file in `directory`, which is empty if there is no file."""
    if not (path := directory / GREEDY_RETURNS_FILE).exists():
        return {}
    returns: dict[int, list[float]] = {}
    try:
        for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()):
            returns.setdefault(int(row["steps"]), []).append(float(row["return"]))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is corrupt: expected numbers in the columns steps and return ({error!r})"
        ) from None
    return {step: np.array(returns[step]) for step in sorted(returns)}
