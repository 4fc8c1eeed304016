"""The sizes of map that distillation tries."""

from math import prod

from somrl.agents import TablePolicy
from somrl.distillation.student import StudentFactory
from somrl.exporters.footprint import estimate_footprint
from somrl.som.lattice import Lattice

type MapShape = tuple[int, int]

SHAPES = (
    (1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3), (3, 4), (4, 4), (4, 5), (5, 5), (6, 6), (8, 8),
    (10, 10),
)  # fmt: skip
MAX_PARAMETERS = 2**16  # larger maps are tried only if `shape` names one
UPDATE_COUNTS = 500, 2_000  # the bounds of a fit, which otherwise has one for each parameter


def list_shapes(
    factory: StudentFactory, has_slopes: bool, shape: int | tuple[int, ...] | None
) -> list[MapShape]:
    """Return the user's `shape`, or else the default ones in increasing size."""
    if shape is not None:
        return [((lattice := Lattice(shape)).row_count, lattice.column_count)]
    shapes = [s for s in SHAPES if count_parameters(factory, has_slopes, s) <= MAX_PARAMETERS]
    return shapes or [SHAPES[0]]


def count_parameters(factory: StudentFactory, has_slopes: bool, shape: MapShape) -> int:
    """Return the number of values in the prototypes and the rules."""
    feature_count, output_count = factory.layout.size, factory.output_count
    return prod(shape) * (feature_count + output_count * (1 + feature_count * has_slopes))


def estimate_flash(policy: TablePolicy) -> int | None:
    """Return the bytes of the C export, or None for a policy that has none."""
    try:
        return estimate_footprint(policy).flash_bytes
    except ValueError:  # it is still of use in Python
        return None


def make_size_error(max_bytes: int, shape: MapShape, size: int) -> ValueError:
    """Return the error for a limit that even the smallest map exceeds."""
    return ValueError(f"{max_bytes=} is too small: a map of shape {shape} needs {size:,} bytes")
