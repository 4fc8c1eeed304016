"""Converts a ROS `LaserScan` to the proximity readings that a policy was trained on."""

import cmath
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from somrl.common.jit import jit
from somrl.envs.navigation.robot_geometry import Body, Pose

MAX_FILL_DISTANCE = 2  # a sector with no reading takes that of a neighbour up to this far away
MAX_SPAN = 1.5 * math.tau  # a scan of a wider span probably has its angles in degrees
MIN_DISTANCE = 1e-3  # of a point from the scanner, so that the point has a direction
# Relative. Drivers compare in single precision, where a reading at a limit is within it.
RANGE_TOLERANCE = 1e-6
# Radians. Beams often lie exactly on the edges of sectors, where rounding would assign them.
EDGE_OFFSET = 1e-4


class LaserScan(Protocol):
    """The required fields of ROS's `sensor_msgs/LaserScan`."""

    ranges: Sequence[float]
    angle_min: float
    angle_increment: float
    range_min: float
    range_max: float


def read_stamp(scan: LaserScan) -> int:
    """Return a ROS 2 or ROS 1 `header.stamp` in nanoseconds, or 0 if the scan has none."""
    stamp: Any = getattr(getattr(scan, "header", None), "stamp", None)
    if hasattr(stamp, "nanosec"):
        return int(stamp.sec) * 10**9 + int(stamp.nanosec)
    if hasattr(stamp, "nsecs"):
        return int(stamp.secs) * 10**9 + int(stamp.nsecs)
    return round(stamp * 1e9) if isinstance(stamp, float | int) else 0


def to_points(scan: LaserScan, mount: Pose, body: Body) -> np.ndarray:
    """Return the end of each valid beam in the body frame, of shape (beams, 2)."""
    ranges = np.asarray(scan.ranges, float)
    angle_min, increment = float(scan.angle_min), float(scan.angle_increment)
    range_min = float(scan.range_min) * (1 - RANGE_TOLERANCE)
    range_max = float(scan.range_max) * (1 + RANGE_TOLERANCE)
    if ranges.ndim != 1:
        raise ValueError(f"scan.ranges must be one-dimensional, got shape {ranges.shape}")
    span = abs(increment) * (len(ranges) - 1)
    if not (math.isfinite(angle_min) and span < MAX_SPAN) or (len(ranges) > 1 and not span):
        raise ValueError(
            "the scan's angles must be in radians and span at most one turn, got "
            f"{len(ranges)} beams with angle_min={angle_min} and angle_increment={increment}"
        )
    if not 0 <= range_min < range_max:
        raise ValueError(
            f"the scan needs 0 <= range_min < range_max, got {scan.range_min} and {scan.range_max}"
        )
    directions = _compute_directions(angle_min + mount[2], increment, len(ranges))
    limits = range_min, range_max, compute_miss_distance(mount, body)
    return _project_beams(ranges, directions, mount, limits)


def compute_miss_distance(mount: Pose, body: Body) -> float:
    """Return the length of a beam that hit nothing, which ends well beyond the sensors' range."""
    return 2 * (body.radius + body.sensor_range + math.hypot(*mount[:2]))


def compute_start_angle(body: Body) -> float:
    """Return the angle of the clockwise edge of the first sector."""
    return body.angles[0] - body.sector_angle / 2 - EDGE_OFFSET


def compute_proximity(points: np.ndarray, body: Body, pose: Pose = (0.0, 0.0, 0.0)) -> np.ndarray:
    """Return the readings of `points` for the body at `pose`; NaN for a sector with no data."""
    geometry = *body.half_size, body.sensor_range
    start_angle, sector = compute_start_angle(body), body.sector_angle
    return _min_pool(points, pose, geometry, start_angle, sector, body.sensors, body.has_full_view)


@lru_cache(maxsize=8)
def _compute_directions(first_angle: float, increment: float, count: int) -> np.ndarray:
    angles = first_angle + increment * np.arange(count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


@jit
def _project_beams(
    ranges: np.ndarray, directions: np.ndarray, mount: Pose, limits: tuple[float, float, float]
) -> np.ndarray:
    range_min, range_max, miss_distance = limits
    points, count = np.empty((len(ranges), 2)), 0
    for beam, distance in enumerate(ranges):
        if distance == -math.inf:  # too close to measure, so anywhere up to `range_min`
            distance = max(range_min / 2, MIN_DISTANCE)
        elif distance == math.inf or range_max * (1 - 3 * RANGE_TOLERANCE) <= distance <= range_max:
            distance = miss_distance
        elif not (range_min <= distance <= range_max and distance > 0):
            continue
        points[count, 0] = mount[0] + distance * directions[beam, 0]
        points[count, 1] = mount[1] + distance * directions[beam, 1]
        count += 1
    return points[:count]


@jit
def _min_pool(
    points: np.ndarray,
    pose: Pose,
    geometry: tuple[float, float, float],
    start_angle: float,
    sector_angle: float,
    sensor_count: int,
    has_full_view: bool,
) -> np.ndarray:
    """Take the nearest point of each sector, so that a thin obstacle between rays is seen."""
    half_length, half_width, sensor_range = geometry
    cos, sin, radius = math.cos(pose[2]), math.sin(pose[2]), math.hypot(half_length, half_width)
    nearest = np.full(sensor_count, np.inf, np.float32)
    sensor, right, left = 0, 0j, 0j  # the previous point's sector, and its edges
    for index in range(len(points)):
        dx, dy = points[index, 0] - pose[0], points[index, 1] - pose[1]
        x, y = dx * cos + dy * sin, dy * cos - dx * sin
        # Most points are in the previous sector, and testing that is much faster than atan2.
        if not (right.real * y > right.imag * x and left.real * y < left.imag * x):
            sensor = int((math.atan2(y, x) - start_angle) % math.tau / sector_angle)
            right = cmath.rect(1.0, start_angle + sensor * sector_angle)
            left = cmath.rect(1.0, start_angle + min((sensor + 1) * sector_angle, math.tau))
        # Most are also too far to lower the reading, even from a corner of the body.
        if sensor < sensor_count and x * x + y * y < (nearest[sensor] * sensor_range + radius) ** 2:
            outside_fraction = 1 - 1 / max(abs(x) / half_length, abs(y) / half_width, 1.0)
            reading = min(outside_fraction * math.sqrt(x * x + y * y) / sensor_range, 1.0)
            nearest[sensor] = min(nearest[sensor], reading)

    filled = nearest.copy()
    for sensor in range(sensor_count):
        for offset in range(1, MAX_FILL_DISTANCE + 1):
            if filled[sensor] == np.inf:
                for neighbour in sensor - offset, sensor + offset:
                    if has_full_view or 0 <= neighbour < sensor_count:
                        filled[sensor] = min(filled[sensor], nearest[neighbour % sensor_count])
        if filled[sensor] == np.inf:
            filled[sensor] = np.nan
    return filled
