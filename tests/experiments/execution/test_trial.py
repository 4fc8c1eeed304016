import time

import pytest

from somrl.experiments.execution.trial import TrialEvaluationCallback


def test_evaluation_uses_eval_args_and_does_not_affect_training(run_comparison):
    plain = run_comparison("plain", check_every=0)
    doubled = run_comparison(
        environments=[{"id": "custom_components:Corridor-v0", "eval_args": {"reward_scale": 2}}]
    )
    assert doubled.scores[0].returns == [2 * value for value in plain.scores[0].returns]
    assert plain.curves == []
    assert plain.summary[0]["solved"] is None


@pytest.mark.parametrize("agent", ["q-learning", "ppo"])
def test_checks_are_excluded_from_training_time(run_comparison, monkeypatch, agent):
    read_clock, on_step, delays = time.perf_counter, TrialEvaluationCallback.on_step, []
    for clock in "time.perf_counter", "somrl.training.loop.perf_counter":
        monkeypatch.setattr(clock, lambda: read_clock() + sum(delays))
    monkeypatch.setattr(
        TrialEvaluationCallback, "on_step", lambda *args: delays.append(1e6) or on_step(*args)
    )
    settings = {"n_steps": 80, "n_epochs": 1} if agent == "ppo" else {}
    comparison = run_comparison(seeds=1, contenders=[{"agent": agent, "settings": settings}])
    assert len(delays) == 3
    assert 0 < comparison.runs[0]["seconds"] < 1e6


def test_stop_when_solved_keeps_earlier_checks_unchanged(run_comparison):
    settings = {
        "environments": [{"id": "custom_components:Corridor-v0", "solved": 0}],
        "steps": 1000,
        "seeds": 1,
    }
    full, short = (
        run_comparison("full", **settings),
        run_comparison(stop_when_solved=True, **settings),
    )
    assert (short.runs[0]["steps"], short.runs[0]["steps_to_solve"]) == (400, 200)
    returns = [[row["mean_return"] for row in comparison.curves] for comparison in (full, short)]
    assert returns[1] == returns[0][:2]


def test_check_growth_lengthens_check_interval(run_comparison):
    curves = run_comparison(seeds=1, check_every=50, check_growth=0.5).curves
    assert [row["steps"] for row in curves] == [50, 100, 150, 200, 300, 450]


@pytest.mark.parametrize(("threshold", "expected_episodes"), [(9, 1), (6, 2), (0, 4)])
def test_check_ends_when_threshold_is_unreachable(run_comparison, threshold, expected_episodes):
    """Each return is 0, so each episode falls 10 short of the best."""
    task = {
        "id": "custom_components:Corridor-v0",
        "args": {"reward_scale": 0},
        "best_return": 10,
        "solved": threshold,
    }
    [scores] = run_comparison(environments=[task], seeds=1, steps=200).scores
    assert scores.results[0]["checks"][0]["episodes"] == expected_episodes


def test_trial_fails_when_return_exceeds_best_return(run_comparison):
    [failed] = run_comparison(
        environments=[{"id": "custom_components:Corridor-v0", "best_return": -1}], seeds=1
    ).failed
    assert "above best_return" in failed["error"]
