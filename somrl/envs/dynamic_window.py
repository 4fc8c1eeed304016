"""The Dynamic Window Approach (Fox, Burgard and Thrun 1997), the standard local planner."""

import itertools
import math
from typing import NamedTuple, override

import gymnasium as gym
import numpy as np

from somrl.common.jit import jit, jit_inline
from somrl.envs.navigation.kinematics import MAX_MOTION, MAX_STEP_LENGTH
from somrl.envs.navigation.robot_geometry import Point
from somrl.envs.navigation.simulation.observations import Observation
from somrl.envs.planner import BasePlanner

ACTION_GRID = ((-1, 0, 0.25, 0.5, 0.75, 1), (0,), np.linspace(-1, 1, 9))  # forward, left, turn
MAX_GAP = 0.3  # metres; a wider gap scores no higher


class Objective(NamedTuple):
    """The parameters of a velocity's score. Facing the goal at the end of the arc has weight 1.

    Attributes:
        clearance: Weight of the free distance along the arc and straight on from its end.
        velocity: Weight of the forward speed.
        gap: Weight of the distance to the nearest point after one step.
        smoothness: Weight of the penalty for turning against the previous turn.
        look_ahead: Free distance, in metres, that earns the full `clearance` weight.
        margin: Gap, in metres, that one step of an admissible velocity must keep.
        horizon: Number of steps for which the arc is simulated.
    """

    clearance: float
    velocity: float
    gap: float
    smoothness: float
    look_ahead: float
    margin: float
    horizon: float


# Keyed by (drive, follows_path, continuous). Found by `benchmarks/robot_tuning.py`.
OBJECTIVES = {
    ("differential", False, False): Objective(1.643, 0.375, 0.124, 0.415, 1.216, 0.041, 3.952),
    ("differential", False, True): Objective(1.935, 0.61, 0.457, 0.024, 1.278, 0.071, 3.337),
    ("differential", True, False): Objective(1.041, 0.582, 0.295, 0.219, 0.864, 0.029, 3.92),
    ("differential", True, True): Objective(1.674, 0.759, 0.305, 0.383, 1.011, 0.038, 4.155),
    ("omni", False, False): Objective(1.414, 0.162, 0.525, 1.385, 1.334, 0.063, 3.311),
    ("omni", False, True): Objective(1.383, 0.646, 1.374, 0.693, 1.277, 0.109, 2.495),
    ("omni", True, False): Objective(1.207, 0.155, 0.631, 1.498, 1.1, 0.057, 4.034),
    ("omni", True, True): Objective(0.838, 0.366, 1.348, 0.61, 1.185, 0.049, 2.071),
}


class DynamicWindow(BasePlanner):
    """Simulates each velocity against the sensed points, and selects the one with the best score.

    The robot reaches any velocity within one step, so the window contains them all: the discrete
    actions, or a grid over the continuous ones. The planner uses only the observation and, if that
    has no "turning", its own previous turn.

    Args:
        env: A single or vector `somrl/Navigation-v0`.
        objective: The score's parameters. The default depends on the drive, the guidance and the
            action space.

    Attributes:
        actions: The candidate actions, one per row.
        motions: The (forward, left, turn) of each candidate. Shape (candidates, 3).

    Raises:
        ValueError: If `env` is another environment.
    """

    def __init__(
        self, env: gym.Env | gym.vector.VectorEnv, objective: Objective | None = None
    ) -> None:
        super().__init__(env)
        settings = self._simulator.settings
        default = OBJECTIVES[settings.drive, settings.follows_path, settings.continuous]
        self.objective = Objective(*map(float, objective or default))
        if settings.continuous:
            grid = itertools.product(*(ACTION_GRID[axis] for axis in self.drive.axes))
            actions: np.ndarray = np.array(list(grid), np.float32)
        else:
            actions = np.arange(len(self.drive.discrete_motions))
        motions = np.zeros((len(actions), 3))
        self.drive.fill_motions(actions, motions)
        # A zero motion would repeat indefinitely. Sliding or fast reversing causes oscillation.
        forward, left, _ = motions.T
        is_candidate = motions.any(axis=1) & (left == 0) & (forward > -MAX_STEP_LENGTH / 2)
        self.actions = actions[is_candidate]
        self.motions = motions[is_candidate]
        self._last_turns = np.zeros(1)

    @override
    def _select_actions(self, observations: Observation, masks: np.ndarray) -> np.ndarray:
        proximity, goal = observations["proximity"], observations["goal"].astype(float)
        if "turning" in observations:
            last_turns = observations["turning"][:, 0].astype(float)
        else:
            last_turns = np.resize(self._last_turns, len(proximity))
        if self.drive.is_continuous:
            is_valid = np.ones((len(proximity), len(self.actions)), bool)
        else:
            is_valid = masks.take(self.actions, axis=1)
        bearings = np.arctan2(goal[:, 1], goal[:, 0])
        state = self.body.ray_ends(proximity), proximity < 1, bearings, last_turns
        objective = tuple(self.objective)  # Numba dispatches a named tuple slowly
        best = _select_motions(*state, self.motions, is_valid, self.body.half_size, objective)
        self._last_turns = self.motions[best, 2] / MAX_MOTION[2]
        if self.drive.is_continuous:
            return self.actions[best]
        # A mask may allow only actions that are not candidates.
        return np.where(is_valid.any(axis=1), self.actions[best], masks.argmax(axis=1))


