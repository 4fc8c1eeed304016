"""Distinguish the user's files from those of Python and of installed packages."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

SOMRL_DIRECTORY = Path(__file__).resolve().parents[1]


def is_installed(path: Path) -> bool:
    """Return whether `path` belongs to Python, to somrl or to an installed package."""
    roots = [SOMRL_DIRECTORY, sysconfig.get_path("stdlib"), *site.getsitepackages()]
    return (
        bool({"site-packages", "dist-packages"} & set(path.parts))
        or any(path.is_relative_to(str(root)) for root in roots)
        or any(  # installed with `pip install --target`
            str(entry.parent) in sys.path and entry.name in _read_installed_names(entry.parent)
            for entry in [path, *path.parents[:-1]]
        )
    )


@cache
def _read_installed_names(directory: Path) -> set[str]:
    """Return the top-level names that the RECORD files in `directory` list."""
    records = (path.read_text(encoding="utf-8") for path in directory.glob("*.dist-info/RECORD"))
    return {line.split(",")[0].split("/")[0] for text in records for line in text.splitlines()}
