"""Inter-process lock on an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

LOCK_FILE_NAME = ".lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. The OS releases it if the process is killed.

    Raises:
        BlockingIOError: If the directory is already locked.
    """
    lock = FileLock(directory / LOCK_FILE_NAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise BlockingIOError(
            f"{directory} is in use by another somrl command: wait for it, or choose another --out"
        ) from None
    try:
        yield
    finally:
        lock.release()