@jit_inline
def _simulate_arc(
    points: np.ndarray, motion: np.ndarray, steps: float, half_size: Point, margin: float
) -> tuple[float, float]:
    """Return the gap to the nearest point and the free distance ahead, after `steps` motions."""
    turn = steps * motion[2]
    chord = steps * (math.sin(turn / 2) / (turn / 2) if turn else 1.0)
    cos, sin = math.cos(turn / 2), math.sin(turn / 2)
    x, y = chord * motion[0] * cos, chord * motion[0] * sin
    cos, sin = cos * cos - sin * sin, 2 * sin * cos
    gap, distance_ahead = MAX_GAP, math.inf
    for index in range(len(points)):
        dx, dy = points[index, 0] - x, points[index, 1] - y
        forward, lateral_gap = dx * cos + dy * sin, abs(dy * cos - dx * sin) - half_size[1]
        gap = min(gap, max(abs(forward) - half_size[0], lateral_gap))
        if forward > 0 and lateral_gap < margin:
            distance_ahead = min(distance_ahead, forward - half_size[0])
    return gap, distance_ahead


@jit
def _select_motions(
    ray_ends: np.ndarray,
    is_hit: np.ndarray,
    bearings: np.ndarray,
    last_turns: np.ndarray,
    motions: np.ndarray,
    is_valid: np.ndarray,
    half_size: Point,
    objective: tuple[float, ...],
) -> np.ndarray:
    clearance, velocity, gap_weight, smoothness, look_ahead, margin, horizon = objective
    best = np.zeros(len(ray_ends), np.int64)
    for env_index in range(len(ray_ends)):
        points, best_score = ray_ends[env_index][is_hit[env_index]], -math.inf
        for index, motion in enumerate(motions):
            gap = _simulate_arc(points, motion, 1.0, half_size, margin)[0]
            free_distance, segment_count = 0.0, math.ceil(horizon)
            for segment in range(1, segment_count + 1):
                steps = horizon * segment / segment_count
                segment_gap, ahead = _simulate_arc(points, motion, steps, half_size, margin)
                if segment_gap <= 0:
                    break
                length = max(motion[0], 0.0) * horizon / segment_count
                free_distance += length + (ahead if segment == segment_count else 0.0)
            error = abs((bearings[env_index] - horizon * motion[2] + math.pi) % math.tau - math.pi)
            score = (
                -error / math.pi
                + clearance * min(free_distance / look_ahead, 1.0)
                + velocity * motion[0] / MAX_STEP_LENGTH
                + gap_weight * gap / MAX_GAP
                + smoothness * min(last_turns[env_index] * motion[2] / MAX_MOTION[2], 0.0)
                - 1000 * max(margin - gap, 0.0)  # if none is admissible, the widest gap wins
            )
            if score > best_score and is_valid[env_index, index]:
                best_score, best[env_index] = score, index
    return best
