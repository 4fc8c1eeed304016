import csv

import numpy as np
import pytest

from somrl.experiments.comparison.aggregate import (
    compute_metrics,
    compute_profile,
    get_default_scale,
)

SCORES = np.array(
    [
        [0.4, 0.15, 0.11, 0.17, 0.25, 0.2],
        [-0.42, 0.51, 1.93, 0.33, 0.5, 1.22],
        [0.98, 0.5, 0.95, 0.69, 1.09, 1.01],
        [0.93, 1.03, 0.99, 0.98, 1.04, 0.95],
    ]
)
# The output of rliable 1.2.0: each value, and its interval from 10,000 resamples.
RLIABLE = {
    "iqm": (0.72583333, 0.5833, 0.8659),
    "median": (0.77416667, 0.5158, 0.9742),
    "mean": (0.68708333, 0.5346, 0.8433),
    "optimality_gap": (0.36791667, 0.2704, 0.48),
}
RLIABLE_PROFILE = [23, 18, 14, 12, 6], [21, 16, 11, 9, 3], [24, 20, 17, 15, 10]  # in 24ths


def make_corridor(label, reward_scale, **settings):
    return {
        "id": "custom_components:Corridor-v0",
        "label": label,
        "args": {"reward_scale": reward_scale},
    } | settings


def test_metrics_and_intervals_match_rliable():
    metrics = compute_metrics(SCORES)
    for name, (value, *bounds) in RLIABLE.items():
        assert metrics[name] == pytest.approx(value)
        assert [metrics[f"{name}_low"], metrics[f"{name}_high"]] == pytest.approx(bounds, abs=0.015)


def test_profile_matches_rliable():
    fractions, *bounds = 24 * np.array(compute_profile(SCORES, np.array([0, 0.25, 0.5, 0.85, 1])))
    assert fractions == pytest.approx(RLIABLE_PROFILE[0])
    assert np.abs(np.round(bounds) - RLIABLE_PROFILE[1:]).max() <= 1


def test_bootstrap_resamples_within_each_environment():
    metrics = compute_metrics([np.zeros(3), np.ones(3)])
    assert metrics["iqm_low"] == metrics["iqm_high"] == 0.5
    assert compute_metrics([np.zeros(1), np.ones(1)])["iqm_low"] is None


def test_default_scale_falls_back_to_worst_and_best_run():
    assert get_default_scale([3, 9], 1, 5)[:2] == (1, 5)
    assert get_default_scale([3, 9], -2, 0)[:2] == (-2, 0)
    assert get_default_scale([3, 9], 1, None)[:2] == get_default_scale([3, 9], 1, 0)[:2] == (1, 9)
    assert get_default_scale([3, 9], None, None)[:2] == (3, 9)
    assert get_default_scale([0, 0], 0, None) is None


def test_scores_are_normalised_and_failure_scores_zero(run_comparison, make_faulty_contender):
    tasks = [make_corridor("a", 1, score_range=[1, 3]), make_corridor("b", 10, solved=25)]
    partly = {"agent": "random", "environments": "a"}
    comparison = run_comparison(
        environments=tasks,
        contenders=["custom_components:select_by_sign", make_faulty_contender("raise"), partly],
        steps=20,
    )
    returns, random = np.array(comparison.scores[0].returns), comparison.scales["b"].zero
    assert random == pytest.approx(10 * 5 / 4, rel=0.3)
    expected = [(returns - 1) / 2, (10 * returns - random) / (25 - random)]
    assert np.allclose(comparison.normalised["custom_components:select_by_sign"], expected)
    assert [scores[1] for scores in comparison.normalised["f"]] == [0, 0]
    with (comparison.folder / "aggregate.csv").open() as file:
        rule, _ = csv.DictReader(file)
    assert float(rule["iqm"]) == pytest.approx(np.sort(expected, axis=None)[1:-1].mean())
    rescaled = run_comparison(
        environments=[make_corridor("a", 1, score_range=[0, 9])],
        contenders=["custom_components:select_by_sign"],
    )
    assert rescaled.ran == 0
    assert not list(rescaled.folder.glob("aggregate.*"))
