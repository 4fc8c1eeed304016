"""The flash and RAM that a C header needs on a microcontroller, without a compiler.

The constants are counted exactly. The sizes of the code are those of avr-gcc 5.4 with -Os, rounded
up. A Cortex-M4 needs less, as it has floating-point instructions.
"""

from typing import NamedTuple

import numpy as np

from somrl.agents import BasePolicy
from somrl.exporters.c_constants import collect_action_constants, collect_novelty_constants
from somrl.exporters.folding import FoldedPolicy, iter_foldings
from somrl.exporters.policy_spec import build_policy_spec
from somrl.exporters.verification import select_verified
from somrl.tabular.actions import is_integer_box

# Each includes the routines for float arithmetic that it is the first to call.
BASE_CODE_BYTES, NOVELTY_CODE_BYTES, OUTLIER_RANGE_CODE_BYTES = 500, 580, 520
LEVEL_CODE_BYTES, ROUNDING_CODE_BYTES, DOUBLE_CODE_BYTES = 220, 500, 1_000
CODE_BYTES = {  # by the constant that the code reads
    "centre": 880,
    "gates": 170,
    "transform": 560,
    "rules": 140,
    "rule_bounds": 400,
    "action_bounds": 50,
    "choices": 60,
    "masked": 280,
    "mask_roots": 500,
    "mask_projections": 500,
    "history_initial_action": 700,
    "history_action_categories": 200,
    "knots": 460,
    "inverse": 620,
}
# AVR reaches only 64 bytes of a stack frame directly, so more local arrays take longer code.
MAX_SMALL_FRAME_FEATURES, LARGE_FRAME_CODE_BYTES = 4, 600
FRAME_BYTES, MASK_FRAME_BYTES = 120, 40  # return addresses, saved registers and temporaries
HISTORY_FRAME_BYTES = 30


class Footprint(NamedTuple):
    """Upper estimates of what a header adds to a program for AVR or Cortex-M4.

    Attributes:
        flash_bytes: The constants, code and arithmetic routines of `NAME_act`.
        ram_bytes: The stack of either function, with the caller's observation, action and history.
        novelty_flash_bytes: What a call of `NAME_novelty` adds to `flash_bytes`.
        needs_double: Whether single precision would change the actions. That rules out AVR.
    """

    flash_bytes: int
    ram_bytes: int
    novelty_flash_bytes: int
    needs_double: bool


def estimate_footprint(policy: BasePolicy) -> Footprint:
    """Return the footprint of the header that `export` would write, or raise what it would."""
    return compute_footprint(select_verified(policy, iter_foldings(build_policy_spec(policy))))


def compute_footprint(policy: FoldedPolicy) -> Footprint:
    """Return the footprint of the header for a folded policy."""
    spec, needs_double = policy.spec, policy.dtype is np.float64
    flash_bytes = BASE_CODE_BYTES + _count_flash(collect_action_constants(policy))
    flash_bytes += LEVEL_CODE_BYTES * len(policy.search.levels if policy.search else [])
    flash_bytes += DOUBLE_CODE_BYTES * needs_double
    if spec.choices is None and is_integer_box(spec.task.action_space):
        flash_bytes += ROUNDING_CODE_BYTES
    novelty_bytes = NOVELTY_CODE_BYTES + _count_flash(collect_novelty_constants(policy))
    has_outliers = bool(policy.novelty and len(policy.novelty.known_ranges) > 1)
    novelty_bytes += OUTLIER_RANGE_CODE_BYTES * has_outliers
    if len(spec.task.names.features) > MAX_SMALL_FRAME_FEATURES:
        flash_bytes += LARGE_FRAME_CODE_BYTES * (policy.rule_bounds is not None)
        novelty_bytes += LARGE_FRAME_CODE_BYTES * has_outliers
    return Footprint(flash_bytes, _count_ram(policy), novelty_bytes, needs_double)


def _count_flash(arrays: dict[str, np.ndarray]) -> int:
    return sum(array.nbytes + CODE_BYTES.get(key, 0) for key, array in arrays.items())


def _count_ram(policy: FoldedPolicy) -> int:
    """Count the local arrays of header.h.jinja, as if none shared its memory with another."""
    names, output_count = policy.spec.task.names, policy.spec.table.shape[2]
    feature_count, frame_bytes = len(names.features), FRAME_BYTES
    float_count = feature_count + len(names.actions)  # the caller's
    real_count = feature_count * bool(policy.search) + output_count * (policy.unit_choices is None)
    if policy.search and (levels := policy.search.levels):
        float_count += feature_count + max(level.weights.shape[3] for level in levels)
    if history := policy.spec.task.history:  # the caller's features are then in its struct
        float_count += history.frame.size + len(names.actions) + 1
        frame_bytes += HISTORY_FRAME_BYTES
    if policy.spec.has_masks:
        frame_bytes += MASK_FRAME_BYTES + output_count
    if classifier := policy.mask_classifier:
        float_count += output_count
        real_count += feature_count + classifier.projections.shape[1]
    return frame_bytes + 4 * float_count + policy.rules.itemsize * real_count
