"""Stable-Baselines3 algorithms as timed learners. Importing this module loads torch."""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any, Literal, override

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from somrl.common.registry import import_object
from somrl.common.settings import NonNegative, validate_value
from somrl.encoding.quantising_encoder import WARMUP_STEPS, QuantisingEncoder
from somrl.experiments.baselines.base import TimedLearner
from somrl.experiments.baselines.registry import import_agent
from somrl.experiments.baselines.sb3_vec_env import VecEnvAdapter
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.env_adapter import EnvAdapter
from somrl.tabular.transitions import Episode

RESERVED_NAMES = {"env", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model"}
NOISE_CLASSES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
# With these, a few steps include a gradient update, which triggers torch's lazy imports.
WARMUP_SETTINGS = {"n_epochs": 1, "batch_size": 8, "n_delta": 1, "n_top": 1}
WARMUP_SETTINGS |= {"learning_starts": 8, "train_freq": 4, "gradient_steps": 1}


def get_setting_names(agent: str) -> list[str]:
    """Return the hyperparameters that an experiment may set for the algorithm `agent`."""
    names: list[str] = []
    for cls in import_agent(agent).__mro__:
        _self, *parameters = signature(cls.__init__).parameters.values()
        names += [parameter.name for parameter in parameters if not str(parameter).startswith("*")]
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            break  # only **kwargs reach the base class
    if "action_noise" in names:
        names += ["noise_type", "noise_std"]
    return [name for name in [*names, "normalize"] if name not in RESERVED_NAMES]


def make_warmup_config(config: RunConfig) -> RunConfig:
    """Return the configuration of a very short run that includes a gradient update."""
    is_on_policy = issubclass(import_agent(config.agent), OnPolicyAlgorithm)
    values = WARMUP_SETTINGS | ({"n_steps": 8} if is_on_policy else {})
    settings = {name: values[name] for name in get_setting_names(config.agent) if name in values}
    return replace(
        config, agent_settings=config.agent_settings | settings, steps=16 * config.copies
    )


class SB3Learner(TimedLearner):
    """A Stable-Baselines3 algorithm. With a quantiser, it observes the indices of frozen maps."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__(config.env)
        torch.set_num_threads(1)
        self.config = config
        algorithm = import_agent(config.agent)
        self.encoder: QuantisingEncoder | None = None
        if config.quantiser:
            self.encoder = config.wrap_env(config.make_env()).encoder
        with self._wrap_env(config.make_env()) as env:
            self.observation_space = space = env.observation_space
            self.has_vector_entry_point = bool(env.spec and env.spec.vector_entry_point)
        policies = [*algorithm.policy_aliases]
        is_dict = isinstance(space, spaces.Dict)
        dict_policies = [name for name in policies if is_dict and name.startswith("MultiInput")]
        self.should_flatten = isinstance(space, spaces.Dict | spaces.Tuple) and not dict_policies
        settings = _parse_hyperparameters(config.agent_settings, env.action_space)
        policy = settings.pop("policy", [*dict_policies, *policies, None][0])
        try:
            envs = self._add_normaliser(_StepRecorder(self._make_vec_env(), self), settings)
            self.model = algorithm(policy, envs, seed=config.seed, device="cpu", **settings)
        except (AssertionError, TypeError, NotImplementedError) as error:
            raise ValueError(f"Stable-Baselines3 rejects this configuration: {error}") from error
        self.model.set_logger(Logger(None, []))
        self.normaliser = self.model.get_vec_normalize_env()

    def predict(self, observation: Any, action_masks: Any = None, **kwargs: Any) -> tuple[Any, Any]:
        if action_masks is not None and "action_masks" in signature(self.model.predict).parameters:
            kwargs["action_masks"] = action_masks
        if self.encoder:
            indices = self.encoder.encode(self.encoder.layout.flatten(observation))
            observation = indices.reshape(self.encoder.space.shape)
        if self.should_flatten:
            observation = spaces.flatten(self.observation_space, observation)
        if self.normaliser:
            observation = self.normaliser.normalize_obs(observation)
        return self.model.predict(observation, **kwargs)

    @override
    def train(self, steps: int) -> None:
        self.steps = self._fit_maps(min(WARMUP_STEPS, steps // 2))
        with closing(self.model.env):
            self.model.learn(steps - self.steps, log_interval=None)

    @override
    def save(self, directory: Path) -> None:
        self.model.save(directory / "agent.zip")
        if self.normaliser:
            self.normaliser.save(directory / "agent-normaliser.pkl")
        if self.encoder:
            self._wrap_env(self.config.make_env()).save(directory / "agent-maps.somrl")

    def _wrap_env(self, env: Any) -> Any:
        if self.encoder:
            env = self.config.wrap_env(env)
            env.set_encoder(self.encoder)
        return env

    def _make_vec_env(self) -> VecEnv:
        """Use the task's native vector environment wherever a somrl agent would."""
        config = self.config
        is_native = self.has_vector_entry_point or "vectorization_mode" in config.env_args

        def make_env(num_envs: int = 1) -> Any:
            env = config.make_env(num_envs)
            env = self._wrap_env(env if num_envs > 1 else EnvAdapter(env))
            wrappers = gym.wrappers.vector if num_envs > 1 else gym.wrappers
            return wrappers.FlattenObservation(env) if self.should_flatten else env

        if is_native and config.copies > 1 and not config.wrappers:
            return VecEnvAdapter(make_env(config.copies))
        return make_vec_env(make_env, config.copies, config.seed)

    def _add_normaliser(self, envs: VecEnv, settings: dict[str, Any]) -> VecEnv:
        """Apply and remove the setting `normalize`. Unit indices are never normalised."""
        mode = settings.pop("normalize", False)
        if not (mode := validate_value("normalize", mode, bool | Literal["observations"])):
            return envs
        space, keys = envs.observation_space, None
        if isinstance(space, spaces.Dict):
            keys = [key for key, subspace in space.items() if isinstance(subspace, spaces.Box)]
        is_continuous = (isinstance(space, spaces.Box) and not self.encoder) or bool(keys)
        options = {"norm_obs": is_continuous, "norm_reward": mode is True}
        return VecNormalize(envs, norm_obs_keys=keys, gamma=settings.get("gamma", 0.99), **options)

    def _fit_maps(self, max_steps: int) -> int:
        """Fit the maps under random actions, freeze them, and return the number of steps."""
        if not self.encoder or self.encoder.learning == "frozen":
            return 0
        adapter = EnvAdapter(self.config.make_env())
        env = self._wrap_env(adapter)
        env.action_space.seed(self.config.seed)
        env.reset(seed=self.config.seed)
        steps = 0
        while steps < max_steps and not env.frozen:
            steps += 1
            if any(env.step(adapter.sample_action())[2:4]):
                env.reset()
        if not env.generation:
            self.encoder.refit()
        env.freeze()
        return steps


class _StepRecorder(VecEnvWrapper):
    """Reports steps to the learner. Not every algorithm calls its callbacks at each step."""

    def __init__(self, envs: VecEnv, learner: SB3Learner) -> None:
        super().__init__(envs)
        self.learner = learner

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        _, _, dones, infos = step = self.venv.step_wait()
        reset_steps = self.venv.reset_step_count if isinstance(self.venv, VecEnvAdapter) else 0
        self.learner.model.num_timesteps -= reset_steps  # they do not count towards the budget
        records = [infos[index]["episode"] for index in dones.nonzero()[0]]
        episodes = [Episode(float(record["r"]), int(record["l"])) for record in records]
        self.learner.record_steps(self.num_envs - reset_steps, episodes)
        return step


def _parse_hyperparameters(values: dict[str, Any], action_space: spaces.Space) -> dict[str, Any]:
    """Convert the zoo's notation for schedules, activations and noise to objects."""
    settings = deepcopy(values)  # the algorithm mutates `policy_kwargs`
    for name, value in values.items():
        if isinstance(value, str) and value.startswith("lin_"):
            settings[name] = LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    policy_kwargs = validate_value("policy_kwargs", settings.get("policy_kwargs", {}), dict)
    if isinstance(activation := policy_kwargs.get("activation_fn"), str):
        activation = import_object(f"torch.nn:{activation}", "activation_fn")
        settings["policy_kwargs"] = policy_kwargs | {"activation_fn": activation}
    noise_type = settings.pop("noise_type", "normal")
    noise_class = NOISE_CLASSES[validate_value("noise_type", noise_type, Literal[*NOISE_CLASSES])]
    if std := validate_value("noise_std", settings.pop("noise_std", 0), NonNegative):
        ones = np.ones(action_space.shape or ())
        settings.setdefault("action_noise", noise_class(0 * ones, std * ones))
    return settings
