"""Display names, units and display order of features and actions.

An *entry* is one scalar of an observation. A discrete entry is one-hot encoded, so it has several
*features*; any other entry has one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from somrl.common.flattening import Leaf, iter_leaves
from somrl.common.formatting import collapse_whitespace
from somrl.common.settings import format_unknown_name, validate_value

# Names given by the user: a list in flattened order, or a mapping by key in display order.
NameSpec = Sequence[str] | Mapping[str, str | Sequence[str]]
NAME_AND_UNIT = re.compile(r"(.+?) \((.+)\)")


class Label(NamedTuple):
    """A display name with an optional unit."""

    name: str
    unit: str = ""

    @staticmethod
    def parse(text: str) -> Label:
        """Parse text such as "speed (m/s)" or "speed"."""
        text = collapse_whitespace(text)
        return Label(*match.groups()) if (match := NAME_AND_UNIT.fullmatch(text)) else Label(text)

    def __str__(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def format_value(self, value: str) -> str:
        """Return text such as "speed = 1.5 m/s"."""
        return f"{self.name} = {value} {self.unit}".rstrip()


class Scalar(NamedTuple):
    """One entry of an observation.

    Attributes:
        key: Its identifier and default name, such as "goal[0]".
        leaf: The array that contains it.
        values: Its possible values if it is one-hot encoded, otherwise None.
    """

    key: str
    leaf: Leaf
    values: range | None

    @property
    def feature_keys(self) -> list[str]:
        return [f"{self.key}={value}" for value in self.values] if self.values else [self.key]


class SpaceLabels:
    """The labels of an observation space and an action space.

    They are user input, so escape them before writing them into code or markup.

    Attributes:
        scalars: The entries of an observation, in flattened order.
        entries: The label of each entry.
        actions: The label of each action dimension. A Discrete space has one, named "action".
        action_names: The name of each discrete action, or an empty list if they have no names.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        feature_names: Mapping[str, str] = {},
        action_names: Sequence[str] = (),
    ) -> None:
        self._spaces = observation_space, action_space
        self._given_features = dict(feature_names)
        self._given_actions = action_names
        self.scalars = list(iter_scalars(observation_space))
        self.entries = [Label.parse(feature_names.get(key, key)) for key, _, _ in self.scalars]
        self.actions = list(map(Label, _make_indexed_names("action", _get_size(action_space))))
        self.action_names: list[str] = []
        if len(action_names) == len(self.actions) and not isinstance(action_space, spaces.Discrete):
            self.actions = list(map(Label.parse, action_names))
        else:
            self.action_names = [str(Label.parse(text)) for text in action_names]

    def with_labels(self, labels: Mapping[str, str]) -> SpaceLabels:
        """Return a copy in which `labels`, a result of `resolve_feature_names`, take precedence."""
        return self.with_space(self._spaces[0], labels)

    def with_space(self, space: spaces.Space, labels: Mapping[str, str]) -> SpaceLabels:
        """Return a copy for another observation space, in which `labels` take precedence."""
        merged = merge_labels(labels, self._given_features)
        return SpaceLabels(space, self._spaces[1], merged, self._given_actions)

    def with_names(self, names: NameSpec | None) -> SpaceLabels:
        """Return labels in which the user's feature `names`, if any, take precedence."""
        if names is None:
            return self
        return self.with_labels(resolve_feature_names(self._spaces[0], names))

    @cached_property
    def features(self) -> list[Label]:
        """The label of each feature, in flattened order."""
        return [
            Label.parse(self._given_features[key])
            if key in self._given_features
            else Label(name + key.removeprefix(scalar.key), unit)
            for scalar, (name, unit) in zip(self.scalars, self.entries, strict=True)
            for key in scalar.feature_keys
        ]

    @cached_property
    def feature_ranges(self) -> list[range]:
        """The feature indices of each entry."""
        ends = np.cumsum([len(scalar.values or [0]) for scalar in self.scalars]).tolist()
        return list(map(range, [0, *ends[:-1]], ends, strict=True))

    def get_feature_indices(self, entries: Sequence[int]) -> list[int]:
        """Return the concatenated feature indices of the entries with the given indices."""
        return [index for entry in entries for index in self.feature_ranges[entry]]

    def get_display_order(self, observation: Any = None) -> list[int]:
        """Return the entry indices in display order.

        Named entries come first, in the order of their names. The others follow the key order of
        `observation`, because Gymnasium sorts the keys of a Dict space.
        """
        given = self._given_features
        ranks = {key.rpartition("=")[0]: rank for rank, key in enumerate(given)}  # one-hot keys
        ranks |= {key: rank for rank, key in enumerate(given)}

        def get_sort_key(entry: int) -> tuple[int, list[int]]:
            scalar, node, indices = self.scalars[entry], observation, []
            for key in scalar.leaf.path if observation is not None else ():
                indices.append(list(node).index(key) if isinstance(node, Mapping) else int(key))
                node = node[key]
            return ranks.get(scalar.key, len(given)), indices

        return sorted(range(len(self.scalars)), key=get_sort_key)


