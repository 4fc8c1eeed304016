"""Settings: annotated class attributes that are validated on construction and saved as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import cache
from math import inf
from typing import Annotated, Any, dataclass_transform

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)] | None
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Shape = Count | tuple[Count, Count] | tuple[Count]  # an error describes the first tuple


@dataclass(frozen=True)
class Tunable:
    """The search range of a setting for `somrl tune`, written as `Annotated[type, Tunable(...)]`.

    The tuner multiplies the setting's default by a factor from `low` to `high`. Both values of a
    `(start, end)` schedule get the same factor.

    Attributes:
        low: Smallest factor, in (0, 1].
        high: Largest factor, at least 1.
        most: Upper bound on the scaled value.
        horizon: Whether to scale `1 / (1 - value)` instead of the value, as for a discount factor.
        attribute: Name of the attribute that holds the effective value when the setting is None.

    Raises:
        ValueError: Unless `0 < low <= 1 <= high < inf`.
    """

    low: float
    high: float
    most: float = inf
    horizon: bool = False
    attribute: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.low <= 1 <= self.high < inf:
            factors = f"low={self.low}, high={self.high}"
            raise ValueError(f"Tunable requires 0 < low <= 1 <= high < inf, got {factors}")

    def scale_value(self, default: Any, factor: float) -> Any:
        """Return `default` scaled by `factor`, rounded so that it is short to type."""
        if isinstance(default, tuple | list):
            return tuple(self.scale_value(item, factor) for item in default)
        if self.horizon:
            return round(max(1 - float(f"{(1 - default) / factor:.2g}"), 0.0), 12)
        if isinstance(default, int):
            return max(round(min(default * factor, self.most)), min(default, 1))
        return min(float(f"{default * factor:.2g}"), float(self.most))


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Configurable:
    """Base class whose annotated attributes are keyword arguments, validated against their types.

    A field with `repr=False`, such as an environment, is an argument but not a setting: it is
    neither validated nor saved.
    """

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)

    def __post_init__(self) -> None:
        for name, value in self.validate_settings(self.settings).items():
            # scikit-learn's `clone` requires a valid setting to remain the same object.
            if repr(value) != repr(getattr(self, name)):
                setattr(self, name, value)

    @classmethod
    def get_setting_types(cls) -> dict[str, Any]:
        """Return the annotation of each setting, by name."""
        return {spec.name: spec.type for spec in fields(cls) if spec.repr}  # type: ignore[arg-type]

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each setting, by name."""
        return {name: getattr(self, name) for name in self.get_setting_types()}

    def get_tunables(self) -> dict[str, tuple[Tunable, Any]]:
        """Return the range and value of each tunable setting, except those that are None or 0."""
        return {
            name: (tunable, value)
            for name, annotation in self.get_setting_types().items()
            for tunable in getattr(annotation, "__metadata__", ())
            if isinstance(tunable, Tunable) and (value := getattr(self, tunable.attribute or name))
        }

    @classmethod
    def validate_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` converted to their declared types, or raise ValueError."""
        types = cls.get_setting_types()
        for name in settings:
            if name not in types:
                raise ValueError(format_unknown_name(f"{cls.__name__} setting", name, types))
        return {name: validate_value(name, value, types[name]) for name, value in settings.items()}


def validate_value(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to the type `annotation`, or raise a one-line ValueError."""
    try:
        return _get_type_adapter(annotation).validate_python(value)
    except ValidationError as exception:
        errors = exception.errors()
        # A union reports an error per member. Prefer the members that accept the value's type.
        relevant = [error for error in errors if not error["type"].endswith("_type")] or errors
        raise ValueError(f"{name}={value!r} is not valid: {relevant[0]['msg'].lower()}") from None


def format_unknown_name(category: str, name: str, known_names: Iterable[str]) -> str:
    """Return an error message that suggests the closest known name, or lists them all."""
    names = list(known_names)
    closest = get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {closest[0]!r}?" if closest else f"choose from {', '.join(names)}"
    return f"unknown {category} {name!r}: {hint}"


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or if it is None a random seed that can be recorded."""
    return int(np.random.default_rng().integers(2**31)) if seed is None else seed


@cache
def _get_type_adapter(annotation: Any) -> TypeAdapter:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(annotation, config=config)
