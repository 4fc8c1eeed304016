"""Explain a policy's action in one state."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from somrl.common.labels import Label, SpaceLabels
from somrl.common.outliers import remove_outliers
from somrl.encoding.encoder import EncodedObservations
from somrl.explainability.permutation_importance import compute_importance, select_top_indices
from somrl.explainability.protocol import ExplainablePolicy
from somrl.explainability.state_decoder import StateDecoder
from somrl.training.history import encode_latest_observation

MAX_BLOCK_SIZE = 2**20  # elements in a temporary array of values
# Limits of the printed text.
MAX_FEATURES = 6
MAX_ACTIONS = 8
MAX_REASONS = 3
MIN_INFLUENCE = 0.1


@dataclass(frozen=True, repr=False)
class Explanation:
    """The greedy action in one state, and its reasons. Print it for a summary.

    Attributes:
        action: The greedy action, as the environment takes it.
        column: Its column in the tables, or None for an actor.
        runner_up: The next best column that is not masked, if there is one.
        margin: The action's preference minus that of `runner_up`.
        values: Q(observation, .) of shape (action_count,), or for an actor V(observation).
        features: The flattened observation, of shape (feature_count,).
        influence: Each entry's fraction of the permutation importance, of shape (entry_count,). A
            discrete entry counts once.
        nearest: The index of the map whose winner is nearest to the observation.
        units: Each map's winner, of shape (map_count,).
        prototypes: The winners' prototypes in the task's units, of shape
            (map_count, feature_count). It has no columns for an agent without maps.
        visits: The steps taken from each winner, of shape (map_count,). After a table transfer
            they are estimates.
        votes: Each winner's preferences minus their maximum, of shape (map_count, action_count).
            For an actor, each winner's own action.
        feature_names: The names of the columns of `prototypes`.
        action_names: The names of the columns of `votes`.
        labels: The labels of the task's features and actions.
        display_order: The indices of the entries, in the order in which the user named them.
        entry_values: A row with the observation's entries, and one with the nearest prototype's.
        has_values: False for a distilled policy, whose `values` are only its rule's outputs.
    """

    action: Any
    column: int | None
    runner_up: int | None
    margin: float | None
    values: np.ndarray
    features: np.ndarray
    influence: np.ndarray
    nearest: int | None
    units: np.ndarray
    prototypes: np.ndarray
    visits: np.ndarray
    votes: np.ndarray
    feature_names: list[str]
    action_names: list[str]
    labels: SpaceLabels
    display_order: list[int]
    entry_values: np.ndarray
    has_values: bool = True

    def __repr__(self) -> str:
        lines = {
            "Action": self._format_action(),
            "Margin": self._format_margin(),
            "Decided by": self._format_reasons(),
            "Nearest prototype": self._format_prototype(),
        }
        return "\n".join(f"{heading + ':':19}{text}" for heading, text in lines.items())

    def table(self) -> str:
        """Return a text table with each map's winner, visits, vote and prototype."""
        columns = self.labels.get_feature_indices(self.display_order)
        columns = columns[: MAX_FEATURES if len(self.features) else 0]
        headings, votes = self._format_votes()
        rows = [["map", "unit", "visits", *headings, *[self.feature_names[i] for i in columns]]]
        if columns:
            blanks = [""] * (2 + len(headings))
            rows.append(["seen", *blanks, *map(_format_number, self.features[columns])])
        for index, vote in enumerate(votes):
            row = [str(index), str(self.units[index]), f"{self.visits[index]:,.0f}", *vote]
            rows.append([*row, *map(_format_number, self.prototypes[index, columns])])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]
        if len(self.features) > MAX_FEATURES:
            lines.append(f"and {len(self.features) - MAX_FEATURES} more features in .prototypes")
        return "\n".join(lines)

    def _format_action(self) -> str:
        value = f", with value {self.values[self.column or 0]:.5g}" * self.has_values
        if self.column is not None:
            return self._format_column(self.column) + value
        numbers = map(_format_number, np.ravel(self.action).tolist())
        texts = list(map(Label.format_value, self.labels.actions, numbers, strict=True))
        return _join_dimensions(texts) + value

    def _format_column(self, column: int) -> str:
        name, labels = self.action_names[column], self.labels.actions
        if len(self.labels.action_names) == len(self.action_names):
            return name
        if labels == [Label("action")]:
            return f"action {name}"
        return ", ".join(map(Label.format_value, labels, name.split(), strict=True))

    def _format_margin(self) -> str:
        if self.column is None:
            if len(self.votes) == 1:
                return "none for an actor"
            stds = zip(self.labels.actions, self.votes.std(axis=0).tolist(), strict=True)
            texts = [f"{std:.2g} {label.unit}".rstrip() for label, std in stds]
            return f"none for an actor; the maps' votes deviate by {_join_dimensions(texts)}"
        if self.runner_up is None:
            return "no other action is allowed"
        other = self._format_column(self.runner_up)
        return f"{self.margin:.3g} over {other}" if self.margin else f"none: a tie with {other}"

    def _format_reasons(self) -> str:
        first, *others = select_top_indices(self.influence, MAX_REASONS)
        entries = [first, *(i for i in others if self.influence[i] >= MIN_INFLUENCE)]
        reasons = [f"{self._format_entry(0, i)} ({self.influence[i]:.0%})" for i in entries]
        return ", ".join(reasons) if self.influence.any() else "no single feature"

    def _format_prototype(self) -> str:
        if self.nearest is None:
            if self.prototypes.size:
                return "none, since no state of training lay in these cells"
            return f"none: the state has row {self.units[0]} (visits {self.visits[0]:,.0f})"
        top_entries = select_top_indices(self.influence, MAX_FEATURES)
        texts = [self._format_entry(1, i) for i in self.display_order if i in top_entries]
        texts += ["..."] * (len(self.display_order) > MAX_FEATURES)
        unit, visits = self.units[self.nearest], self.visits[self.nearest]
        return f"{', '.join(texts)} (map {self.nearest}, unit {unit}, visits {visits:,.0f})"

    def _format_entry(self, row: int, entry: int) -> str:
        value = _format_number(self.entry_values[row, entry])
        return self.labels.entries[entry].format_value(value)

    def _format_votes(self) -> tuple[list[str], list[list[str]]]:
        """Return the headings of the vote columns, and their cells for each map."""
        if self.column is None:
            rows = [list(map(_format_number, vote[:MAX_ACTIONS])) for vote in self.votes]
            return self.action_names[:MAX_ACTIONS], rows
        names = [self.action_names[vote.argmax()] if vote.any() else "none" for vote in self.votes]
        margins = [_format_number(abs(np.sort(vote)[-2:][0])) for vote in self.votes]
        return ["vote", "margin"], list(map(list, zip(names, margins, strict=True)))


