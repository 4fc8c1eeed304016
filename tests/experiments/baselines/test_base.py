from itertools import count

import pytest


@pytest.mark.parametrize("agent", ["ars", "a2c", "linear-search"])
def test_timed_learner_stops_at_time_limit_or_when_solved(run_comparison, monkeypatch, agent):
    settings = {"contenders": [agent, "random"], "seeds": 1, "baseline_steps": 10**8}
    easy = [{"id": "custom_components:Corridor-v0", "solved": 0}]
    # With no random reference to exceed, any return solves it.
    monkeypatch.setattr("somrl.experiments.runner._evaluate_reference", lambda entry: None)
    assert (
        run_comparison("solved", environments=easy, stop_when_solved=True, **settings).runs[0][
            "steps"
        ]
        == 400
    )
    monkeypatch.setattr("time.perf_counter", count().__next__)  # each call advances one second
    baseline_run, agent_run = run_comparison(baseline_seconds=30, **settings).runs
    assert 30 <= baseline_run["seconds"] <= 33
    assert agent_run["steps"] == 600
