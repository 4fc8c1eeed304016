"""Conversion of user input, from a vector to a data frame, into arrays for the kernels."""

from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from somrl.som.missing_values import check_samples

ColumnNames = list[str] | None

PLAIN_TYPES = np.ndarray, list, tuple
FLOAT64 = np.dtype(float)


def as_plain_array(X: Any, feature_count: int) -> np.ndarray | None:
    """Return X as float64 (samples, features), or None if it needs full validation.

    This fast path accepts numeric arrays, lists and tuples of the right shape. scikit-learn's
    validation takes as long as fifty winner searches.
    """
    if type(X) not in PLAIN_TYPES:
        return None
    samples = np.ascontiguousarray(X)
    if samples.dtype is not FLOAT64:
        if samples.dtype.kind not in "fiub":
            return None
        samples = samples.astype(float)
    if samples.ndim == 1:
        return samples[None] if len(samples) == feature_count else None
    return samples if samples.ndim == 2 and samples.shape[1] == feature_count else None


def as_table(X: Any) -> Any:
    """Convert a vector or a pandas series to a table with one row, and masked values to NaN."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if nw.dependencies.is_pandas_series(X):
        return X.to_frame().T
    return np.asarray(X)[None] if isinstance(X, PLAIN_TYPES) and np.ndim(X) == 1 else X


def get_column_names(table: Any) -> ColumnNames:
    """Return the column names that scikit-learn would record."""
    dummy = BaseEstimator()  # the real estimator must not change until all its input is valid
    validate_data(dummy, table, skip_check_array=True)
    return list(dummy.feature_names_in_) if hasattr(dummy, "feature_names_in_") else None


def validate_first_input(X: Any, estimator: BaseEstimator) -> tuple[np.ndarray, ColumnNames]:
    """Return the samples and the column names of the input that starts a fit."""
    table = as_table(X)
    samples, names = _as_array(table, estimator), get_column_names(table)
    check_samples(samples, names)
    return samples, names


def validate_input(X: Any, estimator: BaseEstimator) -> np.ndarray:
    """Return X as an array, after checking that it has the columns of the fitted estimator."""
    table = as_table(X)
    try:
        validate_data(estimator, table, reset=False, skip_check_array=True)
    except ValueError as error:
        if not hasattr(estimator, "feature_names_in_"):
            raise
        names = estimator.feature_names_in_.tolist()
        raise ValueError(f"{str(error).rstrip()}\nThe map's columns are {names}.") from None
    return _as_array(table, estimator)


def wrap_like_input(X: Any, samples: np.ndarray) -> Any:
    """Return `samples` with the columns and index of X if that is a data frame, else unchanged."""
    if not nw.dependencies.is_into_dataframe(X):
        return samples
    frame = nw.from_native(X, eager_only=True)
    columns = zip(frame.columns, samples.T, strict=True)
    series = [nw.new_series(*column, backend=frame.implementation) for column in columns]
    return frame.with_columns(series).to_native()


def _as_array(table: Any, estimator: BaseEstimator) -> np.ndarray:
    """Return float64 (samples, columns), with NaN for missing values."""
    options = {"dtype": float, "order": "C", "ensure_all_finite": False, "ensure_min_samples": 0}
    return check_array(table, estimator=estimator, input_name="X", **options)
