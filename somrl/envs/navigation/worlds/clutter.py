"""`world="clutter"`: a square room with new random obstacles in each episode."""

import numpy as np
from numpy.random import Generator

from somrl.envs.navigation.robot_geometry import Body, Point, Pose
from somrl.envs.navigation.worlds.obstacles import scatter_obstacles
from somrl.envs.navigation.worlds.scene import EpisodeSpec
from somrl.envs.navigation.worlds.square_world import SquareWorld

SIDE = 10.0
OBSTACLE_COUNT = 15
SIZE_RANGE = (0.6, 1.4)  # of a disc's diameter and a box's sides
PITCH = 0.2  # of the planning grid; also the margin by which a passage exceeds the robot
SAMPLE_COUNT = 400
MAX_ATTEMPTS = 2000


class ClutterWorld(SquareWorld):
    """Random discs and boxes, placed around the start and the goal."""

    def __init__(self, body: Body, dead_ends: bool) -> None:
        super().__init__("clutter", body, SIDE, PITCH)
        self._dead_ends = dead_ends
        self._template = np.vstack([self._outer_walls, np.zeros((OBSTACLE_COUNT, 5))])

    def sample_episode(self, rng: Generator, start: Pose | None, goal: Point | None) -> EpisodeSpec:
        obstacles, wall_count = self._template.copy(), len(self._outer_walls)
        gap = 2 * self.body.radius + PITCH
        for _ in range(MAX_ATTEMPTS):
            pose, target = self._sample_endpoints(rng, min(gap, 1.0), start, goal)
            samples, endpoints = rng.random((SAMPLE_COUNT, 2)), (*pose[:2], *target)
            if scatter_obstacles(
                obstacles, wall_count, samples, SIDE, SIZE_RANGE, gap, self._dead_ends, endpoints
            ):
                return EpisodeSpec(self._make_scene(obstacles), pose, target)
        raise ValueError(
            f"clutter: {OBSTACLE_COUNT} obstacles leave no space for body_length={self.body.length}"
            f" and body_width={self.body.width}; use a smaller body, dead_ends=True or a map file"
        )
