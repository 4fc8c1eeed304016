"""Print errors, warnings and interruptions on one line each."""

import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import typer

from somrl.common.formatting import collapse_whitespace
lazy from somrl.common.user_code import is_installed

INTERRUPTED_STATUS = 130  # 128 + SIGINT, as shells report it


def format_error(error: Exception) -> str:
    """Return the message and its notes, and the location if user code or a bug raised it."""
    frame = _find_user_frame(error)
    if hasattr(error, "format_message"):  # a usage error
        message = f"{error.format_message().rstrip('.')}. See --help."
    elif isinstance(error, SyntaxError) and error.filename:
        message = f"{error.msg} at {error.filename}:{error.lineno}"
    elif frame or not isinstance(error, ValueError | OSError | ImportError | gym.error.Error):
        frame = frame or traceback.extract_tb(error.__traceback__)[-1]
        summary = f"{type(error).__name__}: {error}".removesuffix(": ")
        location = f"in {frame.name} at {frame.filename}:{frame.lineno}"
        message = f"{summary} ({location}; SOMRL_DEBUG=1 shows the traceback)"
    elif isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    else:
        message = str(error)
    return "\n".join(map(collapse_whitespace, [message, *getattr(error, "__notes__", [])]))


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print each distinct warning once and without colour. Gymnasium colours and repeats them."""
    print_once = cache(lambda text: typer.echo(f"warning: {text}", err=True))

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        print_once(collapse_whitespace(re.sub(r"\x1b\[[\d;]*m|WARN: ", "", str(message))))

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        yield


@contextmanager
def exit_on_interrupt(hint: str) -> Iterator[None]:
    """On Ctrl-C, print `hint` and exit with `INTERRUPTED_STATUS`."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. {hint}", err=True)
        raise typer.Exit(INTERRUPTED_STATUS) from None


def _find_user_frame(error: BaseException | None) -> traceback.FrameSummary | None:
    """Return the innermost frame of user code in the traceback of `error` or of its context."""
    if error is None:
        return None
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if (path := Path(frame.filename)).is_file() and not is_installed(path):
            return frame
    return _find_user_frame(error.__context__)
