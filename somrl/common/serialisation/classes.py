"""Class names in save files."""

from collections.abc import Iterator

from somrl.common.serialisation.archive import SaveFileError


def is_builtin_class(cls: type) -> bool:
    """Return whether `cls` is defined in somrl."""
    return cls.__module__.startswith("somrl.")


def get_class_name(cls: type) -> str:
    """Return `module:Class`, or only `Class` for a built-in class, so that its module can move."""
    return cls.__name__ if is_builtin_class(cls) else f"{cls.__module__}:{cls.__name__}"


def find_subclass[Base](base: type[Base], name: str) -> type[Base]:
    """Return the subclass of `base` that was saved as `name`. No module is imported."""
    classes = list(_iter_subclasses(base))[::-1]  # prefer a notebook's latest definition
    matches = [cls for cls in classes if get_class_name(cls) == name]
    # A script's class is in `__main__` when the script is run, but not when it is imported.
    suffix = f":{name.partition(':')[2]}"
    matches += [cls for cls in classes if get_class_name(cls).endswith(suffix)]
    if not matches:
        raise SaveFileError(f"the class {name} is not defined: import it before loading")
    return matches[0]


def _iter_subclasses[Base](base: type[Base]) -> Iterator[type[Base]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _iter_subclasses(cls)
