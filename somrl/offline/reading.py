"""Give the columns of a log their roles, validate them, and infer the spaces."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from somrl.common.flattening import iter_leaves
from somrl.common.labels import Label, iter_scalars
from somrl.common.settings import format_unknown_name, validate_value
from somrl.offline.dataset import Dataset, DatasetLike
from somrl.offline.roles import Role, find_role
from somrl.offline.sources import Source, map_leaves, open_source

MAX_INFERRED_ACTIONS = 64  # integer actions with more combinations count as continuous
MIN_COUNTER_ROWS = 100
BOUND_TOLERANCE = 1e-6  # of the range
DROP_ADVICE = ", or drop the column"
RENAME_ADVICE = "rename={{'COLUMN': '{0}'}}, or --rename COLUMN={0}"


class Column(NamedTuple):
    """A column's name, for errors and labels, and its cells."""

    name: str
    cells: Any


def read_dataset(
    dataset: DatasetLike,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
) -> Dataset:
    """Return the steps of a log, or raise `ValueError`. See `train_from_dataset`."""
    rename = validate_value("rename", rename or {}, dict[str, str])
    drop = validate_value("drop", [drop] if isinstance(drop, str) else drop, list[str])
    if hasattr(dataset, "iterate_episodes"):  # Minari records the spaces
        if observation_space is None:
            observation_space = getattr(dataset, "observation_space", None)
        action_space = action_space or getattr(dataset, "action_space", None)
    reader = ColumnReader(open_source(dataset, rename), rename, drop)
    observations, observation_space, feature_names = reader.read_observations(observation_space)
    actions, action_space, action_names = reader.read_actions(action_space)
    rewards = reader.source.read_numbers(*reader.columns["reward"][0])
    order, terminated, is_last, is_complete = reader.read_episodes()
    return Dataset(
        map_leaves(lambda array: array[order], observations), actions[order], rewards[order],
        terminated, is_last, is_complete, observation_space, action_space, feature_names,
        action_names,
    )  # fmt: skip


