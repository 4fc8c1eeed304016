"""`somrl/Navigation-v0` as a native vector environment."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from somrl.common.settings import Count, validate_value
from somrl.envs import MAX_EPISODE_STEPS
from somrl.envs.navigation.rendering import RENDER_METADATA, Renderer
from somrl.envs.navigation.settings import NavigationSettings
from somrl.envs.navigation.simulation.observations import Observation
from somrl.envs.navigation.simulation.simulator import Simulator

type Seeds = int | Sequence[int | None] | None
type StepResult = tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class NavigationVectorEnv(VectorEnv):
    """A batch of `NavigationEnv`s in one simulator, with next-step autoreset.

    Without noise, sub-environment i after `reset(seed=s)` equals a single one with seed s + i.

    Args:
        num_envs: Number of sub-environments.
        max_episode_steps: Time limit. As in `gym.make`, None is the default and -1 is no limit.
        render_mode: None, "rgb_array" or "human".
        **settings: The fields of `NavigationSettings`.
    """

    metadata = RENDER_METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = MAX_EPISODE_STEPS,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.num_envs = num_envs = validate_value("num_envs", num_envs, Count)
        self.render_mode = render_mode
        limit = MAX_EPISODE_STEPS if max_episode_steps is None else max_episode_steps
        self.max_episode_steps = limit if limit > 0 else np.inf
        self.simulator = Simulator(num_envs, NavigationSettings(**settings))
        self.metadata = self.metadata | self.simulator.metadata
        self.body = self.simulator.body
        self.single_observation_space = self.simulator.observation_space
        self.single_action_space = self.simulator.drive.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._renderer = Renderer(self.simulator, render_mode)
        self._rngs = [seeding.np_random()[0] for _ in range(num_envs)]
        self._done_indices: list[int] = []
        self._info_mask = np.ones(num_envs, bool)

    @override
    def reset(
        self, *, seed: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        endpoints = self.simulator.resolve_endpoints(options)
        if isinstance(seed, Sequence):
            seeds = list(seed)
        else:
            seeds = [None if seed is None else seed + index for index in range(self.num_envs)]
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed must be an integer or {self.num_envs} seeds, got {len(seeds)}")
        if seeds[0] is not None:  # noise has its own stream, so that it does not change the worlds
            self.np_random = seeding.np_random(seeds[0])[0].spawn(1)[0]
        for env_index, env_seed in enumerate(seeds):
            if env_seed is not None:
                self._rngs[env_index] = seeding.np_random(env_seed)[0]
            self.simulator.start_episode(env_index, self._rngs[env_index], endpoints)
        observations, _, _, _, info = self._advance()
        return observations, info

    @override
    def step(self, actions: Any) -> StepResult:
        self.simulator.set_actions(np.asarray(actions), self.np_random)
        for env_index in self._done_indices:
            self.simulator.start_episode(env_index, self._rngs[env_index], self.simulator.endpoints)
        return self._advance()

    @override
    def render(self) -> Any:
        return self._renderer.render_frames()

    @override
    def close_extras(self, **kwargs: Any) -> None:
        self._renderer.close()

    def _advance(self) -> StepResult:
        observations, rewards = self.simulator.step(self.np_random)
        self._renderer.record_step(observations["proximity"])
        robots = self.simulator.robots
        arrived, collided = robots["arrived"].copy(), robots["collided"].copy()
        terminated, truncated = arrived | collided, robots["steps"] >= self.max_episode_steps
        self._done_indices = (terminated | truncated).nonzero()[0].tolist()
        info = {
            "is_success": arrived,
            "_is_success": self._info_mask.copy(),
            "collided": collided,
            "_collided": self._info_mask.copy(),
        }
        return observations, rewards, terminated, truncated, info
