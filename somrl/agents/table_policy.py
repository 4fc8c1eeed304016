"""The greedy policy of a fixed table: a user's array, a distilled map, or a loaded export."""

import os
from copy import deepcopy
from dataclasses import asdict
from functools import cached_property
from typing import Any, NoReturn, Self, override

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from somrl.agents.distillation_report import DistillationReport, ImitationReport
from somrl.agents.policy import BasePolicy, build_novelty_estimator
from somrl.common.flattening import iter_leaves
from somrl.common.serialisation import write_archive
from somrl.encoding.discrete_encoder import DiscreteEncoder
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.history import deserialise_layout
from somrl.encoding.novelty import CountNovelty, DistanceNovelty, NoveltyEstimator
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.explainability.unit_rules import UnitRules
from somrl.quantisers import MapStack
from somrl.tabular.actions import ActionCodec, ContinuousActions, DiscreteActions
from somrl.tabular.local_linear import CellGeometry, LocalLinearTable
from somrl.tabular.mask_classifier import MaskClassifier
from somrl.tabular.masks import read_mask, select_least_masked
from somrl.tabular.table import Table, select_map
from somrl.training.env_context import (
    Env,
    Task,
    get_raw_observation_space,
    get_single_spaces,
    read_metadata_names,
)
from somrl.training.env_io import has_sub_env_attribute
from somrl.training.normalisation import read_statistics
from somrl.training.preprocessing import check_history_actions, get_wrapper_names
from somrl.wrappers.base import find_wrapper
lazy from somrl.explainability.rule_table import format_rule_table

MASKED_THRESHOLD = 0.999  # up to format 4, `masked` was averaged over several maps


