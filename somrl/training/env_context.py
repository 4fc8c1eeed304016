"""An agent's spaces, encoder and feature names, and its environment if it has one."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from somrl.common import labels
from somrl.common.flattening import (
    describe_mismatch,
    drop_unsupported_entries,
    iter_leaves,
    select_entries,
)
from somrl.common.serialisation import deserialise_space, serialise_space
from somrl.encoding.discrete_encoder import DiscreteEncoder
from somrl.encoding.encoder import EncodedObservations, Encoder
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.quantisers.metric_learning import ValueFunction
from somrl.tabular.actions import check_action_bounds, is_continuous
from somrl.training.action_space import get_action_space
from somrl.training.env_io import has_sub_env_attribute
from somrl.training.normalisation import (
    NORMALISERS,
    Normalisation,
    ObservationStatistics,
    read_statistics,
    write_statistics,
)
from somrl.training.preprocessing import NORMALISER_NAME, check_history_actions, get_wrapper_names
from somrl.wrappers.base import BaseSOMObservation, find_wrapper, iter_layers
from somrl.wrappers.single import SOMObservation

type Env = gym.Env | VectorEnv

MISSING_NORMALISER_MESSAGE = (
    "the agent was trained under NormalizeObservation, but env has no such wrapper: "
    "add it at the same position as in training"
)


class Task:
    """What a policy knows of its environment. All but the environment itself is saved.

    Attributes:
        observation_space: The space of raw observations, beneath any `SOMObservation`.
        observation_keys: The entries of the environment's Dict that it has, or None for all.
        history: The layout of the features if they include a history, otherwise None.
        action_space: The action space of a single environment.
        encoder: Converts observations to table indices.
        indexer: `encoder` if it has a quantiser, or None for discrete observations.
        env: The training environment, or None for a policy that was loaded without one.
        wrapper: The `SOMObservation` layer of `env`, if any.
        wrapper_names: The wrappers of `env` that an export does not include.
    """

    def __init__(
        self, observations: spaces.Space, actions: spaces.Space, indexer: QuantisingEncoder | None
    ) -> None:
        self.observation_space, self.action_space, self.indexer = observations, actions, indexer
        self.encoder: Encoder = indexer or DiscreteEncoder(observations)
        self.history = indexer.history if indexer else None
        self.observation_keys = indexer.layout.observation_keys if indexer else None
        self.map_count, self.unit_count = self.encoder.map_count, self.encoder.unit_count
        self.env: Env | None = None
        self.wrapper: BaseSOMObservation | None = None
        self.wrapper_names: list[str] = []
        self._first_leaf = next(iter_leaves(observations))
        self._metadata_names: dict[str, Any] = {}
        self._user_names: dict[str, Any] = {}  # from `rename`; they override the metadata
        self._names: labels.SpaceLabels | None = None
        self._statistics: ObservationStatistics | None = None
        self._tracks_statistics = False  # whether they follow those of the environment

    @staticmethod
    def from_env(env: Env, is_stepwise: bool = False) -> Task:
        """Return a task that is attached to `env`, and owns the encoder of its wrapper."""
        observations, actions = get_single_spaces(env)
        check_action_bounds(actions)
        if wrapper := find_wrapper(env):
            encoder = _claim_encoder(env, wrapper, is_stepwise)
            task = Task(encoder.layout.observation_space, actions, encoder)
        elif has_sub_env_attribute(env, "last_encoding"):
            raise ValueError(
                "each sub-environment has its own maps, whose indices disagree: wrap the whole "
                "vector environment instead, with `envs = somrl.SOMObservation(envs)`"
            )
        else:
            task = Task(observations, actions, None)
        task.attach(env)
        return task

    def attach(self, env: Env) -> None:
        """Use `env`, wrapped or not, for training with this task's encoder and statistics."""
        wrapper, (observations, actions) = find_wrapper(env), get_single_spaces(env)
        if wrapper and observations != wrapper.encoder.space:
            raise ValueError("a wrapper above SOMObservation changes its indices: put it beneath")
        if wrapper and not self.indexer:
            raise ValueError("the agent was trained without maps: remove SOMObservation from env")
        self.check_spaces(env, action_bounds=True)
        if statistics := self.statistics:
            if not read_statistics(env):
                env = self._add_normaliser(env)
            write_statistics(env, statistics)
        else:
            self._statistics = read_statistics(env)
            self._tracks_statistics = bool(self._statistics)
        if self.indexer:
            if wrapper is None:
                keys = self.observation_keys
                wrapper = env = SOMObservation(env, maps=1, shape=1, observation_keys=keys)  # type: ignore[arg-type]
            wrapper.set_encoder(self.indexer)
        self.env, self.wrapper, self.action_space = env, wrapper, actions
        self._metadata_names, self._names = self._metadata_names | read_metadata_names(env), None
        self.wrapper_names = get_wrapper_names(env)

    def _add_normaliser(self, env: Any) -> Env:
        if find_wrapper(env) or not self.normalisation:
            raise ValueError(MISSING_NORMALISER_MESSAGE)
        return NORMALISERS[isinstance(env, VectorEnv)](env)

    @property
    def num_envs(self) -> int:
        return self.env.num_envs if isinstance(self.env, VectorEnv) else 1

    @property
    def statistics(self) -> ObservationStatistics | None:
        """The state of `NormalizeObservation` after the latest training step, if there is one."""
        self.refresh_statistics()
        return self._statistics

    def refresh_statistics(self) -> None:
        """Copy the statistics from the environment, until and during training."""
        if self._tracks_statistics and self.env:
            # Closed, interrupted and failed workers each raise their own type. The agent must still
            # be saved, with the previous copy.
            with suppress(Exception):
                self._statistics = read_statistics(self.env)

    @property
    def normalisation(self) -> Normalisation | None:
        """The transform from raw features to the agent's, unless another wrapper follows it."""
        statistics = None if NORMALISER_NAME in self.wrapper_names else self.statistics
        if statistics and self.history:
            return Normalisation(*self.history.extend_scaling(*statistics.to_normalisation()))
        return statistics.to_normalisation() if statistics else None

    @property
    def names(self) -> labels.SpaceLabels:
        """The labels of the features and the actions."""
        if self._names is None:
            features = self._metadata_names.get("feature_names", {})
            actions = (self._metadata_names | self._user_names).get("action_names", ())
            names = labels.SpaceLabels(self.observation_space, self.action_space, features, actions)
            names = names.with_labels(self._user_names.get("feature_names", {}))
            self._names = self.history.extend_labels(names) if self.history else names
        return self._names

    def rename(
        self, features: labels.NameSpec | None = None, actions: Sequence[str] | None = None
    ) -> None:
        """Set names in the forms that `env.metadata` accepts. They override earlier ones."""
        names = dict(self._user_names)
        if features is not None:
            texts = labels.resolve_feature_names(self.observation_space, features)
            names["feature_names"] = labels.merge_labels(texts, names.get("feature_names", {}))
        if actions is not None:
            names["action_names"] = labels.resolve_action_names(self.action_space, actions)
        self._user_names, self._names = names, None

    def check_spaces(self, env: Env, action_bounds: bool = False) -> None:
        """Raise `ValueError` if the spaces of `env`, or optionally its action bounds, differ."""
        observations = select_entries(get_raw_observation_space(env), self.observation_keys)
        actions = get_single_spaces(env)[1]
        if self.history:
            check_history_actions(env)
        if message := (
            describe_mismatch("observations", self.observation_space, observations)
            or describe_mismatch("actions", self.action_space, actions, action_bounds)
        ):
            raise ValueError(message)

    @contextmanager
    def enable_learning(self, feedback: ValueFunction | None) -> Iterator[None]:
        """Let the statistics and the quantiser learn, the latter from `feedback` if it is given."""
        if self.indexer and self.wrapper:
            self.wrapper.set_encoder(self.indexer)  # another agent may have replaced it
        if self.env and (statistics := self.statistics):
            current = read_statistics(self.env)
            if not (current and current.is_equal(statistics)):
                write_statistics(self.env, statistics)  # something else has used the environment
            self._tracks_statistics = True
        try:
            with self.indexer.learn_for_agent(feedback) if self.indexer else nullcontext():
                yield
        finally:
            self.refresh_statistics()
            self._tracks_statistics = False

    def encode(self, observation: Any) -> tuple[EncodedObservations, bool]:
        """Encode one raw observation or a batch, and also return whether it was a batch."""
        if self.history:
            raise ValueError(
                f"with history_length={self.history.length}, an observation alone is not a state: "
                "the earlier observations and actions of its episode are required"
            )
        is_batch = self._validate_observation(observation)
        return self.encoder.encode_observation(observation, is_batch), is_batch

    def encode_features(self, features: np.ndarray) -> EncodedObservations:
        """Add the winners to `features` of shape (batch, features). The task must have maps."""
        assert self.indexer
        return EncodedObservations(features, self.indexer.encode(features))

    def flatten(self, observation: Any) -> tuple[np.ndarray, bool]:
        """For a task with history, return the features without it, and whether they are a batch."""
        assert self.history
        is_batch = self._validate_observation(observation)
        return self.history.frame.flatten(observation, is_batch), is_batch

    def _validate_observation(self, observation: Any) -> bool:
        """Return whether `observation` is a batch, or raise `ValueError` if it is not raw."""
        if self.indexer and self._is_encoded(observation, self.indexer):
            raise ValueError(
                "observation holds map indices, but the agent applies its own maps: pass the raw "
                "observation, from an environment without SOMObservation"
            )
        return self._first_leaf.is_batch(observation)

    def _is_encoded(self, observation: Any, indexer: QuantisingEncoder) -> bool:
        """Return whether `observation` looks like the output of `SOMObservation`."""
        if not isinstance(observation, (np.ndarray, np.integer, int)):  # faster than a union
            return False
        values, space, map_count = np.asarray(observation), self.observation_space, self.map_count
        if values.dtype.kind not in "iu" or not ((values >= 0) & (values < self.unit_count)).all():
            return False
        has_index_shape = values.shape[-1:] == (map_count,) if map_count > 1 else values.ndim <= 1
        if not has_index_shape or space.shape not in (values.shape, values.shape[1:]):
            return has_index_shape
        # The shape fits both, and an environment may return integers in a space of floats.
        if not is_continuous(space):
            return False
        is_latest = self.wrapper and self.wrapper.has_emitted(values)
        if not (is_latest or ((values < space.low) | (values > space.high)).any()):
            return False
        states = indexer.reservoir.states
        return not len(states) or bool((states % 1).any())

    def to_saved(self) -> dict[str, Any]:
        return {
            "spaces": [serialise_space(self.observation_space), serialise_space(self.action_space)],
            "indexer": self.indexer and self.indexer.to_saved(),
            "names": {"stated": self._metadata_names, "given": self._user_names},
            "normalisation": (statistics := self.statistics) and statistics._asdict(),
            "wrapper_names": self.wrapper_names,
        }

    @staticmethod
    def from_saved(saved: dict[str, Any]) -> Task:
        observations, actions = map(deserialise_space, saved["spaces"])
        indexer = saved["indexer"] and QuantisingEncoder.from_saved(saved["indexer"]).claim()
        task, names = Task(observations, actions, indexer), saved.get("names") or {}
        task._metadata_names, task._user_names = names.get("stated", {}), names.get("given", {})
        if statistics := saved.get("normalisation"):
            task._statistics = ObservationStatistics(**statistics)
        task.wrapper_names = saved.get("wrapper_names", [])
        return task


