"""Result tables, on small cases with known values."""

from math import inf

import pytest

from somrl.experiments.comparison.results import Comparison, EntryResults
from somrl.experiments.execution.kinds import get_kind
from somrl.experiments.execution.trial import Entry
from somrl.experiments.reporting import charts
from somrl.experiments.runs.config import EvaluationConfig, RunConfig


def make_results(agent, *seeds, seconds=1):
    """A seed is its checks' returns, 100 steps apart, or None if it failed. The threshold is 10."""
    results = []
    for seed, returns in enumerate(seeds):
        checks = [
            {"steps": 100 * k, "seconds": seconds * k, "mean_return": value}
            for k, value in enumerate(returns or [], 1)
        ]
        rest = {**checks[-1], "checks": checks, "final": checks[-1]} if checks else {"error": "!"}
        results.append({"seed": seed, **rest})
    evaluation = EvaluationConfig(solved=10, check_every=100, check_episodes=1, episodes=1)
    config = RunConfig(env="task", agent=agent)
    return EntryResults(Entry("task", agent, get_kind(agent), config, evaluation, {}), results)


def test_solved_requires_two_consecutive_checks():
    results = make_results("sarsa", [10, 0, 10, 11, 0], [0, 0, 0, 0, 12], [10, 10], None)
    assert [run["steps_to_solve"] for run in results.runs] == [300, inf, 100, inf]
    row = results.summary
    assert (row["solved"], row["at_mark"], row["failed"], row["steps_to_solve"]) == (2, 2, 1, inf)


def test_speedup_is_relative_to_fastest_baseline():
    group = [
        make_results("replay-q", [0, 10, 10], [10, 10], [0, 0]),
        make_results("sarsa", [0, 0]),
        make_results("dqn", [10, 10], seconds=50),
        make_results("ppo", [0, 0, 10, 10], seconds=10),
    ]
    summary = Comparison(None, None, group, 0).summary
    assert [row["speedup"] for row in summary] == [15, None, 0.6, 1]
    assert (summary[0]["step_saving"], summary[0]["fastest_baseline"]) == (0.5, "ppo")


def test_speedup_lower_bound_accounts_for_check_interval_and_budget():
    sarsa, search = (
        make_results("sarsa", [0, 10, 10]),
        make_results("linear-search", [10, 10], seconds=0.1),
    )
    solver, stopped = (
        make_results("ppo", [0, 0, 10, 10], seconds=10),
        make_results("ars", [0, 0], seconds=4),
    )
    for baselines, expected in (
        ([solver], (15, 10)),
        ([stopped], (None, 4)),
        ([solver, stopped], (15, 4)),
    ):
        row = Comparison(None, None, [sarsa, search, *baselines], 0).summary[0]
        assert (row["speedup"], row["speedup_at_least"]) == expected


def test_curve_keeps_last_return_of_stopped_run():
    curve = make_results("sarsa", [10, 12], [0, 2, 4]).curve
    assert curve["iqm"].tolist() == [5, 7, 8]
    assert curve["steps"].tolist() == [100, 200, 300]


def test_improvement_rows_of_pair_are_complementary():
    group = [make_results("sarsa", [1], [4], [6], [9]), make_results("dqn", [0], [2], [5])]
    dqn, sarsa = Comparison(None, None, group, 0).improvements
    assert (sarsa["contender"], sarsa["probability"]) == ("sarsa", 9 / 12)
    assert (sarsa["low"], sarsa["high"]) == pytest.approx((1 - dqn["high"], 1 - dqn["low"]))


def test_overview_figure_shows_solve_times_on_shared_axis():
    fast = [
        make_results("random", None),
        make_results("sarsa", [0, 10, 10], seconds=0.2),
        make_results("dqn", [0]),
    ]
    slow = [make_results("sarsa", [10, 10], seconds=150)]
    first, legend_axes, second, _ = charts.make_overview_figure(
        {"a": fast, "b": slow}, charts.assign_styles(fast)
    ).axes
    texts = [text.get_text() for text in legend_axes.get_legend().texts]
    assert texts == ["sarsa: 0.40 s", "dqn: unsolved", "solved"]
    low, high = first.get_xlim()
    assert low < 0.2 < 300 < high
    assert second.get_xlim() == (low, high)
