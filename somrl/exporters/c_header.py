"""Write a policy as a C99 header."""

import re
from pathlib import Path

import jinja2
import numpy as np

from somrl.common.atomic_files import write_atomically
from somrl.exporters.c_constants import (
    C_TYPES,
    collect_action_constants,
    collect_novelty_constants,
    format_c_array,
    pack_integers,
)
from somrl.exporters.controller import ControllerConstants, add_controller_footprint
from somrl.exporters.folding import FoldedPolicy
from somrl.exporters.footprint import Footprint, compute_footprint
from somrl.exporters.policy_spec import PolicySpec
from somrl.tabular.actions import is_integer_box

SIGNATURE = "/* A greedy policy, written by somrl."  # identifies the exports of every release
MAX_INT = 2**15 - 1  # the least that C guarantees, and the size limit of an array on AVR
MAX_AVR_FLASH = 2**16 - 2**10  # `pgm_read_float` has 16-bit addresses, which start with vectors


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE.encode()


def write_header(
    policy: FoldedPolicy,
    path: Path,
    has_novelty: bool,
    controller: ControllerConstants | None = None,
) -> Footprint:
    """Write the header, and return its footprint. The file's stem prefixes its identifiers."""
    name = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    name = name if name[0].isalpha() else f"policy_{name}"
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["comment"] = _escape_comment
    spec, footprint = policy.spec, compute_footprint(policy)
    footprint = add_controller_footprint(footprint, controller) if controller else footprint
    arrays = collect_action_constants(policy)
    arrays |= collect_novelty_constants(policy) if has_novelty else {}

    def define_constant(key: str, array: np.ndarray | None = None, row_label: str = "") -> str:
        """Define the policy's array `key`, or another `array` in single precision."""
        if array is None:
            array = arrays[key]
        elif (array := pack_integers(np.asarray(array))).dtype.kind == "f":
            array = array.astype(np.float32)
        return format_c_array(f"{name}_{key}", array, "SOMRL_FLASH", row_label)

    sizes = [array.nbytes for array in arrays.values()]
    max_index = max(spec.task.unit_count, *(max(array.shape) for array in arrays.values()))
    text = templates.get_template("header.h.jinja").render(
        policy._asdict(),
        policy=policy,
        has_novelty=has_novelty,
        controller=controller,
        name=name,
        NAME=name.upper(),
        names=spec.task.names,
        named_choices=_list_named_choices(spec),
        is_integer=is_integer_box(spec.task.action_space),
        arrays=arrays,
        constant=define_constant,
        real=C_TYPES[np.dtype(policy.dtype).name],
        index="int" if max_index <= MAX_INT else "long",
        footprint=footprint,
        fits_avr=max(sizes) <= MAX_INT and sum(sizes) <= MAX_AVR_FLASH,
        SIGNATURE=SIGNATURE,
    )
    write_atomically(path, text)
    return footprint


def _list_named_choices(spec: PolicySpec) -> list[tuple[str, str]]:
    """Return each choice's numbers and its name, if the choices have names."""
    names = spec.task.names.action_names
    if spec.choices is None or len(names) != len(spec.choices):
        return []
    numbers = [" ".join(choice.ravel().astype(str)) for choice in spec.choices]
    return list(zip(numbers, names, strict=True))


def _escape_comment(text: object) -> str:
    """Break up anything in a user's text that ends a comment, opens one or is a trigraph."""
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable)
