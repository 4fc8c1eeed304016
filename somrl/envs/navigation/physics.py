"""Kernels that move rectangular robots and pedestrians among obstacles, and cast rays.

`robots` has the dtype `ROBOT_DTYPE` of the simulator. `obstacles[env_index]` holds the pedestrians,
then the unmapped obstacles, then from `map_offset` the map's obstacles, sorted by tile.
"""

import math
from functools import partial

import numpy as np

from somrl.common.jit import jit, jit_inline
from somrl.envs.navigation.robot_geometry import Point, Pose

CONTACT_DISTANCE = 0.001  # a gap of at most this is a collision
MIN_RAY_COMPONENT = np.float32(1e-20)
PEDESTRIAN_LOOK_AHEAD = 0.3  # a pedestrian turns away from an obstacle at this distance

type Obstacle = tuple[float, float, float, float, float]  # x, y, half_x, half_y, radius


@jit_inline
def compute_gap(obstacle: Obstacle, pose: Pose, half_size: Point) -> float:
    """Return a lower bound on the body-obstacle distance, positive only if they are disjoint."""
    x, y, half_x, half_y, radius = obstacle
    half_length, half_width = half_size
    dx, dy = x - pose[0], y - pose[1]
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    forward_gap = abs(dx * cos + dy * sin) - half_length
    lateral_gap = abs(dy * cos - dx * sin) - half_width
    if radius > 0:
        return math.sqrt(max(forward_gap, 0.0) ** 2 + max(lateral_gap, 0.0) ** 2) - radius
    # Separating axis test: the candidate axes are the sides of the two rectangles.
    cos, sin = abs(cos), abs(sin)
    return max(
        forward_gap - half_x * cos - half_y * sin,
        lateral_gap - half_x * sin - half_y * cos,
        abs(dx) - half_x - half_length * cos - half_width * sin,
        abs(dy) - half_y - half_length * sin - half_width * cos,
    )


@jit_inline
def _advance_pose(pose: Pose, delta: Pose, fraction: float, is_arc: bool) -> Pose:
    """Return the pose after a fraction of `delta`, along a straight line or an arc."""
    dx, dy, turn = fraction * delta[0], fraction * delta[1], fraction * delta[2]
    if is_arc and turn != 0:
        cos, sin = math.cos(turn / 2), math.sin(turn / 2)
        chord = sin / (turn / 2)
        dx, dy = chord * (dx * cos - dy * sin), chord * (dx * sin + dy * cos)
    return pose[0] + dx, pose[1] + dy, pose[2] + turn


@jit_inline
def _find_first_contact(
    obstacle: Obstacle, velocity: Point, pose: Pose, delta: Pose, is_arc: bool, half_size: Point
) -> float:
    """Return the fraction of `delta` at which the body touches a moving obstacle, or infinity."""
    x, y, half_x, half_y, radius = obstacle
    body_radius = math.sqrt(half_size[0] ** 2 + half_size[1] ** 2)
    # Conservative advancement: no gap shrinks by more than `max_closing` in the whole step.
    max_closing = math.sqrt(delta[0] ** 2 + delta[1] ** 2) + body_radius * abs(delta[2]) + 1e-12
    max_closing += math.sqrt(velocity[0] ** 2 + velocity[1] ** 2)
    fraction = 0.0
    while fraction <= 1:
        moved = x + fraction * velocity[0], y + fraction * velocity[1], half_x, half_y, radius
        gap = compute_gap(moved, _advance_pose(pose, delta, fraction, is_arc), half_size)
        if gap <= CONTACT_DISTANCE:
            return fraction
        fraction += (gap - CONTACT_DISTANCE / 2) / max_closing
    return math.inf


@jit
def is_colliding(obstacles: np.ndarray, pose: Pose, half_size: Point) -> bool:
    """Return whether the body at `pose` touches any of `obstacles`, of shape (count, 5)."""
    for index in range(len(obstacles)):
        x, y, half_x, half_y, radius = obstacles[index]
        if compute_gap((x, y, half_x, half_y, radius), pose, half_size) <= CONTACT_DISTANCE:
            return True
    return False


@jit_inline
def _get_obstacle(obstacles: np.ndarray, env_index: int, index: int) -> Obstacle:
    return (
        obstacles[env_index, index, 0],
        obstacles[env_index, index, 1],
        obstacles[env_index, index, 2],
        obstacles[env_index, index, 3],
        obstacles[env_index, index, 4],
    )


