"""A run's stored files: which commands write them, and when they stay unchanged."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import toy_envs

from somrl.experiments.runs.directory import Run
from somrl.experiments.runs.migrations import RUN_FORMAT
from somrl.training.greedy_returns import read_greedy_returns

TRAIN = "train toy_envs:Line-v0 --steps 300 --out run --json"


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    monkeypatch.setattr("somrl.cli.train_summary.save_summary", lambda *arguments: [])


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.name != ".lock")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def forbid_steps(monkeypatch):
    monkeypatch.setattr(toy_envs.Line, "step", Mock(side_effect=AssertionError("unrequested step")))


def test_resume_with_no_steps_left_prints_stored_result(cli, monkeypatch):
    expected = json.loads(cli(f"{TRAIN} --episodes 2")[1])
    files = read_files(".")
    forbid_steps(monkeypatch)
    for options in "", "--steps 10", "--steps 300 --episodes 7 --tensorboard logs":
        code, output, _ = cli(f"train --out run --resume --json {options}")
        assert (code, json.loads(output)) == (0, expected)
        assert read_files(".") == files


def test_resume_with_no_steps_left_keeps_budget_of_unfinished_run(cli):
    assert cli(f"{TRAIN} -e fail_at=250")[0] == 1
    files = read_files("run")
    assert cli("train --out run --resume --steps 100 --episodes 1")[0] == 0
    assert read_files("run") == files


def test_resume_completes_interrupted_closing_evaluation(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "somrl.cli.train_evaluation.evaluate", Mock(side_effect=OSError("disconnected"))
        )
        assert cli(TRAIN)[0] == 1
    assert cli("train --out run --resume --episodes 2")[0] == 0
    assert json.loads(Path("run/evaluation.json").read_text())["episodes"] == 2
    assert list(read_greedy_returns(Path("run"))) == [150, 300]  # the snapshot was kept


def test_resume_refuses_finished_run_without_checkpoint(cli):
    cli(f"{TRAIN} --episodes 0")
    Path("run/agent.somrl").unlink()
    files = read_files("run")
    assert "is missing" in cli("train --out run --resume")[2]
    assert read_files("run") == files


def test_zero_episodes_takes_only_training_steps(cli, monkeypatch):
    actions, step = [], toy_envs.Line.step
    monkeypatch.setattr(
        toy_envs.Line, "step", lambda env, action: actions.append(action) or step(env, action)
    )
    code, output, _ = cli("train toy_envs:Line-v0 --steps 300 --episodes 0")
    assert code == 0
    assert "300 steps" in output
    assert len(actions) == 300


def test_shorter_time_limit_has_no_threshold(cli):
    line = "train MountainCar-v0 -e max_episode_steps=20 --steps 100 --episodes 2 --json"
    result = json.loads(cli(line)[1])
    assert result["mark"] is None
    assert "export" not in result["next"]


def test_repeated_comparison_takes_no_steps_and_changes_no_file(cli, monkeypatch):
    Path("plan.toml").write_text(
        'environments = ["toy_envs:Line-v0", "CartPole-v1"]\n'
        'contenders = ["random"]\npictures = false'
    )
    line = "compare plan.toml --steps 50 --seeds 1 --episodes 1 --jobs 1 --no-report"
    assert cli(line)[0] == 0
    files = read_files("runs")
    forbid_steps(monkeypatch)
    assert cli(line)[::2] == (0, "")
    assert read_files("runs") == files


def test_kept_run_opens_with_its_training_guidance(cli):
    Path("plan.toml").write_text(
        'environments = [{id = "somrl/Navigation-v0", args = {world = "workspace"}}]\n'
        'contenders = ["random"]\npictures = false\nkeep_agents = true'
    )
    assert cli("compare plan.toml --steps 20 --seeds 1 --episodes 1 --jobs 1 --no-report")[0] == 0
    [path] = Path("runs").rglob("run.json")
    settings = json.loads(path.read_text())
    assert settings.pop("format") == RUN_FORMAT
    path.write_text(json.dumps(settings))
    assert Run.open(path.parent).config.env_args == {"world": "workspace"}
    files = read_files(path.parent)
    assert cli(f"train --out {path.parent} --resume --episodes 1")[0] == 0
    assert read_files(path.parent) == files
    path.with_name("result.json").unlink()  # what remains is a run of format 1
    assert Run.open(path.parent).config.env_args["guidance"] == "straight"
