"""`world="office"`: a new plan of corridors, rooms, doors and furniture in each episode."""

import numpy as np
from numpy.random import Generator

from somrl.envs.navigation.robot_geometry import Body, Point, Pose
from somrl.envs.navigation.worlds.obstacles import compute_min_distance
from somrl.envs.navigation.worlds.scene import EpisodeSpec
from somrl.envs.navigation.worlds.square_world import SquareWorld

SIDE = 12.0
PITCH = 0.1
WALL_THICKNESS = 0.1
CORRIDOR_WIDTHS = (1.4, 2.2)
ROOM_WIDTHS = (2.6, 4.5)
DOOR_MARGINS = (0.4, 0.7)  # by which a door exceeds the robot's diagonal
JUNCTION_PROBABILITY = 0.6  # on each side of the corridor
CONNECTING_DOOR_PROBABILITY = 0.4  # in each wall between rooms
FURNITURE_COUNT = 30
CANDIDATE_COUNT = 90
DISC_SIZES = (0.06, 0.6)  # from a table leg to a bin
BOX_SIZES = (0.3, 1.5)  # from a chair to a desk
MAX_ATTEMPTS = 200

type Interval = tuple[float, float]


class OfficeWorld(SquareWorld):
    """A corridor crosses the building. Every room has a door to it, so all are connected."""

    def __init__(self, body: Body) -> None:
        super().__init__("office", body, SIDE, PITCH)
        if 2 * body.radius + DOOR_MARGINS[1] > ROOM_WIDTHS[0] - 2 * WALL_THICKNESS:
            raise ValueError(
                f"office: the rooms are too small for body_length={body.length} and "
                f"body_width={body.width}; use a smaller body or a map file"
            )

    def sample_episode(self, rng: Generator, start: Pose | None, goal: Point | None) -> EpisodeSpec:
        margin = self.body.radius + 0.01  # as close to a wall as a start on a map file can be
        for _ in range(MAX_ATTEMPTS):
            walls = self._sample_walls(rng)
            pose, target = self._sample_endpoints(rng, margin, start, goal)
            if min(compute_min_distance(walls, *point) for point in (pose[:2], target)) > margin:
                break
        else:
            raise ValueError(f"office: every plan blocks the start {pose} or the goal {target}")
        walls = np.vstack([self._outer_walls, walls])
        scene, candidates = self._make_scene(walls), _sample_furniture(rng, walls)
        furniture = scene.select_obstacles(candidates, FURNITURE_COUNT, 0.0, pose[:2], target)
        return EpisodeSpec(self._make_scene(np.vstack([walls, furniture])), pose, target)

    def _sample_walls(self, rng: Generator) -> np.ndarray:
        diameter, min_room_width = 2 * self.body.radius, ROOM_WIDTHS[0]

        def sample_uniform(low: float, high: float) -> float:
            return low + (high - low) * rng.random()

        def sample_corridor_width() -> float:
            return max(sample_uniform(*CORRIDOR_WIDTHS), diameter + DOOR_MARGINS[1])

        def split_at_door(low: float, high: float) -> list[Interval]:
            door_width = diameter + sample_uniform(*DOOR_MARGINS) + WALL_THICKNESS
            door_start = sample_uniform(low, high - door_width)
            return [(low, door_start), (door_start + door_width, high)]

        def split_into_rooms(low: float, high: float) -> list[Interval]:
            if high - low < max(sample_uniform(*ROOM_WIDTHS) * 1.5, 2 * min_room_width):
                return [(low, high)]
            split = sample_uniform(low + min_room_width, high - min_room_width)
            return split_into_rooms(low, split) + split_into_rooms(split, high)

        segments = []  # (x0, y0, x1, y1)
        width = sample_corridor_width()
        south = sample_uniform(3.0, SIDE - 3.0 - width)
        for y, y_range in (south, (0.0, south)), (south + width, (south + width, SIDE)):
            wings = [(0.0, SIDE)]
            if rng.random() < JUNCTION_PROBABILITY:
                width = sample_corridor_width()
                west = sample_uniform(min_room_width, SIDE - min_room_width - width)
                wings = [(0.0, west), (west + width, SIDE)]
            rooms = [room for wing in wings for room in split_into_rooms(*wing)]
            segments += [(x0, y, x1, y) for room in rooms for x0, x1 in split_at_door(*room)]
            for x in sorted({x for room in rooms for x in room} - {0.0, SIDE}):
                has_door = rng.random() < CONNECTING_DOOR_PROBABILITY
                intervals = split_at_door(*y_range) if has_door else [y_range]
                segments += [(x, y0, x, y1) for y0, y1 in intervals]

        ends = np.reshape(segments, (-1, 2, 2))[:, :, :: 1 if rng.random() < 0.5 else -1]
        centres, half_sizes = ends.mean(axis=1), (ends[:, 1] - ends[:, 0] + WALL_THICKNESS) / 2
        return np.column_stack([centres, half_sizes, np.zeros(len(ends))])


def _sample_furniture(rng: Generator, walls: np.ndarray) -> np.ndarray:
    furniture = np.zeros((CANDIDATE_COUNT, 5))
    furniture[:, :2] = rng.uniform(0, SIDE, (CANDIDATE_COUNT, 2))
    boxes, discs = furniture[::2], furniture[1::2]
    boxes[:, 2:4] = BOX_SIZES[0] * (BOX_SIZES[1] / BOX_SIZES[0]) ** rng.random((len(boxes), 2)) / 2
    discs[:, 4] = rng.uniform(*DISC_SIZES, len(discs)) / 2
    reach = (furniture[:, 2:4] + furniture[:, 4:])[:, None] + walls[:, 2:4]
    overlaps_wall = (np.abs(furniture[:, None, :2] - walls[:, :2]) < reach).all(axis=2).any(axis=1)
    return furniture[~overlaps_wall]
