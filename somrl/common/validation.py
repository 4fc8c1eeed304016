"""Validation of sample arrays, indices and allocation sizes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from somrl.common.jit import jit_no_refcount

MAX_ELEMENT_COUNT = 2**27  # 1 GiB of float64


def as_samples(data: ArrayLike, feature_count: int | None = None) -> np.ndarray:
    """Return `data` as a finite float64 (samples, features) array. A vector is one sample."""
    samples = np.ascontiguousarray(data, dtype=np.float64)
    if samples.ndim == 1:
        samples = samples[None]
    if samples.ndim != 2 or samples.shape[1] == 0:
        shape = np.shape(data)
        raise ValueError(f"expected an array of shape (samples, features), got shape {shape}")
    if feature_count is not None and samples.shape[1] != feature_count:
        raise ValueError(f"expected {feature_count} features per sample, got {samples.shape[1]}")
    check_finite(samples)
    return samples


def check_finite(samples: np.ndarray, feature_names: Sequence[str] | None = None) -> None:
    """Raise a ValueError that locates the first NaN or infinity in (samples, features)."""
    if not is_all_finite(samples):
        row, column = np.argwhere(~np.isfinite(samples))[0]
        name = f"feature {column}" + (f" ({feature_names[column]})" if feature_names else "")
        location = f" in sample {row}" if len(samples) > 1 else ""
        raise ValueError(f"{name} is {samples[row, column]}{location}: features must be finite")


def check_allocation_size(description: str, element_count: int) -> None:
    """Raise ValueError if an array would have more than `MAX_ELEMENT_COUNT` elements."""
    if element_count > MAX_ELEMENT_COUNT:
        limit = f"the limit is {MAX_ELEMENT_COUNT:,}"
        raise ValueError(f"{description} would have {element_count:,} elements; {limit}")


@jit_no_refcount
def is_all_finite(samples: np.ndarray) -> bool:
    """Return `np.isfinite(samples).all()`, without allocating."""
    finite = True
    for value in samples.flat:
        finite &= abs(value) < np.inf
    return finite


@jit_no_refcount
def is_in_range(indices: np.ndarray, count: int) -> bool:
    """Return whether every index is in `range(count)`."""
    in_range = True
    for index in indices.flat:
        in_range &= 0 <= index < count
    return in_range
