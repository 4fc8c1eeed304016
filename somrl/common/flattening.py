"""Flatten observations of any fixed-size Gymnasium space into feature vectors."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces
from pydantic import Field

from somrl.common.formatting import collapse_whitespace
from somrl.common.settings import format_unknown_name, validate_value
from somrl.common.validation import check_finite, is_all_finite

MAX_FEATURES = 10_000
FEATURE_DTYPE = np.dtype(float)
NOT_EMPTY = Field(min_length=1)
LEAF_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary

Hierarchy = Sequence[str | Sequence[str | int]]


class Leaf(NamedTuple):
    """One array of a nested observation.

    Attributes:
        path: The Dict keys and Tuple indices that lead to the array.
        space: The space of the array.
        shape: The shape of the array in a single observation.
    """

    path: tuple[str | int, ...]
    space: spaces.Space
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "observation"

    @property
    def categories(self) -> tuple[np.ndarray, np.ndarray]:
        """The first value and the value count of each entry. Not defined for a Box."""
        if isinstance(self.space, spaces.Discrete):
            return np.ravel(self.space.start), np.ravel(self.space.n)
        if isinstance(self.space, spaces.MultiDiscrete):
            return self.space.start.ravel(), self.space.nvec.ravel()
        entry_count = spaces.flatdim(self.space)
        return np.zeros(entry_count, int), np.full(entry_count, 2)

    def read_values(self, observation: Any, batch: bool) -> np.ndarray:
        """Return this leaf of `observation` as a new float array of shape (batch, entries)."""
        try:
            for key in self.path:
                observation = observation[key]
            values = np.array(observation, float, order="C")
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"cannot read {self.name} as {self.space}: {error!r}") from None
        if (values.shape[1:] if batch else values.shape) != self.shape:
            raise ValueError(f"{self.name} has shape {values.shape}, expected {self.shape}")
        return values.reshape(len(values), prod(self.shape)) if batch else values.reshape(1, -1)

    def read_categories(self, observation: Any, batch: bool) -> np.ndarray:
        """Return zero-based category indices of shape (batch, entries)."""
        starts, counts = self.categories
        values = self.read_values(observation, batch)
        indices = values - starts
        if not ((indices >= 0) & (indices < counts) & (indices == np.floor(indices))).all():
            raise ValueError(f"{self.name} has the value {values}, which is not in {self.space}")
        return indices.astype(np.int64)

    def read_one_hot(self, observation: Any, batch: bool) -> np.ndarray:
        """Return the concatenated one-hot encodings of the entries, of shape (batch, features)."""
        indices, counts = self.read_categories(observation, batch), self.categories[1]
        features = np.zeros((len(indices), counts.sum()))
        np.put_along_axis(features, indices + np.cumsum(counts) - counts, 1, axis=1)
        return features

    def is_batch(self, observation: Any) -> bool:
        """Return whether `observation` has a leading batch axis."""
        try:
            for key in self.path:
                observation = observation[key]
            return np.ndim(observation) > len(self.shape)
        except LookupError, TypeError, ValueError:
            return False  # `read_values` reports the error


def iter_leaves(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[Leaf]:
    """Yield the leaves of `space` in the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, subspace in items:
            yield from iter_leaves(subspace, (*path, key))
    elif isinstance(space, LEAF_SPACES):
        yield Leaf(path, space, space.shape or ())
    elif path and isinstance(path[0], str):
        raise ValueError(
            f"the observation key {'.'.join(map(str, path))!r} is not supported, because "
            f"{type(space).__name__} has no fixed number of features: list the keys other than "
            f"{path[0]!r} in observation_keys"
        )
    else:
        raise ValueError(f"{space} is not supported: it has no fixed number of features")


def select_entries(space: spaces.Space, keys: Sequence[str] | None) -> spaces.Space:
    """Return a Dict space with only `keys`, in its own order, or `space` if `keys` is None."""
    if keys is None:
        return space
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"observation_keys={keys!r} requires a Dict space, got {space}")
    if isinstance(keys, str):  # as from the command line
        keys = [keys] if keys in space.spaces else [key.strip() for key in keys.split(",")]
    keys = validate_value("observation_keys", keys, Annotated[list[str], NOT_EMPTY])
    for key in keys:
        if key not in space.spaces:
            raise ValueError(f"observation_keys has an {format_unknown_name('key', key, space)}")
    return spaces.Dict([(key, item) for key, item in space.items() if key in keys])


def drop_unsupported_entries(space: spaces.Space) -> spaces.Space:
    """Return a Dict space without the entries that `iter_leaves` rejects, or any other as it is."""
    if not isinstance(space, spaces.Dict):
        return space
    entries = []
    for key, item in space.items():
        with suppress(ValueError):
            list(iter_leaves(item))
            entries.append((key, item))
    return spaces.Dict(entries)