class TablePolicy(BasePolicy):
    """The greedy policy of your own Q-table, to evaluate, plot, explain and export.

    A state's action values are the mean of its winners' rows, and a tie selects the first action.
    The policy copies `q` and the maps, so the wrapper can go on learning without changing it. Like
    an agent, it takes the observations from beneath the wrapper. It ignores `deterministic`.

    Visits and novelty come from the wrapper's sample of states. Without a sample, a unit counts as
    visited once if its row of `q` is not constant.

    `somrl.distil_policy` returns this class too, and so does `somrl.load` for an export, which has
    no values or training states.

    Args:
        env: The single or vector `SOMObservation` whose indices `q` uses, under any wrappers that
            keep them. It may also be an environment with discrete observations.
        q: Action values of shape (maps, units, actions) or (maps * units, actions), which for one
            map is (units, actions). Discrete observations may also have one axis per entry. Column
            0 is the action `action_space.start`.

    Attributes:
        rules: A distilled policy's prototypes and linear rules, or else None.
        distillation: The figures with which a distilled policy was confirmed, or else None.

    Raises:
        TypeError: If `env` is not a Gymnasium environment, or `q` is not an array of numbers.
        ValueError: If the observations or the actions of `env` are not discrete, or `q` has
            another shape or is not finite.

    Example:
        ```py
        env = somrl.SOMObservation(gym.make("CartPole-v1"))
        q = np.zeros((*env.prototypes.shape[:2], env.action_space.n))
        ...  # your training loop
        policy = somrl.TablePolicy(env, q)
        somrl.evaluate(policy, gym.make("CartPole-v1"))
        ```
    """

    choices: np.ndarray | None  # the action of each column, or None if the row is the action
    distillation: DistillationReport | ImitationReport | None = None
    mask_classifier: MaskClassifier | None = None
    _codec: ActionCodec | None = None
    _masked: Table | None = None

    def __init__(self, env: Env, q: ArrayLike) -> None:
        self._task = task = TaskSnapshot(env)
        self.actions = DiscreteActions(task.action_space)
        self.choices = self.actions.get_choices()
        values = _validate_table(q, task, self.actions.count)
        cells = CellGeometry(task.map_count, task.unit_count, 0)
        self._table = LocalLinearTable(cells, self.actions.count)
        _copy_into(self._table.array, values)
        self.visits = _count_visits(task, self._table.array)

    @classmethod
    def from_table(cls, task: Task, actions: ActionCodec, table: LocalLinearTable) -> Self:
        """Build the greedy policy of `table`, with no visits."""
        policy = cls.__new__(cls)
        policy._task, policy._table, policy.choices = task, table, actions.get_choices()
        policy.actions = policy._codec = actions
        policy.visits = Table(task.map_count, task.unit_count, actions.count)
        return policy

    def save(self, path: str | os.PathLike) -> None:
        """Write one file from which `somrl.load` restores the whole policy.

        Args:
            path: The file to write, atomically.

        Raises:
            ValueError: If the policy is a loaded export.
        """
        self.check_has_values()
        state = {
            "is_discrete": self.choices is not None,
            "cells": self._table.cells.get_state(),
            "table": self._table.get_state(),
            "visits": self.visits.array,
            "mask_classifier": self.mask_classifier and self.mask_classifier._asdict(),
            "rules": self.rules and self.rules._asdict(),
            "distillation": self.distillation and asdict(self.distillation),
        }
        write_archive(path, self.task.to_saved() | {"table_policy": state})

    @classmethod
    def from_state(cls, state: dict[str, Any], task: Task) -> Self:
        """Build the policy from the "table_policy" entry that `save` writes."""
        actions = (DiscreteActions if state["is_discrete"] else ContinuousActions)(
            task.action_space
        )
        feature_count = task.encoder.feature_count if state["cells"]["scaling"].size else 0
        cells = CellGeometry(task.map_count, task.unit_count, feature_count)
        table = LocalLinearTable(cells, max(actions.count, actions.dimension_count))
        cells.set_state(state["cells"])
        table.set_state(state["table"])
        policy = cls.from_table(task, actions, table)
        policy.visits.array = state["visits"].reshape(task.map_count, task.unit_count, -1)
        policy._restore_mask_classifier(state["mask_classifier"])
        if rules := state["rules"]:
            policy.rules = UnitRules(**rules | {"shape": tuple(rules["shape"])})
        if report := state["distillation"]:
            report_class = ImitationReport if "agreement" in report else DistillationReport
            policy.distillation = report_class(**report | {"shape": tuple(report["shape"])})
        return policy

    def table(self, max_features: int = 8, max_units: int = 16) -> str:
        """Describe a distilled policy in a table of text.

        Args:
            max_features: The most features in a unit's prototype and rule.
            max_units: The most units to list. The least visited are omitted.

        Returns:
            A row for each unit, with its share of the visits, its prototype and its rule.

        Raises:
            ValueError: If the policy is not from `distil_policy`.
        """
        return format_rule_table(self, max_features, max_units)

    def _restore_mask_classifier(self, saved: dict[str, Any] | None) -> None:
        self.mask_classifier = MaskClassifier(**saved) if saved else None

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        """Build the policy from the content of a `.somrl` export."""
        indexer = None
        if search := saved["policy"]["search"]:
            arrays = (search[key] for key in ("levels", "scaling", "mixing", "fences"))
            layout = deserialise_layout(saved.get("layout") or {"space": saved["spaces"][0]})
            quantiser = MapStack.from_arrays(layout, *arrays, seed=0)
            indexer = QuantisingEncoder(quantiser, "frozen").to_saved()
        policy = cls.__new__(cls)
        policy._restore_export(Task.from_saved(saved | {"indexer": indexer}), saved["policy"])
        return policy

    def _restore_export(self, task: Task, saved: dict[str, Any]) -> None:
        """Reshape each array as the spaces and the maps require: the kernels check no bounds."""
        self._task, self.choices, self.is_export = task, saved["choices"], True
        self._codec = ContinuousActions(task.action_space) if self.choices is None else None
        column_count = self._codec.dimension_count if self._codec else len(saved["choices"])
        feature_count = task.encoder.feature_count if saved["slopes"] else 0
        cells = CellGeometry(task.map_count, task.unit_count, feature_count)
        self._table = LocalLinearTable(cells, column_count)
        _copy_into(self._table.array, saved["table"])
        if slopes := saved["slopes"]:
            unpacked_slopes = slopes["slopes"] * slopes.get("steps", 1)
            _copy_into(self._table.slopes[..., :feature_count], unpacked_slopes)
            _copy_into(cells.scaling, slopes["scaling"])
            _copy_into(cells.shapes[:, :, 0, :feature_count], slopes["centres"])
            _copy_into(cells.shapes[:, :, 1, :feature_count], slopes["sharpness"])
        if saved["barred"] is not None:
            self._masked = Table(task.map_count, task.unit_count, column_count)
            _copy_into(self._masked.array, saved["barred"])
        self._restore_mask_classifier(saved["mask_classifier"])
        estimator: NoveltyEstimator
        if isinstance(task.encoder, DiscreteEncoder):
            estimator = CountNovelty(task.encoder, saved["shares"].reshape(task.unit_count))
        else:
            arrays = (saved["ranges"][key] for key in ("known", "spans", "marks"))
            estimator = DistanceNovelty(task.indexer.quantiser, *arrays)  # type: ignore[union-attr, arg-type]
        self.novelty_estimator = estimator

    @cached_property
    def novelty_estimator(self) -> NoveltyEstimator | None:
        """Built on demand, because it fits maps for a quantiser that has no prototypes."""
        return build_novelty_estimator(self.task, self.visits)

    @override
    def compute_values(self, encoded: EncodedObservations) -> np.ndarray:
        return self._table[encoded]

    @override
    def compute_preferences(
        self, encoded: EncodedObservations, map_index: int | None = None
    ) -> np.ndarray:
        if map_index is not None:
            encoded = encoded._replace(state=select_map(encoded.state, map_index))
        return self._table[encoded]

    @override
    def predict_mask(self, encoded: EncodedObservations) -> np.ndarray:
        if self.mask_classifier:
            return select_least_masked(self.mask_classifier.predict_rates(encoded.features))
        return super().predict_mask(encoded)

    @override
    def get_policy_tables(self) -> tuple[Table, ...]:
        return (self._table,)

    @override
    def select_actions(
        self, encoded: EncodedObservations, deterministic: bool, action_mask: Any = None
    ) -> np.ndarray:
        if self.choices is not None:
            return self.choices[self.select_columns(encoded, action_mask)]
        if action_mask is not None:
            raise ValueError("a policy with continuous actions does not accept action_mask")
        assert self._codec
        return self._codec.decode(self._table[encoded])

    def select_columns(self, encoded: EncodedObservations, action_mask: Any = None) -> np.ndarray:
        """Return the index in `choices` of each state's best action that is not masked."""
        rows = self._table[encoded]
        if action_mask is None and self.mask_classifier:
            action_mask = self.predict_mask(encoded)
        elif action_mask is None and self._masked:
            action_mask = self._masked[encoded.state] < MASKED_THRESHOLD
        if action_mask is not None:
            rows[~read_mask(action_mask, self.task.action_space, *rows.shape)] = -np.inf
        return rows.argmax(axis=1)

    def learn(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.check_has_values()
        advice = "distil a better teacher" if self.rules else "update `q`, and create a new policy"
        raise ValueError(f"a TablePolicy cannot be trained: {advice}")


class TaskSnapshot(Task):
    """A task with copies of the maps and statistics of `env`, and no reference to `env`."""

    def __init__(self, env: Env) -> None:
        (observations, actions), wrapper = get_single_spaces(env), find_wrapper(env)
        if isinstance(actions, spaces.Box):
            raise ValueError(
                f"env has the action space {actions}, expected a discrete one with an action for "
                "each column of q: add gymnasium.wrappers.DiscretizeAction"
            )
        if wrapper and observations != wrapper.encoder.space:
            raise ValueError(
                f"env has the observation space {observations}, expected the indices of its "
                "SOMObservation: pass that wrapper as env"
            )
        if not wrapper and has_sub_env_attribute(env, "last_encoding"):
            raise ValueError(
                "env has separate maps in each sub-environment, expected one SOMObservation around "
                "the whole vector environment"
            )
        if any(isinstance(leaf.space, spaces.Box) for leaf in iter_leaves(observations)):
            raise ValueError(
                f"env has the observation space {observations}, expected a discrete one: pass the "
                "SOMObservation whose indices q uses"
            )
        encoder = deepcopy(wrapper.encoder) if wrapper else None
        super().__init__(get_raw_observation_space(env), actions, encoder)
        if self.history:
            check_history_actions(env)
        self.wrapper_names, self._statistics = get_wrapper_names(env), read_statistics(env)
        self._metadata_names = read_metadata_names(env)


def _validate_table(q: ArrayLike, task: Task, action_count: int) -> np.ndarray:
    """Return `q` as an array of finite floats, in one of the shapes that fit `task`."""
    shapes: list[tuple[int, ...]] = [
        (task.map_count, task.unit_count, action_count),
        (task.map_count * task.unit_count, action_count),
    ]
    if isinstance(task.encoder, DiscreteEncoder):
        shapes.append((*map(int, task.encoder.category_counts), action_count))
    expected = " or ".join(map(str, dict.fromkeys(shapes)))
    try:
        values = np.asarray(q, float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"q must be an array of numbers with shape {expected}, got a {type(q).__name__}"
        ) from error
    if values.shape not in shapes:
        raise ValueError(
            f"q has shape {values.shape}, expected {expected}: a row for each unit of each map, "
            "and a column for each action"
        )
    if len(invalid := np.argwhere(~np.isfinite(values))):
        index = invalid[0].tolist()
        raise ValueError(f"q{index} is {values[*index]}, expected a finite number in every entry")
    return values


def _count_visits(task: Task, values: np.ndarray) -> Table:
    """Return the visits of each unit in one column, because the actions taken are unknown."""
    visits = Table(task.map_count, task.unit_count, 1)
    if task.indexer and len(states := task.indexer.reservoir.states):
        for counts, winners in zip(visits.array, task.indexer.encode(states).T, strict=True):
            counts[:, 0] = np.bincount(winners, minlength=task.unit_count)
    else:
        visits.array[..., 0] = np.ptp(values, axis=2) > 0
    return visits


def _copy_into(target: np.ndarray, source: np.ndarray) -> None:
    target[...] = source.reshape(target.shape)
