"""Assignment 4: a hierarchical map for the robot."""

import numpy as np

from somrl.course.exercise import Exercise
from somrl.course.exercises.online_rule import make_points, winner

TOP = np.array([[1.0, 1, 1], [0.2, 1, 1], [1, 0.5, 0.2]])
SUBS = np.array([[[1.0, 0], [-1, 0]], [[0, 1], [0, -1]], [[-0.6, 0.8], [0.8, 0.6]]])
RANDOM_NETS = make_points(7, 6, 4), make_points(8, 6, 5, 2)  # top, subs
OBSERVATIONS = [  # (proximity, goal)
    (np.array([0.4, 1, 0.8]), np.array([0.8, -0.6])),
    (np.array([0.9, 0.4, 0.3]), np.array([-1.0, 0])),
    (np.array([0.9, 1, 1]), np.array([-0.6, 0.8])),
    (np.array([1.0, 0.6, 0]), np.array([1.0, 0])),
]
H_TOP = np.array([0.5, 1, 0.25])
H_SUB = np.array([0.4, 1])


def descend(
    top: np.ndarray, subs: np.ndarray, proximity: np.ndarray, goal: np.ndarray, mistake: str = ""
) -> tuple[float, float]:
    i = int(winner(top, proximity))
    if mistake == "all":
        return i, winner(subs.reshape(-1, len(goal)), goal) % subs.shape[1]
    return i, winner(subs[0 if mistake == "first" else i], goal)


def sub_net_step(
    subs: np.ndarray,
    goal: np.ndarray,
    h_top: np.ndarray,
    h_sub: np.ndarray,
    rate: float,
    mistake: str = "",
) -> np.ndarray:
    top_weights = {"winner only": h_top == 1, "all": np.ones_like(h_top)}.get(mistake, h_top)
    weights = (np.add if mistake == "sum" else np.multiply).outer(top_weights, h_sub)
    return subs + rate * weights[..., None] * (goal - subs)


def imitate(
    cells: np.ndarray, actions: np.ndarray, cell_count: int, default: int, mistake: str = ""
) -> np.ndarray:
    def select_action(votes: np.ndarray) -> float:
        if not len(votes):
            return 0 if mistake == "unseen" else default
        wrong = {"last": votes[-1], "mean": int(votes.mean()), "once": votes.min()}
        return wrong.get(mistake, np.bincount(votes).argmax())

    return np.array([select_action(actions[cells == cell]) for cell in range(cell_count)])


def mean_and_error(scores: np.ndarray, mistake: str = "") -> tuple[float, float]:
    deviation = scores.std(ddof=mistake != "biased")
    return scores.mean(), deviation / {"std": 1, "n": len(scores)}.get(mistake, len(scores) ** 0.5)


EXERCISES = [
    Exercise(
        descend,
        ("i", "j"),
        [(TOP, SUBS, *observation) for observation in OBSERVATIONS]
        + [(*RANDOM_NETS, x[:4], x[4:]) for x in make_points(9, 16, 6)],
        {
            "all": "the goal is looked for in every sub-net, and not only in the winner's own",
            "first": "the goal is always looked for in sub-net 0",
        },
    ),
    Exercise(
        sub_net_step,
        ("subs",),
        [
            (SUBS, OBSERVATIONS[0][1], H_TOP, H_SUB, 0.5),
            (SUBS[:2], OBSERVATIONS[2][1], H_TOP[1:], H_SUB, 0.2),
            (make_points(10, 3, 3, 2), OBSERVATIONS[0][1], H_TOP, np.array([0.1, 0.6, 1]), 0.7),
        ],
        {
            "winner only": "only the winner's sub-net learns, and its neighbours' should too",
            "all": "every sub-net learns alike: h_top is not used",
            "sum": "the two neighbourhoods are added, not multiplied",
        },
    ),
    Exercise(
        imitate,
        ("policy",),
        [
            (np.array([0, 0, 0, 1]), np.array([4, 4, 1, 3]), 2, 0),
            (np.array([2, 0, 2, 2, 0, 2]), np.array([6, 2, 6, 0, 1, 3]), 4, 5),
            (np.array([4, 1, 1, 4, 1, 3, 4, 4, 4]), np.array([5, 0, 3, 2, 0, 6, 1, 5, 2]), 6, 4),
        ],
        {
            "unseen": "cells that were never visited take action 0, not `default`",
            "last": "each cell takes the last action demonstrated there, not the most frequent",
            "mean": "actions are categorical, so their mean is meaningless",
            "once": "`votes[cells, actions] += 1` counts a repeated pair once: use np.add.at",
        },
    ),
    Exercise(
        mean_and_error,
        ("the mean", "the standard error"),
        [(np.array([0.2, 0.4]),), (np.array([0.9, 0.5, 0.6, 0.8, 0.1]),), (make_points(11, 12),)],
        {
            "std": "this is the standard deviation: divide it by the root of n",
            "biased": "the variance is divided by n, not n - 1: np.std needs ddof=1",
            "n": "the deviation is divided by n, not by its root",
        },
    ),
]
