"""Arrows between boxes on a lattice, routed through the gaps so that they cross no box."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from somrl.plots.drawing import Box

GUTTER = 34  # points between boxes
LANES = (0, 7, -7, 12, -12)  # offsets within a gutter, which long arrows take in turn
SEPARATION = 12  # of the arrows in opposite directions, from the middle of a side


def find_moves(units: Sequence[int]) -> list[tuple[int, int]]:
    """Return the distinct moves between successive `units`, in order of first occurrence."""
    return list(dict.fromkeys(move for move in pairwise(units) if move[0] != move[1]))


def iter_routes(
    moves: list[tuple[int, int]], boxes: list[Box], column_count: int
) -> Iterator[np.ndarray]:
    """Yield the points (x, y downwards) of an arrow for each move."""
    lane_index = 0
    for start, end in moves:
        shift = np.subtract(divmod(end, column_count), divmod(start, column_count))[::-1]
        direction = np.sign(shift)
        if abs(shift).max() == 1:
            points = [_get_point(boxes[start], direction), _get_point(boxes[end], -direction)]
            normal = np.array([-direction[1], direction[0]])
            yield np.array(points) + normal * (SEPARATION if 0 in direction else SEPARATION / 3)
        else:
            lane_index += 1
            yield _route_through_gutters(boxes[start], boxes[end], shift, lane_index)


def _route_through_gutters(start: Box, end: Box, shift: np.ndarray, lane_index: int) -> np.ndarray:
    """Leave `start` vertically, follow that gutter, and enter `end` from it or from its side."""
    lane = LANES[lane_index % len(LANES)]
    x_sign, y_sign = np.where(shift < 0, -1, 1)
    first = _get_point(start, (0.7 * x_sign + lane / 60, y_sign))
    y = first[1] + y_sign * GUTTER / 2 + lane * 0.6  # leaves room for an arrowhead
    if abs(shift[1]) <= 1:
        last = _get_point(end, (-0.45 * x_sign + lane / 80, -y_sign if shift[1] else y_sign))
        return np.array([first, (first[0], y), (last[0], y), last])
    side = -x_sign if shift[0] else x_sign
    last = _get_point(end, (side, -0.6 * y_sign + lane / 60))
    x = last[0] + side * GUTTER / 2 + lane * 0.6
    return np.array([first, (first[0], y), (x, y), (x, last[1]), last])


def _get_point(box: Box, offset: np.ndarray | tuple[float, float]) -> np.ndarray:
    """Return the point at `offset` from the centre, in half widths and half heights."""
    return np.add(box[:2], np.multiply(box[2:], np.add(offset, 1) / 2))
