"""Atomic file writes: write a temporary file, sync it, and rename it over the target."""

import glob
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO
from uuid import uuid4


@contextmanager
def open_atomically(path: str | os.PathLike) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` only when it is complete and synced to disk.

    A symbolic link is followed, and an existing file's permissions are preserved.
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{uuid4().hex[:8]}.part")
    try:
        existing = None
        with suppress(FileNotFoundError):
            existing = Path(path).stat()
        if existing and not stat.S_ISREG(existing.st_mode):  # never replace a device or a pipe
            with Path(path).open("wb") as file:
                yield file
            return
        mode = existing.st_mode & 0o600 if existing else 0o666
        with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            if existing:
                _copy_permissions(existing, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):  # report the user's path
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):  # on a read-only file system, unlink fails even for a missing file
            temporary.unlink()


def write_atomically(path: str | os.PathLike, content: str | bytes) -> None:
    """Replace `path` with `content`. Text is encoded as UTF-8, without newline translation."""
    with open_atomically(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files left by processes that were killed while writing `path`."""
    path = Path(os.path.realpath(path))
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
        temporary.unlink()


def _copy_permissions(source: os.stat_result, descriptor: int) -> None:
    mode = stat.S_IMODE(source.st_mode)
    if hasattr(os, "fchown"):
        for owner in -1, source.st_uid:  # the group first: only root can change the owner
            with suppress(OSError):
                os.fchown(descriptor, owner, source.st_gid)
    if os.fstat(descriptor).st_gid != source.st_gid:  # limit a different group to others' access
        mode &= ~0o070 | (mode & 0o007) << 3
    with suppress(OSError):  # FAT and some network file systems have no modes
        os.fchmod(descriptor, mode)
