"""`somrl/Navigation-v0` as a single environment."""

import math
from typing import Any, override

import gymnasium as gym
import numpy as np

from somrl.envs.navigation.rendering import RENDER_METADATA, Renderer
from somrl.envs.navigation.robot_geometry import Point, Pose
from somrl.envs.navigation.settings import NavigationSettings
from somrl.envs.navigation.simulation.observations import Observation
from somrl.envs.navigation.simulation.simulator import Simulator


class NavigationEnv(gym.Env[Observation, Any]):
    """A rectangular robot with range sensors must reach a goal without a collision.

    Args:
        render_mode: None, "rgb_array" or "human".
        **settings: The fields of `NavigationSettings`, which docs/robot.md describes.
    """

    metadata = RENDER_METADATA

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.simulator = Simulator(1, NavigationSettings(**settings))
        self.metadata = RENDER_METADATA | self.simulator.metadata
        self.body = self.simulator.body
        self.observation_space = self.simulator.observation_space
        self.action_space = self.simulator.drive.action_space
        self.render_mode = render_mode
        self._renderer = Renderer(self.simulator, render_mode)

    @property
    def pose(self) -> Pose:
        """The robot's (x, y, heading) in the map frame, with the heading in [-pi, pi]."""
        scene = self.simulator.episodes[0].scene
        x, y, heading = self.simulator.get_pose(0)
        return (*scene.to_map_frame((x, y)), math.remainder(heading + scene.origin[2], math.tau))

    @property
    def goal(self) -> Point:
        """The goal's (x, y) in the map frame."""
        episode = self.simulator.episodes[0]
        return episode.scene.to_map_frame(episode.goal)

    def spl(self) -> float:
        """Return this episode's success weighted by path length (Anderson et al. 2018), 0 to 1."""
        if not self.simulator.robots["arrived"][0]:
            return 0.0
        shortest = self.simulator.compute_shortest_path_length(0)
        travelled = self.simulator.robots["travelled"].item(0)
        return shortest / travelled if 0 < shortest < travelled else 1.0

    @override
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        endpoints = self.simulator.resolve_endpoints(options)
        super().reset(seed=seed)
        self.simulator.start_episode(0, self.np_random, endpoints)
        observation, _, _, _, info = self._advance()
        return observation, info

    @override
    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.simulator.set_actions(np.array([action]), self.np_random)
        return self._advance()

    @override
    def render(self) -> Any:
        frames = self._renderer.render_frames()
        return frames[0] if frames else None

    @override
    def close(self) -> None:
        self._renderer.close()

    def _advance(self) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        observations, rewards = self.simulator.step(self.np_random)
        self._renderer.record_step(observations["proximity"])
        robot = self.simulator.robots[0]
        arrived, collided = bool(robot["arrived"]), bool(robot["collided"])
        observation = {key: batch[0] for key, batch in observations.items()}
        info = {"is_success": arrived, "collided": collided}
        return observation, rewards.item(), arrived or collided, False, info
