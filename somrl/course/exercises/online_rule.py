"""Assignment 1: the winner and the online rule."""

import numpy as np

from somrl.course.exercise import Exercise

# Lattice positions
CHAIN = np.array([[0.0, 0], [0, 1], [0, 2]])
GRID = np.array([[0.0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]])
# Prototypes. Lattice neighbours are far apart in the input, so that the two distances disagree.
UNITS_2D = np.array([[0.0, 0], [4, 3], [1, 0]])
UNITS_3D = np.array([[2.0, 2, 0], [0, 3, 0], [-4, 1, 1], [5, 0, -2], [0.5, -3, 2], [3, 3, 3]])

INPUT_SPACE_MISTAKE = "the neighbourhood is measured in input space, not on the lattice"
WIDTH_MISTAKES = {
    "no 2": "the 2 in 2 * width**2 is missing",
    "width": "the width is not squared",
    "root": "the lattice distance is not squared",
}


def make_points(seed: int, *shape: int) -> np.ndarray:
    """Return random multiples of 0.5, for which ties in distance are exact in floating point."""
    return np.random.default_rng(seed).integers(-12, 13, shape) / 2


def winner(prototypes: np.ndarray, x: np.ndarray, mistake: str = "") -> float:
    differences = prototypes - x
    wrong = {"manhattan": abs(differences).sum(axis=1), "signed": differences.sum(axis=1) ** 2}
    distances = wrong.get(mistake, np.linalg.norm(differences, axis=1))
    return {"far": distances.argmax(), "distance": distances.min()}.get(mistake, distances.argmin())


def neighbourhood(positions: np.ndarray, best: int, width: float, mistake: str = "") -> np.ndarray:
    coordinates = np.arange(len(positions))[:, None] if mistake == "index" else positions
    distances = np.linalg.norm(coordinates - coordinates[best], axis=1)
    denominator = {"no 2": width**2, "width": 2 * width}.get(mistake, 2 * width**2)
    return np.exp(-(distances if mistake == "root" else distances**2) / denominator)


def online_step(
    prototypes: np.ndarray,
    positions: np.ndarray,
    x: np.ndarray,
    rate: float,
    width: float,
    mistake: str = "",
) -> np.ndarray:
    best = int(winner(prototypes, x))
    weights = neighbourhood(prototypes if mistake == "input" else positions, best, width, mistake)
    wrong = {"winner only": weights == 1, "away": -weights, "no rate": weights / rate}
    differences = x - (prototypes[best] if mistake == "shared step" else prototypes)
    return prototypes + rate * wrong.get(mistake, weights)[:, None] * differences


def decayed(start: float, end: float, step: int, steps: int, mistake: str = "") -> float:
    progress = step / steps if mistake == "unclipped" else min(step / steps, 1)
    if mistake == "linear":
        return start + (end - start) * progress
    return start * (end / start) ** progress


EXERCISES = [
    Exercise(
        winner,
        ("the winner",),
        [
            (UNITS_2D, np.array([3.0, 3])),
            (UNITS_2D, np.array([-2.0, 3])),
            (UNITS_2D, np.array([0.5, 1])),
            *((UNITS_3D, x) for x in np.array([[0.0, 0, 0], [0, -2, 3], [4, 1, -3], [3, 4, 4]])),
            *((make_points(0, 12, 4), x) for x in make_points(1, 12, 4)),
        ],
        {
            "far": "this is the furthest unit, not the nearest",
            "distance": "this is the winner's distance, not its index",
            "manhattan": "the differences are added up without being squared",
            "signed": "the differences are added up before they are squared, so they cancel",
        },
    ),
    Exercise(
        neighbourhood,
        ("h",),
        [
            (CHAIN, 0, 1.0),
            (CHAIN, 1, 0.5),
            (GRID, 2, 1.5),
            (GRID, 4, 0.8),
            (make_points(2, 9, 2), 7, 3.0),
        ],
        WIDTH_MISTAKES | {"index": "the distance is taken between units' indices, not positions"},
    ),
    Exercise(
        online_step,
        ("prototypes",),
        [
            (UNITS_2D, CHAIN, np.array([-1.0, 2]), 0.5, 1.0),
            (UNITS_2D, CHAIN, np.array([5.0, 5]), 1.0, 0.5),
            (UNITS_3D, GRID, np.array([0.0, -2, 3]), 0.2, 1.5),
            (UNITS_2D, CHAIN, np.array([0.5, 1]), 0.3, 0.7),
            *((make_points(3, 6, 4), GRID, x, 0.9, 2.0) for x in make_points(4, 8, 4)),
        ],
        WIDTH_MISTAKES
        | {
            "input": INPUT_SPACE_MISTAKE,
            "winner only": "only the winner moves, and its neighbours should too",
            "away": "the prototypes move away from x: the step is along x - w",
            "no rate": "the rate is not used",
            "shared step": "every unit moves along the winner's x - w, and not along its own",
        },
    ),
    Exercise(
        decayed,
        ("the value",),
        [(4.0, 1.0, step, 10) for step in (0, 5, 10, 20)]
        + [(0.5, 0.02, step, 100) for step in (1, 30, 99, 101)],
        {
            "unclipped": "the value keeps falling after the last step, but should stay at `end`",
            "linear": "the value falls along a straight line, not by a constant factor",
        },
    ),
]
