"""Give a policy its history outside training: from the `state` of `predict`, or from a wrapper."""

import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.history import get_layout_settings
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.quantisers import MapStack
from somrl.training.env_context import Task
from somrl.wrappers import SOMObservation
from somrl.wrappers.base import find_wrapper

PACKAGE_PATH = str(Path(__file__).parents[1])
NO_STATE_WARNING = (
    "state is None, so this policy with history_length={} takes the observation for the first of "
    "an episode: pass the state from `action, state = agent.predict(observation, state)`"
)


def encode_next_observation(
    task: Task, observation: Any, state: Any, episode_start: Any
) -> tuple[EncodedObservations, bool]:
    """Return `task.encode` of the observation that follows `state`, for a task with history."""
    assert task.history
    frames, is_batch = task.flatten(observation)
    is_start = np.ravel(False if episode_start is None else episode_start).astype(bool)
    if len(is_start) not in (1, len(frames)):
        raise ValueError(f"episode_start has {len(is_start)} flags, expected {len(frames)}")
    if state is not None:
        state = task.history.validate_state(state, len(frames))
    features = task.history.compute_features(frames, state, np.resize(is_start, len(frames)))
    return task.encode_features(features), is_batch


def encode_latest_observation(
    task: Task, observation: Any, state: Any
) -> tuple[EncodedObservations, bool]:
    """Return `task.encode` of the observation for which `predict` returned `state`."""
    if not (history := task.history):
        return task.encode(observation)
    if state is None:
        warnings.warn(NO_STATE_WARNING.format(history.length), skip_file_prefixes=(PACKAGE_PATH,))
        return encode_next_observation(task, observation, None, True)
    frames, is_batch = task.flatten(observation)
    features = history.validate_state(state, len(frames)).features
    if not np.array_equal(frames, features[:, : history.frame.size]):
        raise ValueError(
            "state belongs to another observation: pass the one that predict returned for this one"
        )
    return task.encode_features(features.copy()), is_batch


def add_feature_wrapper(policy: object, env: gym.Env) -> gym.Env:
    """Return `env`, under a wrapper that computes the policy's features if it has layout settings.

    A wrapper sees the resets and the actions that were really taken, which a policy does not.
    """
    task = getattr(policy, "task", None)
    if not (isinstance(task, Task) and task.indexer) or find_wrapper(env):
        return env
    if not get_layout_settings(layout := task.indexer.layout):
        return env
    task.check_spaces(env)
    wrapper = SOMObservation(env, maps=1, shape=1, observation_keys=task.observation_keys)
    wrapper.set_encoder(QuantisingEncoder(MapStack(layout, maps=1, shape=1), "frozen"))
    return wrapper
