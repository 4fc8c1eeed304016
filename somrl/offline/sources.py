"""The named columns of a CSV file, a data frame, a mapping or a Minari dataset."""

import csv
import os
import re
import warnings
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from somrl.common.formatting import collapse_whitespace
from somrl.offline.dataset import DatasetLike
from somrl.offline.roles import is_heading_row

MAX_FILE_BYTES = 2**30
HEAD_LINES = 50  # in which the headings and the decimal mark are sought
ATTRIBUTES = "observations", "actions", "rewards", "terminated", "truncated"
MINARI_ATTRIBUTES = "observations", "actions", "rewards", "terminations", "truncations"
SWAP_MARKS = str.maketrans(".,", ",.")
FLAG_TEXTS = {"true": 1, "false": 0, "yes": 1, "no": 0, "on": 1, "off": 0}


class Source(NamedTuple):
    """The columns of a log, before their roles are known.

    Attributes:
        name: What errors call it.
        columns: Each column's name and values. In a mapping, these may have any shape or be nested.
        row_numbers: The number that a spreadsheet shows for each row, or None for their indices.
        has_decimal_comma: Whether the numbers in text cells have one.
    """

    name: str
    columns: list[tuple[str, Any]]
    row_numbers: np.ndarray | None = None
    has_decimal_comma: bool = False

    def make_error(self, column: str, cells: Any, is_invalid: Any, expected: str) -> ValueError:
        """Return an error that locates the first invalid cell."""
        index = tuple(np.argwhere(is_invalid)[0])
        row = index[0] if self.row_numbers is None else self.row_numbers[index[0]]
        cell = np.asarray(cells, object)[index]
        text = "is empty or NaN" if pd.isna(cell) else f"has {str(cell)[:40]!r}"
        return ValueError(f"{self.name}, row {row}, column {column!r} {text}: expected {expected}")

    def parse_numbers(self, cells: Any) -> np.ndarray:
        """Return `cells` as floats, with NaN for those that are neither numbers nor flags."""
        if (cells := np.asarray(cells)).dtype.kind in "biuf":
            return cells.astype(float, copy=False)
        return np.vectorize(self._parse_cell, [float])(cells.astype(object))

    def read_numbers(self, column: str, cells: Any, advice: str = "") -> np.ndarray:
        """Return `cells` as finite floats, or raise `ValueError`."""
        if not np.isfinite(numbers := self.parse_numbers(cells)).all():
            raise self.make_error(column, cells, ~np.isfinite(numbers), f"a finite number{advice}")
        return numbers

    def _parse_cell(self, cell: Any) -> float:
        if isinstance(cell, str):
            text = cell.strip().casefold().replace("\N{MINUS SIGN}", "-")
            cell = FLAG_TEXTS.get(
                text, text.translate(SWAP_MARKS) if self.has_decimal_comma else text
            )
        try:
            return float(cell)
        except TypeError, ValueError:
            return np.nan


def open_source(dataset: DatasetLike, rename: Mapping[str, str]) -> Source:
    """Return the columns of `dataset`. `rename` only serves to recognise a file's headings."""
    if isinstance(dataset, str | os.PathLike):
        return _read_csv(Path(dataset), rename)
    columns: Any
    if isinstance(dataset, Mapping):
        columns = dataset.items()
    elif hasattr(dataset, "iterate_episodes"):
        columns = _join_episodes(list(dataset.iterate_episodes()))
    elif nw.dependencies.is_into_dataframe(dataset):
        frame = nw.from_native(dataset, eager_only=True)
        columns = [(name, _stack_cells(frame[name].to_numpy())) for name in frame.columns]
    elif hasattr(dataset, "observations"):
        columns = [(name, getattr(dataset, name)) for name in ATTRIBUTES if hasattr(dataset, name)]
    else:
        raise TypeError(
            "dataset must be a CSV path, a data frame, a mapping of arrays or a Minari dataset, "
            f"got {type(dataset).__name__}"
        )
    return Source("dataset", [(collapse_whitespace(str(name)), cells) for name, cells in columns])


def map_leaves(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply `function` to the corresponding arrays of nested dicts and tuples."""
    if isinstance(first := batches[0], Mapping):
        return {key: map_leaves(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def _stack_cells(cells: np.ndarray) -> np.ndarray:
    """Return a column whose cells are arrays as one array."""
    return np.stack(list(cells)) if len(cells) and np.ndim(cells[0]) else cells


def _join_episodes(episodes: list[Any]) -> list[tuple[str, Any]]:
    """Return the steps of Minari's episodes, each of which also has its final observation."""
    if not episodes:
        raise ValueError("dataset has no episodes")
    lengths = [len(episode.rewards) for episode in episodes]

    def join_arrays(*arrays: Any) -> np.ndarray:
        return np.concatenate([array[:n] for array, n in zip(arrays, lengths, strict=True)])

    return [("episode", np.arange(len(lengths)).repeat(lengths))] + [
        (name, map_leaves(join_arrays, *(getattr(episode, name) for episode in episodes)))
        for name in MINARI_ATTRIBUTES
    ]


def _read_csv(path: Path, rename: Mapping[str, str]) -> Source:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is too large: the limit is {MAX_FILE_BYTES >> 30} GiB")
    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
            lines = list(islice(file, HEAD_LINES))
            skipped_count, delimiter, headings = _find_headings(lines, rename)
            body = "".join(lines[skipped_count:])
            has_decimal_comma = delimiter == ";" and bool(re.search(r"\d,\d", body))
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `read_numbers` names the cell
            warnings.simplefilter("error", pd.errors.ParserWarning)  # for cells without a heading
            file.seek(0)
            frame = pd.read_csv(
                file, sep=delimiter, decimal="," if has_decimal_comma else ".",
                skiprows=skipped_count, names=range(len(headings)), index_col=False,
                skipinitialspace=True, skip_blank_lines=False,
                keep_default_na=False, na_values=[""],
            ).dropna(how="all")  # fmt: skip
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except pd.errors.ParserWarning:
        message = f"row {skipped_count + 1} has more cells than the {len(headings)} headings"
        raise ValueError(f"{path}, {message}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    columns = [
        (heading, frame[index].to_numpy())
        for index, heading in enumerate(headings)
        if heading or frame[index].notna().any()
    ]
    return Source(str(path), columns, frame.index.to_numpy() + skipped_count + 1, has_decimal_comma)


def _find_headings(lines: list[str], rename: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """Return the headings' line number, which may follow a title, the delimiter, and the cells."""
    rows = []
    for number, line in enumerate(lines, 1):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        rows.append((number, delimiter, list(map(collapse_whitespace, cells))))
    if not rows:
        raise ValueError("the file is empty")
    return next((row for row in rows if is_heading_row(row[2], rename)), rows[0])
