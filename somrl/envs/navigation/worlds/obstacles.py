"""Kernels that place obstacles and measure distances to them.

An obstacle is a row (x, y, half_x, half_y, radius). A box is axis-aligned and has radius 0. A disc
has half sizes of 0.
"""

import math

import numpy as np

from somrl.common.jit import jit, jit_inline

PASSAGE_MARGIN = 0.2  # metres by which the passage beside an added obstacle exceeds the robot
DETOUR_MARGIN = 0.3  # metres beyond that, within which the detour must lie


@jit_inline
def _compute_distance(dx: float, dy: float, half_x: float, half_y: float, radius: float) -> float:
    """Return the distance to an obstacle from (dx, dy) relative to its centre; <= 0 inside."""
    outside_x, outside_y = max(abs(dx) - half_x, 0.0), max(abs(dy) - half_y, 0.0)
    return math.sqrt(outside_x**2 + outside_y**2) - radius


@jit_inline
def _compute_gap(row: np.ndarray, other: tuple[float, float, float, float, float]) -> float:
    x, y, half_x, half_y, radius = other
    dx, dy = row[0] - x, row[1] - y
    return _compute_distance(dx, dy, row[2] + half_x, row[3] + half_y, row[4] + radius)


@jit
def compute_min_distance(obstacles: np.ndarray, x: float, y: float) -> float:
    """Return the distance from (x, y) to the nearest obstacle."""
    distance = math.inf
    for index in range(len(obstacles)):
        centre_x, centre_y, half_x, half_y, radius = obstacles[index]
        dx, dy = x - centre_x, y - centre_y
        distance = min(distance, _compute_distance(dx, dy, half_x, half_y, radius))
    return distance


@jit_inline
def _get_node_range(centre: float, reach: float, pitch: float, node_count: int) -> range:
    """Return the nodes within `reach` of `centre`, along one axis."""
    start, stop = math.ceil((centre - reach) / pitch), math.ceil((centre + reach) / pitch)
    return range(max(start, 0), min(stop, node_count))


@jit
def compute_clearances(
    obstacles: np.ndarray, rows: int, columns: int, pitch: float, max_distance: float
) -> np.ndarray:
    """Return each grid node's distance to the nearest obstacle, capped at `max_distance`."""
    clearance = np.full((rows, columns), max_distance, np.float32)
    for index in range(len(obstacles)):
        x, y, half_x, half_y, radius = obstacles[index]
        for row in _get_node_range(y, half_y + radius + max_distance, pitch, rows):
            for column in _get_node_range(x, half_x + radius + max_distance, pitch, columns):
                dx, dy = column * pitch - x, row * pitch - y
                distance = _compute_distance(dx, dy, half_x, half_y, radius)
                clearance[row, column] = min(clearance[row, column], distance)
    return clearance


