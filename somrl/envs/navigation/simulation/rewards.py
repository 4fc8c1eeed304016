"""The reward function."""

import math

import numpy as np

from somrl.common.jit import jit

PROGRESS_REWARD = 1.0  # per metre
MAX_PROGRESS = 0.5  # metres per step; caps the reward for a shortcut that the path avoids
# The distance to the goal is not observed. A step cost close to the progress of a good step makes
# a state's value almost independent of that distance, so that it can be learnt.
STEP_COST = 0.15
SUCCESS_REWARD = 1.0
COLLISION_PENALTY = 12.0
# A differential drive cannot slide away from an obstacle, so it must keep clear and pick a side.
PROXIMITY_COST = 0.5  # at contact
PROXIMITY_COST_RANGE = 0.12  # metres at which that cost reaches 0
OSCILLATION_COST = 0.4  # for the maximum turn after its opposite
REVERSING_COST = 3.0  # per metre; without it, moving back and forth is a local optimum


@jit
def score_step(
    robots: np.ndarray,
    follows_path: bool,
    is_sparse: bool,
    goal_radius: float,
    goal_directions: np.ndarray,
    rewards: np.ndarray,
) -> None:
    """Finish a step: fill `goal_directions` (num_envs, 2), in the body frame, and `rewards`."""
    progress_reward, step_cost = (0.0, 0.0) if is_sparse else (PROGRESS_REWARD, STEP_COST)
    success_reward = 1.0 if is_sparse else SUCCESS_REWARD
    collision_penalty = 1.0 if is_sparse else COLLISION_PENALTY
    for env_index in range(len(robots)):
        robot = robots[env_index]
        dx, dy = robot.goal_x - robot.x, robot.goal_y - robot.y
        remaining = math.sqrt(dx**2 + dy**2)
        robot.arrived = remaining <= goal_radius and not (robot.collided or robot.is_reset)
        if follows_path:
            dx, dy, remaining = robot.path_x, robot.path_y, robot.path_cost

        bearing = math.atan2(dy, dx) - robot.heading
        goal_directions[env_index, 0] = math.cos(bearing)
        goal_directions[env_index, 1] = math.sin(bearing)

        if robot.is_reset:
            rewards[env_index] = 0.0
        else:
            robot.steps += 1
            rewards[env_index] = (
                progress_reward * min(robot.remaining - remaining, MAX_PROGRESS)
                - step_cost
                + success_reward * robot.arrived
                - collision_penalty * robot.collided
            )
        robot.remaining = remaining
        robot.is_reset = False


@jit
def apply_differential_drive_penalties(
    robots: np.ndarray,
    motions: np.ndarray,
    turning: np.ndarray,
    proximity: np.ndarray,
    sensor_range: float,
    rewards: np.ndarray,
) -> None:
    """Subtract the proximity, reversing and oscillation costs. Call it after `score_step`."""
    cost_range = min(PROXIMITY_COST_RANGE, sensor_range)
    for env_index in range(len(robots)):
        robot, turn = robots[env_index], turning[env_index, 0]
        if robot.steps:
            closeness = 1 - proximity[env_index].min() * sensor_range / cost_range
            rewards[env_index] -= PROXIMITY_COST * max(closeness, 0.0)
            rewards[env_index] -= REVERSING_COST * max(-motions[env_index, 0], 0.0)
            if turn * robot.last_turn < 0:
                rewards[env_index] -= OSCILLATION_COST * min(abs(turn), abs(robot.last_turn))
        robot.last_turn = turn
