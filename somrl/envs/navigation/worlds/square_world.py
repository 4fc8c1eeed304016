"""The base class of the generated worlds."""

import math
from functools import cache

import numpy as np
from numpy.random import Generator

from somrl.envs.navigation.robot_geometry import Body, Point, Pose
from somrl.envs.navigation.settings import MIN_GOAL_DISTANCE
from somrl.envs.navigation.worlds.scene import PlanningGrid, Scene, TileIndex


class SquareWorld:
    """A walled square with sides of `side` metres."""

    def __init__(self, name: str, body: Body, side: float, pitch: float) -> None:
        self.name = name
        self.body = body
        self._side = side
        self._lattice = PlanningGrid.from_size(side, side, pitch)
        self._outer_walls = np.array(
            [(x, side / 2, 0.5, side, 0.0) for x in (-0.5, side + 0.5)]
            + [(side / 2, y, side, 0.5, 0.0) for y in (-0.5, side + 0.5)]
        )

    def check_endpoints(self, start: Pose | None, goal: Point | None) -> None:
        """Raise ValueError unless an episode can have this start and goal."""
        radius = self.body.radius
        for name, point in ("start", start), ("goal", goal):
            if point and not all(radius < value < self._side - radius for value in point[:2]):
                raise ValueError(
                    f"{self.name}: the {name} {point} is outside the {self._side:g} m square, or "
                    f"within the robot's turning radius ({radius:.2f} m) of its wall"
                )

    def _sample_endpoints(
        self, rng: Generator, margin: float, start: Pose | None, goal: Point | None
    ) -> tuple[Pose, Point]:
        """Sample whichever of `start` and `goal` is None, at least `margin` from the walls."""
        span = self._side - 2 * margin
        while True:
            x, y, turns, goal_x, goal_y = rng.random(5).tolist()
            pose = start or (margin + span * x, margin + span * y, math.tau * turns)
            target = goal or (margin + span * goal_x, margin + span * goal_y)
            if (start and goal) or math.dist(pose[:2], target) >= MIN_GOAL_DISTANCE:
                return pose, target

    def _make_scene(self, obstacles: np.ndarray) -> Scene:
        tiles = _make_single_tile(self._side, len(obstacles))
        return Scene(obstacles, (self._side, self._side), tiles, self._lattice, self.body.radius)


@cache  # the simulator copies `starts` only if it is a new object
def _make_single_tile(size: float, obstacle_count: int) -> TileIndex:
    return TileIndex(size, 1, 1, np.array([0, obstacle_count]))