def explain(policy: ExplainablePolicy, observation: Any, state: Any = None) -> Explanation:
    """Explain the greedy action for one raw observation, with any history in `state`."""
    task, (encoded, is_batch) = (
        policy.task,
        encode_latest_observation(policy.task, observation, state),
    )
    if is_batch:
        raise ValueError(f"explain takes one observation, got a batch of {len(encoded.state)}")
    decoder, units, map_indices = StateDecoder(policy), encoded.state[0], np.arange(task.map_count)
    entry_values, prototypes, nearest = decoder.decode(encoded), np.empty((1, 0)), None
    if indexer := task.indexer:
        all_prototypes = indexer.quantiser.locate(remove_outliers(indexer.reservoir.states))
        prototypes = all_prototypes[map_indices, units]
        nearest = _find_nearest_map(all_prototypes, prototypes, encoded.features[0])
        if nearest is not None:
            entry_values = np.vstack([entry_values, decoder.decode_features(prototypes[[nearest]])])
    votes = np.array([policy.compute_preferences(encoded, i)[0] for i in range(task.map_count)])
    column = runner_up = margin = None
    if (choices := policy.actions.get_choices()) is None:
        action = policy.select_actions(encoded, True)[0]
        votes = policy.actions.decode(votes).reshape(len(votes), -1)
    else:
        votes -= votes.max(axis=1, keepdims=True)
        column = int(compute_greedy_actions(policy, encoded)[0][0])
        action = choices[column]
        runner_up, margin = _find_runner_up(policy, encoded, column)
    importance = compute_importance(decoder, entry_values[0]).sum(axis=0)
    return Explanation(
        action=action,
        column=column,
        runner_up=runner_up,
        margin=margin,
        values=policy.compute_values(encoded)[0],
        features=encoded.features[0],
        influence=importance / (importance.sum() or 1),
        nearest=nearest,
        units=units,
        prototypes=prototypes,
        visits=policy.visits.array[map_indices, units].sum(axis=1),
        votes=votes,
        feature_names=list(map(str, task.names.features)) if indexer else [],
        action_names=get_action_names(policy),
        labels=task.names,
        display_order=task.names.get_display_order(None if task.history else observation),
        entry_values=entry_values,
        has_values=policy.rules is None,
    )


