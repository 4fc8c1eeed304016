"""Potential-field planners for the robot: a baseline, and a source of demonstrations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, override

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from somrl.common.settings import Count, validate_value
from somrl.envs.navigation.kinematics import MAX_MOTION
from somrl.envs.navigation.simulation.observations import Observation
from somrl.envs.navigation.simulation.simulator import get_simulator
from somrl.training.env_io import get_action_mask
from somrl.training.inference import evaluation_mode
from somrl.training.rollout import run_episode

SAFETY_MARGIN = 0.04  # metres that the planner keeps between the body and any sensed point
# Scales of a continuous action. The planner takes the first that keeps the safety margin.
ACTION_SCALES = ((1, 1, 1), (0.5, 1, 0.5), (0, 1, 0.5), (0.3, 1, 0), (0, 0, 0.5), (0, 1, 0))


@dataclass(frozen=True)
class Gains:
    """The parameters of a potential field, and of the controller that follows it.

    Attributes:
        repulsion: Force of a wall that touches the body, relative to the goal's attraction.
        influence: Distance in metres beyond which an obstacle exerts no force.
        falloff: Exponent of the decay of the repulsion with distance.
        turning: Turn action per radian between the heading and the force.
        sliding: Lateral action per unit of lateral force.
        caution: Exponent of the cosine of that angle, which gives the forward action.
    """

    repulsion: float
    influence: float
    falloff: float
    turning: float
    sliding: float
    caution: float


# Each is the best of several hundred settings, on clutter and BARN's training courses.
DISCRETE_GAINS = Gains(14.8, influence=0.28, falloff=0.64, turning=3, sliding=0.35, caution=0.8)
CONTINUOUS_GAINS = Gains(13.8, influence=0.41, falloff=1.1, turning=2.5, sliding=1.2, caution=3.2)
# A path already avoids the walls, and strong repulsion would keep the robot out of doorways.
PATH_GAINS = Gains(1, influence=0.4, falloff=2, turning=2, sliding=1, caution=4)


class BasePlanner(ABC):
    """A policy that needs no training. It takes the robot's geometry and actions from `env`."""

    def __init__(self, env: gym.Env | gym.vector.VectorEnv) -> None:
        self._simulator = get_simulator(env)
        self.body = self._simulator.body
        self.drive = self._simulator.drive

    def predict(
        self,
        observation: Observation,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        """Select the action for one observation, or the actions for a batch.

        Args:
            observation: A dict of arrays, each of shape (size,) or (num_envs, size).
            state: Returned unchanged, as in Stable-Baselines3.
            episode_start: Ignored.
            deterministic: Ignored: a planner is always deterministic.
            action_masks: True for each valid discrete action. Shape (action_count,) or
                (num_envs, action_count). As for agents, an all-false mask is ignored.

        Returns:
            The action or actions, and `state`.
        """
        observations = {key: np.atleast_2d(value) for key, value in observation.items()}
        masks = np.ones((len(observations["goal"]), len(self.drive.discrete_motions)), bool)
        if action_masks is not None and not self.drive.is_continuous:
            masks[...] = action_masks
            masks[~masks.any(axis=1)] = True
        actions = self._select_actions(observations, masks)
        return (actions if np.ndim(observation["goal"]) == 2 else actions[0]), state

    @abstractmethod
    def _select_actions(self, observations: Observation, masks: np.ndarray) -> np.ndarray:
        """Return an action for each row of a batch."""


class PotentialField(BasePlanner):
    """A reactive policy: the goal attracts, and sensed obstacles repel.

    The action depends only on the observation. The robot stalls where the forces cancel.

    Args:
        env: A single or vector `somrl/Navigation-v0`.
        gains: The field's parameters. The default depends on the guidance and the action space.

    Raises:
        ValueError: If `env` is another environment.
    """

    def __init__(self, env: gym.Env | gym.vector.VectorEnv, gains: Gains | None = None) -> None:
        super().__init__(env)
        self.gains = gains or self._get_default_gains()

    def _get_default_gains(self) -> Gains:
        if self._simulator.settings.follows_path:
            return PATH_GAINS
        return CONTINUOUS_GAINS if self.drive.is_continuous else DISCRETE_GAINS

    @override
    def _select_actions(self, observations: Observation, masks: np.ndarray) -> np.ndarray:
        force = observations["goal"] + self._compute_repulsion(observations["proximity"])
        desired_actions = self._follow_force(force)
        if self.drive.is_continuous:
            return desired_actions[:, self.drive.axes]
        return np.where(masks, self._compute_deviations(desired_actions), np.inf).argmin(axis=1)

    def _compute_repulsion(self, proximity: np.ndarray) -> np.ndarray:
        influence = min(self.gains.influence, self.body.sensor_range)
        closeness = np.maximum(1 - proximity * self.body.sensor_range / influence, 0)
        force = -(closeness**self.gains.falloff) @ self.body.directions * self.body.sector_angle
        return self.gains.repulsion * force / 2  # the integral over a half circle has length 2

    def _follow_force(self, force: np.ndarray) -> np.ndarray:
        """Return the continuous actions that turn towards `force` and move along it."""
        angle = np.arctan2(force[:, 1], force[:, 0])
        forward = np.maximum(np.cos(angle), 0) ** self.gains.caution
        left, turn = self.gains.sliding * np.sin(angle), self.gains.turning * angle
        return np.column_stack([forward, left, turn]).clip(-1, 1).astype(np.float32)

    def _compute_deviations(self, desired_actions: np.ndarray) -> np.ndarray:
        """Return each discrete action's distance from the desired. Shape (num_envs, actions)."""
        discrete_actions = self.drive.discrete_motions / MAX_MOTION
        return np.linalg.norm(desired_actions[:, None] - discrete_actions, axis=2)


class Planner(PotentialField):
    """A potential field that follows the shortest path on the map, and so has no local minima.

    Obstacles repel the robot sideways but never backwards, so they cannot cancel the attraction.
    The planner reads the map and the pose from `env`, so `predict` takes only that environment's
    latest observation, and raises ValueError for another.

    Args:
        env: The single or vector `somrl/Navigation-v0` that the planner controls.
        gains: The field's parameters. The default is tuned for following a path.

    Raises:
        ValueError: If `env` is another environment.
    """

    _last_input: tuple[int, bytes] = -1, b""  # the simulator's `step_count`, and the observed goal

    @override
    def _get_default_gains(self) -> Gains:
        return PATH_GAINS

    @override
    def _select_actions(self, observations: Observation, masks: np.ndarray) -> np.ndarray:
        self._check_is_latest(observations)
        proximity = observations["proximity"]
        attraction = self._simulator.compute_path_directions()
        repulsion = self._compute_repulsion(proximity)
        opposing = np.minimum((repulsion * attraction).sum(axis=1, keepdims=True), 0)
        desired_actions = self._follow_force(attraction + repulsion - opposing * attraction)
        if not self.drive.is_continuous:
            costs = self._compute_collision_cost(proximity, self.drive.discrete_motions[None])
            costs += self._compute_deviations(desired_actions)
            return np.where(masks, costs, np.inf).argmin(axis=1)
        candidates = (desired_actions[:, None] * ACTION_SCALES).astype(np.float32)
        costs = self._compute_collision_cost(proximity, candidates * self.drive.max_motion)
        return candidates[np.arange(len(costs)), costs.argmin(axis=1)][:, self.drive.axes]

    def _check_is_latest(self, observations: Observation) -> None:
        """Reject an observation that has changed although the simulator has not stepped."""
        count, goal = self._simulator.step_count, observations["goal"].astype(np.float32).tobytes()
        if not count or (count == self._last_input[0] and goal != self._last_input[1]):
            raise ValueError(
                "observation is not the latest from the env given to Planner(env): build the "
                "Planner on the environment that it controls"
            )
        self._last_input = count, goal

    def _compute_collision_cost(self, proximity: np.ndarray, motions: np.ndarray) -> np.ndarray:
        """Return 0 for each motion that keeps the safety margin. Shape (num_envs, motions)."""
        points = self.body.ray_ends(proximity) @ (1, 1j)
        shifts, rotations = motions[..., :2] @ (1, 1j), np.exp(-1j * motions[..., 2])
        points = (points[:, None] - shifts[..., None]) * rotations[..., None]
        half_length, half_width = self.body.half_size
        gaps = np.maximum(np.abs(points.real) - half_length, np.abs(points.imag) - half_width)
        min_gaps = gaps.min(axis=2, where=proximity[:, None] < 1, initial=SAFETY_MARGIN)
        # Turning on the spot needs no margin, or a robot that starts by a wall could never turn.
        return 1000 * np.maximum(np.where(shifts == 0, 0, SAFETY_MARGIN) - min_gaps, 0)


class Demonstrations(NamedTuple):
    """Transitions in chronological order, one per row."""

    observations: Observation
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Observation
    terminated: np.ndarray
    truncated: np.ndarray


def demonstrations(
    env: gym.Env, episodes: int | None = None, *, pairs: int | None = None, seed: int | None = None
) -> Demonstrations:
    """Record the transitions of a `Planner`.

    Args:
        env: A single `somrl/Navigation-v0` whose observations no wrapper changes.
        episodes: Number of episodes to record.
        pairs: Number of transitions to record instead. An episode that this limit interrupts is
            marked as truncated.
        seed: Seed of the first reset.

    Returns:
        A named tuple of `observations`, `actions`, `rewards`, `next_observations`, `terminated`
        and `truncated`. Each array has a row per transition, and observations are dicts of arrays.

    Raises:
        ValueError: Unless exactly one of `episodes` and `pairs` is given and is positive, or if
            `env` is unsuitable.
    """
    if (episodes is None) == (pairs is None):
        raise ValueError(f"expected either episodes or pairs, got {episodes=} and {pairs=}")
    max_episodes = validate_value("episodes", episodes, Count | None) or np.inf
    max_pairs = validate_value("pairs", pairs, Count | None) or np.inf
    if env.observation_space != env.unwrapped.observation_space or hasattr(env, "num_envs"):
        raise ValueError(f"env must be a single environment with unchanged observations, got {env}")
    planner = Planner(env)

    def select_action(observation: Observation, info: dict[str, Any]) -> np.ndarray:
        return planner.predict(observation, action_masks=get_action_mask(env, info))[0]

    rows: list[tuple[Any, ...]] = []
    episode_count = 0
    with evaluation_mode(planner, env):
        while episode_count < max_episodes and len(rows) < max_pairs:
            steps = run_episode(env, select_action, seed, max_pairs - len(rows), copy=True)
            for previous, step in pairwise(steps):
                outcome = step.reward, step.observation, step.terminated, step.truncated
                rows.append((previous.observation, step.action, *outcome))
            episode_count, seed = episode_count + 1, None
    result = Demonstrations._make(map(_stack_column, zip(*rows, strict=True)))
    result.truncated[-1] |= not result.terminated[-1]
    return result


def _stack_column(column: tuple[Any, ...]) -> Any:
    if isinstance(column[0], dict):
        return {key: np.array([row[key] for row in column]) for key in column[0]}
    return np.array(column)