@jit_inline
def _get_tile_range(centre: float, reach: float, tile_size: float, count: int) -> tuple[int, int]:
    """Return the start and stop of the tiles within `reach` of `centre`, along one axis."""
    first, last = int((centre - reach) / tile_size), int((centre + reach) / tile_size)
    return max(first, 0), min(last + 1, count)


@jit_inline
def _find_nearby(
    robots: np.ndarray,
    env_index: int,
    obstacles: np.ndarray,
    tile_starts: np.ndarray,
    position: Point,
    reach: float,
    nearby: np.ndarray,
) -> int:
    """Fill `nearby` with the indices of obstacles that may be within `reach`; return the count."""
    robot = robots[env_index]
    count = 0
    for index in range(robot.off_map_count):
        nearby[count] = index
        obstacle = _get_obstacle(obstacles, env_index, index)
        count += _is_near(obstacle, position, reach + robot.max_obstacle_speed)
    left, right = _get_tile_range(position[0], reach, robot.tile_size, robot.tile_columns)
    bottom, top = _get_tile_range(position[1], reach, robot.tile_size, robot.tile_rows)
    for row in range(bottom, top):
        start = robot.map_offset + tile_starts[env_index, row * robot.tile_columns + left]
        stop = robot.map_offset + tile_starts[env_index, row * robot.tile_columns + right]
        for index in range(start, stop):
            if _is_near(_get_obstacle(obstacles, env_index, index), position, reach):
                nearby[count] = index
                count += 1
    return count


@jit_inline
def _is_near(obstacle: Obstacle, position: Point, reach: float) -> bool:
    x, y, half_x, half_y, radius = obstacle
    return max(abs(x - position[0]) - half_x, abs(y - position[1]) - half_y) <= reach + radius


@jit
def steer_pedestrians(
    robots: np.ndarray,
    obstacles: np.ndarray,
    tile_starts: np.ndarray,
    states: np.ndarray,
    velocities: np.ndarray,
) -> None:
    """Set each pedestrian's velocity: straight on, or zero while it turns from a static obstacle.

    `states` (num_envs, pedestrians, 3) holds heading, speed and turn rate, and `velocities`
    (num_envs, pedestrians, 2) is in metres per step.
    """
    nearby = np.empty(obstacles.shape[1], np.int32)
    for env_index in range(len(robots)):
        robot = robots[env_index]
        velocities[env_index] = 0.0
        for pedestrian in range(0 if robot.is_reset else robot.pedestrian_count):
            x, y, _, _, radius = _get_obstacle(obstacles, env_index, pedestrian)
            heading, speed, turn_rate = states[env_index, pedestrian]
            cos, sin = math.cos(heading), math.sin(heading)
            # The lane ahead is as wide as the pedestrian, and starts at its centre.
            half_length = (radius + PEDESTRIAN_LOOK_AHEAD) / 2
            lane = x + half_length * cos, y + half_length * sin, heading
            is_blocked, reach = False, 2 * (radius + half_length)
            count = _find_nearby(robots, env_index, obstacles, tile_starts, (x, y), reach, nearby)
            for slot in range(count):
                if nearby[slot] >= robot.pedestrian_count:
                    obstacle = _get_obstacle(obstacles, env_index, nearby[slot])
                    is_blocked |= compute_gap(obstacle, lane, (half_length, radius)) <= 0
            if is_blocked:
                states[env_index, pedestrian, 0], speed = heading + turn_rate, 0.0
            velocities[env_index, pedestrian] = speed * cos, speed * sin


@jit
def move_robots(
    robots: np.ndarray,
    motions: np.ndarray,
    obstacles: np.ndarray,
    tile_starts: np.ndarray,
    velocities: np.ndarray,
    is_arc: bool,
    half_size: Point,
) -> None:
    """Move each robot up to its first contact, and scale the pedestrians' `velocities` to match.

    `is_arc` is set for a differential drive, whose path curves as it turns.
    """
    radius = math.sqrt(half_size[0] ** 2 + half_size[1] ** 2)
    nearby = np.empty(obstacles.shape[1], np.int32)
    for env_index in range(len(robots)):
        robot = robots[env_index]
        if robot.is_reset:
            continue
        forward, left, turn = motions[env_index, 0], motions[env_index, 1], motions[env_index, 2]
        cos, sin = math.cos(robot.heading), math.sin(robot.heading)
        pose = robot.x, robot.y, robot.heading
        delta = forward * cos - left * sin, forward * sin + left * cos, turn
        length = math.sqrt(forward**2 + left**2)
        reach = radius + length + CONTACT_DISTANCE

        fraction, robot.collided = 1.0, False
        count = _find_nearby(robots, env_index, obstacles, tile_starts, pose[:2], reach, nearby)
        for slot in range(count):
            index, velocity = nearby[slot], (0.0, 0.0)
            if index < robot.pedestrian_count:
                velocity = velocities[env_index, index, 0], velocities[env_index, index, 1]
            obstacle = _get_obstacle(obstacles, env_index, index)
            contact = _find_first_contact(obstacle, velocity, pose, delta, is_arc, half_size)
            if contact <= fraction:
                fraction, robot.collided = contact, True

        robot.x, robot.y, robot.heading = _advance_pose(pose, delta, fraction, is_arc)
        robot.travelled += fraction * length
        for pedestrian in range(robot.pedestrian_count):
            velocities[env_index, pedestrian] *= fraction


