"""The tuner, mostly on simulated workers and a simulated clock."""

import json
from functools import cache
from importlib import import_module
from math import log
from types import SimpleNamespace

import numpy as np
import pytest

from somrl.experiments.execution.trial import Outcome, Trial, run_trial
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.tuning import tuner

STEPS = 300_000
resolve_search = tuner._resolve_search


@cache
def get_cached_search():
    config = RunConfig(env="toy_envs:Line-v0", steps=STEPS).with_settings({})
    return config, *resolve_search(config, None, np.inf)


class SimulatedWorkers:
    """A full run takes `seconds`, and returns `score(settings)` and some noise.
    Runs report `reported_ratio` times their true seconds."""

    def __init__(self, seconds, score, reported_ratio):
        self.reported_ratio = reported_ratio
        self.seconds, self.score, self.now, self.runs = seconds, score, 0.0, []
        self.rng, self.stop = np.random.default_rng(0), lambda _: False

    def __call__(self, trials, jobs):
        idle_times, ends = [self.now] * jobs, []
        for trial in trials:
            idle_times.sort()
            idle_times[0] += self.seconds * trial.entry.config.steps / STEPS
            ends.append(idle_times[0])
        for end, trial in sorted(zip(ends, trials, strict=True), key=lambda pair: pair[0]):
            if self.stop(trial):
                raise KeyboardInterrupt
            self.now, config = min(end, trial.deadline), trial.entry.config
            settings = config.agent_settings | config.quantiser_settings
            if end > trial.deadline or (score := self.score(settings)) is None:
                yield trial, Outcome({"error": "RuntimeError: lost"}, {})
                continue
            if trial.entry.evaluation.episodes > 1:  # not only to measure the throughput
                self.runs.append((json.dumps(settings), trial.seed, config.steps))
            final = {"mean_return": score + self.rng.normal(0, 0.05)}
            clock = {
                "steps": config.steps,
                "seconds": self.reported_ratio * self.seconds * config.steps / STEPS,
            }
            yield trial, Outcome({"final": final | {"episodes": 1, "mean_length": 1}} | clock, {})


def score_short_horizon(settings):
    """Best at a fifth of the default horizon."""
    return -(log((1 - settings.get("gamma", 0.993)) / 0.035) ** 2)


@pytest.fixture
def simulate_workers(monkeypatch, tmp_path):
    def make_workers(seconds, score=score_short_horizon, reported_ratio=1.0):
        workers, (config, entry, space) = (
            SimulatedWorkers(seconds, score, reported_ratio),
            get_cached_search(),
        )
        for module in tuner, import_module("somrl.cli.tune"):
            monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: workers.now))
        monkeypatch.setattr(tuner, "run_locally", workers)
        monkeypatch.setattr(tuner, "_resolve_search", lambda *_: (entry, space))

        def run_search(**limits):
            tuning_config = tuner.TuningConfig(**{"jobs": 2} | limits)
            return tuner.Tuner(config, tmp_path, tuning_config, workers.now).run()

        workers.run_search = run_search
        return workers

    return make_workers


