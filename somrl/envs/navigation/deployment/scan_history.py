"""Estimates the observation "change" from recent scans, in a bounded amount of memory."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from somrl.envs.navigation.deployment.laser_scan import compute_proximity
from somrl.envs.navigation.robot_geometry import Body, Pose, transform_points
from somrl.envs.navigation.simulation.observations import compute_change

MAX_POINTS = 360  # of a record; a denser scan is subsampled
# Times are in training steps. The thresholds are not round, so that no usual scan rate ties with
# one, which single and double precision would resolve differently.
MIN_RECORD_INTERVAL = 0.334
MAX_ELAPSED = 1.999  # after a longer gap, dead reckoning is unreliable
AGE_TOLERANCE = 0.499  # of the elapsed time: by this much, a record may be under one step old
MAX_RECORDS = math.ceil(1 / MIN_RECORD_INTERVAL) + 1


@dataclass
class ScanRecord:
    """A scan's points, its age in steps, and the robot's current pose in the scan's frame."""

    points: np.ndarray
    age: float = 0.0
    pose: Pose = (0.0, 0.0, 0.0)


class ScanHistory:
    """The scans of about the last training step, oldest first."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.records: deque[ScanRecord] = deque()

    def estimate_change(
        self, points: np.ndarray, beam_count: int, motion: Sequence[float], elapsed_steps: float
    ) -> np.ndarray:
        """Compare a scan with the one from a step ago, as seen from the current pose.

        Args:
            points: The ends of the scan's valid beams.
            beam_count: The number of its beams, valid or not.
            motion: The robot's (forward, left, turn) since the previous scan.
            elapsed_steps: The time since the previous scan, in training steps.
        """
        records, points = self.records, points[:: math.ceil(beam_count / MAX_POINTS)].copy()
        if not (records and 0 < elapsed_steps < MAX_ELAPSED):
            self.records = deque([ScanRecord(points)])
            return np.zeros(3, np.float32)
        translation, turn = np.array(motion[:2]), motion[2]
        for record in records:
            x, y, heading = record.pose
            x, y = transform_points(translation, (x, y, heading + turn / 2)).tolist()
            record.age, record.pose = record.age + elapsed_steps, (x, y, heading + turn)
        while len(records) > 1 and records[1].age > 1 - AGE_TOLERANCE * elapsed_steps:
            records.popleft()
        if records[-1].age >= MIN_RECORD_INTERVAL:
            records.append(ScanRecord(points))

        oldest = records[0]
        expected = compute_proximity(oldest.points, self.body, oldest.pose)
        differences = np.nan_to_num(compute_proximity(points, self.body) - expected)
        return compute_change(self.body, differences / max(oldest.age, 1))
