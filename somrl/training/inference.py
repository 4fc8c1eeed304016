"""Run any kind of policy in an environment, without learning."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol, TypeGuard

import gymnasium as gym
import numpy as np

from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.novelty import NoveltyEstimator
from somrl.training.env_context import MISSING_NORMALISER_MESSAGE, Task
from somrl.training.env_io import find_mask_reader, make_mask_getter
from somrl.training.env_usage import acquire_env
from somrl.training.normalisation import find_normaliser, use_statistics
from somrl.training.rollout import PolicyFunction
from somrl.wrappers.base import find_wrapper


class Predictor(Protocol):
    """An object with Stable-Baselines3's `predict`."""

    def predict(self, observation: Any, *, deterministic: bool) -> tuple[Any, Any]: ...


class EncodingPolicy(Predictor, Protocol):
    """A policy that encodes its own observations: an agent or a loaded export."""

    @property
    def task(self) -> Task: ...

    @property
    def novelty_estimator(self) -> NoveltyEstimator | None: ...

    def select_actions(
        self, encoded: EncodedObservations, deterministic: bool, action_mask: Any = None
    ) -> np.ndarray: ...


type PolicyLike = Predictor | Callable[[Any], Any]


def is_encoding_policy(policy: object) -> TypeGuard[EncodingPolicy]:
    return isinstance(getattr(policy, "task", None), Task)


@contextmanager
def evaluation_mode(policy: object, env: gym.Env) -> Iterator[None]:
    """Use `env` without changing its maps or statistics. A training episode in it is discarded."""
    wrapper = find_wrapper(env)
    acquire_env(env)
    with (
        wrapper.encoder.pause_learning() if wrapper else nullcontext(),
        use_statistics(env, policy.task.statistics if is_encoding_policy(policy) else None),
    ):
        yield


def make_policy_function(
    policy: PolicyLike,
    env: gym.Env,
    deterministic: bool = True,
    on_encoded: Callable[[EncodedObservations], None] | None = None,
) -> PolicyFunction:
    """Adapt a policy to `run_episode`, with the action masks of `env`.

    Args:
        policy: An object with `predict`, or a function of the observation.
        env: The environment that the function will run in, from `add_feature_wrapper`.
        deterministic: Passed to the policy.
        on_encoded: Called with each observation that an `EncodingPolicy` has encoded.
    """
    if not hasattr(policy, "predict"):
        return lambda observation, _: policy(observation)
    if not is_encoding_policy(policy):
        return _adapt_predictor(policy, env, deterministic)
    task, indexer, wrapper = policy.task, policy.task.indexer, find_wrapper(env)
    task.check_spaces(env)
    if indexer and wrapper and indexer.layout.names != wrapper.encoder.layout.names:
        raise ValueError(
            "env's SOMObservation orders the features differently, or has another history_length "
            "or observation_keys: remove the wrapper"
        )
    space: Any = env.action_space
    needs_clipping = isinstance(space, gym.spaces.Box) and space != task.action_space
    get_mask = make_mask_getter(env)
    normalisation = None
    if task.statistics and not find_normaliser(env) and not (normalisation := task.normalisation):
        raise ValueError(MISSING_NORMALISER_MESSAGE)

    def select_action(observation: Any, info: dict[str, Any]) -> Any:
        if indexer and wrapper:  # the wrapper's indices may be of another generation
            features = wrapper.get_last_encoding(observation)[0]
            encoded = EncodedObservations(features, indexer.encode(features))
        else:
            encoded = task.encode(observation)[0]
        if indexer and normalisation:
            features = (encoded.features - normalisation.mean) / normalisation.std
            encoded = EncodedObservations(features, indexer.encode(features))
        if on_encoded:
            on_encoded(encoded)
        action = policy.select_actions(encoded, deterministic, get_mask(info))[0]
        return np.clip(action, space.low, space.high) if needs_clipping else action

    return select_action


def _adapt_predictor(policy: Predictor, env: gym.Env, deterministic: bool) -> PolicyFunction:
    """Pass masks to a `predict` that takes `action_masks`, as sb3-contrib's MaskablePPO does."""
    is_maskable = "action_masks" in inspect.signature(policy.predict).parameters
    get_mask = is_maskable and find_mask_reader(env) and env.get_wrapper_attr("action_masks")

    def select_action(observation: Any, info: dict[str, Any]) -> Any:
        options = {}
        if is_maskable:
            options["action_masks"] = get_mask() if get_mask else info.get("action_mask")
        action = policy.predict(observation, deterministic=deterministic, **options)[0]
        # Some environments use a discrete action as a key, which a 0-d array cannot be.
        return action[()] if isinstance(action, np.ndarray) else action

    return select_action
