"""Adapters that let `evaluate` run a function, or an object with any form of `predict`."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium.spaces import MultiBinary

from somrl.experiments.baselines.registry import import_agent
from somrl.experiments.runs.env_adapter import EnvAdapter


def make_fixed_policy(agent: object, env: gym.Env, settings: dict[str, Any]) -> Any:
    """Build a policy that does not learn.

    Args:
        agent: A class, a function of the observation, an object with `predict`, or its name.
        env: Passed to a class whose first parameter is named `env` or has no value.
        settings: Keyword arguments of the class, or of each call of the function.
    """
    policy = import_agent(agent)
    if isinstance(policy, type):
        first = next(iter(signature(policy).parameters.values()), None)
        required = first and first.default is Parameter.empty and first.kind < first.VAR_POSITIONAL
        takes_env = first and first.name not in settings and (required or first.name == "env")
        return policy(env, **settings) if takes_env else policy(**settings)
    if not (hasattr(policy, "predict") or callable(policy)):
        raise ValueError(f"agent={agent!r} is neither a function nor an object with `predict`")
    if settings and hasattr(policy, "predict"):
        raise ValueError(f"agent={agent!r} is an instance and takes no settings, got {settings}")
    return partial(policy, **settings) if settings else policy


class PolicyStateWrapper(EnvAdapter):
    """An evaluation environment that holds a recurrent policy's state, and clears it on reset."""

    policy_state: Any = None

    @override
    def reset(self, **options: Any) -> Any:
        self.policy_state = None
        return super().reset(**options)

    def get_flat_mask(self) -> np.ndarray | None:
        """Return the action mask in sb3-contrib's form, or None."""
        if self.has_wrapper_attr("action_masks"):
            mask = self.get_wrapper_attr("action_masks")()
        elif (mask := self.get_mask()) is not None and isinstance(self.action_space, MultiBinary):
            mask = np.reshape(mask, (-1, 1)) != [1, 0]  # whether 0, and whether 1, is allowed
        return None if mask is None else np.concatenate(list(map(np.ravel, mask))).astype(bool)


class PolicyAdapter:
    """Gives `policy` the `predict` of Stable-Baselines3, passing only the keywords it accepts."""

    def __init__(self, policy: Any, env: PolicyStateWrapper) -> None:
        self.function: Callable[..., Any] = getattr(policy, "predict", policy)
        self.env = env
        parameters = signature(self.function).parameters if hasattr(policy, "predict") else {}
        self.keywords = {"deterministic", "state", "action_masks"} & set(parameters)
        if any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters.values()):
            self.keywords |= {"deterministic", "state"}

    def predict(self, observation: Any, *, deterministic: bool) -> tuple[Any, None]:
        options = {"deterministic": deterministic, "state": self.env.policy_state}
        if "action_masks" in self.keywords and (mask := self.env.get_flat_mask()) is not None:
            options["action_masks"] = mask
        options = {name: value for name, value in options.items() if name in self.keywords}
        output = self.function(observation, **options)
        if isinstance(output, tuple) and len(output) == 2 and (self.keywords or output[1] is None):
            output, self.env.policy_state = output
        return output, None