@pytest.mark.parametrize(("seconds", "reported_ratio"), [(15, 1), (45, 0.7), (45, 1.5), (58, 1)])
def test_tuner_searches_and_confirms_in_five_minutes_on_two_cores(
    simulate_workers, seconds, reported_ratio
):
    workers = simulate_workers(seconds, reported_ratio=reported_ratio)
    result = workers.run_search()
    confirmed = result.confirmation
    assert workers.now <= 300
    assert len(result.candidates) >= 12
    assert confirmed.steps == STEPS
    assert len(confirmed.pairs[0]) >= 3
    assert confirmed.gain.low > 0
    lengths = sorted(len(candidate.returns) for candidate in result.candidates)
    assert lengths[len(lengths) // 2] == 1
    assert lengths[-1] == 3
    searched = {seed for _, seed, _ in workers.runs[: sum(lengths)]}
    assert len(searched) == 3
    assert not searched & set(map(int, confirmed.tuned))


def test_tuner_resumes_without_repeating_runs(simulate_workers):
    workers = simulate_workers(30)
    for stop in (lambda _: len(workers.runs) == 5), (lambda trial: trial.seed == 1101):
        workers.stop = stop
        with pytest.raises(KeyboardInterrupt):  # in the search, and then in the confirmation
            workers.run_search()
    workers.stop = lambda _: False
    first = workers.run_search()
    assert workers.now <= 300
    assert len(first.confirmation.pairs[0]) >= 3
    assert len(set(workers.runs)) == (runs := len(workers.runs))
    assert workers.run_search().confirmation == first.confirmation
    assert len(workers.runs) == runs
    assert len(workers.run_search(minutes=9).candidates) > len(first.candidates)
    assert workers.now <= 540
    with pytest.raises(ValueError, match="seeds"):
        workers.run_search(seeds=2)


@pytest.mark.parametrize(
    ("seconds", "score", "expected"),
    [
        (30, score_short_horizon, "are better than the default"),
        (30, lambda settings: 1.0 * (not settings), "no better: keep the default"),
        (200, score_short_horizon, "Full runs of 300,000 steps need more --minutes"),
    ],
)
def test_tune_command_reports_confirmation(cli, simulate_workers, seconds, score, expected):
    simulate_workers(seconds, score)
    code, output, _ = cli("tune toy_envs:Line-v0 --jobs 2 --trials 12")
    line = output.splitlines()[-1]
    assert code == 0
    assert expected in output
    assert line.startswith("somrl train toy_envs:Line-v0")
    assert ("--set gamma=" in line) == (score is score_short_horizon)


def test_tuner_skips_failed_trials_unless_all_or_default_fail(cli, simulate_workers):
    line = "tune toy_envs:Line-v0 --jobs 2 --trials 8 --json --out"
    simulate_workers(5, lambda settings: None if settings.get("lam", 0) > 0.96 else 0.0)
    code, output, errors = cli(f"{line} some")
    assert code == 0
    assert "trial(s) failed" in errors
    assert json.loads(output)["winner"].get("lam", 0) <= 0.96
    simulate_workers(5, lambda settings: None if settings else 0.0)
    assert "every trial failed; first error: RuntimeError: lost" in cli(f"{line} all")[2]
    simulate_workers(5, lambda _: None)
    assert "default settings failed" in cli(f"{line} default")[2]
    simulate_workers(100_000)
    assert "increase --minutes" in cli(f"{line} slow")[2]


def test_tuner_with_no_time_left_keeps_record(simulate_workers, tmp_path):
    workers, path = simulate_workers(30), tmp_path / tuner.TUNING_FILE
    workers.run_search()
    record = json.loads(path.read_text())
    path.write_text(expected := json.dumps(record))  # any write would restore the indentation
    run_count = len(workers.runs)
    workers.run_search(minutes=1)
    assert path.read_text() == expected
    assert len(workers.runs) == run_count


def test_tuner_reports_and_keeps_corrupt_record(simulate_workers, tmp_path):
    (tmp_path / "tuning.json").write_text("[]")
    with pytest.raises(ValueError, match=r"tuning\.json is corrupt"):
        simulate_workers(1).run_search()
    assert (tmp_path / "tuning.json").read_text() == "[]"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--minutes 0", "minutes"),
        ("--trials 1", "trials"),
        ("--set gama=0.9", "did you mean 'gamma'"),
        ("--agent sarsa --set gamma=0.9 --set alpha=0.1 --set epsilon=0.1", "nothing is left"),
    ],
)
def test_tune_command_error_is_one_line_and_writes_nothing(cli, tmp_path, options, cause):
    code, _, errors = cli(f"tune FrozenLake-v1 --steps 100 {options}")
    assert code == 1
    assert cause in errors
    assert len(errors.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ticks", [0, 3, 20], ids=["waiting", "training", "evaluating"])
def test_trial_ends_at_deadline(monkeypatch, ticks):
    clock = iter(range(10**6))
    monkeypatch.setattr(
        "somrl.experiments.execution.trial.time", SimpleNamespace(time=lambda: next(clock))
    )
    entry = resolve_search(
        RunConfig(env="FrozenLake-v1", steps=1000).with_settings({}), None, np.inf
    )[0]
    outcome = run_trial(Trial(entry, 0, warm_up=False, deadline=ticks - 0.5))
    assert "error" in outcome.result
    assert next(clock) == ticks + 1
