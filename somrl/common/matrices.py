"""Operations on a square matrix, which is stored as a vector if it is diagonal."""

import numpy as np


def apply_matrix(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `rows @ matrix`."""
    return rows @ matrix if matrix.ndim == 2 else rows * matrix


def invert_matrix(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.inv(matrix) if matrix.ndim == 2 else 1 / matrix
