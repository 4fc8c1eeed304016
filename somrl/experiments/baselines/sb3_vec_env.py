"""An adapter from Gymnasium's `VectorEnv` to Stable-Baselines3's `VecEnv`."""

from copy import deepcopy
from typing import Any, override

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from somrl.training.env_io import read_rewards
from somrl.wrappers.vector import get_autoreset_mode


class VecEnvAdapter(VecEnv):
    """Presents a `VectorEnv` as a `VecEnv`, which resets in the step that ends an episode.

    With next-step autoreset, the end of an episode is reported one step late. The extra step has
    reward 0 and starts from the final state, so returns and values are unchanged.

    Attributes:
        reset_step_count: The number of sub-environments whose last step was such an extra step.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.mode = get_autoreset_mode(env)
        self.reset_step_count = 0
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    @override
    def reset(self) -> Any:
        self._observations = deepcopy(self.env.reset(seed=self._seeds[0])[0])
        self._reset_seeds()
        self._terminated = self._ended = np.zeros(self.num_envs, bool)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return self._observations

    @override
    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions.copy()  # the algorithm keeps `actions`, and `env` may mutate them

    @override
    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        observations, ended = deepcopy(observations), terminated | truncated  # it may reuse arrays
        rewards, finals = read_rewards(rewards, self.num_envs), observations
        self._returns += rewards
        self._lengths += 1
        if self.mode == AutoresetMode.NEXT_STEP:
            finals = self._observations
            ended, self._ended = self._ended, ended
            terminated, self._terminated = self._terminated, terminated.copy()
            self._lengths -= ended
            self.reset_step_count = int(ended.sum())
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in ended.nonzero()[0]:
            is_same_step = self.mode == AutoresetMode.SAME_STEP
            final = deepcopy(info["final_obs"][index]) if is_same_step else _get_row(finals, index)
            infos[index] = {
                "terminal_observation": final,
                "TimeLimit.truncated": not terminated[index],
                "episode": {"r": self._returns[index], "l": self._lengths[index]},
            }
            self._returns[index] = self._lengths[index] = 0
        if self.mode == AutoresetMode.DISABLED and ended.any():
            observations = deepcopy(self.env.reset(options={"reset_mask": ended.copy()})[0])
        self._observations = observations
        return observations, np.array(rewards, np.float32), ended, infos

    @override
    def close(self) -> None:
        self.env.close()

    @override
    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env.unwrapped, attr_name)] * self.num_envs

    @override
    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env.unwrapped, attr_name, value)

    @override
    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        return list(getattr(self.env.unwrapped, method_name)(*args, **kwargs))

    @override
    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


def _get_row(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: values[index] for key, values in batch.items()}
    return batch[index]
