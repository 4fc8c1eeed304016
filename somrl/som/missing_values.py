"""Validation of samples in which NaN marks a missing value."""

from collections.abc import Sequence

import numpy as np

from somrl.common.validation import check_finite, is_all_finite


def check_samples(samples: np.ndarray, feature_names: Sequence[str] | None = None) -> None:
    """Raise ValueError if a value is infinite, or if all values of a sample are missing."""
    if is_all_finite(samples):
        return
    missing = np.isnan(samples)
    check_finite(np.where(missing, 0, samples), feature_names)
    if len(empty_rows := np.flatnonzero(missing.all(axis=1))):
        others = f" (and {len(empty_rows) - 1:,} more)" if len(empty_rows) > 1 else ""
        raise ValueError(f"sample {empty_rows[0]}{others} has no values: every feature is missing")


def check_columns(value_counts: np.ndarray, role: str, names: Sequence[str] | None) -> None:
    """Raise ValueError if a column has no values. `role` is "feature" or "output"."""
    if not value_counts.all():
        column = int(value_counts.argmin())
        name = f"{role} {column}" + (f" ({names[column]})" if names else "")
        raise ValueError(f"{name} has no values: it is missing from every sample")


def fill_missing(samples: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the samples with each NaN replaced by that feature's entry in `values`."""
    return samples if is_all_finite(samples) else np.where(np.isnan(samples), values, samples)