def describe_mismatch(
    role: str, expected: spaces.Space, actual: spaces.Space, compare_bounds: bool = False
) -> str:
    """Return an error message if two spaces are incompatible, and otherwise an empty string.

    Args:
        role: "observations" or "actions", for the message.
        expected: The space that the agent or the maps were built for.
        actual: The environment's space.
        compare_bounds: Whether Box bounds must be equal too.
    """

    def get_signature(space: spaces.Space) -> dict[Any, Any]:
        return {leaf.path: (leaf.shape, get_range(leaf)) for leaf in iter_leaves(space)}

    def get_range(leaf: Leaf) -> Any:
        if isinstance(box := leaf.space, spaces.Box):
            return compare_bounds and np.array([box.low, box.high], np.float32).tolist()
        return np.ravel(leaf.categories).tolist()

    if get_signature(expected) == get_signature(actual):
        return ""
    return collapse_whitespace(f"expected {role} in {expected}, but the environment has {actual}")


class Layout:
    """The order of the features of a space. Discrete entries are one-hot encoded.

    Attributes:
        space: The space that `flatten` reads.
        observation_space: The space of one observation. It is `space`, unless there is a history.
        observation_keys: The selected keys of a Dict, or None. Other entries are then ignored.
        leaves: Its leaves, in feature order.
        size: Number of features.
        names: Default name of each feature.
    """

    def __init__(self, space: spaces.Space, observation_keys: Sequence[str] | None = None) -> None:
        self.space = self.observation_space = space = select_entries(space, observation_keys)
        self.observation_keys = None if observation_keys is None else list(cast(spaces.Dict, space))
        self.leaves = list(iter_leaves(space))
        self._leaf_sizes = [spaces.flatdim(leaf.space) for leaf in self.leaves]
        self.size = size = sum(self._leaf_sizes)
        if not 0 < size <= MAX_FEATURES:
            raise ValueError(f"observations have {size:,} features, expected 1 to {MAX_FEATURES:,}")
        categorical = spaces.Discrete | spaces.MultiDiscrete
        self._readers = [
            leaf.read_one_hot if isinstance(leaf.space, categorical) else leaf.read_values
            for leaf in self.leaves
        ]
        # For the fast path of `flatten`: most observations are already vectors.
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._vector_dtype = space.dtype if is_vector else None
        self._vector_shape = (size,)
        self.names = [
            leaf.name if leaf_size == 1 else f"{leaf.name}[{index}]"
            for leaf, leaf_size in zip(self.leaves, self._leaf_sizes, strict=True)
            for index in range(leaf_size)
        ]

    def flatten(self, observation: Any, batch: bool = False) -> np.ndarray:
        """Return a new array of shape (batch, features), with one row unless `batch` is set.

        Raises:
            ValueError: If `observation` does not fit the space, or a feature is not finite.
        """
        if (
            type(observation) is np.ndarray
            and observation.dtype is self._vector_dtype
            and observation.shape == self._vector_shape
            and not batch
        ):
            features = observation.astype(FEATURE_DTYPE)[None]
        elif len(self._readers) == 1:
            features = self._readers[0](observation, batch)
        else:
            features = np.concatenate([read(observation, batch) for read in self._readers], axis=1)
        if not is_all_finite(features):  # saves a Python call per step
            check_finite(features, self.names)
        return features

    @property
    def bounds(self) -> np.ndarray:
        """Lower and upper bounds of shape (2, features), with NaN where there is no bound."""
        boxes: list[Any] = [spaces.flatten_space(leaf.space) for leaf in self.leaves]
        bounds = np.hstack([[box.low, box.high] for box in boxes]).astype(float)
        return np.where(np.abs(bounds) < 1e30, bounds, np.nan)  # float32's maximum means unbounded

    @property
    def finite_bounds(self) -> np.ndarray:
        """`bounds`, with -1 for a missing lower bound and 1 for a missing upper bound."""
        return np.where(np.isnan(self.bounds), [[-1], [1]], self.bounds)

    def split_features(self, hierarchy: Hierarchy) -> list[list[int]]:
        """Return the feature indices of each level of `hierarchy`.

        Args:
            hierarchy: For each level, a Dict key, or a list of Dict keys and feature indices.
        """
        keys = np.repeat([str((*leaf.path, "")[0]) for leaf in self.leaves], self._leaf_sizes)

        def get_indices(item: str | int) -> list[int]:
            if not isinstance(item, str):
                return [item]
            if not isinstance(self.space, spaces.Dict):
                advice = "use feature indices, as in [[0, 1], [2]]"
                raise ValueError(f"hierarchy key {item!r} requires a Dict space: {advice}")
            if item not in self.space.spaces:
                raise ValueError(format_unknown_name("observation key", item, self.space.spaces))
            return np.flatnonzero(keys == item).tolist()

        levels = [[level] if isinstance(level, str) else level for level in hierarchy]
        groups = [[index for item in level for index in get_indices(item)] for level in levels]
        used = [index for group in groups for index in group]
        if sorted(used) != list(range(self.size)) or not all(groups):
            missing = [name for index, name in enumerate(self.names) if index not in used]
            raise ValueError(
                f"hierarchy={hierarchy} must use each of the {self.size} features exactly once, "
                "with no empty level" + (f"; {missing[0]} is missing" if missing else "")
            )
        return groups
