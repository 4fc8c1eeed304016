"""The robot in evaluations, comparisons and saved runs."""

import json

import gymnasium as gym
import pytest

import somrl
from somrl.envs import ENV_ID
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.directory import Run


def test_evaluation_averages_spl(make_text_env):
    env = make_text_env("......... " * 3, continuous=True, start=(2, 1.5, 0), goal=(4.35, 1.5))
    forwards = iter([1] * 10 + [-1] * 5 + [1] * 15 + [-1] * 20)  # direct, a detour, a collision
    result = somrl.evaluate(lambda observation: [next(forwards), 0, 0], env, episodes=3)
    assert result.summary()["spl"] == pytest.approx((1.95 / 2 + 1.95 / 4 + 0) / 3, abs=0.01)
    assert somrl.evaluate(lambda observation: 0, gym.make("CartPole-v1"), 1).spl is None


def test_comparison_reports_spl_of_dynamic_window(tmp_path):
    robot = somrl.Environment(id=ENV_ID, args={"drive": "differential"})
    experiment = somrl.Experiment(
        environments=[robot], contenders=["dynamic-window"], seeds=1, episodes=5
    )
    (row,) = somrl.compare(experiment, tmp_path, jobs=1).summary
    assert 0.7 < row["spl"] < row["success_rate"]
    assert f"{row['spl']:.3f}" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("env_args", "expected"), [({}, False), ({"guidance": "path"}, True)])
def test_format_1_run_keeps_its_guidance(tmp_path, env_args, expected):
    def has_path_guidance():
        return Run.open(tmp_path).config.make_env().unwrapped.simulator.settings.follows_path

    config = RunConfig(env=ENV_ID, env_args={"world": "workspace"} | env_args)
    Run.create(config, tmp_path)
    assert has_path_guidance()
    (tmp_path / "run.json").write_text(json.dumps(config.settings))  # as 0.2.0 wrote it
    assert has_path_guidance() is expected
    Run.open(tmp_path).write_config()
    assert has_path_guidance() is expected
