"""Assignment 2: the batch rule."""

import numpy as np

from somrl.course.exercise import Exercise
from somrl.course.exercises import online_rule
from somrl.course.exercises.online_rule import CHAIN, GRID, UNITS_2D, UNITS_3D, make_points

X_2D = np.array([[0.0, 1], [5, 3], [-1, 0], [2, 0], [3, 4]])
X_3D = np.array([[0.0, 0, 0], [0, -2, 3], [4, 1, -3], [1, -4, 2]])
X_TIED = np.array([[0.5, 1], [5, 3], [0.5, -2]])  # equidistant from two of UNITS_2D
UNITS_4D = make_points(5, 6, 4)
X_4D = make_points(6, 25, 4)
SMALL_CASES = [(UNITS_2D, X_2D), (UNITS_3D, X_3D)]

REPEAT_MISTAKE = "`a[best] += b` adds only once where an index repeats: use a loop or np.add.at"


def all_winners(prototypes: np.ndarray, X: np.ndarray, mistake: str = "") -> np.ndarray:
    if mistake == "axis":
        return all_winners(X, prototypes)
    return np.array([online_rule.winner(prototypes, x, mistake) for x in X])


def unit_sums(
    X: np.ndarray, best: np.ndarray, units: int, mistake: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    hits = 1.0 * (best == np.arange(best.max() + 1 if mistake == "short" else units)[:, None])
    last_hits = hits * (hits.cumsum(axis=1) == hits.sum(axis=1, keepdims=True))
    counted = last_hits if mistake == "once" else hits
    summed = last_hits if "once" in mistake else hits
    return counted.sum(axis=1), summed @ X


def batch_epoch(
    prototypes: np.ndarray, positions: np.ndarray, X: np.ndarray, width: float, mistake: str = ""
) -> np.ndarray:
    coordinates = prototypes if mistake == "input" else positions
    winners = all_winners(prototypes, X)
    weights = np.array([online_rule.neighbourhood(coordinates, c, width, mistake) for c in winners])
    weights = 1.0 * (weights == 1) if mistake == "winner only" else weights
    wrong = {"samples": len(X), "raw counts": (weights == 1).sum(axis=0)}
    return (X.T @ weights / wrong.get(mistake, weights.sum(axis=0))).T


def quantisation_error(prototypes: np.ndarray, X: np.ndarray, mistake: str = "") -> float:
    distances = np.linalg.norm(X - prototypes[all_winners(prototypes, X)], axis=1)
    squared = np.mean(distances**2)
    wrong = {"squared": squared, "root": squared**0.5, "sum": distances.sum()}
    return wrong.get(mistake, distances.mean())


EXERCISES = [
    Exercise(
        all_winners,
        ("winners",),
        [*SMALL_CASES, (UNITS_2D, X_2D[1:2]), (UNITS_2D, X_TIED), (UNITS_4D, X_4D)],
        {
            "axis": "this is each unit's nearest sample, not each sample's nearest unit",
            "far": "these are the furthest units, not the nearest",
        },
    ),
    Exercise(
        unit_sums,
        ("counts", "sums"),
        [
            (X_2D, np.array([0, 1, 0, 2, 1]), 3),
            (X_3D, np.array([0, 3, 3, 3]), 6),
            (X_4D[:7], np.array([4, 1, 1, 4, 2, 1, 4]), 5),
        ],
        {
            "short": "units after the last winner are left out, and each needs its row of zeros",
            "once": REPEAT_MISTAKE,
            "summed once": REPEAT_MISTAKE,
        },
    ),
    Exercise(
        batch_epoch,
        ("prototypes",),
        [
            (UNITS_2D, CHAIN, X_2D, 1.0),
            (UNITS_2D, CHAIN, X_2D, 0.6),
            (UNITS_3D, GRID, X_3D, 1.5),
            (UNITS_4D, GRID, X_4D, 0.8),
            (UNITS_2D, CHAIN, X_2D[2:4], 0.6),  # the middle unit wins nothing
        ],
        online_rule.WIDTH_MISTAKES
        | {
            "input": online_rule.INPUT_SPACE_MISTAKE,
            "winner only": "each unit averages only its own samples, which is k-means",
            "samples": "the sums are divided by the number of samples, not by their total weight",
            "raw counts": "the sums are smoothed over the lattice, but the counts are not",
        },
    ),
    Exercise(
        quantisation_error,
        ("the error",),
        [(UNITS_2D[:1], np.array([[3.0, 4], [0, 0]])), *SMALL_CASES, (UNITS_4D, X_4D)],
        {
            "squared": "the distances are squared: take each one's root",
            "root": "the root is taken after the mean, and not of each distance",
            "sum": "this is the sum of the distances, not their mean",
        },
    ),
]
