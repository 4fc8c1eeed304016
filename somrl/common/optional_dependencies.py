"""Checks for optional dependencies."""

from importlib.util import find_spec


def require_module(module: str, extra: str) -> None:
    """Raise ModuleNotFoundError, naming the `extra` to install, if `module` is missing."""
    if find_spec(module) is None:
        advice = f'run `pip install ".[{extra}]"` in the somrl source directory'
        raise ModuleNotFoundError(f"{module} is not installed: {advice}")
