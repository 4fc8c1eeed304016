"""Kernels for shortest paths on a grid: fast marching from the goal, then gradient descent.

Grids are flattened row by row, with nodes `pitch` metres apart, and their border is blocked. A node
is free if the robot can turn on the spot there. A cost field holds each node's cost to the goal,
which is infinite if the node is blocked or unreachable.
"""

import math

import numpy as np

from somrl.common.jit import jit, jit_inline

WALL_COST = 2.0  # extra cost per metre at zero clearance
WALL_COST_RANGE = 0.3  # metres of clearance at which that cost reaches 0
LOOK_AHEAD = 0.5  # metres of path over which the direction is averaged
BUCKET_COUNT = int(2 * (1 + WALL_COST)) + 2  # half a pitch each; covers the costliest edge

# A node, its (column, row) relative to the first node, and the exact offset that it approximates.
type Descent = tuple[int, int, int, float, float]


@jit
def solve_field(
    clearance: np.ndarray, closed: np.ndarray, stride: int, pitch: float, goal: int, penalty: float
) -> np.ndarray:
    """Return the cost field to the node `goal`.

    Fast marching measures true lengths, where a graph search would favour the grid's axes. Its
    priority queue is a ring of buckets, each a linked list, so the time is linear.

    Args:
        clearance: Each node's distance to the nearest obstacle, less the robot's radius.
        closed: True for the nodes to avoid. It is also the closed set, and is overwritten.
        stride: Number of nodes per row.
        pitch: Distance between neighbouring nodes.
        goal: Index of the node whose cost is 0.
        penalty: Extra cost per metre at zero clearance, at most `WALL_COST`.
    """
    field = np.full(len(clearance), np.inf, np.float32)
    heads = np.full(BUCKET_COUNT, -1)
    nodes, links = np.empty((2, 4 * (len(field) - np.count_nonzero(closed)) + 1), np.int32)
    field[goal], heads[0], nodes[0], links[0] = 0, 0, goal, -1
    push_count, pop_count, bucket = 1, 0, 0
    while pop_count < push_count:
        entry = heads[bucket % BUCKET_COUNT]
        if entry < 0:
            bucket += 1
            continue
        heads[bucket % BUCKET_COUNT] = links[entry]
        pop_count += 1
        centre = nodes[entry]
        if closed[centre]:
            continue
        closed[centre] = True
        for node in (centre - 1, centre + 1, centre - stride, centre + stride):
            if closed[node]:
                continue
            step = pitch * (1 + penalty * max(1 - clearance[node] / WALL_COST_RANGE, 0.0) ** 2)
            cost_x = min(field[node - 1], field[node + 1])
            cost_y = min(field[node - stride], field[node + stride])
            if abs(cost_x - cost_y) >= step:
                cost = min(cost_x, cost_y) + step
            else:
                cost = (cost_x + cost_y + math.sqrt(2 * step**2 - (cost_x - cost_y) ** 2)) / 2
            if np.float32(cost) < field[node]:
                field[node] = cost
                slot = max(int(cost * (2 / pitch)), bucket) % BUCKET_COUNT
                nodes[push_count], links[push_count], heads[slot] = node, heads[slot], push_count
                push_count += 1
    return field


@jit
def find_nearest_node(
    field: np.ndarray, rows: int, columns: int, pitch: float, x: float, y: float, radius: float
) -> int:
    """Return the nearest node with a finite cost, or -1.

    The search extends one pitch beyond the robot's `radius`, which is too short to cross a wall.
    """
    x, y, reach = x / pitch, y / pitch, radius / pitch + 1
    nearest, min_squared = -1, reach**2
    for row in range(max(math.ceil(y - reach), 0), min(int(y + reach) + 1, rows)):
        for column in range(max(math.ceil(x - reach), 0), min(int(x + reach) + 1, columns)):
            squared = (column - x) ** 2 + (row - y) ** 2
            if squared < min_squared and field[row * columns + column] < math.inf:
                nearest, min_squared = row * columns + column, squared
    return nearest


