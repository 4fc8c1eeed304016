"""`somrl compare`, through the command line."""

import io
import json
import sys

import pytest

from somrl.cli import main

SHORT_RUN = (
    "--steps",
    "200",
    "--episodes",
    "2",
    "--check-every",
    "100",
    "--jobs",
    "1",
    "--no-report",
)


@pytest.fixture
def run_compare(tmp_path, monkeypatch, capsys):
    """Run `somrl compare`, and return (exit code, output, errors)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_command(*arguments, limits=SHORT_RUN):
        monkeypatch.setattr(sys, "argv", ["somrl", "compare", *arguments, *limits])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    return run_command


def test_compare_command_accepts_names_and_reuses_stored_runs(run_compare):
    arguments = "CartPole-v1", "--agents", "sarsa,random", "--quantisers", "grid", "--seeds", "3,8"
    status, out, _ = run_compare(*arguments)
    assert status == 0
    assert "sarsa+grid" in out
    assert "4 new, 0 stored" in out
    result = json.loads(run_compare(*arguments, "--json")[1])
    assert result["ran"] == 0
    assert [run["seed"] for run in result["runs"]] == [3, 8, 3, 8]
    assert result["summary"][0]["steps_to_solve"] is None


def test_compare_command_reports_failed_run_in_exit_status(
    run_compare, make_experiment, make_faulty_contender, tmp_path
):
    (tmp_path / "config.json").write_text(
        make_experiment(contenders=[make_faulty_contender("raise")]).to_json()
    )
    status, out, errors = run_compare("config.json", "--out", "out")
    assert status == 1
    assert "Failed" in out
    assert "1/3" in out
    assert "seed 1: RuntimeError" in errors
    assert len(list(tmp_path.glob("out/runs/*/*/*/monitor.csv"))) == 2
    assert "Traceback" in next(tmp_path.glob("out/runs/*/*/seed-1/traceback.txt")).read_text()


def test_compare_command_writes_nothing_for_invalid_experiment(run_compare, tmp_path):
    status, _, errors = run_compare("CartPole-v1", "--agents", "sarsa,q-lerning", "--out", "out")
    assert status == 1
    assert "did you mean 'q-learning'" in errors
    assert not (tmp_path / "out").exists()


def test_compare_command_applies_baseline_options_and_reports_directory(run_compare, tmp_path):
    arguments = "CartPole-v1", "--agents", "linear-search", "--seeds", "1", "--out", "out"
    assert run_compare(*arguments, "--baseline-steps", "300", "--keep-agents")[0] == 0
    assert len(list(tmp_path.glob("out/runs/*/*/*/agent.npy"))) == 1
    status, out, _ = run_compare("out", "--json", "--no-report", limits=())
    assert status == 0
    assert [run["steps"] for run in json.loads(out)["runs"]] == [300]
    assert "reported unchanged" in run_compare("out")[2]


def test_compare_command_escapes_unencodable_label(
    run_compare, make_experiment, tmp_path, monkeypatch
):
    experiment = make_experiment(contenders=[{"label": "Zoë", "agent": "random"}], seeds=1)
    (tmp_path / "config.json").write_text(experiment.to_json(), encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert run_compare("config.json")[0] == 0
    assert rb"Zo\xeb" in terminal.buffer.getvalue()
