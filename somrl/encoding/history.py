"""Features that include the latest observations and actions, for tasks with a hidden state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from somrl.common.flattening import LEAF_SPACES, MAX_FEATURES, Layout
from somrl.common.labels import Label, SpaceLabels, iter_scalars
from somrl.common.serialisation import deserialise_space, serialise_space
from somrl.common.settings import Count, validate_value
from somrl.common.validation import is_all_finite

LAYOUT_SETTINGS = "history_length", "observation_keys"


class HistoryState(NamedTuple):
    """The `state` of `predict`: the latest features and the action taken, with a row per copy."""

    features: np.ndarray
    action_features: np.ndarray


class HistoryLayout(Layout):
    """The latest observation, and then one block for each earlier step, latest first.

    A block has the change of each Box entry over that step, the earlier value of each discrete
    entry, and the step's action. Consecutive observations are too correlated for a distance to
    resolve a speed, whereas their difference gets a scale of its own. Before an episode's first
    step, the observation counts as constant and the action as the one nearest to 0.

    Attributes:
        space: A Dict that describes all the features, with the blocks as "t-1", "t-2" and so on.
        frame: The layout of one observation.
        length: The number of observations.
        is_differenced: Whether each feature of `frame` enters a block as a change.
        action_indices: The index in the flattened action of each of a block's action features.
        action_categories: The value that sets each of these features, or None if not one-hot.
        initial_action: The flattened action that stands for those before an episode's first step.
    """

    def __init__(self, frame: Layout, action_space: spaces.Space, length: int) -> None:
        if not isinstance(action_space, LEAF_SPACES):
            raise ValueError(f"history_length does not support actions in {action_space}")
        self.frame, self.action_space, self.length = frame, action_space, length
        self.block_size = frame.size + spaces.flatdim(action_space)
        if (size := frame.size + (length - 1) * self.block_size) > MAX_FEATURES:
            raise ValueError(
                f"history_length={length} gives {size:,} features: the limit is {MAX_FEATURES:,}"
            )
        super().__init__(_make_feature_space(frame.space, action_space, length))
        self.observation_space, self.observation_keys = frame.space, frame.observation_keys
        self.is_differenced = np.repeat(
            [isinstance(leaf.space, spaces.Box) for leaf in frame.leaves],
            [spaces.flatdim(leaf.space) for leaf in frame.leaves],
        )
        categories = [scalar.values for scalar in iter_scalars(action_space)]
        self.action_indices, self.action_categories = np.arange(len(categories)), None
        if ranges := [values for values in categories if values]:
            self.action_indices = np.repeat(self.action_indices, list(map(len, ranges)))
            self.action_categories = np.concatenate(ranges).astype(float)
            low, high = np.transpose([(values[0], values[-1]) for values in ranges])
        else:
            low, high = Layout(action_space).finite_bounds
        self.initial_action = np.clip(0.0, low, high)

    def encode_actions(self, actions: Any, row_count: int) -> np.ndarray:
        """Return a new array with the features of `row_count` environment actions."""
        values = np.array(actions, float)
        if values.size != row_count * len(self.initial_action) or not is_all_finite(values.ravel()):
            raise ValueError(f"expected {row_count} action in {self.action_space}, got {actions}")
        values = values.reshape(row_count, len(self.initial_action))
        if self.action_categories is None:
            return values
        return (values.take(self.action_indices, 1) == self.action_categories).astype(float)

    def compute_features(
        self, frames: np.ndarray, state: HistoryState | None, is_start: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the features that follow `state`, of shape (batch, size).

        Args:
            frames: The new observations, flattened by `frame`.
            state: The previous step, or None if every row starts an episode.
            is_start: Whether each row starts an episode. By default, none does.
        """
        if state is None:
            actions = self.encode_actions(self.initial_action, 1).repeat(len(frames), axis=0)
            block = np.hstack([np.where(self.is_differenced, 0.0, frames), actions])
            return np.hstack([frames, np.tile(block, self.length - 1)])
        previous = state.features[:, : self.frame.size]
        changes = np.where(self.is_differenced, frames - previous, previous)
        older_blocks = state.features[:, self.frame.size : -self.block_size]
        features = np.concatenate([frames, changes, state.action_features, older_blocks], axis=1)
        if is_start is not None and is_start.any():
            features[is_start] = self.compute_features(frames[is_start], None)
        return features

    def compute_episode_features(
        self, frames: np.ndarray, actions: Any, episode_starts: np.ndarray
    ) -> np.ndarray:
        """Return the features of steps in time order. The first row always starts an episode."""
        action_features = np.roll(self.encode_actions(actions, len(frames)), 1, axis=0)
        is_start = np.append(True, episode_starts[1:]).astype(bool)
        features = self.compute_features(frames, None)
        for _ in range(self.length - 1):  # each pass completes one more block
            state = HistoryState(np.roll(features, 1, axis=0), action_features)
            features = self.compute_features(frames, state, is_start)
        return features

    def validate_state(self, state: Any, row_count: int) -> HistoryState:
        """Return a user's `state` as finite arrays with `row_count` rows, or raise `ValueError`."""
        expected = [(row_count, self.size), (row_count, len(self.action_indices))]
        arrays = [np.asarray(part, float) for part in state] if isinstance(state, tuple) else []
        if [array.shape for array in arrays] != expected or not all(map(is_all_finite, arrays)):
            raise ValueError(
                f"state must be the one that predict returned for {row_count} observation(s): a "
                f"tuple of finite arrays with the shapes {expected}"
            )
        return HistoryState(*arrays)

    def transform_frames(
        self, features: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the features that result if `transform` is applied to every observation."""
        frames, result = features[:, : self.frame.size], features.copy()
        result[:, : self.frame.size] = transform(frames)
        for start in range(self.frame.size, self.size, self.block_size):
            columns = slice(start, start + self.frame.size)
            earlier = frames - features[:, columns]
            changes = transform(frames) - transform(earlier)
            result[:, columns] = np.where(self.is_differenced, changes, features[:, columns])
            frames = earlier
        return result

    def extend_scaling(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and std of all features that standardise a Box observation by these."""
        block_std = np.append(std, np.ones(len(self.action_indices)))
        return np.pad(mean, (0, self.size - len(mean))), np.r_[
            std, *[block_std] * (self.length - 1)
        ]

    def extend_labels(self, labels: SpaceLabels) -> SpaceLabels:
        """Return the labels of all features, given those of one observation."""
        entries = list(labels.entries)
        for lag in range(1, self.length):
            for scalar, (name, unit) in zip(labels.scalars, labels.entries, strict=True):
                if isinstance(scalar.leaf.space, spaces.Box):
                    entries.append(Label(_format_lag(f"{name} change", lag - 1), unit))
                else:
                    entries.append(Label(_format_lag(name, lag), unit))
            entries += [Label(_format_lag(name, lag), unit) for name, unit in labels.actions]
        keys = [scalar.key for scalar in iter_scalars(self.space)]
        order = [*labels.get_display_order(), *range(len(labels.entries), len(entries))]
        return labels.with_space(self.space, {keys[index]: str(entries[index]) for index in order})


def _format_lag(name: str, lag: int) -> str:
    return {0: name, 1: f"previous {name}"}.get(lag, f"{name} {lag} steps ago")


def _make_feature_space(space: spaces.Space, actions: spaces.Space, length: int) -> spaces.Dict:
    """Keep the keys of a Dict, so that names and `hierarchy` can refer to them."""
    entries = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
    block = spaces.Dict([("observation", _make_change_space(space)), ("action", actions)])
    blocks = {f"t-{lag}": block for lag in range(1, length)}
    if reserved := sorted(blocks.keys() & entries.keys()):
        raise ValueError(f"history_length={length} reserves the observation key {reserved[0]!r}")
    return spaces.Dict([*entries.items(), *blocks.items()])


def _make_change_space(space: spaces.Space) -> spaces.Space:
    match space:
        case spaces.Dict():
            return spaces.Dict([(key, _make_change_space(item)) for key, item in space.items()])
        case spaces.Tuple():
            return spaces.Tuple(map(_make_change_space, space.spaces))
        case spaces.Box():
            return spaces.Box(-np.inf, np.inf, space.shape, np.float64)
    return space


def make_layout(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    history_length: int | None = None,
    observation_keys: Sequence[str] | None = None,
) -> Layout:
    """Return the layout for the settings of these names, or raise `ValueError`."""
    length = validate_value("history_length", history_length, Count | None) or 1
    frame = Layout(observation_space, observation_keys)
    return HistoryLayout(frame, action_space, length) if length > 1 else frame


def get_layout_settings(layout: Layout) -> dict[str, Any]:
    """Return those of `LAYOUT_SETTINGS` that differ from their defaults."""
    values = isinstance(layout, HistoryLayout) and layout.length, layout.observation_keys
    return {name: value for name, value in zip(LAYOUT_SETTINGS, values, strict=True) if value}


def serialise_layout(layout: Layout) -> dict[str, Any]:
    """Return the keys of a save file that describe `layout`."""
    history = None
    if isinstance(layout, HistoryLayout):
        history = {"length": layout.length, "actions": serialise_space(layout.action_space)}
    space, keys = serialise_space(layout.observation_space), layout.observation_keys
    return {"space": space, "observation_keys": keys, "history": history}


def deserialise_layout(saved: dict[str, Any]) -> Layout:
    """Invert `serialise_layout`. Only "space" is required."""
    frame = Layout(deserialise_space(saved["space"]), saved.get("observation_keys"))
    if history := saved.get("history"):
        return HistoryLayout(frame, deserialise_space(history["actions"]), history["length"])
    return frame
