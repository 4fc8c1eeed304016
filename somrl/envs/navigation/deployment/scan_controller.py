"""Runs a trained policy on a real robot."""

import math
from collections.abc import Sequence
from time import monotonic
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from somrl.common.settings import validate_value
from somrl.envs.navigation.deployment import laser_scan
from somrl.envs.navigation.deployment.export_constants import collect_constants
from somrl.envs.navigation.deployment.laser_scan import LaserScan
from somrl.envs.navigation.deployment.scan_history import ScanHistory
from somrl.envs.navigation.kinematics import MAX_MOTION, MAX_STEP_LENGTH
from somrl.envs.navigation.settings import Duration, PointArgument, PoseArgument, PositiveNumber
from somrl.envs.navigation.simulation.observations import compute_clearance
from somrl.envs.navigation.simulation.simulator import get_simulator
lazy from somrl.training.inference import Predictor

type Velocity = tuple[float, float, float]

ZERO_VELOCITY = (0.0, 0.0, 0.0)
BRAKING_DISTANCE = 0.5  # from the goal
EMPTY_SCAN = SimpleNamespace(
    ranges=[math.inf] * 360, angle_min=0, angle_increment=math.radians(1), range_min=0, range_max=1
)


class ScanController:
    """Converts a laser scan and a goal to a velocity, with a policy trained on the robot.

    `somrl.export(controller, "NAME.h")` writes it as C.

    Args:
        agent: Any object with Stable-Baselines3's `predict`.
        env: A `somrl/Navigation-v0` with the settings of training. It is never stepped.
        speed: The maximum forward speed, in m/s. The other velocities scale with it.
        mount: The scanner's (x, y, yaw) relative to the centre of the body.
        tolerance: The distance from the goal, in metres, within which the robot stops.

    Attributes:
        step_time: The seconds that one training step represents.

    Raises:
        ValueError: If an argument is invalid, or `agent` does not accept `env`'s observations or
            has a `history_length`.
    """

    def __init__(
        self,
        agent: Predictor,
        env: gym.Env | gym.vector.VectorEnv,
        *,
        speed: float,
        mount: Sequence[float] = (0, 0, 0),
        tolerance: float = 0.1,
    ) -> None:
        self.step_time = MAX_STEP_LENGTH / validate_value("speed", speed, PositiveNumber)
        self.tolerance = validate_value("tolerance", tolerance, PositiveNumber)
        self.mount = validate_value("mount", mount, PoseArgument)
        if history := getattr(getattr(agent, "task", None), "history", None):
            raise ValueError(
                f"agent has history_length={history.length}, which counts training steps, but "
                "scans arrive at another rate: train it without history_length"
            )
        simulator = get_simulator(env)
        self.agent = agent
        self.body = simulator.body
        self.drive = simulator.drive
        self._observes_change = simulator.settings.observes_change
        self._motion = np.zeros((1, 3))
        self._history = ScanHistory(self.body)
        self._velocity = ZERO_VELOCITY
        self._last_change = np.zeros(3, np.float32)
        self._last_stamp = 0
        self._last_call_seconds = monotonic()
        # Compile the kernels and detect a mismatched agent before the robot moves.
        self.command(EMPTY_SCAN, (2 * self.tolerance, 0))
        self.reset()

    def reset(self) -> None:
        """Clear the scan history and the last velocity, as after the robot is moved by hand."""
        self._history.records.clear()
        self._velocity = ZERO_VELOCITY

    def command(
        self, scan: LaserScan, goal: Sequence[float], elapsed: float | None = None
    ) -> Velocity:
        """Compute the velocity to hold until the next call.

        Args:
            scan: An object with the fields of a ROS `LaserScan`.
            goal: (x, y) in the robot's frame: the goal itself, or a point ahead on a path.
            elapsed: Seconds since the last call, for an agent that observes "change". By default
                it comes from the scans' `header.stamp`, or else `scan_time`, or else the clock.

        Returns:
            (forward, left, turn) in m/s, m/s and rad/s. It is zero within `tolerance` of the goal,
            and if the scan has no valid reading.

        Raises:
            ValueError: If `goal`, `elapsed` or a field of `scan` is invalid.
        """
        x, y = validate_value("goal", goal, PointArgument)
        if elapsed is not None:
            elapsed = validate_value("elapsed", elapsed, Duration)
        points = laser_scan.to_points(scan, self.mount, self.body)
        readings, distance = laser_scan.compute_proximity(points, self.body), math.hypot(x, y)
        if distance < self.tolerance or all(map(math.isnan, readings)):
            self.reset()
            return ZERO_VELOCITY

        proximity, direction = np.fmin(readings, 1), (x / distance, y / distance)
        observation = {"proximity": proximity, "goal": np.array(direction, np.float32)}
        if self.drive.is_differential:
            turning = self._velocity[2] * self.step_time / MAX_MOTION[2]
            observation["turning"] = np.array([turning], np.float32)
            observation["clearance"] = compute_clearance(self.body, proximity[None])[0]
        if self._observes_change:
            measured = self._measure_elapsed(scan)
            elapsed = measured if elapsed is None else elapsed
            if elapsed or not self._history.records:  # a repeated scan holds no new motion
                motion = np.multiply(self._velocity, elapsed).tolist()
                self._last_change = self._history.estimate_change(
                    points, len(scan.ranges), motion, elapsed / self.step_time
                )
            observation["change"] = self._last_change.copy()
        action, _ = self.agent.predict(observation, deterministic=True)
        self.drive.fill_motions(np.asarray(action)[None], self._motion)
        forward, left, turn = [value / self.step_time for value in self._motion.tolist()[0]]
        # The policy does not observe the distance to the goal, and at full speed can orbit it.
        scale = min(distance / BRAKING_DISTANCE, 1.0)
        self._velocity = scale * forward, scale * left, turn
        return self._velocity

    def get_c_constants(self) -> dict[str, Any]:
        """Collect the values from which `somrl.export` generates `command` in C.

        Returns:
            The variables of the header's template.

        Raises:
            TypeError: If `agent` is not a somrl policy.
            ValueError: If `command` is overridden, or `agent` has another drive's actions.
        """
        if "command" in vars(self) or type(self).command is not ScanController.command:
            raise ValueError(
                f"cannot export this controller: {type(self).__name__} overrides `command`, and an "
                "export runs no Python"
            )
        return collect_constants(self.agent, self.body, self.drive, self.mount) | {
            "step_time": self.step_time,
            "speed": MAX_STEP_LENGTH / self.step_time,
            "tolerance": self.tolerance,
            "BRAKING_DISTANCE": BRAKING_DISTANCE,
        }

    def _measure_elapsed(self, scan: LaserScan) -> float:
        """Return the seconds since the previous scan, which are negative if time went back."""
        previous_stamp, previous_call_seconds = self._last_stamp, self._last_call_seconds
        self._last_stamp, self._last_call_seconds = laser_scan.read_stamp(scan), monotonic()
        if self._last_stamp or previous_stamp:  # some drivers leave every stamp at 0
            return (self._last_stamp - previous_stamp) / 1e9
        return getattr(scan, "scan_time", 0.0) or self._last_call_seconds - previous_call_seconds
