"""The constant arrays of a C header, in the types in which it stores them."""

from itertools import batched

import numpy as np

from somrl.exporters.folding import FoldedPolicy
from somrl.tabular.actions import get_box_bounds

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "uint8": "unsigned char",
    "int16": "short",
    "int32": "long",
}
NUMBERS_PER_LINE = 9


def collect_action_constants(policy: FoldedPolicy) -> dict[str, np.ndarray]:
    """Return the arrays that `NAME_act` reads, by name."""
    spec, rules = policy.spec, policy.rules
    arrays: dict[str, np.ndarray | None] = {}
    if search := policy.search:
        arrays |= {"centre": search.centre, "bounds": search.bounds}
        arrays |= {"gates": search.gates, "transform": search.transform}
        for depth, level in enumerate(search.levels):
            arrays |= {f"{key}_{depth}": array for key, array in level._asdict().items()}
    else:
        arrays["row_offsets"] = spec.row_offsets
    if policy.unit_choices is not None:
        arrays["unit_choices"] = policy.unit_choices
    else:
        if spec.choices is not None and len(rules) == 1 and not spec.slopes:
            rules = rules.astype(int)  # ranks
        for key, array in ("rules", rules), ("rule_bounds", policy.rule_bounds):
            arrays[key] = array[0] if array is not None and len(array) == 1 else array
    if spec.choices is None:
        arrays["action_bounds"] = get_box_bounds(spec.task.action_space).astype(np.float32)
    elif not policy.is_index_action:
        arrays["choices"] = spec.choices.reshape(len(spec.choices), -1).astype(np.float32)
    if spec.masked is not None:
        arrays["masked"] = spec.masked[0].astype(int)
    elif classifier := policy.mask_classifier:
        fields = classifier._asdict()
        del fields["depth"]
        if not classifier.projections.size:
            del fields["centre"]
        arrays |= {f"mask_{key}": array for key, array in fields.items()}
    if history := spec.task.history:
        arrays["history_is_differenced"] = history.is_differenced.astype(int)
        arrays["history_initial_action"] = history.initial_action.astype(np.float32)
        if history.action_categories is not None:
            arrays["history_action_indices"] = history.action_indices
            arrays["history_action_categories"] = history.action_categories.astype(np.float32)
    return _pack_arrays(arrays)


def collect_novelty_constants(policy: FoldedPolicy) -> dict[str, np.ndarray]:
    """Return the arrays that only `NAME_novelty` reads, by name."""
    if not (novelty := policy.novelty):
        return _pack_arrays({"scores": policy.spec.novelty_scores})
    arrays = novelty._asdict()
    if novelty.prototypes is not None and len(novelty.known_ranges) == 1:
        del arrays["known_ranges"]
    return _pack_arrays(arrays)


def _pack_arrays(arrays: dict[str, np.ndarray | None]) -> dict[str, np.ndarray]:
    return {key: pack_integers(a) for key, a in arrays.items() if a is not None and a.size}


def pack_integers(array: np.ndarray) -> np.ndarray:
    """Convert an array of integers to the smallest type that holds them. Return others as is."""
    if array.dtype.kind == "f":
        return array
    candidates = (array.astype(dtype) for dtype in (np.uint8, np.int16, np.int32))
    return next(packed for packed in candidates if (packed == array).all())


def format_c_array(name: str, array: np.ndarray, attribute: str = "", row_label: str = "") -> str:
    """Return the definition of a static constant C array.

    Args:
        name: Its identifier.
        array: Its elements, of a type in `C_TYPES`.
        attribute: What follows the declarator.
        row_label: If given, a comment before each item of the first axis, with `{}` for its index.
    """
    shape = "".join(f"[{size}]" for size in array.shape)
    declaration = f"static const {C_TYPES[array.dtype.name]} {name}{shape} {attribute}".strip()
    return f"{declaration} = {_format_initialiser(array, row_label)};"


def _format_initialiser(array: np.ndarray, row_label: str = "", indent: str = "") -> str:
    inner = indent + " " * 4
    if array.ndim > 1:
        rows = [_format_initialiser(row, indent=inner) for row in array]
        if row_label:
            rows = [f"/* {row_label.format(index)} */ {row}" for index, row in enumerate(rows)]
        if len(rows) == 1:
            return f"{{{rows[0]}}}"
        return f"{{\n{inner}" + f",\n{inner}".join(rows) + "}"
    suffix = "f" * (array.dtype == np.float32)
    numbers = [number + suffix for number in array.astype(str).tolist()]  # shortest exact form
    lines = map(", ".join, batched(numbers, NUMBERS_PER_LINE, strict=False))
    return "{" + f",\n{indent} ".join(lines) + "}"