def merge_labels(new: Mapping[str, str], old: Mapping[str, str]) -> dict[str, str]:
    """Merge two results of `resolve_feature_names`. `new` takes precedence and comes first."""
    return {**new, **old, **new}


def iter_scalars(space: spaces.Space) -> Iterator[Scalar]:
    """Yield the entries of `space` in flattened order."""
    for leaf in iter_leaves(space):
        keys = _make_indexed_names(_get_leaf_key(leaf), _get_size(leaf.space))
        ranges: list[range | None] = [None] * len(keys)
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            categories = zip(*leaf.categories, strict=True)
            ranges = [range(start, int(start) + int(count)) for start, count in categories]
        yield from (Scalar(key, leaf, values) for key, values in zip(keys, ranges, strict=True))


def resolve_feature_names(space: spaces.Space, names: NameSpec) -> dict[str, str]:
    """Validate `names` against `space`, and return the label text by entry key or feature key."""
    scalars = list(iter_scalars(space))
    groups = {scalar.key: [scalar.key] for scalar in scalars}
    for scalar in scalars:
        if (leaf_key := _get_leaf_key(scalar.leaf)) != scalar.key:
            groups.setdefault(leaf_key, []).append(scalar.key)
    if not isinstance(names, Mapping):
        texts = validate_value("feature_names", names, list[str])
        keys = [Label.parse(text).name for text in texts]
        if not set(keys) <= groups.keys():
            return _match_by_position(scalars, texts)
        names = dict(zip(keys, texts, strict=True))  # the names are keys, in display order
    labels: dict[str, str] = {}
    for key, texts in validate_value("feature_names", names, dict[str, str | list[str]]).items():
        if key not in groups:
            raise ValueError(format_unknown_name("observation key", key, groups))
        if isinstance(texts, str):
            stem, unit = Label.parse(texts)
            texts = [str(Label(name, unit)) for name in _make_indexed_names(stem, len(groups[key]))]
        if len(texts) != len(groups[key]):
            raise ValueError(f"{key} has {len(groups[key])} entries, but {len(texts)} names")
        labels |= zip(groups[key], texts, strict=True)
    return labels


def _match_by_position(scalars: list[Scalar], texts: list[str]) -> dict[str, str]:
    keys = [scalar.key for scalar in scalars]
    if len(texts) == sum(len(scalar.values or [0]) for scalar in scalars):
        keys = [key for scalar in scalars for key in scalar.feature_keys]
    if len(texts) != len(keys):
        raise ValueError(f"there are {len(keys)} features, but {len(texts)} names for them")
    known_keys = set(keys)
    for key, text in zip(keys, texts, strict=True):
        if (name := Label.parse(text).name) != key and name in known_keys:
            advice = f"give the names by key, or in the order {', '.join(keys)}"
            raise ValueError(f"{text!r} would name the feature {key!r}: {advice}")
    return dict(zip(keys, texts, strict=True))


def resolve_action_names(
    space: spaces.Space, names: Sequence[str], allow_grid: bool = False
) -> list[str]:
    """Validate that there is one name per action dimension or one per discrete action.

    With `allow_grid`, a Box accepts any number of names, for the actions of its discretisation.
    """
    texts = validate_value("action_names", names, list[str])
    valid_counts = [] if isinstance(space, spaces.Discrete) else [_get_size(space)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        valid_counts.append(prod(next(iter_leaves(space)).categories[1].tolist()))
    elif allow_grid:
        return texts
    if len(texts) not in valid_counts:
        raise ValueError(f"expected {valid_counts[0]} action_names for {space}, got {len(texts)}")
    return texts


def _get_leaf_key(leaf: Leaf) -> str:
    """Return the leaf's name, with a prefix for a Tuple index, which would read as a number."""
    in_tuple = leaf.path and isinstance(leaf.path[0], int)
    return "observation" + "".join(f"[{key}]" for key in leaf.path) if in_tuple else leaf.name


def _get_size(space: spaces.Space) -> int:
    return prod(space.shape or ())


def _make_indexed_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
