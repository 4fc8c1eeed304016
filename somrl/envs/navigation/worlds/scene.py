"""A set of obstacles, with a spatial index for collisions and a grid for path planning."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somrl.envs.navigation.pathfinding import fast_marching
from somrl.envs.navigation.pathfinding.coarse_graph import CoarseGraph
from somrl.envs.navigation.robot_geometry import Point, Pose, transform_points
from somrl.envs.navigation.worlds.obstacles import compute_clearances, select_passable

LARGE_NODE_COUNT = 250_000  # above this many free nodes, a new goal is planned only within a band
FINE_PITCH = 0.05
MAX_CORNER_CUT = 0.035  # metres by which an edge between two free nodes can cut a corner


class TileIndex(NamedTuple):
    """Square tiles that group the obstacles by position, so that a step tests only nearby ones."""

    size: float
    rows: int
    columns: int
    starts: np.ndarray  # tile i holds obstacles[starts[i]:starts[i + 1]]


class PlanningGrid(NamedTuple):
    """The nodes on which paths are planned: `pitch` metres apart, starting at (0, 0)."""

    rows: int
    columns: int
    pitch: float

    @classmethod
    def from_size(cls, width: float, height: float, pitch: float) -> PlanningGrid:
        return cls(math.ceil(height / pitch) + 1, math.ceil(width / pitch) + 1, pitch)

    def get_position(self, node: int) -> Point:
        row, column = divmod(node, self.columns)
        return column * self.pitch, row * self.pitch


@dataclass(eq=False)
class Scene:
    """Obstacles enclosed by walls, in a local frame.

    Attributes:
        obstacles: Rows of (x, y, half_x, half_y, radius), sorted by tile.
        size: Width and height.
        tiles: The spatial index of `obstacles`.
        lattice: The planning grid.
        robot_radius: Radius of the disc in which the robot turns.
        origin: Pose of the local frame in the map frame.
        fixed_goal: A goal whose cost field covers the whole grid and is computed once.
    """

    obstacles: np.ndarray
    size: Point
    tiles: TileIndex
    lattice: PlanningGrid
    robot_radius: float
    origin: Pose = (0.0, 0.0, 0.0)
    fixed_goal: Point | None = None

    @cached_property
    def clearance(self) -> np.ndarray:
        """Each node's distance to the nearest obstacle, less `robot_radius`. Positive if free."""
        return self._compute_clearance(self.obstacles)

    @cached_property
    def is_large(self) -> bool:
        return bool(np.count_nonzero(self.clearance > 0) > LARGE_NODE_COUNT)

    def to_map_frame(self, point: Point) -> Point:
        x, y = transform_points(np.array(point), self.origin).tolist()
        return x, y

    def find_free_node(self, point: Point) -> int:
        """Return the free node nearest to `point`, or -1 if none is near."""
        return self._find_node(self._free_field, point)

    def compute_cost_field(self, start: Point, goal: Point) -> np.ndarray:
        """Return each node's cost to `goal`; in a large scene, only near the route from `start`."""
        if goal == self.fixed_goal:
            return self._fixed_goal_field
        return self._solve_field(self.clearance, start, goal, fast_marching.WALL_COST)

    def trace_path(self, field: np.ndarray, start: Point) -> np.ndarray:
        """Return the path that descends a cost field from `start`. Shape (points, 2)."""
        node = self._find_node(field, start)
        if node < 0:
            return np.array([start])
        return np.vstack([start, fast_marching.trace_path(field, node, *self.lattice[1:])[1:]])

    def find_shortest_path(self, start: Point, goal: Point, unmapped: np.ndarray) -> np.ndarray:
        """Return the path with no wall cost that also avoids `unmapped`. Shape (points, 2)."""
        scene = self._refined_scene
        clearance = np.minimum(scene.clearance, scene._compute_clearance(unmapped))
        field = scene._solve_field(clearance, start, goal, 0.0)
        return np.vstack([scene.trace_path(field, start), goal])

    def select_obstacles(
        self, candidates: np.ndarray, count: int, spacing: float, start: Point, goal: Point
    ) -> np.ndarray:
        """Return up to `count` of the `candidates`, `spacing` apart, that block no path."""
        nodes = [self.lattice.get_position(self.find_free_node(point)) for point in (start, goal)]
        endpoints = np.array([start, goal, *nodes])
        clearance, pitch = self.clearance.reshape(self.lattice[:2]), self.lattice.pitch
        return select_passable(
            candidates, count, spacing, clearance, pitch, self.robot_radius, endpoints
        )

    @cached_property
    def _free_field(self) -> np.ndarray:
        return np.where(self.clearance > 0, np.float32(0), np.float32(np.inf))

    @cached_property
    def _refined_scene(self) -> Scene:
        """A copy for measuring lengths, which a coarse grid overestimates at corners."""
        rows, columns, pitch = self.lattice
        max_factor = math.isqrt(LARGE_NODE_COUNT // (rows * columns))
        factor = max(min(round(pitch / FINE_PITCH), max_factor), 1)
        lattice = PlanningGrid((rows - 1) * factor + 1, (columns - 1) * factor + 1, pitch / factor)
        radius = max(self.robot_radius - MAX_CORNER_CUT, self.robot_radius / 2)
        return replace(self, lattice=lattice, robot_radius=radius)

    @cached_property
    def _coarse_graph(self) -> CoarseGraph:
        return CoarseGraph(self.clearance.reshape(self.lattice[:2]) > 0)

    @cached_property
    def _fixed_goal_field(self) -> np.ndarray:
        assert self.fixed_goal
        return self._solve_field(self.clearance, None, self.fixed_goal, fast_marching.WALL_COST)

    def _find_node(self, field: np.ndarray, point: Point) -> int:
        return fast_marching.find_nearest_node(field, *self.lattice, *point, self.robot_radius)

    def _compute_clearance(self, obstacles: np.ndarray) -> np.ndarray:
        max_distance = self.robot_radius + fast_marching.WALL_COST_RANGE
        clearance = compute_clearances(obstacles, *self.lattice, max_distance)
        clearance -= self.robot_radius
        clearance[0] = clearance[-1] = clearance[:, 0] = clearance[:, -1] = 0
        return clearance.ravel()

    def _solve_field(
        self, clearance: np.ndarray, start: Point | None, goal: Point, wall_cost: float
    ) -> np.ndarray:
        goal_node = self.find_free_node(goal)
        if start and self.is_large:
            band = self._coarse_graph.find_band(self.find_free_node(start), goal_node)
            closed = np.ones(len(clearance), bool)
            closed[band] = clearance[band] <= 0
        else:
            closed = clearance <= 0
        return fast_marching.solve_field(clearance, closed, *self.lattice[1:], goal_node, wall_cost)


class EpisodeSpec(NamedTuple):
    """The scene, start, goal and unmapped obstacles of one episode, in the scene's frame."""

    scene: Scene
    start: Pose
    goal: Point
    unmapped: np.ndarray = np.zeros((0, 5))