@jit
def merge_cells(blocked: np.ndarray, tile: int, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cover the `blocked` cells with at most `max_count` boxes, each within one square tile.

    Returns:
        The boxes, in cell units, and `starts`. Tiles have `tile` cells per side and are numbered
        row by row, and tile i holds boxes[starts[i]:starts[i + 1]].
    """
    rows, columns = blocked.shape
    uncovered = blocked.copy()
    boxes = np.zeros((min(max_count, blocked.size), 5))
    starts = [0]
    count = 0
    for tile_bottom in range(0, rows, tile):
        for tile_left in range(0, columns, tile):
            tile_top, tile_right = min(tile_bottom + tile, rows), min(tile_left + tile, columns)
            for bottom in range(tile_bottom, tile_top):
                for left in range(tile_left, tile_right):
                    if not uncovered[bottom, left] or count == max_count:
                        continue
                    right, top = left + 1, bottom + 1
                    while right < tile_right and uncovered[bottom, right]:
                        right += 1
                    while top < tile_top and uncovered[top, left:right].all():
                        top += 1
                    uncovered[bottom:top, left:right] = False
                    half_x, half_y = (right - left) / 2, (top - bottom) / 2
                    boxes[count, :4] = left + half_x, bottom + half_y, half_x, half_y
                    count += 1
            starts.append(count)
    return boxes[:count], np.array(starts)


@jit
def scatter_obstacles(
    obstacles: np.ndarray,
    wall_count: int,
    samples: np.ndarray,
    side: float,
    size_range: tuple[float, float],
    min_gap: float,
    dead_ends: bool,
    endpoints: tuple[float, float, float, float],
) -> bool:
    """Fill the rows after the walls with discs and boxes; return False if `samples` run out.

    A new obstacle may be closer than `min_gap` to at most one other, so no loop can close and free
    space stays connected without a search. Unless `dead_ends` is set, that one must be a wall.
    The start and the goal in `endpoints` stay clear. `samples` (count, 2) are uniform in [0, 1).
    """
    min_size, max_size = size_range
    count = wall_count
    for index in range(len(obstacles), len(samples)):
        # A size is retried until it fits; otherwise small sizes would be over-represented.
        is_disc = count % 2
        extent_x = (min_size + (max_size - min_size) * samples[count, 0]) / 2
        extent_y = (min_size + (max_size - min_size) * samples[count, 0 if is_disc else 1]) / 2
        x = extent_x + (side - 2 * extent_x) * samples[index, 0]
        y = extent_y + (side - 2 * extent_y) * samples[index, 1]
        half_x, half_y, radius = (0.0, 0.0, extent_x) if is_disc else (extent_x, extent_y, 0.0)

        to_start = _compute_distance(endpoints[0] - x, endpoints[1] - y, half_x, half_y, radius)
        to_goal = _compute_distance(endpoints[2] - x, endpoints[3] - y, half_x, half_y, radius)
        if min(to_start, to_goal) < min_gap:
            continue

        neighbour_count = 0
        for other in range(count - 1, -1, -1):
            gap = _compute_gap(obstacles[other], (x, y, half_x, half_y, radius))
            neighbour_count += (gap < min_gap) * (1 if other < wall_count or dead_ends else 2)
            if neighbour_count > 1:
                break
        if neighbour_count <= 1:
            obstacles[count] = x, y, half_x, half_y, radius
            count += 1
            if count == len(obstacles):
                return True
    return False


@jit
def select_passable(
    candidates: np.ndarray,
    max_count: int,
    spacing: float,
    clearance: np.ndarray,
    pitch: float,
    robot_radius: float,
    endpoints: np.ndarray,
) -> np.ndarray:
    """Return the first `max_count` candidates that are on the floor and leave a short detour.

    They are `spacing` apart, which falls to 0 over the second half of the candidates. `clearance`
    (rows, columns) is positive at free nodes, and `endpoints` (count, 2) stay clear. A path enters
    and leaves a window around a candidate through the window's border, so every path survives if
    the border nodes stay as connected within the window as they were.
    """
    selected, count = np.empty((max_count, 5)), 0
    inflation = robot_radius + PASSAGE_MARGIN
    rows, columns = clearance.shape
    for index in range(len(candidates)):
        x, y, half_x, half_y, radius = candidates[index]
        if not (0 < x < (columns - 1) * pitch and 0 < y < (rows - 1) * pitch):
            continue
        if clearance[int(y / pitch + 0.5), int(x / pitch + 0.5)] <= -robot_radius / 2:
            continue
        candidate, is_clear = candidates[index : index + 1], True
        for point in range(len(endpoints)):
            distance = compute_min_distance(candidate, endpoints[point, 0], endpoints[point, 1])
            is_clear &= distance > inflation + 2 * pitch
        min_gap = spacing * min(2 - 2 * index / len(candidates), 1)
        for other in range(count):
            is_clear &= _compute_gap(selected[other], (x, y, half_x, half_y, radius)) > min_gap
        if not is_clear:
            continue

        margin = radius + inflation + max(DETOUR_MARGIN, 2 * pitch)
        left = max(int((x - half_x - margin) / pitch), 0)
        bottom = max(int((y - half_y - margin) / pitch), 0)
        right, top = int((x + half_x + margin) / pitch), int((y + half_y + margin) / pitch)
        before = clearance[bottom : top + 2, left : right + 2] > 0
        for other in range(count):
            _block_nodes(before, selected[other], left, bottom, pitch, inflation)
        after = before.copy()
        _block_nodes(after, candidates[index], left, bottom, pitch, inflation)

        seeds = np.ones_like(before)
        seeds[1:-1, 1:-1] = False
        for point in range(len(endpoints)):  # the start and the goal must not be enclosed either
            row = int(endpoints[point, 1] / pitch) - bottom
            column = int(endpoints[point, 0] / pitch) - left
            seeds[max(row, 0) : max(row + 2, 0), max(column, 0) : max(column + 2, 0)] = True
        if _count_components(before, seeds) == _count_components(after, seeds):
            selected[count] = candidates[index]
            count += 1
            if count == max_count:
                break
    return selected[:count]


@jit
def _block_nodes(
    window: np.ndarray, obstacle: np.ndarray, left: int, bottom: int, pitch: float, inflation: float
) -> None:
    """Clear the nodes within `inflation` of an obstacle, in a window from node (left, bottom)."""
    x, y, half_x, half_y, radius = obstacle
    x, y = x - left * pitch, y - bottom * pitch
    for row in _get_node_range(y, half_y + radius + inflation, pitch, window.shape[0]):
        for column in _get_node_range(x, half_x + radius + inflation, pitch, window.shape[1]):
            dx, dy = column * pitch - x, row * pitch - y
            window[row, column] &= _compute_distance(dx, dy, half_x, half_y, radius) > inflation


@jit
def _count_components(window: np.ndarray, seeds: np.ndarray) -> int:
    """Count the connected components that contain a seed, by a flood fill that clears them."""
    rows, columns = window.shape
    stack, count = np.empty((window.size, 2), np.int64), 0
    for seed_row in range(rows):
        for seed_column in range(columns):
            if not (seeds[seed_row, seed_column] and window[seed_row, seed_column]):
                continue
            count += 1
            window[seed_row, seed_column] = False
            stack[0, 0], stack[0, 1], stack_size = seed_row, seed_column, 1
            while stack_size:
                stack_size -= 1
                y, x = stack[stack_size, 0], stack[stack_size, 1]
                for row, column in (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1):
                    if 0 <= row < rows and 0 <= column < columns and window[row, column]:
                        window[row, column] = False
                        stack[stack_size, 0], stack[stack_size, 1] = row, column
                        stack_size += 1
    return count
