"""The code and the data files that a run depends on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym

from somrl.common.user_code import is_installed
from somrl.experiments.execution import data_files, fingerprint, source_analysis
from somrl.experiments.execution.fingerprint import Fingerprint, hash_file, hash_repr
from somrl.wrappers.base import iter_layers

_imported: dict[str, tuple[ModuleSpec | None, str]] = {}  # each module's digest when first seen


@dataclass
class Dependencies:
    """A collection of code and data files. `|` gives the union of two.

    Attributes:
        modules: The source file of each of the user's modules.
        code: The digest of each module, library, registration and object in `__main__`.
        read: Files that were opened for reading.
        named: Files that code or settings mention.
        written: Files that were opened for writing. They are outputs, and never hashed.
    """

    modules: dict[str, Path] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    read: set[Path] = field(default_factory=set)
    named: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)

    def __or__(self, other: Dependencies) -> Dependencies:
        return Dependencies(**{name: vars(self)[name] | vars(other)[name] for name in vars(self)})

    @property
    def data_paths(self) -> set[Path]:
        return (self.read | self.named) - self.written

    def compute_fingerprint(self, digest_cache: dict[Path, str]) -> Fingerprint:
        """Hash the data files that `digest_cache` lacks, and return all digests."""
        digest_cache |= {path: hash_file(path) for path in self.data_paths - digest_cache.keys()}
        read, named = (
            {_format_path(path): digest_cache[path] for path in sorted(paths - self.written)}
            for paths in (self.read, self.named - self.read)
        )
        return {"code": self.code, "read": read, "named": named}

    def find_stale_modules(self) -> list[Path]:
        """Return the modules that were edited after import, so that Python runs the old code."""
        names = [name for name in self.modules if name in sys.modules]
        for name in names:
            spec = sys.modules[name].__spec__  # a reload creates a new one
            if name not in _imported or _imported[name][0] is not spec:
                _imported[name] = spec, self.code[name]
        return [self.modules[name] for name in names if _imported[name][1] != self.code[name]]

    @contextmanager
    def track_opened_files(self) -> Iterator[None]:
        """Add the data files that are opened in the block, if any user code or file is known."""
        if not (self.modules or self.named or any(key.startswith("__main__") for key in self.code)):
            yield  # an audit hook slows the process permanently, so avoid it if possible
            return
        with data_files.record_opened_files() as opened:
            yield
        for path, is_write in opened.items():
            if data_files.is_data_file(path) and ".cache" not in path.parts:
                (self.written if is_write else self.read).add(path)

    def add_somrl(self, component: fingerprint.SomrlComponent) -> None:
        self.code[f"somrl's {component}"] = fingerprint.hash_somrl(component)

    def add_env(self, env: gym.Env) -> None:
        """Add the classes of `env` and its wrappers, and its registered arguments."""
        classes = [type(layer) for layer in iter_layers(env)]
        for cls in classes:
            self.add_object(cls)
        if classes[-1].__module__.startswith("somrl."):
            self.add_somrl("robot")
        if (spec := env.spec) and isinstance(spec.vector_entry_point, str):
            self.add_name(spec.vector_entry_point)
        if spec and (registered := gym.registry.get(spec.id)):
            arguments = self._describe([registered.kwargs, registered.max_episode_steps], set())
            self.code[f"the registration of {spec.id}"] = hash_repr(arguments)

    def add_object(self, value: Any) -> None:
        """Add a function, or a class with its bases."""
        for definition in getattr(value, "__mro__", [value]):
            if (module := getattr(definition, "__module__", "builtins")) == "__main__":
                name = f"__main__:{getattr(definition, '__qualname__', '')}"
                self.code[name] = hash_repr(self._describe(definition, set()))
            else:
                self.add_name(module)

    def add_name(self, name: str) -> None:
        """Add the source of `module:Name`: a whole library, or a user's module and its imports."""
        module, _, attribute = name.partition(":")
        package = module.partition(".")[0]
        if module == "__main__":
            self.add_object(getattr(sys.modules[module], attribute, None))
        elif package != "somrl":
            self._add_module(module)
            is_library = package not in (*self.modules, *sys.stdlib_module_names)
            spec = source_analysis.find_module_spec(package) if is_library else None
            if spec and spec.has_location:
                self.code[package] = fingerprint.hash_library(Path(spec.origin or ""))

    def add_named_files(self, value: Any) -> None:
        """Add the files that the strings and paths in `value` name, at any depth."""
        if isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self.add_named_files(item)
        elif isinstance(value, str | os.PathLike):
            pattern = os.path.expanduser(value)  # noqa: PTH111
            self.named.update(data_files.find_named_files(Path(), pattern))

    def _add_module(self, name: str) -> None:
        if name in self.modules or name == "__main__":
            return
        if (spec := source_analysis.find_module_spec(name)) and "." in name:
            self._add_module(name.rpartition(".")[0])
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            return
        if is_installed(path := Path(os.path.abspath(spec.origin))):  # noqa: PTH100
            return
        self.modules[name], self.code[name] = path, hash_file(path)
        for node in source_analysis.parse_nodes(path):
            for imported in source_analysis.find_imports(node, spec.parent or ""):
                self._add_module(imported)
            for directory, text in product([path.parent, Path()], source_analysis.find_paths(node)):
                self.named.update(data_files.find_named_files(directory, text))

    def _describe(self, value: Any, seen_ids: set[int]) -> Any:
        """Return a structure whose `repr` covers `value` and what it uses in `__main__`.

        The rest of a script or a notebook can then change without invalidating stored runs.
        """
        if isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else value
            return [self._describe(item, seen_ids) for item in items]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, str | os.PathLike):
            self.add_named_files(value)
        if isinstance(value, CodeType):
            used = [vars(sys.modules["__main__"]).get(name) for name in value.co_names]
            return value.co_code, value.co_names, self._describe([value.co_consts, used], seen_ids)
        value = getattr(value, "fget", None) or getattr(value, "__func__", value)
        if not isinstance(value, type | FunctionType | ModuleType):
            return type(value).__name__ if " at 0x" in repr(value) else repr(value)
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        self._add_module(module)
        if module != "__main__" or isinstance(value, ModuleType) or id(value) in seen_ids:
            return value.__name__
        seen_ids.add(id(value))
        if isinstance(value, FunctionType):
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
            return self._describe(parts, seen_ids)
        members = {
            name: member
            for name, member in vars(value).items()
            if (callable(member) or not name.startswith("__")) and not name.startswith("__annot")
        }
        return self._describe([value.__bases__, members], seen_ids)


def _format_path(path: Path) -> str:
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
