"""Samples what the sensors see but the map omits: obstacles on the path, and pedestrians."""

import math
from itertools import islice

import numpy as np
from numpy.random import Generator

from somrl.envs.navigation.worlds.obstacles import PASSAGE_MARGIN, compute_min_distance
from somrl.envs.navigation.worlds.scene import EpisodeSpec

SIZE_RANGE = (0.2, 0.6)  # of an unmapped disc's diameter and a box's sides
PATH_OFFSET_STDS = (0.1, 1.0)  # of the first and the last candidate
CANDIDATES_PER_OBSTACLE = 100

PEDESTRIAN_RADIUS = 0.2
SPEED_RANGE = (0.05, 0.1)  # metres per step
TURN_RATE_RANGE = (0.4, 1.0)  # radians per step, while blocked
PEDESTRIAN_OFFSET_STD = 3.0  # pedestrians start near the path, to meet the robot on any map
MIN_PEDESTRIAN_DISTANCE = 1.5  # from the robot, at the start


def sample_obstacles(
    rng: Generator, episode: EpisodeSpec, path: np.ndarray, count: int
) -> np.ndarray:
    """Return up to `count` obstacles on `path`, or beside it where they would block it."""
    size = CANDIDATES_PER_OBSTACLE * count
    candidates = np.zeros((size, 5))
    candidates[:, :2] = _sample_near_path(rng, path, np.linspace(*PATH_OFFSET_STDS, size)[:, None])
    half_sizes, is_disc = rng.uniform(*SIZE_RANGE, (size, 2)) / 2, rng.random((size, 1)) < 0.5
    candidates[:, 2:4], candidates[:, 4:] = half_sizes * ~is_disc, half_sizes[:, :1] * is_disc
    scene, start, goal, _ = episode
    spacing = 2 * scene.robot_radius + PASSAGE_MARGIN
    return scene.select_obstacles(candidates, count, spacing, start[:2], goal)


def sample_pedestrians(
    rng: Generator, episode: EpisodeSpec, path: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` discs in free space near `path`, and their (heading, speed, turn)."""
    scene, start, _, unmapped = episode
    stds = np.full((CANDIDATES_PER_OBSTACLE * count, 1), PEDESTRIAN_OFFSET_STD)
    points = _sample_near_path(rng, path, stds)
    is_far = np.hypot(*(points - start[:2]).T) > MIN_PEDESTRIAN_DISTANCE + scene.robot_radius
    is_inside = ((points > 0) & (points < scene.size)).all(axis=1)
    free_discs = (
        (x, y, 0.0, 0.0, PEDESTRIAN_RADIUS)
        for x, y in points[is_far & is_inside]
        if compute_min_distance(unmapped, x, y) > PEDESTRIAN_RADIUS
        and compute_min_distance(scene.obstacles, x, y) > PEDESTRIAN_RADIUS
    )
    discs = np.reshape(list(islice(free_discs, count)), (-1, 5))
    low, high = np.transpose([(0, math.tau), SPEED_RANGE, TURN_RATE_RANGE])
    states = rng.uniform(low, high, (len(discs), 3))
    states[1::2, 2] *= -1
    return discs, states


def _sample_near_path(rng: Generator, path: np.ndarray, stds: np.ndarray) -> np.ndarray:
    centres = path[rng.integers(len(path), size=len(stds))]
    return centres + stds * rng.standard_normal(centres.shape)
