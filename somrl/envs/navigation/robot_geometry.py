"""The robot's footprint and sensor geometry, and transforms between frames."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

type Point = tuple[float, float]  # x, y
type Pose = tuple[float, float, float]  # x, y, heading


@dataclass(frozen=True)
class Body:
    """A rectangle with range sensors on its edge. In the body frame, x is forward and y is left.

    Attributes:
        length: Extent along x, in metres.
        width: Extent along y, in metres.
        sensors: Number of sensors. They divide `field_of_view` into equal sectors.
        sensor_range: Range of a sensor from the edge of the body, in metres.
        field_of_view: Angle that the sensors cover, in radians, centred on x.
        beams_per_sensor: Number of beams in each sector. The sensor reads the shortest.
    """

    length: float = 0.42
    width: float = 0.33
    sensors: int = 24
    sensor_range: float = 1.2
    field_of_view: float = math.tau
    beams_per_sensor: int = 1

    @cached_property
    def has_full_view(self) -> bool:
        """Whether the sensors cover the whole circle."""
        return self.field_of_view >= math.tau

    @cached_property
    def sector_angle(self) -> float:
        """The angle between neighbouring sensors."""
        return self.field_of_view / self.sensors

    @cached_property
    def half_size(self) -> Point:
        """Half the length and half the width."""
        return self.length / 2, self.width / 2

    @cached_property
    def radius(self) -> float:
        """The radius of the disc that the body sweeps when it turns on the spot."""
        return math.hypot(self.length, self.width) / 2

    @cached_property
    def corners(self) -> np.ndarray:
        """The corners, anticlockwise from the front left. Shape (4, 2)."""
        return np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * self.half_size

    @cached_property
    def nose(self) -> np.ndarray:
        """The triangle that marks the heading in figures. Shape (3, 2)."""
        return np.array([(0.8, 0), (0, 0.5), (0, -0.5)]) * self.half_size

    @cached_property
    def angles(self) -> np.ndarray:
        """Sensor angles, anticlockwise from x or from a partial view's right. Shape (sensors,)."""
        first_angle = 0 if self.has_full_view else (self.sector_angle - self.field_of_view) / 2
        return first_angle + self.sector_angle * np.arange(self.sensors)

    @cached_property
    def rays(self) -> np.ndarray:
        """Cosine, sine and offset (centre to edge) of each sensor. Shape (3, sensors)."""
        return self._compute_rays(self.angles)

    @cached_property
    def directions(self) -> np.ndarray:
        """The unit vector of each sensor. Shape (sensors, 2)."""
        return self.rays[:2].T

    @cached_property
    def beams(self) -> np.ndarray:
        """Cosine, sine and offset of each beam. Shape (3, sensors * beams_per_sensor)."""
        fractions = (np.arange(self.beams_per_sensor) + 0.5) / self.beams_per_sensor - 0.5
        angles = np.add.outer(self.angles, self.sector_angle * fractions)
        return self._compute_rays(angles.ravel()).astype(np.float32)

    @cached_property
    def origins(self) -> np.ndarray:
        """The position of each sensor on the edge. Shape (sensors, 2)."""
        return self.directions * self.rays[2, :, None]

    @cached_property
    def sector_weights(self) -> np.ndarray:
        """Weights of the sectors: forward, left and uniform. Shape (3, sensors)."""
        return np.vstack([self.directions.T, np.ones(self.sensors)]) * self.sector_angle / 2

    def ray_ends(self, proximity: np.ndarray) -> np.ndarray:
        """Convert readings of shape (..., sensors) to body-frame points (..., sensors, 2)."""
        return self.origins + self.directions * self.sensor_range * np.asarray(proximity)[..., None]

    def _compute_rays(self, angles: np.ndarray) -> np.ndarray:
        directions = np.array([np.cos(angles), np.sin(angles)])
        return np.vstack([directions, 1 / np.max(np.abs(directions.T) / self.half_size, axis=1)])


def transform_points(points: np.ndarray, pose: Pose) -> np.ndarray:
    """Convert points of shape (..., 2) from the frame at `pose` to its parent frame."""
    x, y, heading = pose
    cos, sin = math.cos(heading), math.sin(heading)
    return points @ np.array([(cos, sin), (-sin, cos)]) + (x, y)


def to_local_frame(point: Point, pose: Pose) -> Point:
    """Convert a point to the frame at `pose`: the inverse of `transform_points`."""
    x, y = transform_points(np.subtract(point, pose[:2]), (0, 0, -pose[2])).tolist()
    return x, y
