"""The bubblewrap command that confines a student's process on Linux."""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[2]
SYSTEM_PATHS = "/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"
# New namespaces for everything, the network included. /tmp is in memory, and ends with the process.
OPTIONS = (
    *("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
    *("--tmpfs", "/tmp", "--chdir", "/tmp", "--setenv", "HOME", "/tmp"),
)
# Numba ignores a read-only cache, so the process imports a private copy of somrl ($0).
COPY_SCRIPT = (
    'mkdir /tmp/.lib && cp -R --preserve=timestamps "$0" /tmp/.lib; '
    'PYTHONPATH="/tmp/.lib:$PYTHONPATH" exec "$@"'
)
OPT_OUT = "or pass --no-sandbox to run students' code with your permissions"


def make_sandbox_command(private_paths: Iterable[Path]) -> list[str]:
    """Return the prefix that runs a command with read access to Python and the system only.

    On other systems than Linux, warn and return [].

    Args:
        private_paths: Directories, and files whose directories, stay hidden even if they are
            inside a readable directory.

    Raises:
        OSError: If bubblewrap is not installed, or cannot create a sandbox.
    """
    if sys.platform != "linux":
        message = f"there is no sandbox on {sys.platform}: students' code has your permissions"
        warnings.warn(message, stacklevel=1)
        return []
    if not (executable := shutil.which("bwrap")):
        raise OSError(f"bwrap is not on PATH: install the package bubblewrap, {OPT_OUT}")
    hidden = {path if path.is_dir() else path.parent for path in map(Path.resolve, private_paths)}
    command = [executable, *OPTIONS, *_format_mounts(_list_readable_paths(), hidden)]
    command += ["--", "/bin/sh", "-c", COPY_SCRIPT, str(PACKAGE_DIRECTORY)]
    probe = subprocess.run([*command, sys.executable, "-Sc", ""], capture_output=True, text=True)
    if probe.returncode:
        raise OSError(
            f"the sandbox did not start ({probe.stderr.strip()}): "
            f"allow bwrap to create user namespaces, {OPT_OUT}"
        )
    return command


def list_import_paths() -> list[Path]:
    """Return `sys.path` without the working directory, which holds the teacher's files."""
    paths = [Path(entry).absolute() for entry in sys.path]
    return [path for path in paths if path.resolve() != Path.cwd()] + [PACKAGE_DIRECTORY.parent]


def _list_readable_paths() -> set[Path]:
    paths = {PACKAGE_DIRECTORY, *map(Path, SYSTEM_PATHS), *list_import_paths()}
    if (PACKAGE_DIRECTORY.parent / "pyproject.toml").exists():  # a checkout may hold other files
        paths.remove(PACKAGE_DIRECTORY.parent)
    for prefix in sys.prefix, sys.base_prefix:
        paths |= {Path(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")}
    paths.add(Path(getattr(sys, "_base_executable", sys.executable)).parent)
    return {alias for path in paths if path.exists() for alias in (path, path.resolve())}


def _format_mounts(readable: set[Path], hidden: set[Path]) -> list[str]:
    """Mount each path whose visibility differs from that of its nearest mounted ancestor."""
    is_visible = dict.fromkeys(readable, True)
    for path in readable:  # a symbolic link gives a hidden directory a second name
        inside = (directory for directory in hidden if directory.is_relative_to(path.resolve()))
        is_visible |= {path / directory.relative_to(path.resolve()): False for directory in inside}
    arguments = []
    for path in sorted(is_visible):
        inherited = next(
            (is_visible[other] for other in path.parents if other in is_visible), False
        )
        if is_visible[path] != inherited:
            arguments += ["--ro-bind", path, path] if is_visible[path] else ["--tmpfs", path]
    return list(map(str, arguments))
