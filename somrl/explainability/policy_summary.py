"""What the figure and the table of a distilled policy say about each unit."""

from math import floor
from typing import NamedTuple

import numpy as np

from somrl.common.settings import Count, validate_value
from somrl.encoding.encoder import EncodedObservations
from somrl.explainability.explanation import compute_greedy_actions, get_action_names
from somrl.explainability.linear_rule import (
    LinearRule,
    RuleLine,
    format_number,
    format_rule,
    round_to_scale,
    simplify_rule,
)
from somrl.explainability.protocol import ExplainablePolicy
from somrl.tabular.actions import get_box_bounds

MAX_OUTPUTS = 8
TOLERANCE = 0.02  # continuous actions agree within this fraction of the range that they cover
MIN_COVERED_RANGE = 0.05  # as a fraction of the bounds, for an action that is almost constant
MIN_STATES, MAX_STATES = 30, 2_000  # on which a unit's rule is simplified


class UnitSummary(NamedTuple):
    """One unit of a distilled policy.

    Attributes:
        share: Its fraction of the visits.
        states: Its states in the policy's sample, in the task's units.
        actions: The policy's action index, or continuous action, in each of `states`.
        rule: Its simplified rule.
        agreement: The fraction of `states` in which `rule` selects `actions`, or 1 without states.
        features: The indices of the features to show, which include those of `rule`.
    """

    share: float
    states: np.ndarray
    actions: np.ndarray
    rule: LinearRule
    agreement: float
    features: list[int]