@jit_inline
def _invert(component: np.float32) -> np.float32:
    """Return 1 / component, kept finite for a ray along an axis."""
    return np.float32(1) / (component if abs(component) > MIN_RAY_COMPONENT else MIN_RAY_COMPONENT)


@jit_inline
def _clip_rays(obstacle: Obstacle, x: float, y: float, rays: np.ndarray) -> None:
    """Shorten the rays from (x, y) that hit the obstacle.

    The rows of `rays` are cos, sin, 1 / cos, 1 / sin and length. The loops vectorise, because they
    have no branches and use single precision, relative to the robot.
    """
    centre_x, centre_y, half_x, half_y, radius = obstacle
    dx, dy = centre_x - x, centre_y - y
    if radius > 0:
        disc_x, disc_y = np.float32(dx), np.float32(dy)
        tangent_squared = np.float32(dx**2 + dy**2 - radius**2)
        for ray in range(rays.shape[1]):
            projection = disc_x * rays[0, ray] + disc_y * rays[1, ray]
            half_chord_squared = projection * projection - tangent_squared
            t_entry = projection - np.sqrt(abs(half_chord_squared))
            is_hit = (half_chord_squared >= 0) & (projection > 0) & (t_entry < rays[4, ray])
            rays[4, ray] = t_entry if is_hit else rays[4, ray]
    else:
        left, right = np.float32(dx - half_x), np.float32(dx + half_x)
        bottom, top = np.float32(dy - half_y), np.float32(dy + half_y)
        for ray in range(rays.shape[1]):
            t_left, t_right = left * rays[2, ray], right * rays[2, ray]
            t_bottom, t_top = bottom * rays[3, ray], top * rays[3, ray]
            t_entry = max(min(t_left, t_right), min(t_bottom, t_top))
            t_exit = min(max(t_left, t_right), max(t_bottom, t_top))
            is_hit = (t_entry <= t_exit) & (t_entry > 0) & (t_entry < rays[4, ray])
            rays[4, ray] = t_entry if is_hit else rays[4, ray]


@partial(jit, fastmath=True)
def cast_rays(
    robots: np.ndarray,
    obstacles: np.ndarray,
    tile_starts: np.ndarray,
    beams: np.ndarray,
    sensor_range: float,
    proximity: np.ndarray,
) -> None:
    """Fill `proximity` (num_envs, sensors) with each sensor's shortest ray of `Body.beams`."""
    ray_count = beams.shape[1]
    beams_per_sensor = ray_count // proximity.shape[1]
    rays = np.empty((5, ray_count), np.float32)
    reach = beams[2].max() + sensor_range
    nearby = np.empty(obstacles.shape[1], np.int32)
    for env_index in range(len(robots)):
        robot = robots[env_index]
        cos, sin = np.float32(math.cos(robot.heading)), np.float32(math.sin(robot.heading))
        for ray in range(ray_count):
            rays[0, ray] = cos * beams[0, ray] - sin * beams[1, ray]
            rays[1, ray] = sin * beams[0, ray] + cos * beams[1, ray]
        for ray in range(ray_count):
            rays[2, ray], rays[3, ray] = _invert(rays[0, ray]), _invert(rays[1, ray])
            rays[4, ray] = 2 * reach

        position = robot.x, robot.y
        count = _find_nearby(robots, env_index, obstacles, tile_starts, position, reach, nearby)
        for slot in range(count):
            _clip_rays(_get_obstacle(obstacles, env_index, nearby[slot]), robot.x, robot.y, rays)

        for sensor in range(proximity.shape[1]):
            reading = np.float32(1)
            for ray in range(sensor * beams_per_sensor, (sensor + 1) * beams_per_sensor):
                reading = min(reading, (rays[4, ray] - beams[2, ray]) / np.float32(sensor_range))
            proximity[env_index, sensor] = max(reading, np.float32(0))
