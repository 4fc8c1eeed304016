"""The observation space, and the derived observations that simulator and controller share."""

import math

import numpy as np
from gymnasium import spaces

from somrl.common.jit import jit
from somrl.envs.navigation.kinematics import DISCRETE_MOTIONS
from somrl.envs.navigation.robot_geometry import Body, Point
from somrl.envs.navigation.settings import NavigationSettings

type Observation = dict[str, np.ndarray]

# Metres per step. A larger change in a reading is an edge that crossed the sector, not a speed.
MAX_READING_CHANGE = 0.12
# Whether a corner collides depends on a small difference in one reading, which is slow to learn.
# So a differential drive also observes the gap that each of these motions would leave.
PROBE_MOTIONS = tuple(
    DISCRETE_MOTIONS["differential"][name]
    for name in ("forward", "swerve left", "swerve right", "turn left", "turn right")
)
PROBE_TRANSFORMS = tuple(  # the (x, y, cos, sin) of the pose after each
    (forward * math.cos(turn / 2), forward * math.sin(turn / 2), math.cos(turn), math.sin(turn))
    for forward, _, turn in PROBE_MOTIONS
)
CLEARANCE_RANGE = (-0.03, 0.12)  # the gaps, in metres, that are observed as 0 and 1


def make_observation_space(settings: NavigationSettings) -> spaces.Dict:
    subspaces: dict[str, spaces.Space] = {
        "proximity": spaces.Box(0, 1, (settings.sensors,), np.float32),
        "goal": spaces.Box(-1, 1, (2,), np.float32),
    }
    if settings.drive == "differential":
        subspaces["turning"] = spaces.Box(-1, 1, (1,), np.float32)
        subspaces["clearance"] = spaces.Box(0, 1, (len(PROBE_MOTIONS),), np.float32)
    if settings.observes_change:
        subspaces["change"] = spaces.Box(-1, 1, (3,), np.float32)
    return spaces.Dict(list(subspaces.items()))


def compute_change(body: Body, differences: np.ndarray) -> np.ndarray:
    """Reduce one step's reading differences (..., sensors) to the observation "change" (..., 3)."""
    differences = (differences * (body.sensor_range / MAX_READING_CHANGE)).clip(-1, 1)
    # Not a matrix product, whose rounding would depend on the batch size.
    total = (differences[..., None, :] * body.sector_weights).sum(axis=-1)
    return total.clip(-1, 1).astype(np.float32)


def compute_clearance(body: Body, proximity: np.ndarray) -> np.ndarray:
    """Return the scaled gap to the sensed points after each probe motion. Shape (num_envs, 5)."""
    return _probe_gaps(proximity, body.rays, body.sensor_range, body.half_size)


@jit
def _probe_gaps(
    proximity: np.ndarray, rays: np.ndarray, sensor_range: float, half_size: Point
) -> np.ndarray:
    min_gap, max_gap = CLEARANCE_RANGE
    clearance = np.empty((len(proximity), len(PROBE_MOTIONS)), np.float32)
    for probe, (x, y, cos, sin) in enumerate(PROBE_TRANSFORMS):
        for env_index in range(len(proximity)):
            gap = max_gap
            for sensor, reading in enumerate(proximity[env_index]):
                if reading < 1:
                    distance = rays[2, sensor] + reading * sensor_range
                    dx, dy = distance * rays[0, sensor] - x, distance * rays[1, sensor] - y
                    forward_gap = abs(dx * cos + dy * sin) - half_size[0]
                    lateral_gap = abs(dy * cos - dx * sin) - half_size[1]
                    gap = min(gap, max(forward_gap, lateral_gap))
            clearance[env_index, probe] = max(gap - min_gap, 0.0) / (max_gap - min_gap)
    return clearance