class PolicySummary:
    """The units of a distilled policy, each with at most `max_features` and `max_outputs`.

    Attributes:
        rules: The exact rules.
        states: The policy's sample of visited states, in the task's units.
        agreement: The fraction of `states` in which the simplified rules match the policy.
        bounds: The bounds of a continuous action, of shape (2, dimensions), or None.
        tolerances: The error in each of its dimensions that counts as agreement, or None.
        output_names: The name of each action, or of each dimension of a continuous action.
    """

    def __init__(
        self, policy: ExplainablePolicy, max_features: int, max_outputs: int = MAX_OUTPUTS
    ) -> None:
        max_features = validate_value("max_features", max_features, Count)
        if policy.rules is None or policy.task.indexer is None:
            raise ValueError("expected a policy from distil_policy: no other has a rule per unit")
        self.rules, task = policy.rules, policy.task
        self.labels, self.output_names = task.names, get_action_names(policy)
        is_continuous = policy.actions.get_choices() is None
        self.bounds = get_box_bounds(policy.actions.space) if is_continuous else None
        if not is_continuous and not task.names.action_names:
            self.output_names = [f"action {name}" for name in self.output_names]

        features = policy.task.indexer.reservoir.states
        encoded = EncodedObservations(features, policy.task.indexer.encode(features))
        winners, masks = encoded.state[:, 0], policy.predict_mask(encoded)
        actions = compute_greedy_actions(policy, encoded)[0]
        self.tolerances = None
        if self.bounds is not None:
            bound_ranges = np.ptp(self.bounds, axis=0).clip(np.finfo(float).eps)
            ranges = np.ptp(actions.astype(float), axis=0).clip(MIN_COVERED_RANGE * bound_ranges)
            self.tolerances = TOLERANCE * ranges
        mean, std = task.normalisation or (0, 1)
        self.states, self._has_masks = features * std + mean, not masks.all()
        self._cell_std = (self.states - self.rules.prototypes[winners]).std(axis=0)
        visits = policy.visits.array[0].sum(axis=1)
        self.units = []
        for unit, share in enumerate(visits / visits.sum()):
            sample = [array[winners == unit] for array in (self.states, masks, actions)]
            states = self._make_search_sample(unit, *sample[:2])
            rule = simplify_rule(self._get_rule(unit), *states, max_features, max_outputs)
            agreement = rule.compute_agreement(*sample) if len(sample[0]) else 1.0
            columns = self._select_features(unit, rule, max_features)
            self.units.append(UnitSummary(share, sample[0], sample[2], rule, agreement, columns))
        self.agreement = sum(u.agreement * len(u.states) for u in self.units) / len(self.states)

    def _get_rule(self, unit: int) -> LinearRule:
        levels, prototype = self.rules.levels[unit], self.rules.prototypes[unit]
        slopes = self.rules.slopes
        weights = np.zeros((len(levels), len(prototype))) if slopes is None else slopes[unit]
        return LinearRule(
            np.arange(len(levels)),
            weights,
            levels - weights @ prototype,
            self.bounds,
            self.tolerances,
        )

    def _make_search_sample(
        self, unit: int, states: np.ndarray, masks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Thin a large sample, and extend a small one with states around the prototype."""
        rows = slice(None, None, 1 + len(states) // MAX_STATES)
        shape = max(MIN_STATES - len(states), 0), states.shape[1]
        noise = np.random.default_rng(0).normal(size=shape) * self._cell_std
        states = np.vstack([states[rows], self.rules.prototypes[unit] + noise])
        return states, np.pad(masks[rows], [(0, shape[0]), (0, 0)], constant_values=True)

    def _select_features(self, unit: int, rule: LinearRule, count: int) -> list[int]:
        """Return the rule's features and the prototype's most unusual ones, in display order."""
        prototype = self.rules.prototypes[unit]
        priorities = abs(prototype - self.rules.centre) / self.rules.std
        for columns in map(np.array, self.labels.feature_ranges):
            priorities[np.delete(columns, prototype[columns].argmax())] = -1  # unlikely categories
        priorities[rule.weights.any(axis=0)] = np.inf
        ranking = np.argsort(-priorities, kind="stable")[: min(count, np.sum(priorities >= 0))]
        order = self.labels.get_feature_indices(self.labels.get_display_order())
        return [column for column in order if column in ranking]

    def format_prototype(self, unit: int, column: int) -> str:
        """Return one feature of a prototype, to two digits of the feature's deviation."""
        value = self.rules.prototypes[unit, column]
        return format_number(round_to_scale(value, self.rules.std[column], 2))

    def format_rule(self, unit: int, times: str = "*") -> list[RuleLine]:
        """Return the lines of a unit's rule. `times` is the multiplication sign."""
        names = [  # a category is 1 or 0, as in [door=2]
            f"[{self.labels.features[column].name}]"
            if scalar.values
            else self.labels.features[column].name
            for scalar, columns in zip(self.labels.scalars, self.labels.feature_ranges, strict=True)
            for column in columns
        ]
        return format_rule(self.units[unit].rule, names, self.output_names, times)

    def format_notes(self) -> str:
        """Return the sentences that say how the printed policy differs from the exact one."""
        tolerance = "" if self.bounds is None else f", to {TOLERANCE:.0%} of its range,"
        omissions = ["weak terms"] * (self.rules.slopes is not None)
        omissions += ["rare actions"] * (self.bounds is None)
        omitted = f", and {' and '.join(omissions)} are omitted" if omissions else ""
        notes = [f"Numbers are rounded{omitted}."]
        notes.append(
            f"As printed, the rules match the policy's action{tolerance} in "
            f"{format_agreement(self.agreement)} of {len(self.states):,} visited states."
        )
        counts = [len(unit.features) for unit in self.units]
        if min(counts) < (total := self.states.shape[1]):
            notes.append(f"A unit shows up to {max(counts)} of the {total} features.")
        if len(self.units) > 1:
            notes.append("Distances are in a learnt metric.")
        if self._has_masks:
            notes.append("A masked action is skipped.")
        if self.bounds is not None:
            notes.append("Actions are clipped to their bounds.")
            if (count := len(self.units[0].rule.outputs)) < (total := len(self.output_names)):
                notes.append(f"Only {count} of the action's {total} dimensions are shown.")
        return " ".join(notes)


def format_agreement(fraction: float) -> str:
    """Return a percentage, rounded down so that 100% means every state."""
    return f"{floor(round(1000 * fraction, 6)) / 10:g}%"


def format_share(fraction: float) -> str:
    """Return a percentage that is 0% only for a unit without visits."""
    return "<1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"
