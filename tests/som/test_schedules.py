import numpy as np
import pytest

from somrl.som.schedules import evaluate_schedule


@pytest.mark.parametrize(
    ("values", "decay", "expected"),
    [
        ((2, 0), "linear", [2, 1, 0, 0]),
        ((4, 1), "exponential", [4, 2, 1, 1]),
        ((3, 1), "inverse-time", [3, 1.5, 1, 1]),
        (0, "exponential", [0, 0, 0, 0]),
        ((9, 7, 0), "linear", [9, 5, 0, 0]),
    ],
)
def test_schedule_is_constant_after_end(values, decay, expected):
    np.testing.assert_allclose(evaluate_schedule(values, decay, [0, 0.5, 1, 3]), expected)