def _claim_encoder(env: Env, wrapper: Any, is_stepwise: bool) -> QuantisingEncoder:
    """Claim the encoder, and update outer wrappers that have copied the space of replaced maps."""
    names = ["observation_space"] + ["single_observation_space"] * isinstance(env, VectorEnv)
    old_spaces = {name: getattr(wrapper, name) for name in names}
    encoder = wrapper.claim_encoder(is_stepwise)
    for layer in takewhile(lambda layer: layer is not wrapper, iter_layers(env)):
        for name, old_space in old_spaces.items():
            if getattr(layer, name) == old_space != (space := getattr(wrapper, name)):
                setattr(layer, name, space)
    return encoder


def read_metadata_names(env: Env) -> dict[str, Any]:
    """Return the feature and action names in `env.metadata`.

    Wrappers pass the metadata on even if they change the spaces, so a mismatch is only a warning.
    """
    observations, actions = get_raw_observation_space(env), get_single_spaces(env)[1]
    wrapper: Any = find_wrapper(env)
    if wrapper and wrapper.encoder.layout.observation_keys:  # the names include the other entries
        observations = drop_unsupported_entries(get_single_spaces(wrapper.env)[0])
    resolvers: dict[str, Callable[[Any], Any]] = {
        "feature_names": partial(labels.resolve_feature_names, observations),
        "action_names": partial(labels.resolve_action_names, actions, allow_grid=True),
    }
    names = {}
    for key, resolve in resolvers.items():
        try:
            if key in env.metadata:
                names[key] = resolve(env.metadata[key])
        except ValueError as error:
            warnings.warn(f"metadata[{key!r}] is ignored: {error}", stacklevel=2)
    return names


def get_single_spaces(env: Env) -> tuple[spaces.Space, spaces.Space]:
    """Return the observation and action spaces of `env`, or of one of its sub-environments."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, get_action_space(env)
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must come from gym.make or gym.make_vec, got {env!r}")
    return env.observation_space, get_action_space(env)


def get_raw_observation_space(env: Env) -> spaces.Space:
    """Return the single observation space beneath any `SOMObservation`."""
    wrapper = find_wrapper(env)
    return wrapper.encoder.layout.observation_space if wrapper else get_single_spaces(env)[0]