def _find_nearest_map(
    prototypes: np.ndarray, winner_prototypes: np.ndarray, features: np.ndarray
) -> int | None:
    """Return the map whose winner is nearest, in standard deviations of all `prototypes`."""
    if np.isnan(winner_prototypes).all():
        return None
    varies = np.nanmax(prototypes, axis=(0, 1)) > np.nanmin(prototypes, axis=(0, 1))
    std = np.where(varies, np.nanstd(prototypes, axis=(0, 1)), np.inf)
    return int(np.nanargmin(np.linalg.norm((winner_prototypes - features) / std, axis=1)))


def _find_runner_up(
    policy: ExplainablePolicy, encoded: EncodedObservations, column: int
) -> tuple[int | None, float | None]:
    preferences, mask = policy.compute_preferences(encoded)[0], policy.predict_mask(encoded)[0]
    mask[column] = False
    if not mask.any():
        return None, None
    runner_up = int(np.where(mask, preferences, -np.inf).argmax())
    return runner_up, float(preferences[column] - preferences[runner_up])


def compute_greedy_actions(
    policy: ExplainablePolicy, encoded: EncodedObservations
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table column that `predict` would select in each state, and its value.

    For an actor, the first result holds the actions, of shape (state_count, dimension_count).
    """
    state_count = len(encoded.state)
    if (choices := policy.actions.get_choices()) is None:
        actions = policy.select_actions(encoded, True).reshape(state_count, -1)
        return actions, policy.compute_values(encoded)[:, 0]
    columns_by_action = {choice.tobytes(): column for column, choice in enumerate(choices)}
    columns, values, block_count = [], [], 1 + state_count * len(choices) // MAX_BLOCK_SIZE
    for rows in np.array_split(np.arange(state_count), block_count):
        block = EncodedObservations(encoded.features[rows], encoded.state[rows])
        actions = policy.select_actions(block, True)
        columns.append([columns_by_action[action.tobytes()] for action in actions])
        values.append(policy.compute_values(block)[np.arange(len(rows)), columns[-1]])
    return np.concatenate(columns), np.concatenate(values)


def get_action_names(policy: ExplainablePolicy) -> list[str]:
    """Return each column's name, or else its action as text. An actor's are of its dimensions."""
    labels, choices = policy.task.names, policy.actions.get_choices()
    if choices is None:
        return list(map(str, labels.actions))
    if len(labels.action_names) == len(choices):
        return labels.action_names
    return [" ".join(map(_format_number, choice.ravel().tolist())) for choice in choices]


def _join_dimensions(texts: list[str]) -> str:
    return ", ".join(texts[:MAX_ACTIONS] + ["..."] * (len(texts) > MAX_ACTIONS))


def _format_number(number: float) -> str:
    """Keep three significant digits, or all before the point: 101325 Pa, not 1.01e+05 Pa."""
    return f"{number:.0f}" if 100 <= abs(number) < 1e12 else f"{number:.3g}"
