"""Build a `TablePolicy` from fitted rules."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from somrl.agents import TablePolicy
from somrl.agents.factory import MAX_ENUMERATED_ACTIONS
from somrl.common.flattening import Layout
from somrl.distillation.sampling import Samples
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.explainability.unit_rules import UnitRules
from somrl.quantisers import MapStack
from somrl.tabular.actions import (
    ActionCodec,
    ContinuousActions,
    DiscreteActions,
    check_action_bounds,
    count_integer_actions,
    get_box_bounds,
    is_integer_box,
)
from somrl.tabular.local_linear import CellGeometry, LocalLinearTable
from somrl.tabular.mask_classifier import MaskClassifier
from somrl.tabular.table import Table
from somrl.training.env_context import (
    Task,
    get_single_spaces,
    read_metadata_names,
)
from somrl.training.inference import is_encoding_policy
from somrl.training.normalisation import read_statistics
from somrl.training.preprocessing import check_history_actions, get_wrapper_names
from somrl.wrappers.base import find_wrapper

MAX_MASK_STATES = 20_000


class StudentFactory:
    """Builds policies for the spaces and names of one environment and teacher.

    If `env` is a placeholder, `task` provides the names of the features and of the wrappers.

    Attributes:
        layout: The order of the features.
        actions: Converts between the rules' outputs and the environment's actions.
        output_count: The number of outputs of a rule.
    """

    def __init__(self, teacher: object, env: gym.Env, task: Task | None = None) -> None:
        self._env, self._task = env, task
        if wrapper := find_wrapper(env):
            self.layout = wrapper.encoder.layout
            if wrapper.encoder.history:
                check_history_actions(env)
        else:
            self.layout = Layout(env.observation_space)
        self.actions = _make_action_codec(get_single_spaces(env)[1])
        self.output_count = max(self.actions.count, self.actions.dimension_count)
        self._names = {"stated": read_metadata_names(env), "given": {}}
        if task:
            self._names["stated"] = task._metadata_names
        if is_encoding_policy(teacher):
            self._names["given"] = teacher.task._user_names

    def build_policy(self, rules: UnitRules) -> TablePolicy:
        """Return the policy of `rules` from `fit_rules`, without a sample of states."""
        encoder = QuantisingEncoder(_build_map(self.layout, rules), "frozen").claim()
        task = Task(self.layout.observation_space, self.actions.space, encoder)
        task._metadata_names, task._user_names = self._names["stated"], self._names["given"]
        task.wrapper_names, task._statistics = (
            self._task.wrapper_names if self._task else get_wrapper_names(self._env),
            read_statistics(self._env),
        )
        policy = TablePolicy.from_table(task, self.actions, _build_table(rules))
        if policy.choices is None:
            low, high = get_box_bounds(self.actions.space)
            centre, radius = (high + low) / 2, (high - low) / 2
            slopes = None if rules.slopes is None else rules.slopes * radius[:, None]
            rules = rules._replace(levels=centre + radius * rules.levels, slopes=slopes)
        policy.rules = rules.denormalise(task.normalisation) if task.normalisation else rules
        return policy


def select_action(policy: TablePolicy, features: np.ndarray, mask: np.ndarray | None) -> Any:
    """Return the action for `features` of shape (1, features)."""
    return policy.select_actions(_encode_features(policy, features), True, mask)[0]


def record_visits(policy: TablePolicy, samples: Samples) -> None:
    """Give `policy` its sample of states and its visits."""
    assert policy.task.indexer
    policy.task.indexer.reservoir.add(samples.features)
    encoded = _encode_features(policy, samples.features)
    columns: Any = 0 if policy.choices is None else policy.select_columns(encoded, samples.masks)
    policy.visits = Table(1, policy.task.unit_count, policy.actions.count)
    np.add.at(policy.visits.array[0], (encoded.state[:, 0], columns), 1)


def fit_mask_classifier(samples: Samples) -> MaskClassifier | None:
    """Return the classifier for calls of `predict` without a mask, if the task has masks."""
    if samples.masks is None:
        return None
    return MaskClassifier.fit(samples.features[:MAX_MASK_STATES], samples.masks[:MAX_MASK_STATES])


def _encode_features(policy: TablePolicy, features: np.ndarray) -> EncodedObservations:
    assert policy.task.indexer
    return EncodedObservations(features, policy.task.indexer.encode(features))


def _make_action_codec(space: spaces.Space) -> ActionCodec:
    """Enumerate the same spaces as `somrl.train`."""
    check_action_bounds(space)
    is_small = is_integer_box(space) and count_integer_actions(space) <= MAX_ENUMERATED_ACTIONS
    is_continuous = isinstance(space, spaces.Box) and not is_small
    return ContinuousActions(space) if is_continuous else DiscreteActions(space)


def _build_map(layout: Layout, rules: UnitRules) -> MapStack:
    quantiser = MapStack(layout, maps=1, shape=rules.shape, seed=0)
    quantiser.clip_bounds, quantiser.generation = rules.clip_bounds, 1
    codebook = quantiser.codebook
    if rules.metric.ndim == 2:
        codebook.mixing = np.linalg.cholesky(rules.metric)
    codebook.scaling[0] = codebook.mix(rules.centre)
    codebook.scaling[1] = 1 if rules.metric.ndim == 2 else np.sqrt(rules.metric)
    codebook.prototypes = rules.prototypes[None]
    return quantiser


def _build_table(rules: UnitRules) -> LocalLinearTable:
    """Scale the clip bounds into [-1, 1], so that the table's own clipping never applies."""
    weights, biases = rules.compute_affine_rules()
    feature_count = 0 if weights is None else len(rules.centre)
    cells = CellGeometry(1, len(biases), feature_count)
    table = LocalLinearTable(cells, biases.shape[1])
    table.array[0] = biases
    if weights is not None:
        gain = 1 / rules.std
        extents = np.maximum(abs(rules.clip_bounds - rules.centre).max(axis=0) * gain, 1)
        cells.scaling[...] = *rules.clip_bounds, rules.centre, gain
        cells.shapes[:, :, 1, :feature_count] = 1 / extents
        table.slopes[0, ..., :feature_count] = weights * rules.std * extents
    return table
