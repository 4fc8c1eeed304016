import pytest

from somrl.experiments.statistics import (
    compute_improvement_probability,
    estimate,
    estimate_paired_gain,
    iqm,
)


def test_iqm_ignores_outer_quartiles():
    value, low, high = estimate(iqm, [-1000, 0, 1, 2, 3, 6, 7, 99])
    assert value == 3
    assert low < 3 < high
    assert estimate(iqm, [4]) == (4, None, None)
    assert estimate(iqm, []) == (None, None, None)


def test_improvement_probability_counts_ties_as_half():
    assert estimate(compute_improvement_probability, [1, 2], [2, 0, 5]).value == pytest.approx(
        2.5 / 6
    )
    assert estimate(compute_improvement_probability, [500, 500], [500, 500]) == (0.5, 0.5, 0.5)


def test_paired_gain_uses_student_interval():
    # Differences 1, 2, 3: the standard error is 1 / sqrt(3), and t is 4.303.
    assert estimate_paired_gain([11, 22, 33], [10, 20, 30]) == pytest.approx(
        (2, -0.484, 4.484), abs=1e-3
    )