class ColumnReader:
    """Reads the parts of a `Dataset` from `source`.

    Attributes:
        columns: The columns of each role.
    """

    def __init__(self, source: Source, rename: Mapping[str, str], drop: Sequence[str]) -> None:
        self.source = source
        self.columns: dict[Role, list[Column]] = defaultdict(list)
        names = [name for name, _ in source.columns]
        for name in {*rename, *drop} - {*names}:
            raise ValueError(f"{source.name} has an {format_unknown_name('column', name, names)}")
        for name, cells in source.columns:
            new_name = rename.get(name, name)
            is_next = re.sub(r"(?i)^next[ _]|[ _]next$", "", new_name) in {*names} - {
                new_name,
                name,
            }
            if name not in drop and not is_next:
                role = "feature" if (role := find_role(new_name)) == "observation" else role
                self.columns[role].append(Column(new_name if role == "feature" else name, cells))
        self.columns.pop("ignored", None)
        # Beside other features, a column such as a machine's "state" is one of them.
        features = self.columns["feature"]
        self._has_one_batch = len(features) == 1 and find_role(features[0].name) == "observation"
        self._check_roles(names)
        self._check_lengths()

    def read_observations(
        self, space: spaces.Space | None
    ) -> tuple[Any, spaces.Space, list[str] | None]:
        """Return the observations, their space, and the names of a table's features."""
        source, columns = self.source, self.columns["feature"]
        if self._has_one_batch:
            name, cells = columns[0]
            if isinstance(cells, Mapping) and isinstance(space, spaces.Dict):
                cells = {key: item for key, item in cells.items() if key in space.spaces}
            batch = map_leaves(lambda leaf: source.read_numbers(name, leaf), cells)
            if not isinstance(batch, np.ndarray):
                return batch, _infer_observation_space(batch) if space is None else space, None
            space = _infer_observation_space(batch) if space is None else space
            return self._split_entries(batch.reshape(len(batch), -1), [name], space), space, None
        names, arrays = [], []
        for name, cells in columns:
            if isinstance(cells, Mapping):
                raise ValueError(f"{source.name} has other features beside {name!r}: drop them")
            numbers = source.read_numbers(name, cells, DROP_ADVICE).reshape(self.row_count, -1)
            if not name and (np.diff(numbers, axis=0) > 0).all():
                continue  # a data frame's index
            if not name:
                raise ValueError(f"{source.name} has a column with no heading")
            if self.row_count >= MIN_COUNTER_ROWS and (np.diff(numbers, axis=0) > 0).all():
                warnings.warn(
                    f"the column {name!r} rises in every row, as a timestamp does, so the policy "
                    "will not meet its values again: consider dropping it",
                    stacklevel=4,
                )
            width = numbers.shape[1]
            names += [name] if width == 1 else [f"{name}[{index}]" for index in range(width)]
            arrays.append(numbers)
        if not names:
            raise ValueError(f"{source.name} has no feature column")
        matrix = np.hstack(arrays)
        space = (
            spaces.Box(-np.inf, np.inf, matrix.shape[1:], np.float64) if space is None else space
        )
        keys, stems = (
            [item.key for item in iter_scalars(space)],
            [Label.parse(n).name for n in names],
        )
        if sorted(keys) == sorted(stems):
            order = list(map(stems.index, keys))
            matrix, names = matrix[:, order], [names[index] for index in order]
        elif isinstance(space, spaces.Dict):  # Gymnasium sorts the keys, so no order is natural
            raise ValueError(
                f"{source.name} has the features {stems}, but the observation space has {keys}: "
                "rename or drop columns"
            )
        return self._split_entries(matrix, names, space), space, names

    def read_actions(
        self, space: spaces.Space | None
    ) -> tuple[np.ndarray, spaces.Space, list[str] | None]:
        """Return the actions, their space, and their names if the log has any."""
        source, columns = self.source, self.columns["action"]
        name, cells = columns[0]
        if isinstance(cells, Mapping | tuple):
            raise ValueError(f"{source.name} has nested actions: flatten them into one array")
        if space is None and len(columns) == 1 and np.isnan(source.parse_numbers(cells)).all():
            return self._read_action_texts(name, cells)
        arrays = [source.read_numbers(*column).reshape(self.row_count, -1) for column in columns]
        names = [name for (name, _), array in zip(columns, arrays, strict=True) for _ in array.T]
        matrix = np.hstack(arrays)
        space = space or _infer_action_space(matrix)
        actions = self._split_entries(matrix, names, space)
        if isinstance(space, spaces.Box):
            self._warn_of_clipping(actions, space)
        has_names = len(columns) == len(names) and not isinstance(space, spaces.Discrete)
        return actions, space, names if has_names and names != ["actions"] else None

    def read_episodes(self) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray, bool]:
        """Return the rows' order and, in that order, `terminated`, `is_last` and `is_complete`."""
        order: np.ndarray | slice = slice(None)
        is_last = np.zeros(self.row_count, bool)
        for name, cells in self.columns["episode"]:
            texts = np.char.strip(np.asarray(cells).astype(str))
            if (is_empty := np.isin(texts, ["", "nan", "None"])).any():
                raise self.source.make_error(name, cells, is_empty, "an episode's number or name")
            _, first_rows, episodes = np.unique(texts, return_index=True, return_inverse=True)
            order = first_rows[episodes].argsort(kind="stable")  # episodes may be interleaved
            is_last[:-1] = np.diff(episodes[order]) != 0
        flags = [self._read_flags(role)[order] for role in ("terminated", "truncated", "done")]
        terminated, truncated, done = flags
        is_last |= terminated | truncated | done
        is_complete = bool(is_last[-1] or (self.columns["episode"] and not np.any(flags)))
        is_last[-1] = True
        lengths = np.diff(ends := np.flatnonzero(is_last), prepend=-1)
        if self.columns["done"] and not self.columns["terminated"]:
            longest = ends[lengths == lengths.max()]
            terminated = done & ~truncated
            if len(longest) > 1 and lengths.max() > 1 and not self.columns["truncated"]:
                terminated[longest] = False  # they met a time limit
        elif not np.any(flags) and len(set(lengths[:-1])) > 1:
            warnings.warn(
                f"{self.source.name} has episodes of different lengths, but marks none as "
                "terminated, so every end counts as a time limit and never as a goal or a failure",
                stacklevel=4,
            )
        return order, terminated, is_last, is_complete

    def _check_roles(self, names: list[str]) -> None:
        source, roles = self.source.name, self.columns
        for role in "action", "reward":
            if not roles[role]:
                advice = RENAME_ADVICE.format(role)
                raise ValueError(f"{source} has no {role} column among {names}: use {advice}")
        for role, columns in roles.items():
            counts = Counter(column.name for column in columns)
            if role not in ("feature", "action") and len(columns) > 1:
                raise ValueError(f"{source} has several {role} columns, {[*counts]}: keep one")
            for name in (name for name, count in counts.items() if count > 1):
                raise ValueError(f"{source} has several columns named {name!r}")
        actions = [column.name for column in roles["action"]]
        if len(actions) > 1 and any(name.casefold() in ("action", "actions") for name in actions):
            raise ValueError(
                f"{source} has the action columns {actions}: drop those that are not part of the "
                "action, or rename the plain one to action_0"
            )

    def _check_lengths(self) -> None:
        name, rewards = self.columns["reward"][0]
        self.row_count = len(np.atleast_1d(rewards))
        if not self.row_count:
            raise ValueError(f"{self.source.name} has no rows")
        for role, columns in self.columns.items():
            for column in columns:
                shapes: list[tuple[int, ...]] = []
                map_leaves(lambda leaf: shapes.append(np.shape(leaf)), column.cells)  # noqa: B023
                is_vector = role in ("feature", "action")
                for shape in shapes:
                    if shape[: 1 if is_vector else None] != (self.row_count,):
                        raise ValueError(
                            f"{self.source.name} needs one entry of {column.name!r} for each "
                            f"of the {self.row_count:,} in {name!r}, got the shape {shape}"
                        )

    def _read_flags(self, role: Any) -> np.ndarray:
        for name, cells in self.columns[role]:
            numbers = self.source.parse_numbers(cells)
            if (is_invalid := ~np.isin(numbers, (0, 1))).any():
                raise self.source.make_error(name, cells, is_invalid, "0, 1, true or false")
            return numbers == 1
        return np.zeros(self.row_count, bool)

    def _read_action_texts(
        self, name: str, cells: Any
    ) -> tuple[np.ndarray, spaces.Space, list[str]]:
        texts = np.char.strip(np.asarray(cells).astype(str))
        if (is_empty := np.isin(texts, ["", "nan"])).any():
            raise self.source.make_error(name, cells, is_empty, "an action")
        labels, actions = np.unique(np.char.lower(texts), return_inverse=True)
        if len(labels) > MAX_INFERRED_ACTIONS:
            expected = f"a number, or one of at most {MAX_INFERRED_ACTIONS} names"
            raise self.source.make_error(name, cells, ~is_empty, expected)
        return actions, spaces.Discrete(len(labels)), labels.tolist()

    def _split_entries(self, matrix: np.ndarray, names: list[str], space: spaces.Space) -> Any:
        """Return the (rows, entries) `matrix` as a batch in `space`, with one or all `names`."""
        scalars = list(iter_scalars(space))
        if matrix.shape[1] != len(scalars):
            raise ValueError(
                f"{self.source.name} has {matrix.shape[1]} entries in {[*dict.fromkeys(names)]}, "
                f"but {space} has {len(scalars)}"
            )
        for index, (scalar, cells) in enumerate(zip(scalars, matrix.T, strict=True)):
            values = (
                range(2) if isinstance(scalar.leaf.space, spaces.MultiBinary) else scalar.values
            )
            if values and (is_invalid := ~np.isin(cells, values)).any():
                expected = f"an integer from {values[0]} to {values[-1]}"
                raise self.source.make_error(names[index % len(names)], cells, is_invalid, expected)
        shapes = [leaf.shape for leaf in iter_leaves(space)]
        parts = np.hsplit(matrix, np.cumsum(list(map(prod, shapes)))[:-1])
        arrays = (part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True))
        return _nest_arrays(space, arrays)

    def _warn_of_clipping(self, actions: np.ndarray, space: spaces.Box) -> None:
        margin = BOUND_TOLERANCE * (space.high.astype(float) - space.low)
        if (is_outside := (actions < space.low - margin) | (actions > space.high + margin)).any():
            warnings.warn(
                f"{is_outside.mean():.1%} of the actions in {self.source.name} are outside "
                f"{space}, and are clipped to it",
                stacklevel=5,
            )


def _nest_arrays(space: spaces.Space, arrays: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest_arrays(item, arrays) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest_arrays(item, arrays) for item in space.spaces)
    return next(arrays)


def _infer_observation_space(batch: Any) -> spaces.Space:
    if isinstance(batch, Mapping):
        return spaces.Dict({key: _infer_observation_space(item) for key, item in batch.items()})
    if isinstance(batch, tuple):
        return spaces.Tuple(map(_infer_observation_space, batch))
    if batch.ndim == 1 and not (batch % 1).any() and 0 <= batch.min() <= batch.max() < len(batch):
        return spaces.Discrete(int(batch.max()) + 1)
    return spaces.Box(-np.inf, np.inf, batch.shape[1:] or (1,), np.float64)


def _infer_action_space(matrix: np.ndarray) -> spaces.Space:
    low, high = matrix.min(axis=0), matrix.max(axis=0)
    if (matrix % 1).any() or np.prod(high - low + 1) > MAX_INFERRED_ACTIONS:
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    starts, counts = low.astype(int), (high - low).astype(int) + 1
    if len(starts) == 1:
        return spaces.Discrete(counts[0], start=starts[0])
    return spaces.MultiDiscrete(counts, start=starts)
