"""Discovery of a user's data files: by path or pattern, and by an audit hook on `open`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from somrl.common.user_code import is_installed

# Limits on what one string may match, since it may not be meant as a path at all.
MAX_NAMED_FILES = 2_000
MAX_NAMED_BYTES = 128 * 2**20

_open_records: list[dict[Path, bool]] = []  # a stack, with an item for each `record_opened_files`


def iter_files(path: Path) -> Iterator[Path]:
    """Yield `path`, or the files below it, except hidden files and comparison results."""
    path = Path(os.path.abspath(path))  # noqa: PTH100
    if path.is_file():
        yield path
    for directory, children, names in path.walk():
        if "experiment.json" in names and "runs" in children:
            children[:] = names[:] = []
        children[:] = sorted(name for name in children if not name.startswith((".", "__pycache__")))
        yield from (directory / name for name in sorted(names) if not name.startswith("."))


def find_named_files(directory: Path, pattern: str) -> list[Path]:
    """Return the data files that `pattern` matches, if it is a path relative to `directory`."""
    if not pattern.strip("./\\*~ \n"):
        return []
    with suppress(OSError, ValueError, NotImplementedError):  # most strings are not paths
        matches = directory.glob(pattern) if "*" in pattern else [directory / pattern]
        files = (path for match in matches for path in iter_files(match) if is_data_file(path))
        paths = list(islice(files, MAX_NAMED_FILES + 1))
        size = sum(path.stat().st_size for path in paths)
        if len(paths) == 1 or (len(paths) <= MAX_NAMED_FILES and size <= MAX_NAMED_BYTES):
            return [path for path in paths if path.suffix != ".log"]
    return []


def is_data_file(path: Path) -> bool:
    """Return whether `path` is a file other than code, a system file or part of a library."""
    is_system = path.parts[1:2] in [("proc",), ("sys",), ("dev",), ("etc",)]
    is_code = path.suffix in (".py", ".so") or "__pycache__" in path.parts
    return not (is_system or is_code) and path.is_file() and not is_installed(path)


@contextmanager
def record_opened_files() -> Iterator[dict[Path, bool]]:
    """Yield a dict that receives each opened path, and whether it was opened for writing."""
    _install_audit_hook()
    _open_records.append({})
    try:
        yield _open_records[-1]
    finally:
        _open_records.pop()


@cache
def _install_audit_hook() -> None:
    def record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _open_records and event == "open" and not isinstance(arguments[0], int):
            path = Path(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
            is_write = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            _open_records[-1][path] = is_write or _open_records[-1].get(path, False)

    sys.addaudithook(record_open_event)
