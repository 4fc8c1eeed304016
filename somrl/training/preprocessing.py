"""List the wrappers that a deployed policy depends on, as they change observations or actions."""

import re
from typing import Any, cast

import gymnasium as gym
from gymnasium import vector, wrappers

from somrl.training.normalisation import NORMALISERS
from somrl.wrappers.base import BaseSOMObservation, find_wrapper, iter_layers

NEUTRAL_BASES = BaseSOMObservation, gym.RewardWrapper, vector.VectorRewardWrapper
# By name, which covers the single, the vector and Stable-Baselines3's wrapper of that name.
NEUTRAL_NAMES = {
    "AddWhiteNoise",
    "Autoreset",
    "ClipAction",  # the agent keeps within the inner bounds
    "DictInfoToList",
    "HumanRendering",
    "Monitor",
    "NormalizeReward",
    "ObstructView",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}
NORMALISER_NAME = "NormalizeObservation"


def get_wrapper_names(env: gym.Env | vector.VectorEnv) -> list[str]:
    """Return the class names, outermost first, of wrappers that may change observations or actions.

    `NormalizeObservation` is left out if an export can include it: if there is only one, and no
    observation wrapper is above it.
    """
    chain = [
        (
            _get_wrapper_class(layer),
            NORMALISER_NAME if isinstance(layer, NORMALISERS) else type(layer).__name__,
        )
        for layer in list(iter_layers(env))[:-1]
    ]
    if isinstance(env, vector.VectorEnv) and (call := getattr(env.unwrapped, "call", None)):
        # Sub-environments may be in other processes, so only their names are available.
        inner_names = re.findall(r"<(\w+)(?=<\w+[< ])", call("__repr__")[0])
        chain += [(getattr(wrappers, name, gym.Wrapper), name) for name in inner_names]
    chain = [
        (cls, name)
        for cls, name in chain
        if not (issubclass(cls, NEUTRAL_BASES) or name in NEUTRAL_NAMES)
    ]
    names = [name for _, name in chain]
    if names.count(NORMALISER_NAME) == 1:
        index = names.index(NORMALISER_NAME)
        if not any(_changes_features(cls) for cls, _ in chain[:index]):
            del names[index]
    return names


def check_history_actions(env: Any) -> None:
    """Raise `ValueError` if `SOMObservation` may record other actions than the policy selects."""
    if wrapper := find_wrapper(env):
        names = get_wrapper_names(env)
        if outer_names := names[: len(names) - len(get_wrapper_names(cast(gym.Env, wrapper)))]:
            raise ValueError(
                f"history_length requires the policy's own actions, which {outer_names[0]} may "
                "change: put that wrapper beneath SOMObservation"
            )


def _get_wrapper_class(layer: Any) -> type:
    """Return `ObservationWrapper` for a wrapper of any other base that has its own space."""
    cls = type(layer)
    if issubclass(cls, NEUTRAL_BASES) or cls.__name__.endswith("Observation"):
        return cls
    return cls if layer.observation_space == layer.env.observation_space else gym.ObservationWrapper


def _changes_features(cls: type) -> bool:
    if cls.__name__ == "FlattenObservation":
        return False
    bases = gym.ObservationWrapper, vector.VectorObservationWrapper
    return issubclass(cls, bases) or cls.__name__.endswith("Observation")
