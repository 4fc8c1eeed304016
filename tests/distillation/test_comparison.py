from itertools import count

import numpy as np
import pytest

from somrl.distillation.comparison import PairedComparison
from somrl.distillation.rollouts import LabelledEpisode


class ScriptedRunner:
    """The teacher always succeeds, with a return of about 100 that depends much on the seed."""

    def __init__(self, is_success=True):
        self.step_count, self.is_success = 0, is_success

    def run(self, student, seed):
        self.step_count += 100
        loss, is_success = student(seed) if student else (0, self.is_success)
        episode_return = np.random.default_rng(seed).normal(100, 30) - loss
        return LabelledEpisode(episode_return, 100, False, is_success, None)


@pytest.mark.parametrize(
    ("student", "random_return", "expected"),
    [
        (lambda seed: (1, True), 0, True),
        (lambda seed: (3, True), 0, False),
        (lambda seed: (100 * (seed % 20 == 10), True), 0, False),
        (lambda seed: (0, seed % 20 != 10), 0, False),
        (lambda seed: (15, True), -2_000, False),
        (lambda seed: (0, True), 200, True),
    ],
    ids=["small loss", "loss", "rare failure", "success rate", "disastrous random", "poor teacher"],
)
def test_paired_comparison_decides_whether_return_is_kept(student, random_return, expected):
    comparison = PairedComparison(random_return, can_terminate=False)
    comparison.run(ScriptedRunner(), student, count(), min_steps=1_000)
    assert comparison.keeps_return == expected


@pytest.mark.parametrize(("can_terminate", "is_success"), [(True, None), (False, True)])
def test_paired_comparison_allows_for_unseen_failure(can_terminate, is_success):
    """The student's first failure comes after the shortest confirmation."""
    runner = ScriptedRunner(is_success)
    comparison = PairedComparison(0, can_terminate)
    comparison.run(runner, lambda seed: (0, is_success) if seed < 90 else (100, False), count(), 0)
    assert not comparison.keeps_return
