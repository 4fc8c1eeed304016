"""Frames of the simulator, drawn with Pillow and shown with matplotlib."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from somrl.envs.navigation.robot_geometry import Point, transform_points
from somrl.envs.navigation.simulation.simulator import Simulator
from somrl.envs.navigation.worlds.scene import Scene

RENDER_METADATA: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 20}
FRAME_SIZE = 512  # pixels, for every world
MAX_VIEW_SIZE = 20.0  # metres; on a larger map the view follows the robot
MAX_TRAIL_STEPS = 2000

FLOOR_COLOUR = "#fafaf7"
WALL_COLOUR = "#3d4451"
GOAL_COLOUR = "#8fd6a0"
TRAIL_COLOUR = "#4f8fd9"
MISS_COLOUR = "#f3c98b"
HIT_COLOUR = "#e07b00"
BODY_COLOUR = "#1f5fa8"
COLLISION_COLOUR = "#d62839"
NOSE_COLOUR = "#ffffff"
UNMAPPED_COLOUR = "#a9825a"
PEDESTRIAN_COLOUR = "#cc79a7"


class Canvas:
    """An image of the part of a scene around `focus`. Its methods take coordinates in metres."""

    def __init__(self, scene: Scene, focus: Point) -> None:
        size = np.array(scene.size)
        self._view_size = min(size.max() + 0.4, MAX_VIEW_SIZE)
        max_offset = np.maximum(size - self._view_size, 0) / 2
        self._centre = np.clip(focus, size / 2 - max_offset, size / 2 + max_offset)
        self.image = Image.new("RGB", (FRAME_SIZE, FRAME_SIZE), WALL_COLOUR)
        self._draw = ImageDraw.Draw(self.image)
        self.draw_obstacles(np.array([(*size / 2, *size / 2, 0)]), FLOOR_COLOUR)

    def draw_obstacles(self, obstacles: np.ndarray, colour: str) -> None:
        """Fill the boxes and discs in `obstacles`, of shape (count, 5)."""
        centres, half_sizes = obstacles[:, :2], obstacles[:, 2:4] + obstacles[:, 4:]
        is_visible = (np.abs(centres - self._centre) - half_sizes < self._view_size / 2).all(axis=1)
        centres, offsets = centres[is_visible], half_sizes[is_visible] * (1, -1)
        bounds = np.hstack([self._to_pixels(centres - offsets), self._to_pixels(centres + offsets)])
        for box, radius in zip(bounds.tolist(), obstacles[is_visible, 4], strict=True):
            (self._draw.ellipse if radius else self._draw.rectangle)(box, colour)

    def draw_line(self, points: np.ndarray, colour: str, width: int = 1) -> None:
        self._draw.line(self._to_pixels(points).ravel().tolist(), colour, width)

    def draw_polygon(self, points: np.ndarray, colour: str) -> None:
        self._draw.polygon(self._to_pixels(points).ravel().tolist(), colour)

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        return ((points - self._centre) * (1, -1) / self._view_size + 0.5) * FRAME_SIZE


class Renderer:
    """Records each robot's trail and latest readings. In "human" mode it shows the first robot."""

    def __init__(self, simulator: Simulator, mode: str | None) -> None:
        if mode and mode not in (modes := RENDER_METADATA["render_modes"]):
            raise ValueError(f"render_mode must be one of {modes}, got {mode!r}")
        self._simulator = simulator
        self._mode = mode
        self._trails: list[deque[Point]] = [deque(maxlen=MAX_TRAIL_STEPS) for _ in simulator.robots]
        self._window = FrameWindow(RENDER_METADATA["render_fps"]) if mode == "human" else None

    def record_step(self, proximity: np.ndarray) -> None:
        if not self._mode:
            return
        self._proximity = proximity.copy()
        for trail, robot in zip(self._trails, self._simulator.robots, strict=True):
            if robot["steps"] == 0:
                trail.clear()
            trail.append((robot["x"], robot["y"]))
        if self._window:
            self._window.show_frame(self._render_frame(0))

    def render_frames(self) -> tuple[np.ndarray, ...] | None:
        """Return a frame for each robot in "rgb_array" mode, and otherwise None."""
        if self._mode != "rgb_array":
            return None
        if not self._simulator.episodes:
            raise RuntimeError("call reset before render")
        return tuple(map(self._render_frame, range(len(self._trails))))

    def close(self) -> None:
        if self._window:
            self._window.close()

    def _render_frame(self, env_index: int) -> np.ndarray:
        simulator, proximity = self._simulator, self._proximity[env_index]
        body, pose = simulator.body, simulator.get_pose(env_index)
        scene, _, goal, unmapped = simulator.episodes[env_index]
        canvas = Canvas(scene, pose[:2])
        goal_disc = np.array([(*goal, 0, 0, simulator.settings.goal_radius)])
        canvas.draw_obstacles(goal_disc, GOAL_COLOUR)
        canvas.draw_obstacles(scene.obstacles, WALL_COLOUR)
        canvas.draw_obstacles(unmapped, UNMAPPED_COLOUR)
        canvas.draw_obstacles(simulator.get_pedestrians(env_index), PEDESTRIAN_COLOUR)
        canvas.draw_line(np.array(self._trails[env_index]), TRAIL_COLOUR, width=2)
        rays = transform_points(np.stack([body.origins, body.ray_ends(proximity)], axis=1), pose)
        for ray, reading in zip(rays, proximity, strict=True):
            canvas.draw_line(ray, HIT_COLOUR if reading < 1 else MISS_COLOUR)
        colour = COLLISION_COLOUR if simulator.robots[env_index]["collided"] else BODY_COLOUR
        canvas.draw_polygon(transform_points(body.corners, pose), colour)
        canvas.draw_polygon(transform_points(body.nose, pose), NOSE_COLOUR)
        return np.array(canvas.image)


class FrameWindow:
    """A matplotlib window of `size` inches that opens at the first frame and plays at `fps`."""

    def __init__(self, fps: float, size: tuple[float, float] = (6, 6)) -> None:
        self._fps = fps
        self._size = size
        self._figure: Figure | None = None

    @property
    def figure(self) -> Figure:
        """The pyplot figure, created on first use."""
        self._figure = self._figure or pyplot.figure(figsize=self._size)
        return self._figure

    @property
    def is_open(self) -> bool:
        """False once the user has closed the window."""
        return pyplot.fignum_exists(self.figure.number)

    def show_frame(self, frame: ArrayLike) -> None:
        """Draw an RGB frame, and run the event loop until the next one is due."""
        if not self.figure.axes:
            axes = self.figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            axes.imshow(frame)
            self.figure.show()
        self.figure.axes[0].images[0].set_data(frame)
        self.figure.canvas.draw_idle()
        self.figure.canvas.start_event_loop(1 / self._fps)

    def close(self) -> None:
        if self._figure:
            pyplot.close(self._figure)
            self._figure = None
