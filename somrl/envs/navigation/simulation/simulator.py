"""The batched simulator behind the single and the vector environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from somrl.common.settings import validate_value
from somrl.envs.navigation.kinematics import MAX_MOTION, Drive
from somrl.envs.navigation.pathfinding.fast_marching import follow_paths
from somrl.envs.navigation.physics import cast_rays, move_robots, steer_pedestrians
from somrl.envs.navigation.robot_geometry import Point, Pose
from somrl.envs.navigation.settings import NavigationSettings, PointArgument, PoseArgument
from somrl.envs.navigation.simulation import observations
from somrl.envs.navigation.simulation.observations import Observation
from somrl.envs.navigation.simulation.rewards import apply_differential_drive_penalties, score_step
from somrl.envs.navigation.worlds import unmapped_obstacles
from somrl.envs.navigation.worlds.factory import make_worlds
from somrl.envs.navigation.worlds.occupancy_grid import OccupancyGridWorld
from somrl.envs.navigation.worlds.scene import EpisodeSpec, Scene

type Endpoints = tuple[Pose | None, Point | None]  # start and goal; None is sampled

HIERARCHY = ["proximity", "goal"]

# The state of a robot, in its scene's frame. `start_episode` assigns the fields in this order.
ZERO_INITIALISED_FIELDS = (
    [(name, float) for name in ("path_x", "path_y", "path_cost", "remaining")]
    + [(name, float) for name in ("travelled", "last_turn")]
    + [(name, int) for name in ("node", "steps", "pedestrian_count", "off_map_count")]
    + [(name, bool) for name in ("collided", "arrived", "is_off_path")]
)
ROBOT_DTYPE = np.dtype(
    [(name, float) for name in ("x", "y", "heading", "goal_x", "goal_y")]
    + [("tile_size", float), ("tile_rows", int), ("tile_columns", int)]
    + [("node_rows", int), ("node_columns", int), ("pitch", float)]
    + [("is_reset", bool), ("map_offset", int), ("max_obstacle_speed", float)]
    + ZERO_INITIALISED_FIELDS,
    align=True,
)


class RaggedArray:
    """One array per robot, padded into the rows of `data` so that a kernel takes them all at once.

    `set_row` leaves the first `offset` items of a row unchanged.
    """

    def __init__(self, row_count: int, dtype: type, *item_shape: int, offset: int = 0) -> None:
        self.data: np.ndarray = np.zeros((row_count, offset, *item_shape), dtype)
        self.offset = offset
        self._sources: list[np.ndarray | None] = [None] * row_count

    def set_row(self, index: int, array: np.ndarray) -> None:
        if array is self._sources[index]:  # a large map is copied once, not at every reset
            return
        row_count, width, *item_shape = self.data.shape
        stop = self.offset + len(array)
        if stop > width:
            resized = np.zeros((row_count, stop, *item_shape), self.data.dtype)
            resized[:, :width] = self.data
            self.data = resized
        self.data[index, self.offset : stop] = array
        self._sources[index] = array


class Simulator:
    """`num_envs` robots, each in its own episode.

    Call `set_actions`, then `start_episode` for each robot that resets, then `step`.
    """

    def __init__(self, num_envs: int, settings: NavigationSettings) -> None:
        self.settings = settings
        self.body = settings.body
        self.drive = Drive(settings.drive, settings.continuous)
        self.worlds = [world for name in settings.world for world in make_worlds(name, settings)]
        self.endpoints: Endpoints = settings.start, settings.goal
        for world in self.worlds:
            world.check_endpoints(*self.endpoints)

        self.observation_space: Any = observations.make_observation_space(settings)
        self.metadata = {"action_names": self.drive.action_names}
        if list(self.observation_space) == HIERARCHY:  # with more keys, flat maps learn better
            self.metadata["hierarchy"] = list(HIERARCHY)

        self.robots = np.zeros(num_envs, ROBOT_DTYPE)
        self.episodes: dict[int, EpisodeSpec] = {}
        self.step_count = 0
        map_offset = settings.pedestrians + settings.unmapped
        self._motions = np.zeros((num_envs, 3))
        self._turning = np.zeros((num_envs, 1), np.float32)
        self._obstacles = RaggedArray(num_envs, float, 5, offset=map_offset)
        self._tile_starts = RaggedArray(num_envs, int)
        self._cost_fields = RaggedArray(num_envs, np.float32)
        self._pedestrian_states = np.zeros((num_envs, settings.pedestrians, 3))
        self._pedestrian_velocities = np.zeros((num_envs, settings.pedestrians, 2))
        self._planned_indices: set[int] = set()
        self._initial_values: tuple = True, map_offset, unmapped_obstacles.SPEED_RANGE[1]
        self._initial_values += (0,) * len(ZERO_INITIALISED_FIELDS)
        self._follows_path = settings.follows_path
        self._observes_change = settings.observes_change

    def resolve_endpoints(self, options: dict[str, Any] | None) -> Endpoints:
        """Return the start and goal in the `options` of `reset`, or else those of the settings."""
        if not options:
            return self.endpoints
        if unknown := options.keys() - {"start", "goal"}:
            raise ValueError(f"unknown reset options {sorted(unknown)}: expected 'start' or 'goal'")
        start, goal = self.endpoints
        start = validate_value("start", options.get("start", start), PoseArgument | None)
        goal = validate_value("goal", options.get("goal", goal), PointArgument | None)
        for world in self.worlds:
            world.check_endpoints(start, goal)
        return start, goal

    @contextmanager
    def fix_scene(self, scene: Scene) -> Iterator[None]:
        """Start every episode in `scene` while the context is active."""
        worlds = self.worlds
        self.worlds = [w for w in worlds if isinstance(w, OccupancyGridWorld) and w.scene is scene]
        self.worlds = self.worlds or [OccupancyGridWorld("the fixed scene", scene, self.settings)]
        try:
            yield
        finally:
            self.worlds = worlds

    def start_episode(self, env_index: int, rng: np.random.Generator, endpoints: Endpoints) -> None:
        """Reset one robot. The next `step` observes it without moving it."""
        world = self.worlds[int(rng.random() * len(self.worlds))]
        scene, start, goal, _ = self.episodes[env_index] = world.sample_episode(rng, *endpoints)
        tiles = scene.tiles
        self.robots[env_index] = (*start, *goal, *tiles[:3], *scene.lattice, *self._initial_values)
        self._turning[env_index] = 0
        self._obstacles.set_row(env_index, scene.obstacles)
        self._tile_starts.set_row(env_index, tiles.starts)
        self._planned_indices.discard(env_index)
        if self._follows_path or self._obstacles.offset:
            self._plan_path(env_index)
        if self._obstacles.offset:
            self._add_off_map_obstacles(env_index, rng)

    def set_actions(self, actions: np.ndarray, rng: np.random.Generator) -> None:
        """Set the motions of the next `step`, from one action per robot."""
        if len(self.episodes) < len(self.robots):
            raise RuntimeError("call reset before step")
        motions = self._motions
        self.drive.fill_motions(actions, motions)
        if self.drive.is_differential:
            np.divide(motions[:, 2:], MAX_MOTION[2], out=self._turning)
        if noise := self.settings.motion_noise:
            motions += rng.normal(0, noise, motions.shape) * self.drive.max_motion

    def step(self, rng: np.random.Generator) -> tuple[Observation, np.ndarray]:
        """Move every robot, and return new arrays of observations and rewards."""
        robots, body, settings = self.robots, self.body, self.settings
        is_differential, is_sparse = self.drive.is_differential, settings.sparse_reward
        self.step_count += 1
        obstacles = self._obstacles.data, self._tile_starts.data
        motions, velocities = self._motions, self._pedestrian_velocities

        if settings.pedestrians:
            steer_pedestrians(robots, *obstacles, self._pedestrian_states, velocities)
        move_robots(robots, motions, *obstacles, velocities, is_differential, body.half_size)
        # Sensing before the pedestrians move separates their motion from the robot's.
        previous = self._add_noise(self._read_sensors(), rng) if self._observes_change else None
        if settings.pedestrians:
            self._obstacles.data[:, : settings.pedestrians, :2] += velocities
        proximity = self._read_sensors()
        if self._follows_path:
            self._follow_paths()

        goal, reward = np.empty((len(robots), 2), np.float32), np.empty(len(robots))
        score_step(robots, self._follows_path, is_sparse, settings.goal_radius, goal, reward)
        if is_differential and not is_sparse:
            apply_differential_drive_penalties(
                robots, motions, self._turning, proximity, body.sensor_range, reward
            )

        observation = {"proximity": self._add_noise(proximity, rng), "goal": goal}
        if is_differential:
            observation["turning"] = self._turning.copy()
            observation["clearance"] = observations.compute_clearance(body, proximity)
        if previous is not None:
            observation["change"] = observations.compute_change(body, proximity - previous)
        return observation, reward

    def get_pose(self, env_index: int) -> Pose:
        """Return a robot's (x, y, heading) in its scene's frame."""
        return self.robots[env_index].item()[:3]

    def get_pedestrians(self, env_index: int) -> np.ndarray:
        """Return a robot's pedestrians as obstacles in its scene's frame. Shape (count, 5)."""
        return self._obstacles.data[env_index, : self.robots["pedestrian_count"][env_index]].copy()

    def compute_shortest_path_length(self, env_index: int) -> float:
        """Return the length of the shortest path from a robot's start to the edge of its goal."""
        scene, start, goal, unmapped = self.episodes[env_index]
        segments = np.diff(scene.find_shortest_path(start[:2], goal, unmapped), axis=0)
        return float(np.hypot(*segments.T).sum() - self.settings.goal_radius)

    def compute_path_directions(self) -> np.ndarray:
        """Return the "goal" observation of path guidance, for any guidance. Shape (num_envs, 2)."""
        for env_index in self.episodes.keys() - self._planned_indices:
            self._plan_path(env_index)
        self._follow_paths()
        bearings = np.arctan2(self.robots["path_y"], self.robots["path_x"]) - self.robots["heading"]
        return np.column_stack([np.cos(bearings), np.sin(bearings)])

    def _read_sensors(self) -> np.ndarray:
        body, obstacles = self.body, (self._obstacles.data, self._tile_starts.data)
        proximity = np.empty((len(self.robots), body.sensors), np.float32)
        cast_rays(self.robots, *obstacles, body.beams, body.sensor_range, proximity)
        return proximity

    def _add_noise(self, proximity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Add sensor noise in place."""
        if noise := self.settings.sensor_noise:
            proximity += rng.normal(0, noise / self.body.sensor_range, proximity.shape)
            proximity.clip(0, 1, out=proximity)
        return proximity

    def _plan_path(self, env_index: int) -> None:
        scene, start, goal, _ = self.episodes[env_index]
        self._cost_fields.set_row(env_index, scene.compute_cost_field(start[:2], goal))
        self.robots["node"][env_index] = scene.find_free_node(goal)
        self._planned_indices.add(env_index)

    def _follow_paths(self) -> None:
        """Update the path directions, and replan for robots that have left their search band."""
        robots, radius = self.robots, self.body.radius
        if not follow_paths(robots, self._cost_fields.data, radius):
            return
        for env_index in np.flatnonzero(robots["is_off_path"]).tolist():
            scene, _, goal, _ = self.episodes[env_index]
            position, row = self.get_pose(env_index)[:2], slice(env_index, env_index + 1)
            if scene.is_large and (node := scene.find_free_node(position)) >= 0:
                field = scene.compute_cost_field(position, goal)
                if field[node] < np.inf:
                    self._cost_fields.set_row(env_index, field)
                    follow_paths(robots[row], self._cost_fields.data[row], radius)
                    if self._follows_path:  # replanning must not count as progress
                        robots["remaining"][row] = robots["path_cost"][row]

    def _add_off_map_obstacles(self, env_index: int, rng: np.random.Generator) -> None:
        episode, settings = self.episodes[env_index], self.settings
        path = episode.scene.trace_path(self._cost_fields.data[env_index], episode.start[:2])
        unmapped = unmapped_obstacles.sample_obstacles(rng, episode, path, settings.unmapped)
        self.episodes[env_index] = episode = episode._replace(unmapped=unmapped)
        max_count = settings.pedestrians
        discs, states = unmapped_obstacles.sample_pedestrians(rng, episode, path, max_count)
        robot, count = self.robots[env_index], len(discs) + len(unmapped)
        self._obstacles.data[env_index, :count] = np.vstack([discs, unmapped])
        self._pedestrian_states[env_index, : len(discs)] = states
        robot["pedestrian_count"], robot["off_map_count"] = len(discs), count


def get_simulator(env: gym.Env | gym.vector.VectorEnv) -> Simulator:
    """Return the simulator of a navigation environment, or raise ValueError for any other."""
    simulator = getattr(getattr(env, "unwrapped", None), "simulator", None)
    if not isinstance(simulator, Simulator):
        raise ValueError(f"env must be the robot, somrl/Navigation-v0; got {env!r}")
    return simulator
