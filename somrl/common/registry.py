"""Look up a class by its built-in short name or by its `module:Name` import path."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from somrl.common.settings import format_unknown_name


def import_object(name: str, category: str) -> Any:
    """Import `module:Name`. `category`, such as "agent", is used in the error message."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import the {category} {name!r}: {error}") from error


def find_class[T](name: str, builtin_classes: Mapping[str, type[T]], base: type[T]) -> type[T]:
    """Return the subclass of `base` that a key of `builtin_classes` or `module:Name` names."""
    category = base.__name__.removeprefix("Base").lower()
    if ":" not in name:
        if name.lower() not in builtin_classes:
            raise ValueError(format_unknown_name(category, name, builtin_classes))
        return builtin_classes[name.lower()]
    cls = import_object(name, category)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ValueError(f"{name} is not a subclass of somrl.{base.__name__}")
    return cls