@jit_inline
def _compute_slope(field: np.ndarray, node: int, stride: int) -> float:
    """Return the decrease to the lower neighbour on one axis; negative for `node - stride`."""
    cost, before, after = field[node], field[node - stride], field[node + stride]
    return -max(cost - before, 0.0) if before < after else max(cost - after, 0.0)


@jit_inline
def _descend(field: np.ndarray, columns: int, descent: Descent) -> Descent:
    """Advance by one node. At the end of the path, return `descent` unchanged."""
    node, column, row, dx, dy = descent
    slope_x, slope_y = _compute_slope(field, node, 1), _compute_slope(field, node, columns)
    total = abs(slope_x) + abs(slope_y)
    if total == 0:
        return descent
    dx, dy = dx + slope_x / total, dy + slope_y / total
    step_x, step_y = int(np.sign(slope_x)), int(np.sign(slope_y))
    if step_y == 0 or (step_x != 0 and (dx - column) * step_x > (dy - row) * step_y):
        return node + step_x, column + step_x, row, dx, dy
    return node + step_y * columns, column, row + step_y, dx, dy


@jit_inline
def _look_ahead(field: np.ndarray, node: int, columns: int, pitch: float) -> tuple[float, float]:
    """Return the vector to the point `LOOK_AHEAD` along the path, or (0, 0) if it ends before."""
    descent = node, 0, 0, 0.0, 0.0
    for _ in range(math.ceil(LOOK_AHEAD / pitch)):
        node, descent = descent[0], _descend(field, columns, descent)
        if descent[0] == node:
            return 0.0, 0.0
    return descent[3] * pitch, descent[4] * pitch


@jit
def trace_path(field: np.ndarray, node: int, columns: int, pitch: float) -> np.ndarray:
    """Return the path from `node` to the goal. Shape (points, 2)."""
    x, y = node % columns, node // columns
    points = np.empty((int(2 * field[node] / pitch) + 2, 2))
    descent = node, 0, 0, 0.0, 0.0
    for index in range(len(points)):
        points[index] = (x + descent[3]) * pitch, (y + descent[4]) * pitch
        node, descent = descent[0], _descend(field, columns, descent)
        if descent[0] == node:
            return points[: index + 1]
    return points


@jit
def follow_paths(robots: np.ndarray, fields: np.ndarray, radius: float) -> bool:
    """Update each robot's path direction and remaining cost; return whether any is off its path."""
    is_any_off_path = False
    for env_index in range(len(robots)):
        robot, field = robots[env_index], fields[env_index]
        pitch, rows, columns = robot.pitch, robot.node_rows, robot.node_columns
        node = int(robot.y / pitch + 0.5) * columns + int(robot.x / pitch + 0.5)
        is_blocked = field[node] == math.inf
        if is_blocked:
            node = find_nearest_node(field, rows, columns, pitch, robot.x, robot.y, radius)
        robot.is_off_path = node < 0
        is_any_off_path |= robot.is_off_path
        if node >= 0:  # otherwise the robot is deep in a narrow gap: guide it to its last node
            robot.node = node
        node = robot.node
        offset_x, offset_y = node % columns * pitch - robot.x, node // columns * pitch - robot.y

        slope_x, slope_y = _compute_slope(field, node, 1), _compute_slope(field, node, columns)
        if is_blocked:
            robot.path_cost = field[node] + math.sqrt(offset_x**2 + offset_y**2)
        else:
            robot.path_cost = field[node] + (slope_x * offset_x + slope_y * offset_y) / pitch

        dx, dy = _look_ahead(field, node, columns, pitch)
        if dx == dy == 0:
            dx, dy = robot.goal_x - robot.x, robot.goal_y - robot.y
        elif is_blocked:
            dx, dy = dx + offset_x, dy + offset_y
        robot.path_x, robot.path_y = dx, dy
    return is_any_off_path
