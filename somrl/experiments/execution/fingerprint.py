"""Digests of code and data files, which show whether a stored run is out of date."""

from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Literal, TypedDict

from somrl import envs
from somrl.common.user_code import SOMRL_DIRECTORY

ROBOT_PACKAGE = Path(envs.__file__).parent.name
# Every other package and module is part of the learner, so a new or renamed one is never missed.
NON_LEARNER_NAMES = {ROBOT_PACKAGE, "cli", "course", "experiments", "plots", "__init__", "__main__"}

type SomrlComponent = Literal["learner", "robot"]


class Fingerprint(TypedDict):
    """Digests by name: of code, of files that were read, and of files that are only named."""

    code: dict[str, str]
    read: dict[str, str]
    named: dict[str, str]


def find_changed_names(old: Fingerprint, new: Fingerprint) -> Iterator[str]:
    """Yield the names of the code and the files that differ between two fingerprints."""
    old_code, new_code = old["code"], new["code"]
    yield from (name for name in old_code | new_code if old_code.get(name) != new_code.get(name))
    old_files, new_files = old["read"] | old["named"], new["read"] | new["named"]
    for name, digest in old_files.items():
        if name in new_files:
            if new_files[name] != digest:
                yield name
        # The project may have moved, or a loader may have cached the file.
        elif digest not in new_files.values() and not _has_digest(Path(name), digest):
            yield name
    # A new file that is only named is ignored: it is probably the output of the runs.
    yield from (name for name, digest in new["read"].items() if digest not in old_files.values())


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]


def hash_repr(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:16]


@cache
def hash_library(origin: Path) -> str:
    """Hash the source of the package or module whose import `origin` is given."""
    return _hash_files(origin.parent.rglob("*.py") if origin.stem == "__init__" else [origin])


@cache
def hash_somrl(component: SomrlComponent) -> str:
    """Hash the source of the parts of somrl that learn, or of those that simulate the robot."""
    sources = {path: path.relative_to(SOMRL_DIRECTORY) for path in SOMRL_DIRECTORY.rglob("*.py")}
    owners = {path: source.parts[0].removesuffix(".py") for path, source in sources.items()}
    names = {ROBOT_PACKAGE} if component == "robot" else {*owners.values()} - NON_LEARNER_NAMES
    if not (paths := [path for path, owner in owners.items() if owner in names]):
        raise FileNotFoundError(f"{SOMRL_DIRECTORY} has no source files for somrl's {component}")
    return _hash_files(paths)


def _hash_files(paths: Iterable[Path]) -> str:
    return hash_repr(list(map(hash_file, sorted(paths))))


def _has_digest(path: Path, digest: str) -> bool:
    return path.is_file() and hash_file(path) == digest
