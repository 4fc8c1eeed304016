"""Convert the state of an object to and from JSON values and arrays."""

from typing import Any, ClassVar

import numpy as np

from somrl.common.serialisation.classes import is_builtin_class


def saves(*attributes: str, **attribute_by_key: str) -> dict[str, str]:
    """Declare `Stateful._saved`: a mapping from keys in the save file to attribute names.

    Args:
        *attributes: Attributes that are saved under their own names.
        **attribute_by_key: `key="attribute"`, for an attribute that is saved under another name.
    """
    return {name: name for name in attributes} | attribute_by_key


class Stateful:
    """Mixin that saves and restores the attributes that its classes declare in `_saved`.

    A user's subclass needs no declaration: all its public attributes except settings are saved.

    State is restored into a newly constructed object. Array shapes must match that object's,
    because kernels do not check bounds.

    Attributes:
        variable_length_keys: Keys of the arrays of which only the first `row_count` rows are saved.
    """

    _saved: ClassVar[dict[str, str]] = {}
    variable_length_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def row_count(self) -> int:
        """Number of rows in use. Only a class with `variable_length_keys` must override this."""
        raise NotImplementedError

    def get_state(self) -> dict[str, Any]:
        """Return the saved attributes as JSON values and arrays. The arrays are not copied."""
        state = {key: getattr(self, name) for key, name in self.get_saved_attributes().items()}
        for key in state.keys() & self.variable_length_keys:
            state[key] = state[key][: self.row_count]
        return _serialise_value(state)

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a result of `get_state`, copying arrays in place."""
        names = self.get_saved_attributes()
        for key, name in names.items():
            if key in self.variable_length_keys:
                _restore_value(getattr(self, name)[: len(state[key])], state[key], key)
            else:
                setattr(self, name, _restore_value(getattr(self, name), state[key], key))
        for name in state.keys() - names:
            # A user's class may create attributes during training.
            if not (is_builtin_class(type(self)) or hasattr(self, name)):
                setattr(self, name, state[name])

    def get_saved_attributes(self) -> dict[str, str]:
        """Return the attribute name for each key of the saved state."""
        saved: dict[str, str] = {}
        for cls in reversed(type(self).__mro__):
            saved |= vars(cls).get("_saved", {})
        if not is_builtin_class(type(self)):
            declared = {*saved.values(), *getattr(self, "__dataclass_fields__", ())}
            saved |= {name: name for name in vars(self) if name[0] != "_" and name not in declared}
        # A subclass that overrides `setup` may not create the tables of its base class.
        return {key: name for key, name in saved.items() if hasattr(self, name)}


def _serialise_value(value: Any) -> Any:
    match value:
        case Stateful():
            return value.get_state()
        case np.random.Generator():
            return value.bit_generator.state
        case list() | tuple():
            return [_serialise_value(item) for item in value]
        case dict():
            return {key: _serialise_value(item) for key, item in value.items()}
    return value


def _restore_value(target: Any, saved: Any, name: str) -> Any:
    """Restore `saved` into `target` where that is mutable, and return the restored value."""
    match target:
        case Stateful():
            target.set_state(saved)
        case np.random.Generator():
            target.bit_generator.state = saved
        case np.ndarray():
            if target.shape != saved.shape:
                raise ValueError(f"{name} has shape {saved.shape}, expected {target.shape}")
            target[...] = saved
        case list() | tuple() if _has_non_json_value(target):
            pairs = zip(target, saved[: len(target)], strict=True)
            return [_restore_value(*pair, name) for pair in pairs] + saved[len(target) :]
        case dict() if _has_non_json_value(target):
            original_keys = {str(key): key for key in target}  # JSON converts keys to strings
            items = ((original_keys.get(key, key), item) for key, item in saved.items())
            return {key: _restore_value(target.get(key), item, name) for key, item in items}
        case _:
            return saved
    return target


def _has_non_json_value(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_has_non_json_value, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Stateful | np.random.Generator | np.ndarray)
