"""Worlds built from the occupancy grid of a map file."""

import math
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from somrl.envs.navigation.physics import is_colliding
from somrl.envs.navigation.robot_geometry import Point, Pose, to_local_frame
from somrl.envs.navigation.settings import MIN_GOAL_DISTANCE, NavigationSettings
from somrl.envs.navigation.worlds.map_readers import OccupancyGrid
from somrl.envs.navigation.worlds.obstacles import compute_min_distance, merge_cells
from somrl.envs.navigation.worlds.scene import EpisodeSpec, PlanningGrid, Scene, TileIndex

TILE_SIZE = 1.0  # rounded up to whole cells
MAX_NODES = 30_000_000
MAX_BOXES = 1_000_000
MAX_ENDPOINT_ATTEMPTS = 30

type Markers = tuple[Point | None, Point | None]  # the default start and goal of a map file


def _choose_pitch(cell_size: float) -> float:
    """Return 0.05 to 0.25 m, aligned with the cells so that nodes lie in the middle of gaps."""
    if cell_size < 0.1:
        return cell_size * math.ceil(0.05 / cell_size)
    return cell_size / (2 * math.ceil(cell_size / 0.5))


def _build_scene(name: str, grid: OccupancyGrid, robot_radius: float) -> Scene:
    """Merge the blocked cells into boxes, with a border of one blocked cell."""
    cell_size = grid.cell_size
    rows, columns = (count + 2 for count in grid.free.shape)
    size = columns * cell_size, rows * cell_size
    pitch = _choose_pitch(cell_size)
    if size[0] / pitch * size[1] / pitch > MAX_NODES:
        raise ValueError(
            f"{name}: the map is too large: {size[0]:.6g} x {size[1]:.6g} m needs more than "
            f"{MAX_NODES:,} planning nodes; crop it or reduce its cell size"
        )
    tile = math.ceil(TILE_SIZE / cell_size)
    boxes, starts = merge_cells(np.pad(~grid.free, 1, constant_values=True), tile, MAX_BOXES)
    if len(boxes) == MAX_BOXES:
        raise ValueError(f"{name}: the map is too noisy: its walls need over {MAX_BOXES:,} boxes")

    tiles = TileIndex(tile * cell_size, math.ceil(rows / tile), math.ceil(columns / tile), starts)
    lattice = PlanningGrid.from_size(*size, pitch)
    scene = Scene(boxes * cell_size, size, tiles, lattice, robot_radius, grid.origin)
    scene.origin = (*scene.to_map_frame((-cell_size, -cell_size)), grid.origin[2])
    return scene


class OccupancyGridWorld:
    """A fixed scene, whose free nodes are labelled once by connected region."""

    def __init__(
        self, name: str, scene: Scene, settings: NavigationSettings, markers: Markers = (None, None)
    ) -> None:
        self.name = name
        self.scene = scene
        self.regions = ndimage.label(scene.clearance.reshape(scene.lattice[:2]) > 0)[0].ravel()
        self._markers = markers
        self._body = settings.body
        self._goal_radius = settings.goal_radius
        self._largest_region = int(np.bincount(self.regions)[1:].argmax()) + 1
        self._nodes_by_region: dict[int, np.ndarray] = {}
        self._checked_endpoints: tuple[Pose | None, Point | None] | None = None
        if goal := settings.goal or markers[1]:
            scene.fixed_goal = to_local_frame(goal, scene.origin)

    @classmethod
    def from_grid(cls, name: str, grid: OccupancyGrid, settings: NavigationSettings) -> Self:
        scene = _build_scene(name, grid, settings.body.radius)
        if not (scene.clearance > 0).any():
            cause = (
                "no free space is wide enough for the robot, which needs "
                f"{2 * scene.robot_radius:.2f} m to turn; the cell size is {grid.cell_size:g} m"
            )
            raise ValueError(f"{name}: {grid.explain_no_free_space(cause)}")
        return cls(name, scene, settings, (grid.start, grid.goal))

    def check_endpoints(self, start: Pose | None, goal: Point | None) -> None:
        """Raise ValueError unless an episode can have this start and goal, and cache the result."""
        if self._checked_endpoints == (start, goal):
            return
        origin = self.scene.origin
        position, target = start[:2] if start else self._markers[0], goal or self._markers[1]
        heading = start[2] - origin[2] if start else None
        regions = {self._find_region("start", position, heading)} if position else set()
        regions |= {self._find_region("goal", target, None)} if target else set()
        if len(regions) > 1:
            raise ValueError(
                f"{self.name}: the start {position} and the goal {target} are not connected by a "
                f"passage over {2 * self._body.radius:.2f} m wide, which the robot needs to turn"
            )
        self._region = min(regions, default=self._largest_region)
        self._start = to_local_frame(position, origin) if position else None
        self._goal = to_local_frame(target, origin) if target else None
        self._heading, self._checked_endpoints = heading, (start, goal)

    def sample_episode(self, rng: Generator, start: Pose | None, goal: Point | None) -> EpisodeSpec:
        self.check_endpoints(start, goal)
        heading = math.tau * rng.random() if self._heading is None else self._heading
        position, target = self._sample_endpoints(rng)
        return EpisodeSpec(self.scene, (*position, heading), target)

    def _sample_endpoints(self, rng: Generator) -> tuple[Point, Point]:
        """Return the first pair that is far enough apart or, on a small map, the farthest."""
        pairs = []
        for _ in range(MAX_ENDPOINT_ATTEMPTS):
            pair = self._start or self._sample_point(rng), self._goal or self._sample_point(rng)
            if (self._start and self._goal) or math.dist(*pair) >= MIN_GOAL_DISTANCE:
                return pair
            pairs.append(pair)
        return max(pairs, key=lambda pair: math.dist(*pair))

    def _sample_point(self, rng: Generator) -> Point:
        if self._region not in self._nodes_by_region:
            self._nodes_by_region[self._region] = np.flatnonzero(self.regions == self._region)
        nodes = self._nodes_by_region[self._region]
        return self.scene.lattice.get_position(nodes.item(int(rng.random() * len(nodes))))

    def _find_region(self, name: str, point: Point, heading: float | None) -> int:
        """Return the region of the "start" or "goal", or raise ValueError if it is blocked."""
        scene, body = self.scene, self._body
        x, y = to_local_frame(point, scene.origin)
        prefix = f"{self.name}: the {name} {point}"
        if not (0 < x < scene.size[0] and 0 < y < scene.size[1]):
            raise ValueError(f"{prefix} is outside the map")
        distance = compute_min_distance(scene.obstacles, x, y)
        if distance <= 0:
            raise ValueError(f"{prefix} is not in free space")
        if heading is not None and is_colliding(scene.obstacles, (x, y, heading), body.half_size):
            raise ValueError(f"{prefix} makes the robot touch a wall")
        if heading is None and name == "start" and distance <= body.radius:
            raise ValueError(f"{prefix} is too close to a wall for a random heading")
        node = scene.find_free_node((x, y))
        if node < 0 or (name == "goal" and distance + self._goal_radius < body.width / 2):
            raise ValueError(f"{prefix} is in a space too narrow for the robot")
        return int(self.regions[node])
